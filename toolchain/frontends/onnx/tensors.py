"""A tensor of the ONNX graph: a value of the network, with the type that the file gives it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from ...network import Builder, Origin, Value
from ...network.operators import require

__all__ = [
    "Inferred",
    "Lost",
    "Pending",
    "Tensor",
    "carrier",
    "constant_tensor",
    "is_float",
    "is_plain",
]

Inferred = dict[str, tuple[tuple[int, ...] | None, np.dtype]]  # a shape, if known, and a type


class Tensor(NamedTuple):
    """The value's own type may differ: see `carrier`. Quantised codes on the chip are floats."""

    value: Value
    dtype: np.dtype


class Pending(NamedTuple):
    """A sequence, an optional or text, which no network holds. Each reader runs its `nodes` too."""

    name: str
    nodes: Mapping[Origin, onnx.NodeProto]
    operands: Mapping[str, Tensor]


class Lost(NamedTuple):
    """The result of a refused node, or of one behind it, whose shape is unknown."""

    constant: bool = False  # it would have been computed at compile time


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def carrier(dtype: np.dtype) -> np.dtype:
    """The type of NumPy's own that holds one of ONNX's, such as bfloat16 or int4."""
    if dtype.name.startswith(("bfloat", "float4_", "float6_", "float8_")):
        return np.dtype(np.float32)
    if dtype.name in ("int2", "int4", "uint2", "uint4"):
        return np.dtype(dtype.name[:-1] + "8")
    require(
        dtype.kind in "biuf",
        f"the type {'string' if dtype.kind in 'OSU' else dtype} is not supported",
    )
    return dtype


def is_plain(dtype: np.dtype) -> bool:
    """Whether a tensor of this type can be computed as one of its carrier's, with no rounding."""
    return carrier(dtype) == dtype or dtype.name == "bfloat16"


def constant_tensor(b: Builder, array: np.ndarray, name: str) -> Tensor:
    return Tensor(b.constant(array.astype(carrier(array.dtype), copy=False), name), array.dtype)
