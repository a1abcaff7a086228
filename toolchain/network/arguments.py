"""Checks what a front end hands to the builder, and brings it into the operators' form."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from .base import FLOAT, Unsupported, require
from .graph import Value
from .windows import Sweep

__all__ = ["MAX_ELEMENTS", "MAX_NODES", "MAX_RANK", "Pads", "axis_of", "new_value", "sweeps"]

MAX_ELEMENTS = 1 << 29
MAX_NODES = 0xFFFF  # of a model, besides its constants: a job has no more tasks than that
MAX_RANK = 16

Pads = Sequence[Sequence[int]]  # before and after, for each axis


def axis_of(x: Value, axis: int) -> int:
    """`axis`, which may count from the end, as counted from 0."""
    require(-x.rank <= axis < x.rank, f"the axis {axis} does not fit {x.rank} dimensions")
    return int(axis) % x.rank


def sweeps(
    taps: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> tuple[Sweep, ...]:
    """Any list but `taps` may be empty."""
    rank = len(taps)
    lists = [taps, list(strides) or [1] * rank, list(dilations) or [1] * rank]
    lists += zip(*(list(pads) or [(0, 0)] * rank), strict=True)
    fits = rank and all(len(sizes) == rank for sizes in lists)
    require(fits, f"its strides, dilations and pads do not fit {rank} spatial axes")
    return tuple(Sweep(*map(int, sizes)) for sizes in zip(*lists, strict=True))


def new_value(name: str, shape: Sequence[int], dtype: DTypeLike) -> Value:
    sizes, kind = tuple(map(int, shape)), np.dtype(dtype)
    if kind.kind not in "biuf":  # naming a type is too slow to do for every node
        raise Unsupported(f"the type {kind} is not supported")
    require(min(sizes, default=0) >= 0, f"the shape {list(sizes)} has a negative size")
    small = math.prod(filter(None, sizes)) <= MAX_ELEMENTS and len(sizes) <= MAX_RANK
    require(small, f"{list(sizes)} passes the limit of 2^29 elements on {MAX_RANK} axes")
    return Value(name, sizes, FLOAT if kind.kind == "f" else kind)
