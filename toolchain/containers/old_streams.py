"""Coefficient streams as format version 1 packed them.

It dealt an uneven last round in equal shares, and gave a compressed tap one slot for each channel.
"""

from collections.abc import Iterator

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers import NonlinearMode
from ..analysis.traffic import streams
from ..formats.descriptor import Descriptor
from ..formats.kernel import FORMATS, deal, pack_kernel
from .reading import Span

__all__ = ["is_packed_differently", "repacked"]

_DTYPES: dict[int, np.dtype] = {code: dtype for dtype, code in FORMATS.items()}
_TABLE_BYTES, _COUNT_BYTES = 128, 3


def _dealing(task: Descriptor) -> tuple[int, int, int]:
    """Channels, cores, and the most channels in a block."""
    powers = task["Common.Cfg.ActiveNE"], task["Common.ConvCfg.OCGSize"]
    return task["Common.Cout.Cout"], 1 << powers[0], 1 << powers[1]


def _old_deal(channels: int, cores: int, block_channels: int) -> Iterator[tuple[int, range]]:
    """In each round the cores took equal shares for as long as the channels lasted."""
    for first in range(0, channels, cores * block_channels):
        share = min(block_channels, -(-(channels - first) // cores))
        for core, start in zip(range(cores), range(first, channels, share), strict=False):
            yield core, range(start, min(start + share, channels))


def is_packed_differently(task: Descriptor) -> bool:
    if not streams(task):
        return False
    channels, cores, block_channels = _dealing(task)
    last_rounds = min(channels, channels % (cores * block_channels) + cores * block_channels)
    blocks = deal(last_rounds, cores, block_channels)
    if blocks != list(_old_deal(last_rounds, cores, block_channels)):
        return True
    multiple = 4 if task["Common.Cfg.SmallSourceMode"] else 2
    sparse = task["NE.KernelCfg.SparseFmt"] and not task["NE.MACCfg.KernelMode"]
    return bool(sparse) and any(len(block) % multiple for _, block in blocks)


class _OldStream:
    def __init__(self, kernel: bytes, task: Descriptor, core: int) -> None:
        start = task[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"]
        size = task[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"]
        self._data = Span(memoryview(kernel)[start : start + size], f"the stream of core {core}")
        self._position = 0

    def take(self, count: int, dtype: np.dtype | type = np.uint8) -> np.ndarray:
        part = self._data.part(self._position, count * np.dtype(dtype).itemsize, "a block")
        self._position += len(part)
        return np.frombuffer(part.data, dtype)

    def take_compressed(self, count: int, dtype: np.dtype) -> np.ndarray:
        body = self.take(int.from_bytes(self.take(_COUNT_BYTES).tobytes(), "little")).tobytes()
        masks, values, position = bytearray(), bytearray(), 0
        for first in range(0, count, 8):
            mask = body[position] & (1 << min(count - first, 8)) - 1 if position < len(body) else 0
            start, position = position + 1, position + 1 + mask.bit_count() * dtype.itemsize
            if position > len(body):
                raise InputError("a compressed block is shorter than its masks say")
            masks.append(mask)
            values += body[start:position]
        present = np.unpackbits(np.frombuffer(masks, np.uint8), count=count, bitorder="little")
        slots = np.zeros(count, dtype)
        slots[present.view(bool)] = np.frombuffer(values, dtype)
        return slots

    def end_group(self) -> None:
        self._position += -self._position % LINE_BYTES


def _slots(task: Descriptor) -> int:
    """The coefficients that one output channel has in a stream."""
    if task["NE.MACCfg.KernelMode"]:
        return 0
    unicast = task["Common.GroupConvCfg.UnicastEn"]
    slots = task["Common.GroupConvCfg.UnicastCin" if unicast else "Common.Cin.Cin"]
    for size, step in ("Kh", "Sy"), ("Kw", "Sx"):
        taps = task[f"Common.ConvCfg.{size}"]
        slots *= taps + -taps % max(task[f"Common.ConvCfg.{step}"], 1)
    return slots


def repacked(kernel: bytes, task: Descriptor) -> list[bytes]:
    """Each core's stream in today's packing. A task that faulted in version 1 is an error."""
    channels, cores, block_channels = _dealing(task)
    groups, slots = task["Common.GroupConvCfg.NumGroups"], _slots(task)
    dtype, sparse = _DTYPES.get(task["NE.KernelCfg.KernelFmt"]), task["NE.KernelCfg.SparseFmt"]
    unknown = task["NE.KernelCfg.PalettizedEn"] or dtype is None
    phased = task["Common.ConvCfg.Ox"] * task["Common.ConvCfg.Oy"] != 1
    if (slots and unknown) or phased or not groups or task["Common.Cfg.ActiveNE"] > 4:
        raise InputError("version 1 had no such mode")

    blocks = list(_old_deal(channels, cores, block_channels))
    old = {core: _OldStream(kernel, task, core) for core, _ in blocks}
    has_table = task["NE.MACCfg.NonlinearMode"] == NonlinearMode.TABLE
    tables = [stream.take(_TABLE_BYTES * has_table).tobytes() for stream in old.values()]
    biases, weights = [], []
    for _ in range(groups if slots or task["NE.MACCfg.BiasMode"] else 0):
        for core, block in blocks:
            if task["NE.MACCfg.BiasMode"]:
                biases.append(old[core].take(len(block), np.float16))
            if slots and dtype:
                take = old[core].take_compressed if sparse else old[core].take
                weights.append(take(slots * len(block), dtype).reshape(slots, -1).T)
        for stream in old.values():
            stream.end_group()

    tables += tables[:1] * (min(cores, channels) - len(tables))  # for cores that had no channel
    if not weights and not biases:
        return tables
    new = pack_kernel(
        np.concatenate(weights)[:, :, None, None] if weights else None,
        np.concatenate(biases) if biases else None,
        groups=groups,
        cores=cores,
        block_channels=block_channels,
        sparse=bool(sparse),
        small_source=bool(task["Common.Cfg.SmallSourceMode"]),
    )
    spans = zip(tables, new.spans, strict=True)
    return [table + new.data[offset : offset + size] for table, (offset, size) in spans]
