"""Reading the cores' coefficient streams back into weight matrices."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...hdl.config import LINE_BYTES
from ...hdl.interface import Cause
from ...hdl.registers import Format
from .elements import STORED_AS, Numbers, to_numbers
from .memory import Bytes, Memory, check_size
from .outcome import ReferenceFault
from .table import is_known
from .task import BoundTask

__all__ = ["KernelReader", "Slab"]

_TABLE_BYTES = 128
_COUNT_BYTES = 3
_SLAB_WEIGHTS = 1 << 21  # bounds the weights that exist as numbers at one time
_FP16 = STORED_AS[Format.FP16]

_Elements = NDArray[np.generic]
_Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Slab:
    """The kernels of adjacent output channels. There is an output for each channel and phase."""

    channels: slice
    scales: Numbers  # [output]
    biases: Numbers  # [output]
    weights: Numbers  # [output, input channel × tap], in stream order; a masked zero is −0
    issued: int  # coefficients that reach the lanes


class _Stream:
    """One core's bytes, in order."""

    def __init__(self, task: BoundTask, core: int, dram: Memory, l2: Memory) -> None:
        config = f"KernelDMASrc.CoeffDMAConfig[{core}]"
        self.short = ReferenceFault(
            Cause.SHORT_KERNEL, f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"
        )
        self._size = task[self.short.field] if task[f"{config}.En"] else 0
        base, in_l2 = f"KernelDMASrc.CoeffBaseAddr[{core}].Addr", task[f"{config}.FromL2"]
        self._position, self._base = 0, task[base]
        self._memory = (l2 if in_l2 else dram).blaming(base)
        if not in_l2:
            self._base += task.bar("KernelBars.KBase0", "KernelBars.KBE0")

    def take(self, size: int) -> Bytes:
        if size > max(self._size - self._position, 0):
            raise self.short
        return self.take_up_to(size)

    def take_up_to(self, size: int) -> Bytes:
        """Step over `size` bytes, and return those that the stream has."""
        available = max(min(size, self._size - self._position), 0)
        self._position += size
        return self._memory.read(self._base + self._position - size, available)

    def end_line(self) -> None:
        self._position += -self._position % LINE_BYTES


class KernelReader:
    """A task's tables and, group by group, its scales, biases and weights."""

    def __init__(self, task: BoundTask, dram: Memory, l2: Memory) -> None:
        self._task = task
        self._blocks = list(_deal(task))
        self.tap_rows, self.tap_columns, self._real_taps = _taps(task)
        self._terms = task.fan_in * self.tap_rows.size
        # Stored weights are no more than their streams hold, but nothing bounds weights of 1.
        outputs = len(self._blocks[0][1]) if task.has_coefficients else task.out_channels
        check_size(outputs * task.phase_count, task.fan_in, self._real_taps.size)

        self._sparse = task.has_coefficients and bool(task["NE.KernelCfg.SparseFmt"])
        self._dtype = STORED_AS[task["NE.KernelCfg.KernelFmt"]] if task.has_coefficients else _FP16
        has_palette = task.has_coefficients and task["NE.KernelCfg.PalettizedEn"]
        index_bits = task["NE.KernelCfg.PalettizedBits"] if has_palette else 0
        binary = self._sparse and task["NE.KernelCfg.SparseBinary"]
        self._bits = 0 if binary else index_bits or 8 * self._dtype.itemsize
        self._slot_multiple = 4 if task["Common.Cfg.SmallSourceMode"] else 2

        self.core_of_channel = np.array([core for core, block in self._blocks for _ in block])
        self._streams = {core: _Stream(task, core, dram, l2) for core in task.streaming_cores}
        self.tables = {core: self._read_table(core) for core in self._streams if task.has_table}
        self._palettes = {}
        for core, stream in self._streams.items() if has_palette else ():
            self._palettes[core] = stream.take(self._dtype.itemsize << index_bits).view(self._dtype)
            stream.end_line()

    def next_group(self) -> Iterator[Slab]:
        block_weights = len(self._blocks[0][1]) * self._task.phase_count * self._terms
        step = max(_SLAB_WEIGHTS // block_weights, 1)
        for first in range(0, len(self._blocks), step):
            yield self._read_slab(self._blocks[first : first + step])
        for stream in self._streams.values():
            stream.end_line()

    def _read_table(self, core: int) -> NDArray[np.uint16]:
        words = self._streams[core].take(_TABLE_BYTES).view(_FP16)
        if not is_known(words):
            raise ReferenceFault(Cause.UNIMPLEMENTED, "NE.MACCfg.NonlinearMode")
        return words

    def _read_slab(self, blocks: list[tuple[int, range]]) -> Slab:
        task, channels = self._task, slice(blocks[0][1].start, blocks[-1][1].stop)
        outputs = (channels.stop - channels.start) * task.phase_count
        scales, biases = np.full(outputs, 0x3C00, _FP16), np.zeros(outputs, _FP16)
        heads = [scales] * task.has_scales + [biases] * task.has_biases
        shape = outputs if task.has_coefficients else 0, self._terms
        elements, present = (
            np.empty(shape, self._dtype),
            np.ones(shape if self._sparse else 0, bool),
        )

        own = slice(0, 0)
        for core, block in blocks if heads or task.has_coefficients else ():
            count = len(block) * task.phase_count
            own = slice(own.stop, own.stop + count)
            for head in heads:
                head[own] = self._streams[core].take(2 * count).view(_FP16)
            if self._sparse:
                elements[own], present[own] = self._read_compressed(core, count)
            elif task.has_coefficients:
                elements[own] = self._read_plain(core, count)

        weights = to_numbers(elements)
        if self._sparse:
            weights[~present] = -0.0
        if not task.has_coefficients:
            weights = np.broadcast_to(np.float32(1), (outputs, self._terms))
        issued = int(np.count_nonzero(present)) if self._sparse else elements.size
        return Slab(channels, to_numbers(scales), to_numbers(biases), weights, issued)

    def _read_plain(self, core: int, outputs: int) -> _Elements:
        slots = self._task.fan_in * self._real_taps.size * outputs
        codes = _unpack(self._streams[core].take(-(-slots * self._bits // 8)), self._bits)
        return self._by_output(self._decode(core, codes[:slots]), outputs)

    def _read_compressed(self, core: int, outputs: int) -> tuple[_Elements, _Flags]:
        stream = self._streams[core]
        body = stream.take_up_to(int.from_bytes(stream.take(_COUNT_BYTES).tobytes(), "little"))
        width = outputs + -outputs % self._slot_multiple
        expanded = _expand(body, self._task.fan_in * self._real_taps.size * width, self._bits)
        if expanded is None:
            raise stream.short
        codes, present = expanded
        elements = np.zeros(present.size, self._dtype)
        elements[present] = self._decode(core, codes)
        return self._by_output(elements, outputs), self._by_output(present, outputs)

    def _decode(self, core: int, codes: NDArray) -> _Elements:
        return self._palettes[core].take(codes) if self._palettes else codes.view(self._dtype)

    def _by_output(self, slots: NDArray, outputs: int) -> NDArray:
        """[output, term] from a block's slots, without those that only fill."""
        slots = slots.reshape(self._task.fan_in, self._real_taps.size, -1)[:, :, :outputs]
        if self.tap_rows.size < self._real_taps.size:
            slots = slots[:, self._real_taps]
        return slots.reshape(-1, outputs).T


def _deal(task: BoundTask) -> Iterator[tuple[int, range]]:
    """Each block of a group: its core and its output channels."""
    cores, most = 1 << task["Common.Cfg.ActiveNE"], 1 << task["Common.ConvCfg.OCGSize"]
    left = range(task.out_channels)
    while left:
        for core in range(cores):
            if share := min(most, -(-len(left) // (cores - core))):
                yield core, left[:share]
            left = left[share:]


def _taps(task: BoundTask) -> tuple[NDArray[np.int64], NDArray[np.int64], _Flags]:
    """The row and column of each tap in stream order, and which of a channel's slots are taps."""
    rows, columns = task.rows, task.columns
    steps = -(-rows.taps // rows.stride), -(-columns.taps // columns.stride)
    start_y, start_x, step_y, step_x = np.indices((rows.stride, columns.stride, *steps))
    y, x = (step_y * rows.stride + start_y).ravel(), (step_x * columns.stride + start_x).ravel()
    real = (y < rows.taps) & (x < columns.taps)
    return y[real], x[real], real


def _unpack(data: Bytes, bits: int) -> _Elements:
    """The codes of `bits` bits each that fill `data`, from bit 0 up."""
    if bits == 4:
        return np.stack([data & 15, data >> 4], axis=-1).ravel()
    if bits == 1:
        return np.unpackbits(data, bitorder="little")
    return data.view("<u2") if bits == 16 else data


def _expand(body: Bytes, slots: int, bits: int) -> tuple[_Elements, _Flags] | None:
    """The codes of a compressed body and the slots that they belong in, unless it is too short."""
    lengths = (1 + (np.bitwise_count(np.arange(256)).astype(int) * bits + 7) // 8).astype(np.uint8)
    hops, position, starts = lengths[body].tobytes(), 0, []
    try:
        for _ in range(-(-slots // 8)):
            starts.append(position)
            position += hops[position]
    except IndexError:
        return None
    present = np.unpackbits(body[starts], bitorder="little").view(bool)
    present[slots:] = False
    counts = np.count_nonzero(present.reshape(-1, 8), axis=1)
    sizes = (counts * bits + 7) // 8
    if (end := starts[-1] + 1 + sizes[-1]) > body.size:
        return None
    if not bits:
        return np.zeros(counts.sum(), np.uint8), present[:slots]
    codes = _unpack(np.delete(body[:end], starts), bits)
    if bits < 8:  # the codes behind a mask are padded to a byte
        unused = sizes * 8 // bits - counts
        codes = codes[np.arange(counts.sum()) + np.repeat(unused.cumsum() - unused, counts)]
    return codes, present[:slots]
