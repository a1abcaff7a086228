"""Reading the cores' coefficient streams back into a weight matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...hdl.config import LINE_BYTES, Config
from ...hdl.interface import Cause
from ...hdl.registers import Format
from .elements import STORED_AS, Numbers, to_numbers
from .memory import Bytes, Memory, check_size
from .outcome import ReferenceFault
from .table import is_known
from .task import Task

__all__ = ["GroupKernel", "KernelReader"]

_TABLE_BYTES = 128
_COUNT_BYTES = 3
_FP16 = STORED_AS[Format.FP16]


@dataclass(frozen=True)
class GroupKernel:
    biases: Numbers  # [channel]
    weights: Numbers  # [channel, input channel × tap], in the order of the stream
    issued: int  # coefficients that reach the lanes


class _Stream:
    """One core's bytes, in order."""

    def __init__(self, task: Task, core: int, dram: Memory, l2: Memory, config: Config) -> None:
        lane = f"KernelDMASrc.CoeffDMAConfig[{core}]"
        self.size_field = f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"
        self._size, self._position = task[self.size_field], 0
        self._memory, self._base = dram, task[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"]
        if not task[f"{lane}.En"]:
            raise ReferenceFault(Cause.SHORT_KERNEL, f"{lane}.En")
        if not task[f"{lane}.FromL2"]:
            self._base += task.bar("KernelBars.KBase0", "KernelBars.KBE0")
        elif config.l2_to_kmem:
            self._memory = l2
        else:
            raise ReferenceFault(Cause.UNIMPLEMENTED, f"{lane}.FromL2")

    def take(self, size: int) -> Bytes:
        if size > max(self._size - self._position, 0):
            raise ReferenceFault(Cause.SHORT_KERNEL, self.size_field)
        return self.take_up_to(size)

    def take_up_to(self, size: int) -> Bytes:
        """Step over `size` bytes, and return those that the stream has."""
        available = max(min(size, self._size - self._position), 0)
        self._position += size
        return self._memory.read(self._base + self._position - size, available).copy()

    def end_group(self) -> None:
        self._position += -self._position % LINE_BYTES


class KernelReader:
    """A task's tables and, group by group, its biases and weights."""

    def __init__(self, task: Task, dram: Memory, l2: Memory, config: Config) -> None:
        self._task = task
        self._blocks = list(_deal(task))
        self.tap_rows, self.tap_columns, self._real_slots = _taps(task)
        check_size(task.out_channels, task.fan_in, self._real_slots.size)

        self.core_of_channel = np.concatenate([np.full(len(c), core) for core, c in self._blocks])
        needs_streams = task.has_coefficients or task.has_biases or task.has_table
        cores = sorted({core for core, _ in self._blocks}) if needs_streams else []
        self._streams = {core: _Stream(task, core, dram, l2, config) for core in cores}
        self.tables = {core: self._read_table(core) for core in cores if task.has_table}

    def next_group(self) -> GroupKernel:
        task = self._task
        biases = np.zeros(task.out_channels, np.float32)
        weights = np.ones((task.out_channels, task.fan_in * self.tap_rows.size), np.float32)
        issued = 0
        for core, channels in self._blocks:
            block = slice(channels.start, channels.stop)
            if task.has_biases:
                biases[block] = to_numbers(self._streams[core].take(2 * len(channels)).view(_FP16))
            if task.has_coefficients:
                weights[block], count = self._read_block(self._streams[core], len(channels))
                issued += count
        for stream in self._streams.values():
            stream.end_group()
        return GroupKernel(biases, weights, issued)

    def _read_table(self, core: int) -> NDArray[np.uint16]:
        words = self._streams[core].take(_TABLE_BYTES).view(_FP16)
        if not is_known(words):
            raise ReferenceFault(Cause.UNIMPLEMENTED, "NE.MACCfg.NonlinearMode")
        return words

    def _read_block(self, stream: _Stream, channels: int) -> tuple[Numbers, int]:
        dtype = STORED_AS[self._task["NE.KernelCfg.KernelFmt"]]
        shape = self._task.fan_in, self._real_slots.size, channels
        slots = shape[0] * shape[1] * shape[2]
        if self._task["NE.KernelCfg.SparseFmt"]:
            elements, present = _expand(stream, slots, dtype)
        else:
            elements = stream.take(slots * dtype.itemsize).view(dtype)
            present = np.ones(slots, bool)
        weights = to_numbers(elements).reshape(shape)[:, self._real_slots]
        issued = np.count_nonzero(present.reshape(shape)[:, self._real_slots])
        return weights.reshape(-1, channels).T, int(issued)


def _deal(task: Task) -> Iterator[tuple[int, range]]:
    """Each block of a group: its core and its output channels."""
    cores, most = 1 << task["Common.Cfg.ActiveNE"], 1 << task["Common.ConvCfg.OCGSize"]
    left = range(task.out_channels)
    while left:
        share = min(most, -(-len(left) // cores))
        for core in range(cores):
            if left:
                yield core, left[:share]
            left = left[share:]


def _taps(task: Task) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """The row and column of each tap in stream order, and which of a channel's slots are taps."""
    rows, columns = task.rows, task.columns
    steps = -(-rows.taps // rows.stride), -(-columns.taps // columns.stride)
    phase_y, phase_x, step_y, step_x = np.indices((rows.stride, columns.stride, *steps))
    y, x = (step_y * rows.stride + phase_y).ravel(), (step_x * columns.stride + phase_x).ravel()
    real = (y < rows.taps) & (x < columns.taps)
    return y[real], x[real], real


def _expand(
    stream: _Stream, slots: int, dtype: np.dtype
) -> tuple[NDArray[np.generic], NDArray[np.bool_]]:
    """A zero-mask compressed block: its slots, and which of them the masks name."""
    body = stream.take_up_to(
        int.from_bytes(stream.take(_COUNT_BYTES).tobytes(), "little")
    ).tobytes()
    masks, values, position = bytearray(), bytearray(), 0
    for first in range(0, slots, 8):
        mask = body[position] if position < len(body) else 0
        mask &= (1 << min(slots - first, 8)) - 1
        start, position = position + 1, position + 1 + mask.bit_count() * dtype.itemsize
        if position > len(body):
            raise ReferenceFault(Cause.SHORT_KERNEL, stream.size_field)
        masks.append(mask)
        values += body[start:position]
    present = np.unpackbits(np.frombuffer(masks, np.uint8), count=slots, bitorder="little") != 0
    elements = np.zeros(slots, dtype)
    elements[present] = np.frombuffer(values, dtype)
    return elements, present
