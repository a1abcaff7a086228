"""Probes of one dot product, one element or one table. Each returns the published quantity."""

import math

import numpy as np

from ...hdl.registers import PlanarOpMode, TaskType
from ...toolchain.builder import Conv
from .rig import Rig, from_hex

__all__ = ["add", "bypass", "dot", "dot_error", "multiply", "table", "table_error"]

Vector = list[tuple[str, int]]  # runs of words, each with its number of repeats

_FUNCTIONS = {
    "tanh": math.tanh,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}


def dot(rig: Rig, x: Vector, w: Vector) -> str:
    return _to_hex(_dot(rig, _expand(x), _expand(w)))


def dot_error(rig: Rig, x: Vector, w: Vector) -> float:
    """In percent of the exact sum."""
    inputs, weights = _expand(x), _expand(w)
    exact = inputs.astype(np.float64) @ weights.astype(np.float64)
    return float(100 * abs(_dot(rig, inputs, weights).item() / exact - 1))


def table(rig: Rig, table: str, x: str) -> str:
    return _to_hex(rig.bypass(_element(x), table))


def table_error(rig: Rig, table: str) -> float:
    """The largest absolute error over the FP16 numbers between -100 and 100."""
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.abs(x) < 100]
    y = rig.bypass(np.resize(x, (1, 176, 256)), table).ravel()[: x.size]
    return float(np.abs(y - np.array([_FUNCTIONS[table](value) for value in x.tolist()])).max())


def bypass(rig: Rig, x: str, scale: str, relu: bool) -> str:
    return _to_hex(rig.bypass(_element(x), post_scale=from_hex(scale).item(), relu=relu))


def add(rig: Rig, a: str, b: str) -> str:
    return _binary(rig, a, b, PlanarOpMode.ADD)


def multiply(rig: Rig, a: str, b: str) -> str:
    return _binary(rig, a, b, PlanarOpMode.MULTIPLY)


def _binary(rig: Rig, a: str, b: str, operation: PlanarOpMode) -> str:
    return _to_hex(rig.planar(_element(a), _element(b), type=TaskType.BINARY, operation=operation))


def _dot(rig: Rig, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return rig.convolve(inputs[:, None, None], [Conv(weights[None])])


def _expand(vector: Vector) -> np.ndarray:
    return np.concatenate([np.tile(from_hex(words), repeats) for words, repeats in vector])


def _element(word: str) -> np.ndarray:
    return from_hex(word).reshape(1, 1, 1)


def _to_hex(result: np.ndarray) -> str:
    return f"{result.view(np.uint16).item():04x}"
