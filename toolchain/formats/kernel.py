"""Packs weights, biases, scales and a lookup table into one coefficient stream for each core.

A stream is the table, then the palette, then the blocks of each group, padded to a line. A block
is its scales, its biases and its coefficients: plain, as palette indices, or behind zero masks.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers import Format
from .blocks import Coding, encode_groups
from .tables import Table

__all__ = ["FORMATS", "Kernel", "deal", "index_bits", "pack_kernel", "table_kernel"]

FORMATS: dict[np.dtype, Format] = {
    np.dtype(np.int8): Format.INT8,
    np.dtype(np.uint8): Format.UINT8,
    np.dtype(np.float16): Format.FP16,
}
_INDEX_BITS = (1, 4, 8)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Coefficient streams, and what a descriptor has to say about them.

    The default is no kernel at all, on one core: a copy. `link` puts `data` in the program's
    constants. Where task number `writer` produces the streams at run time, there is no `data`,
    and `spans` count from BAR `bar`, or from the start of L2 if `bar` is None.
    """

    data: bytes = b""
    spans: tuple[tuple[int, int], ...] = ()  # offset and size, for each core that has a stream
    cores: int = 1
    block_channels: int = 1  # the most output channels that a core takes in one round
    phases: tuple[int, int] = (1, 1)  # outputs for each step of the window: rows, then columns
    format: Format = Format.FP16  # of a coefficient, or of a palette's entry
    has_weights: bool = False
    has_bias: bool = False
    has_scales: bool = False
    has_table: bool = False
    palette_bits: int = 0  # the width of an index, if there is a palette
    sparse: bool = False
    binary: bool = False  # the masks are all there is: a set bit stands for entry 0
    small_source: bool = False
    bar: int | None = 1
    writer: int | None = None

    def fields(self) -> dict[str, int]:
        """The descriptor fields that tell the cores how to read the streams."""
        return {
            "Common.Cfg.ActiveNE": self.cores.bit_length() - 1,
            "Common.Cfg.SmallSourceMode": self.small_source,
            "Common.ConvCfg.OCGSize": self.block_channels.bit_length() - 1,
            "Common.ConvCfg.Oy": self.phases[0],
            "Common.ConvCfg.Ox": self.phases[1],
            "KernelDMASrc.Cfg.Sparse": self.sparse,
            "NE.KernelCfg.KernelFmt": self.format,
            "NE.KernelCfg.PalettizedEn": self.palette_bits > 0,
            "NE.KernelCfg.PalettizedBits": self.palette_bits or 8,  # 8 is Apple's idle value
            "NE.KernelCfg.SparseFmt": self.sparse,
            "NE.KernelCfg.SparseBinary": self.binary,
            "NE.MACCfg.KernelMode": not self.has_weights,
            "NE.MACCfg.BiasMode": self.has_bias,
            "NE.MACCfg.PostScaleMode": self.has_scales,
        }


def table_kernel(table: Table, cores: int = 1) -> Kernel:
    """A table alone, for a task that passes its input through. The cores share one copy."""
    data = table.encode()
    return Kernel(data=data, spans=((0, len(data)),) * cores, cores=cores, has_table=True)


def deal(channels: int, cores: int, block_channels: int) -> list[tuple[int, range]]:
    """The core and the output channels of each block of a group, round after round."""
    blocks = []
    for first in range(0, channels, cores * block_channels):
        share, extra = divmod(min(channels - first, cores * block_channels), cores)
        edges = accumulate((share + (core < extra) for core in range(cores)), initial=first)
        blocks += [(core, range(*ends)) for core, ends in enumerate(pairwise(edges))]
    return [(core, block) for core, block in blocks if block]


def pack_kernel(
    weights: np.ndarray | None,
    bias: np.ndarray | None = None,
    table: Table | None = None,
    *,
    groups: int = 1,
    stride: tuple[int, int] = (1, 1),
    cores: int = 16,
    block_channels: int = 4,
    sparse: bool = False,
    scales: np.ndarray | None = None,
    palette: np.ndarray | None = None,
    small_source: bool = False,
) -> Kernel:
    """Deals the output channels to `cores` cores and lays out each core's stream.

    `weights` is float16, int8 or uint8, in the order [output][input][row][column], with the
    outputs of all groups in sequence. In a unicast task the second axis is UnicastCin. Output
    phases add two axes: [output][phase row][phase column][input][row][column]. Without weights
    the blocks hold only `bias` and `scales`, which have a value for each output, or for each of
    its phases. A result is (sum + bias) × scale. `stride` is vertical, then horizontal.

    With a `palette` of up to 256 entries, `weights` holds indices. It may have a row for each
    output, if the outputs that one core takes share theirs. If `sparse`, a last entry of zero takes
    no room. `small_source` is the task's SmallSourceMode, which widens compressed blocks.
    """
    heads = [np.asarray(values, "<f2") for values in (scales, bias) if values is not None]
    if weights is None and not heads:
        raise InputError("a kernel needs weights or a bias")
    kernel = Kernel(
        cores=cores,
        block_channels=block_channels,
        has_weights=weights is not None,
        has_bias=bias is not None,
        has_scales=scales is not None,
        has_table=table is not None,
        sparse=sparse and weights is not None,
        small_source=small_source,
    )
    if weights is None:
        weights, palette = np.empty((len(heads[0]), 0, 1, 1), np.float16), None
    if weights.ndim == 4:
        weights = weights[:, None, None]
    if weights.ndim != 6 or not len(weights) or len(weights) % groups:
        raise InputError(f"weights of shape {weights.shape} are no kernel for {groups} groups")
    dtype = (weights if palette is None else palette).dtype
    if dtype not in FORMATS:
        raise InputError(f"weights must be float16, int8 or uint8, not {dtype}")
    kernel = replace(kernel, format=FORMATS[dtype], phases=weights.shape[1:3])

    slots = _in_stream_order(weights, *stride)
    present = slots != 0 if kernel.sparse and palette is None else None
    bits = 8 * dtype.itemsize
    if palette is not None:
        palette, slots, present = _indexed(palette, slots, kernel.sparse)
        bits = palette.shape[1].bit_length() - 1
        binary = kernel.sparse and bits == 1 and not palette[:, 1].any()
        kernel = replace(kernel, palette_bits=bits, binary=binary)
    coding = Coding(0 if kernel.binary else bits, slot_multiple=4 if small_source else 2)
    heads = [_for_each_phase(values, *slots.shape[:2]) for values in heads]

    outputs = np.arange(len(slots)).reshape(groups, -1)
    dealt = deal(outputs.shape[1], cores, block_channels)
    streams = []
    for core in range(min(cores, outputs.shape[1])):
        own = [block for owner, block in dealt if owner == core]
        # A core's blocks are equal, but for the last.
        runs = [outputs[:, np.array(run)] for run in (own[:-1], own[-1:]) if run]
        streams.append(
            (table.encode() if table else b"")
            + (b"" if palette is None else _shared_palette(palette, runs, core))
            + encode_groups(runs, heads, slots, present, coding)
        )
    sizes = [len(stream) for stream in streams]
    spans = tuple(zip(accumulate(sizes, initial=0), sizes, strict=False))
    return replace(kernel, data=b"".join(streams), spans=spans)


def _in_stream_order(weights: np.ndarray, sy: int, sx: int) -> np.ndarray:
    """[output][phase][tap], with taps by input, row mod stride, column mod stride, row, column."""
    outputs, oy, ox, inputs, height, width = weights.shape
    if height % sy or width % sx:
        weights = np.pad(weights, [(0, 0)] * 4 + [(0, -height % sy), (0, -width % sx)])
    split = weights.reshape(outputs, oy * ox, inputs, -(-height // sy), sy, -(-width // sx), sx)
    return split.transpose(0, 1, 2, 4, 6, 3, 5).reshape(outputs, oy * ox, -1)


def _for_each_phase(values: np.ndarray, outputs: int, phases: int) -> np.ndarray:
    if values.size not in (outputs, outputs * phases):
        raise InputError(f"{values.size} biases or scales do not suit {outputs} outputs")
    return np.broadcast_to(values.reshape(outputs, -1), (outputs, phases))


def index_bits(entries: int) -> int:
    """The narrowest index that the cores have for a palette."""
    if entries > 1 << _INDEX_BITS[-1]:
        raise InputError(f"a palette has at most {1 << _INDEX_BITS[-1]} entries, not {entries}")
    return next(bits for bits in _INDEX_BITS if entries <= 1 << bits)


def _indexed(
    palette: np.ndarray, indices: np.ndarray, sparse: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each output's palette at the narrowest index, the indices, and those that masks keep."""
    entries = palette.shape[-1]
    if palette.shape[:-1] not in ((), (len(indices),)) or not entries:
        raise InputError(f"a palette is one row, or a row for each output, not {palette.shape}")
    if indices.dtype.kind not in "iub" or indices.min() < 0 or indices.max() >= entries:
        raise InputError(f"with this palette, weights are whole numbers from 0 to {entries - 1}")
    rows, present = np.atleast_2d(palette), None
    indices = indices.astype(np.min_scalar_type(entries - 1), copy=False)
    if sparse:
        present = (rows != 0)[np.arange(len(rows))[:, None, None], indices]
        if entries > 1 and not rows[:, -1].any():  # the masks stand for a last entry of zero
            rows, indices = rows[:, :-1], indices * present
    size = 1 << index_bits(rows.shape[1])
    rows = np.pad(rows, [(0, 0), (0, size - rows.shape[1])])
    return np.broadcast_to(rows, (len(indices), size)), indices.astype(np.uint8), present


def _shared_palette(palettes: np.ndarray, runs: list[np.ndarray], core: int) -> bytes:
    own = palettes[np.concatenate([run.ravel() for run in runs])].view(np.uint8)
    if (own != own[0]).any():
        raise InputError(f"a core has one palette, and the outputs of core {core} have several")
    return own[0].tobytes() + bytes(-own[0].nbytes % LINE_BYTES)
