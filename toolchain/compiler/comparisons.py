"""Comparisons in the chip's tasks. Each is exact for every FP16 operand and any constant."""

import numpy as np

from ..network import MASK, Builder, Value
from ..network.folding import distinct
from ..network.precision import rounded
from .activations import step
from .fused import Activate, Magnitude

__all__ = ["compare"]

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_MIRRORED |= {mirror: function for function, mirror in _MIRRORED.items()}
_NEGATED = {"equal": "not_equal", "greater_equal": "less", "less_equal": "greater"}


def compare(b: Builder, function: str, x: Value, y: Value) -> Value:
    """1 where the comparison holds, and else 0. Two FP16 numbers differ by 0 only if equal."""
    if x.is_constant:
        function, x, y = _MIRRORED.get(function, function), y, x
    results = (1.0, 0.0) if function in _NEGATED else (0.0, 1.0)

    def above(value: Value, last: float = 0.0) -> Value:
        return b.apply(Activate(step(last, *results), jumps=True), value)

    function = _NEGATED.get(function, function)
    if not y.is_constant:
        difference = b.sub(y, x) if function == "less" else b.sub(x, y)
        return above(b.apply(Magnitude(), difference) if function == "not_equal" else difference)
    numbers = distinct(y.data).astype(float)
    if function == "greater":
        last = _at_most(numbers)
        return above(x, last.item()) if last.size == 1 else above(b.sub(x, last))
    if function == "less" and numbers.size == 1 and numbers.item() > -np.inf:
        results = results[::-1]
        return above(x, _at_most(np.nextafter(numbers, -np.inf)).item())
    if function == "less":
        return above(b.sub(-_at_most(-numbers), x))
    distance = b.apply(Magnitude(), b.sub(x, rounded(numbers)))
    never = (rounded(numbers) != numbers) & ~(numbers < MASK)
    return above(b.add(distance, never.astype(float)) if never.any() else distance)


def _at_most(numbers: np.ndarray) -> np.ndarray:
    """The greatest FP16 number that is no greater than each."""
    with np.errstate(over="ignore"):
        nearest = numbers.astype(np.float16)
        lower = np.nextafter(nearest, np.float16(-np.inf))
    return np.where(nearest > numbers, lower, nearest).astype(float)
