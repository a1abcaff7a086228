"""A signal's value in every cycle of a trace, and expressions made from such values."""

import enum
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..hdl.errors import InputError

__all__ = ["Wave"]

_Function = Callable[[Any, Any], Any]
_BIT = range(2)


def _comparison(symbol: str, function: _Function) -> Callable[["Wave", Any], Any]:
    def apply(self: "Wave", other: Any) -> "Wave":
        if not isinstance(other, Wave):
            other = self.constant(other)
            if symbol in ("==", "!="):
                _require_possible(self, other)
            elif self.span and function(self.span[0], other) == function(self.span[-1], other):
                raise InputError(f"{_limits(self)}, so `{symbol} {other}` checks nothing")
        return _combine(self, symbol, other, function, span=_BIT)

    return apply


def _require_possible(wave: "Wave", value: Any) -> None:
    if value != value:
        raise InputError(f"nothing equals NaN; write ({wave} != {wave})")
    if wave.span and value not in wave.span:
        raise InputError(f"{_limits(wave)}, never {value}")
    if wave.mask is not None and value & ~wave.mask:
        raise InputError(f"{wave} has only the bits of {wave.mask:#x}, so it is never {value}")
    with np.errstate(over="ignore"):
        if wave.is_half and (nearest := float(np.float16(value))) != value:
            raise InputError(f"{wave} is never {value}; the nearest FP16 number is {nearest}")


def _limits(wave: "Wave") -> str:
    assert wave.span is not None
    return f"{wave} is from {wave.span[0]} to {wave.span[-1]}"


def _arithmetic(symbol: str, function: _Function, *, reflected: bool = False) -> _Function:
    def exact(*operands: Any) -> Any:
        """On Python's own numbers, which never overflow."""
        values = np.frompyfunc(function, 2, 1)(*operands)
        return values.astype(float) if isinstance(values[0], float) else values

    def apply(self: "Wave", other: Any) -> "Wave":
        other = other if isinstance(other, Wave) else self.constant(other)
        left, right = (other, self) if reflected else (self, other)
        return _combine(left, symbol, right, exact)

    return apply


def _bitwise(symbol: str, function: _Function) -> _Function:
    def apply(self: "Wave", other: Any) -> "Wave":
        operands = [self, other] if isinstance(other, Wave) else [self]
        if not isinstance(other, Wave):
            other = self.constant(other)
        wide = [each for each in operands if each.span != _BIT]
        if any(each.values.dtype.kind == "f" for each in wide) or (
            symbol != "|" and 0 < len(wide) < len(operands)
        ):
            raise TypeError(f"{symbol} works bit by bit; as a condition, write ({wide[0]} != 0)")
        if not wide and (len(operands) == 2 or other in _BIT):
            return _combine(self, symbol, other, function, span=_BIT)
        result = _combine(self, symbol, other, np.frompyfunc(function, 2, 1))
        if symbol == "&" and not isinstance(other, Wave) and other >= 0:
            unsigned = self.span and not self.span.start
            mask = other & (1 << self._width) - 1 if unsigned else other
            if other and not mask:
                raise InputError(f"{_limits(self)}, so `& {other:#x}` leaves nothing")
            return replace(result, span=range(other + 1), mask=mask)
        return replace(result, inverted=symbol != "&" and any(each.inverted for each in operands))

    return apply


@dataclass(frozen=True, eq=False, repr=False)
class Wave:
    """Operators work cycle by cycle, as they do on Python's integers, and give waves.

    `&`, `|`, `^` and `~` work bit by bit, which on one-bit signals and comparisons is logic.
    `wave[3]` and `wave[4:8]` select bits, counted from the lowest. `//` and `%` by zero give zero.
    A state can be compared with its name. As a condition, a wave is true where it is not zero.
    """

    name: str
    cycles: range
    values: np.ndarray
    span: range | None = None  # of the values that it could have, if that is known
    labels: Mapping[str, int] = field(default_factory=dict)
    sources: Mapping[str, "Wave"] = field(default_factory=dict)  # the signals that it is made from
    inverted: bool = False  # it is `~` of several bits, which is easily mistaken for `== 0`
    mask: int | None = None  # the bits that `&` with a number has left
    is_half: bool = False  # its values are FP16 numbers

    __eq__ = _comparison("==", operator.eq)
    __ne__ = _comparison("!=", operator.ne)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)
    __and__ = __rand__ = _bitwise("&", operator.and_)
    __or__ = __ror__ = _bitwise("|", operator.or_)
    __xor__ = __rxor__ = _bitwise("^", operator.xor)
    __add__ = __radd__ = _arithmetic("+", operator.add)
    __mul__ = __rmul__ = _arithmetic("*", operator.mul)
    __sub__ = _arithmetic("-", operator.sub)
    __rsub__ = _arithmetic("-", operator.sub, reflected=True)
    __floordiv__ = _arithmetic("//", lambda a, b: a // b if b else a * 0)
    __mod__ = _arithmetic("%", lambda a, b: a % b if b else a * 0)
    __lshift__ = _arithmetic("<<", operator.lshift)
    __rlshift__ = _arithmetic("<<", operator.lshift, reflected=True)
    __rshift__ = _arithmetic(">>", operator.rshift)
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operator to us
    __iter__ = None

    def __neg__(self) -> "Wave":
        return 0 - self

    def __abs__(self) -> "Wave":
        return self._derived(f"abs({self})", abs((self + 0).values))

    def __invert__(self) -> "Wave":
        if self.span == _BIT:
            return self._derived(f"~{self}", self.values == 0, _BIT)
        if self.values.dtype.kind == "f":
            raise TypeError(f"~ works bit by bit; as a condition, write ({self} == 0)")
        values = ~self.values.astype(object)
        if self.span and not self.span.start:  # an unsigned value keeps its width
            values &= (1 << self._width) - 1
        return replace(self._derived(f"~{self}", values), inverted=True)

    def __getitem__(self, bits: int | slice) -> "Wave":
        if self.span is None:
            raise TypeError(f"{self} has no fixed width; use >> and & instead")
        width = self._width
        if isinstance(bits, slice):
            chosen, text = range(width)[bits], f"{bits.start or ''}:{bits.stop or ''}"
            fits = chosen and chosen.step == 1 and (bits.stop or 0) <= width
        else:
            chosen, text = range(bits % width, bits % width + 1), str(bits)
            fits = -width <= bits < width
        if not fits:
            raise IndexError(f"{self} has the bits [0:{width}], the lowest first, and no [{text}]")
        span = range(1 << len(chosen))
        values = self.values.astype(object) >> chosen.start & span.stop - 1
        return self._derived(f"{self}[{text}]", values, span)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has a value in each cycle; use &, | and ~, or an assertion")

    def __repr__(self) -> str:
        return self.name

    def past(self, cycles: int = 1) -> "Wave":
        """Its value so many cycles earlier. The result starts that much later."""
        if not 0 <= cycles < len(self.cycles):
            raise InputError(f"{self} has {len(self.cycles)} cycles, so none is {cycles} back")
        name, values = f"{self}.past({cycles})", self.values[: len(self.cycles) - cycles]
        sources = self.signals
        return replace(self, name=name, cycles=self.cycles[cycles:], values=values, sources=sources)

    def at(self, cycle: int) -> Any:
        """The value in one cycle."""
        if cycle not in self.cycles:
            raise IndexError(f"{self} has no value in cycle {cycle}, only in {self.cycles}")
        return self.values.item(cycle - self.cycles.start)

    def when(self) -> list[int]:
        """The cycles in which it is true."""
        return self._cycles_of(self._truth())

    def rises(self) -> list[int]:
        """The cycles in which it becomes true, the first cycle included."""
        true = self._truth()
        return self._cycles_of(true & ~np.concatenate([[False], true[:-1]]))

    def changes(self) -> list[int]:
        """The cycles in which it differs from the cycle before."""
        now, before = self.values[1:], self.values[:-1]
        differs = (now != before) & ((now == now) | (before == before))  # a NaN may stay one
        return self._cycles_of(np.concatenate([[False], differs]))

    @property
    def signals(self) -> Mapping[str, "Wave"]:
        """Those to print when a check fails."""
        return self.sources or {self.name: self}

    def constant(self, value: Any) -> Any:
        """The number that a name or a member stands for."""
        choices = f"choose from {', '.join(self.labels)}" if self.labels else "it holds numbers"
        if isinstance(value, str):
            if value not in self.labels:
                raise TypeError(f"no value of {self} is named {value!r}; {choices}")
            return self.labels[value]
        if isinstance(value, enum.Enum):
            known = isinstance(value, enum.Flag) or self.labels.get(value.name) == value.value
            if self.labels and not known:
                raise TypeError(f"{self} is never {value!r}; {choices}")
            value = value.value
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, int | float):
            raise TypeError(f"{self} holds numbers, so it cannot be compared with {value!r}")
        if isinstance(value, float) and self.values.dtype.kind != "f":
            raise TypeError(f"{self} holds bits, not {value}; a Float16's number is NAME_real")
        return value

    @property
    def _width(self) -> int:
        assert self.span is not None
        return max((self.span.stop - self.span.start - 1).bit_length(), 1)

    def _derived(self, name: str, values: np.ndarray, span: range | None = None) -> "Wave":
        return Wave(name, self.cycles, values, span, sources=self.signals)

    def _truth(self) -> np.ndarray:
        if self.inverted:
            raise TypeError(f"{self} inverts each of several bits; for a condition, write == 0")
        return self.values != 0

    def _cycles_of(self, true: np.ndarray) -> list[int]:
        return (np.flatnonzero(true) + self.cycles.start).tolist()


def _combine(
    left: Any, symbol: str, right: Any, function: _Function, span: range | None = None
) -> Wave:
    """The result covers the cycles that all the waves among the operands cover."""
    waves = [each for each in (left, right) if isinstance(each, Wave)]
    cycles = range(max(w.cycles.start for w in waves), min(w.cycles.stop for w in waves))
    if not cycles:
        raise ValueError(f"{left} and {right} cover different cycles")
    operands = (
        each.values[cycles.start - each.cycles.start :][: len(cycles)]
        if isinstance(each, Wave)
        else each
        for each in (left, right)
    )
    sources = {name: signal for wave in waves for name, signal in wave.signals.items()}
    return Wave(f"({left} {symbol} {right})", cycles, function(*operands), span, sources=sources)
