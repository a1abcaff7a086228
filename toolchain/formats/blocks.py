"""The bytes of the blocks in one core's coefficient stream."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError

__all__ = ["Coding", "encode_groups"]

_COUNT_BYTES = 3  # the length field ahead of a compressed body


class Coding(NamedTuple):
    bits: int  # stored for one coefficient: 16, 8, 4, 1, or 0 where its mask bit says all
    slot_multiple: int  # under zero masks, a tap's slots are a multiple of this


def encode_groups(
    runs: Sequence[np.ndarray],
    heads: Sequence[np.ndarray],
    values: np.ndarray,
    present: np.ndarray | None,
    coding: Coding,
) -> bytes:
    """Each group's blocks, padded to a whole line.

    A run is a series of equal blocks, and names their outputs as [group][round][channel]. `heads`
    are the scales and biases, as [output][phase]. `values` is [output][phase][tap], and so is
    `present`, which asks for zero masks.
    """
    cells, kept = [], []
    for run in runs:
        head = [_bytes(numbers[run].reshape(*run.shape[:2], -1)) for numbers in heads]
        if present is None:
            body = _by_tap(values, run).reshape(*run.shape[:2], -1)
            cells.append(np.concatenate([*head, _pack(body, coding.bits)], axis=2))
            continue
        body, keep = _compress(_by_tap(values, run), _by_tap(present, run), coding)
        cells.append(np.concatenate([*head, body], axis=2))
        kept.append(np.concatenate([*(np.ones(h.shape, bool) for h in head), keep], axis=2))

    stream: list[Any] = []  # bytes and arrays
    for group in range(len(runs[0])):
        parts = [part[group] for part in cells]
        if kept:
            parts = [part[keep[group]] for part, keep in zip(parts, kept, strict=True)]
        stream += [
            *map(np.ascontiguousarray, parts),
            bytes(-sum(p.size for p in parts) % LINE_BYTES),
        ]
    return b"".join(stream)


def _by_tap(values: np.ndarray, run: np.ndarray) -> np.ndarray:
    """[group][round][tap][slot], where a tap's slots go by channel, then phase."""
    groups, rounds, channels = run.shape
    _, phases, taps = values.shape
    return values[run].reshape(groups, rounds, channels * phases, taps).swapaxes(2, 3)


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(np.uint8)


def _filled(values: np.ndarray, multiple: int) -> np.ndarray:
    """`values` with zeros behind, up to a multiple along the last axis."""
    missing = -values.shape[-1] % multiple
    zeros = np.zeros((*values.shape[:-1], missing), values.dtype)
    return np.concatenate([values, zeros], axis=-1) if missing else values


def _pack(values: np.ndarray, bits: int) -> np.ndarray:
    """The last axis as whole bytes, filled from bit 0 up."""
    if bits >= 8:
        return _bytes(values)
    if bits == 4:
        nibbles = _filled(values, 2)
        return nibbles[..., 0::2] | nibbles[..., 1::2] << 4
    return np.packbits(values, axis=-1, bitorder="little")[..., : None if bits else 0]


@cache
def _staying(bits: int) -> np.ndarray:
    """For each mask, which bytes stay of itself and its eight slots."""
    masks = np.arange(256, dtype=np.uint8)[:, None]
    if bits >= 8:
        needed = np.unpackbits(masks, axis=1, bitorder="little").repeat(bits // 8, axis=1) > 0
    else:
        needed = 8 * np.arange(bits) < bits * np.bitwise_count(masks)
    return np.hstack([np.ones(masks.shape, bool), needed])


def _compress(
    values: np.ndarray, present: np.ndarray, coding: Coding
) -> tuple[np.ndarray, np.ndarray]:
    """Each block's count and masked body with room for every slot, and which bytes stay."""
    blocks = values.shape[:2]
    values, present = (
        _filled(_filled(slots, coding.slot_multiple).reshape(*blocks, -1), 8).reshape(
            *blocks, -1, 8
        )
        for slots in (values, present)
    )
    masks = np.packbits(present.ravel(), bitorder="little").reshape(*blocks, -1, 1)
    if coding.bits < 8:  # indices share bytes, so those that stay move to the front
        order = np.argsort(~present, axis=3, kind="stable")
        values = np.take_along_axis(values * present, order, axis=3)
    body = np.concatenate([masks, _pack(values, coding.bits)], axis=3).reshape(*blocks, -1)
    staying = _staying(coding.bits)
    keep = staying.take(masks, axis=0).reshape(body.shape)

    counts = staying.sum(axis=1).take(masks).sum(axis=2)
    if counts.max() >> 8 * _COUNT_BYTES:
        raise InputError(f"a sparse block of {counts.max()} bytes passes the limit of 16 MiB")
    count = _bytes(counts.astype("<u4"))[..., :_COUNT_BYTES]
    return (
        np.concatenate([count, body], axis=2),
        np.concatenate([np.ones(count.shape, bool), keep], axis=2),
    )
