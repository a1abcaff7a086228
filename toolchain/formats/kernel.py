"""Packs weights, biases and a lookup table into one coefficient stream for each core."""

from dataclasses import dataclass

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers import Format
from .tables import Table

__all__ = ["FORMATS", "Kernel", "pack_kernel", "table_kernel"]

FORMATS: dict[np.dtype, Format] = {
    np.dtype(np.int8): Format.INT8,
    np.dtype(np.uint8): Format.UINT8,
    np.dtype(np.float16): Format.FP16,
}
_COUNT_BYTES = 3  # the length field ahead of a sparse body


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
    format: Format = Format.FP16
    has_weights: bool = False
    has_bias: bool = False
    has_table: bool = False
    sparse: bool = False
    bar: int | None = 1
    writer: int | None = None


def table_kernel(table: Table, cores: int = 1) -> Kernel:
    """A table alone, for a task that passes its input through. The cores share one copy."""
    data = table.encode()
    return Kernel(data=data, spans=((0, len(data)),) * cores, cores=cores, has_table=True)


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
) -> Kernel:
    """Deals the output channels to `cores` cores and lays out each core's stream.

    `weights` is float16, int8 or uint8, in the order [output][input][row][column], with the
    outputs of all groups in sequence. In a unicast task the second axis is UnicastCin. Without
    weights the blocks hold only `bias`. `stride` is vertical, then horizontal.
    """
    slots: np.ndarray
    if weights is None:
        if bias is None:
            raise InputError("a kernel needs weights or a bias")
        slots, sparse = np.empty((len(bias), 0), np.float16), False
    elif weights.dtype in FORMATS:
        slots = _by_phase(weights, *stride)
    else:
        raise InputError(f"weights must be float16, int8 or uint8, not {weights.dtype}")
    channels = len(slots) // groups
    slots = slots.reshape(groups, channels, slots.shape[1])
    biases = np.empty(0, "<f2") if bias is None else np.asarray(bias, "<f2")
    biases = biases.reshape(groups, channels, int(bias is not None))

    streams: list[bytes] = []
    for core in range(cores):
        if runs := _deal(channels, cores, block_channels, core):
            pieces = [_blocks(biases[:, run], slots[:, run], sparse) for run in runs]
            streams.append((table.encode() if table else b"") + _join_groups(pieces))
    sizes = [len(stream) for stream in streams]
    return Kernel(
        data=b"".join(streams),
        spans=tuple((sum(sizes[:core]), size) for core, size in enumerate(sizes)),
        cores=cores,
        block_channels=block_channels,
        format=FORMATS[slots.dtype],
        has_weights=weights is not None,
        has_bias=bias is not None,
        has_table=table is not None,
        sparse=sparse,
    )


def _by_phase(weights: np.ndarray, sy: int, sx: int) -> np.ndarray:
    """Each output's slots in stream order: input, row phase, column phase, row, column."""
    outputs, inputs, height, width = weights.shape
    if height % sy or width % sx:
        weights = np.pad(weights, ((0, 0), (0, 0), (0, -height % sy), (0, -width % sx)))
    phases = weights.reshape(outputs, inputs, -(-height // sy), sy, -(-width // sx), sx)
    return phases.transpose(0, 1, 3, 5, 2, 4).reshape(outputs, -1)


def _deal(channels: int, cores: int, block: int, core: int) -> list[np.ndarray]:
    """One core's channels as [round][channel] arrays: the full rounds, then the last one."""
    rounds, left = divmod(channels, cores * block)
    full = (np.arange(rounds)[:, None] * cores + core) * block + np.arange(block)
    share = -(-left // cores)
    last = channels - left + np.arange(core * share, min((core + 1) * share, left))[None]
    return [run for run in (full, last) if run.size]


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(np.uint8)


def _blocks(biases: np.ndarray, slots: np.ndarray, sparse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Equal blocks, from [group][round][channel][slot] arrays.

    Returns the bytes of each group before compression, and which of them stay.
    """
    groups, rounds = slots.shape[:2]
    head = _bytes(biases.reshape(groups, rounds, -1))
    body = slots.swapaxes(2, 3).reshape(groups, rounds, -1)
    if not sparse:
        dense = np.concatenate([head, _bytes(body)], axis=2).reshape(groups, -1)
        return dense, np.ones(dense.shape, bool)

    octets = np.pad(body, ((0, 0), (0, 0), (0, -body.shape[2] % 8))).reshape(groups, rounds, -1, 8)
    present = octets != 0
    masks = np.packbits(present, axis=3, bitorder="little")
    cells = np.concatenate([masks, _bytes(octets)], axis=3).reshape(groups, rounds, -1)
    flags = [np.ones_like(masks, bool), present.repeat(slots.itemsize, axis=3)]
    kept = np.concatenate(flags, axis=3).reshape(cells.shape)
    counts = kept.sum(axis=2, keepdims=True)
    if counts.max() >> 8 * _COUNT_BYTES:
        raise InputError(f"a sparse block of {counts.max()} bytes passes the limit of 16 MiB")
    head = np.concatenate([head, _bytes(counts.astype("<u4"))[..., :_COUNT_BYTES]], axis=2)
    return (
        np.concatenate([head, cells], axis=2).reshape(groups, -1),
        np.concatenate([np.ones_like(head, bool), kept], axis=2).reshape(groups, -1),
    )


def _join_groups(pieces: list[tuple[np.ndarray, np.ndarray]]) -> bytes:
    """The kept bytes of each group in turn, each group padded to a whole line."""
    cells, kept = zip(*pieces, strict=True)
    lengths = sum(keep.sum(axis=1, keepdims=True) for keep in kept)
    padding = np.arange(LINE_BYTES) < -lengths % LINE_BYTES
    return np.hstack([*cells, np.zeros_like(padding, np.uint8)])[
        np.hstack([*kept, padding])
    ].tobytes()
