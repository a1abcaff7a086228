"""A signal's value in every cycle of a trace, and conditions made from such values."""

import enum
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

__all__ = ["Wave"]


def _binary(symbol: str, function: Callable[[Any, Any], Any]) -> Callable[["Wave", Any], Any]:
    def apply(self: "Wave", other: Any) -> "Wave":
        sources: Mapping[str, np.ndarray]
        if isinstance(other, Wave):
            if other.cycles != self.cycles:
                raise ValueError(f"{self} and {other} cover different cycles")
            operand, sources = other.values, {**self.sources, **other.sources}
        else:
            operand, sources = other.value if isinstance(other, enum.Enum) else other, self.sources
            if not isinstance(operand, int | float | np.number):
                raise TypeError(f"{self} holds numbers, so it cannot be compared with {other!r}")
            if isinstance(operand, float | np.floating) and self.values.dtype.kind != "f":
                raise TypeError(f"{self} holds bits, not {other}; a Float16's number is NAME_real")
        values = function(self.values, operand)
        return Wave(f"({self} {symbol} {other})", self.cycles, values, sources)

    return apply


class Wave:
    """Comparisons give waves, and so do `&`, `|` and `~`, for which any non-zero value is true."""

    def __init__(
        self,
        name: str,
        cycles: range,
        values: np.ndarray,
        sources: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.name = name
        self.cycles = cycles
        self.values = values
        self.sources = sources or {name: values}  # the signals to print when a check fails

    __eq__ = _binary("==", operator.eq)
    __ne__ = _binary("!=", operator.ne)
    __lt__ = _binary("<", operator.lt)
    __le__ = _binary("<=", operator.le)
    __gt__ = _binary(">", operator.gt)
    __ge__ = _binary(">=", operator.ge)
    __and__ = _binary("&", lambda left, right: (left != 0) & (right != 0))
    __or__ = _binary("|", lambda left, right: (left != 0) | (right != 0))

    def __invert__(self) -> "Wave":
        return Wave(f"~{self}", self.cycles, self.values == 0, self.sources)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has a value in each cycle; use &, | and ~, or an assertion")

    def __repr__(self) -> str:
        return self.name

    def at(self, cycle: int) -> Any:
        """The value in one cycle."""
        if cycle not in self.cycles:
            raise IndexError(f"{self} has no value in cycle {cycle}, only in {self.cycles}")
        return self.values.item(cycle - self.cycles.start)

    def when(self) -> list[int]:
        """The cycles in which it is true."""
        return self._cycles_of(self.values != 0)

    def rises(self) -> list[int]:
        """The cycles in which it becomes true, the first cycle included."""
        true = self.values != 0
        return self._cycles_of(true & ~np.concatenate([[False], true[:-1]]))

    def changes(self) -> list[int]:
        """The cycles in which it differs from the cycle before."""
        return self._cycles_of(np.concatenate([[False], self.values[1:] != self.values[:-1]]))

    def _cycles_of(self, true: np.ndarray) -> list[int]:
        return (np.flatnonzero(true) + self.cycles.start).tolist()
