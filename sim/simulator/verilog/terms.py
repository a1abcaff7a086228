"""Expressions with Amaranth's meaning, which know their shapes and fold their constants."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

__all__ = [
    "COMPARISONS",
    "TRUE",
    "Choice",
    "Term",
    "binary",
    "choice",
    "common_shape",
    "concat",
    "const",
    "mux",
    "part",
    "select",
    "take",
    "unary",
]

COMPARISONS: dict[str, Callable[[int, int], int]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
_COSTLY = {"+", "-", "*", "/", "%", "neg", "<<", ">>", "part", "case", "word"}
_MANY = 100
_LONGEST_CHAIN = 4  # of `?:`. Beyond it a `case` is shallower, and quicker to simulate.


class Term:
    """An operator and its operands. Past its width, a term goes on with zeros or with its sign.

    `data` is the value of a "const", the `Net` of a "net", the lowest bit of a "slice", where the
    parts of a "cat" start, the keys of a "case" and the `Memory` of a "word". `size` counts the
    names and constants in its text, or is large if a second copy would cost logic.
    """

    __slots__ = ("args", "data", "op", "signed", "size", "width")

    def __init__(
        self, op: str, args: Sequence["Term"], width: int, signed: bool = False, data: Any = None
    ) -> None:
        self.op, self.args, self.width, self.signed, self.data = op, args, width, signed, data
        self.size: int = _MANY if op in _COSTLY else min(_MANY, sum(a.size for a in args) or 1)

    @property
    def bounds(self) -> tuple[int, int]:
        if self.op == "const":
            return self.data, self.data
        lowest = -(1 << self.width - 1) if self.signed else 0
        return lowest, lowest + (1 << self.width) - 1

    def equals(self, value: int) -> bool:
        return self.op == "const" and self.data == value


def const(value: int, width: int, signed: bool = False) -> Term:
    value &= (1 << width) - 1
    if signed and value >> width - 1:
        value -= 1 << width
    return Term("const", (), width, signed, value)


TRUE = const(1, 1)


def common_shape(*terms: Term) -> tuple[int, bool]:
    signed = any(term.signed for term in terms)
    return max(term.width + (signed and not term.signed) for term in terms), signed


def take(term: Term, lsb: int, width: int, signed: bool = False) -> Term:
    """Some bits of a term, which may lie past its width."""
    if (lsb, width, signed) == (0, term.width, term.signed):
        return term
    if term.op == "const":
        return const(term.data >> lsb, width, signed)
    if not width or (lsb >= term.width and not term.signed):
        return const(0, width, signed)
    if term.op == "slice" and lsb + width <= term.width:
        return take(term.args[0], term.data + lsb, width, signed)
    if term.op == "cat":
        at = bisect_right(term.data, lsb) - 1
        if lsb + width <= term.data[at + 1]:
            return take(term.args[at], lsb - term.data[at], width, signed)
    return Term("slice", (term,), width, signed, lsb)


def concat(terms: Iterable[Term]) -> Term:
    """The terms side by side, lowest first."""
    parts: list[Term] = []
    for term in terms:
        if parts and (joined := _joined(parts[-1], term)):
            parts[-1] = joined
        elif term.width:
            parts.append(term)
    if len(parts) < 2:
        return take(parts[0], 0, parts[0].width) if parts else const(0, 0)
    starts = list(accumulate((each.width for each in parts), initial=0))
    return Term("cat", parts, starts[-1], data=starts)


def _joined(low: Term, high: Term) -> Term | None:
    width = low.width + high.width
    if low.op == high.op == "const":
        return const(high.data << low.width | low.data % (1 << low.width), width)
    if low.op == high.op == "slice" and low.args == high.args and low.data + low.width == high.data:
        return take(low.args[0], low.data, width)
    return None


def unary(op: str, a: Term) -> Term:
    if op in ("u", "s"):
        return take(a, 0, a.width, op == "s")
    if op == "+":
        return a
    if op == "-":
        width = a.width + 1
        return const(-a.data, width, True) if a.op == "const" else Term("neg", (a,), width, True)
    if op == "~":
        if a.op == "const":
            return const(~a.data, a.width, a.signed)
        return a.args[0] if a.op == "~" else Term(op, (a,), a.width, a.signed)
    op, a = "r|" if op == "b" else op, take(a, 0, a.width)
    if a.op == "const":
        ones = a.data.bit_count()
        return const({"r|": ones > 0, "r&": ones == a.width, "r^": ones}[op], 1)
    return a if a.width == 1 else Term(op, (a,), 1)


def binary(op: str, a: Term, b: Term) -> Term:
    if op in COMPARISONS:
        return _compare(op, a, b)
    if op in ("<<", ">>"):
        return _shift(op, a, b)
    if op in ("//", "%"):
        return _divide(op, a, b)
    width, signed = common_shape(a, b)
    if op == "*":
        width = a.width + b.width
    elif op in ("+", "-"):
        width, signed = width + 1, signed or op == "-"
    if a.op == b.op == "const":
        return const(_ARITHMETIC[op](a.data, b.data), width, signed)
    for one, other in ((a, b), (b, a)):
        if op in ("&", "*") and one.equals(0):
            return const(0, width, signed)
        neutral = {"*": 1, "&": -1 if other.signed else other.bounds[1]}.get(op, 0)
        if one.equals(neutral) and (op != "-" or one is b):
            return take(other, 0, width, signed)
    return Term(op, (a, b), width, signed)


def _compare(op: str, a: Term, b: Term) -> Term:
    (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
    low, high = a_low - b_high, a_high - b_low
    outcomes = {COMPARISONS[op](gap, 0) for gap in (low, min(max(low, 0), high), high)}
    if len(outcomes) == 1:
        return const(outcomes.pop(), 1)
    if b.op == "const":  # which lies within the bounds of `a`
        if a.bounds == (0, 1):
            return a if COMPARISONS[op](1, b.data) else unary("~", a)
        b = const(b.data, a.width, a.signed)
    return Term(op, (a, b), 1)


def _shift(op: str, a: Term, amount: Term) -> Term:
    width = a.width + ((1 << amount.width) - 1 if op == "<<" else 0)
    if a.equals(0):
        return const(0, width, a.signed)
    if amount.op != "const":
        return Term(op, (a, amount), width, a.signed)
    if op == ">>":
        return take(a, amount.data, width, a.signed)
    moved = concat([const(0, amount.data), a])
    return take(take(moved, 0, moved.width, a.signed), 0, width, a.signed)


def _divide(op: str, a: Term, b: Term) -> Term:
    """Amaranth rounds down and divides by zero to give zero. Verilog truncates, and gives X."""
    width, signed = common_shape(a, b)
    width += signed  # so that the lowest number can be divided by -1
    result = Term(op[0], (a, b), width, signed)
    if signed:
        zero = const(0, 0)
        rest = result if op == "%" else Term("%", (a, b), width, signed)
        differ = binary("^", binary("<", a, zero), binary("<", b, zero))
        lowered = binary("+", result, b if op == "%" else const(-1, 1, True))
        result = mux(binary("&", unary("b", rest), differ), lowered, result)
    shape = (b.width, b.signed) if op == "%" else (a.width + b.signed, signed)
    return take(mux(unary("b", b), result, const(0, 0)), 0, *shape)


def part(base: Term, offset: Term, width: int, stride: int) -> Term:
    """`width` bits of `base`, from bit `offset * stride`."""
    if stride.bit_count() == 1:
        lsb = concat([const(0, stride.bit_length() - 1), offset])
    else:
        lsb = binary("*", offset, const(stride, stride.bit_length()))
    if offset.op == "const" or not width:
        return take(base, offset.bounds[0] * stride, width)
    if offset.bounds[1] * stride + width <= base.width:
        return Term("part", (base, lsb), width)
    return take(_shift(">>", base, lsb), 0, width)  # Verilog's `+:` gives X past the end


def mux(test: Term, a: Term, b: Term) -> Term:
    shape = common_shape(a, b)
    if test.op == "const" or a is b or (a.op == "const" and b.equals(a.data)):
        return take(b if test.equals(0) else a, 0, *shape)
    if test.op == "~":
        test, a, b = test.args[0], b, a
    if shape == (1, False) and "const" in (a.op, b.op):
        if a.op == "const":
            return binary("|", test, b) if a.data else binary("&", unary("~", test), b)
        return binary("|", unary("~", test), a) if b.data else binary("&", test, a)
    return Term("mux", (test, a, b), *shape)


class Choice(NamedTuple):
    """The arms of a switch that can be taken, by their number, of which the first to match is.

    `keys` holds the values of `test` for each arm but a default, if no pattern has a wildcard.
    """

    test: Term
    conditions: dict[int, Term]
    keys: dict[int, list[int]] | None
    complete: bool  # some arm is always taken


def choice(test: Term, arms: Sequence[Sequence[str] | None]) -> Choice:
    """Each arm is its patterns, such as "1-0", or None for the default."""
    test = take(test, 0, test.width)
    exact = not any("-" in each for arm in arms for each in arm or ())
    conditions: dict[int, Term] = {}
    keys: dict[int, list[int]] = {}
    seen: set[str] = set()
    complete = False
    for number, patterns in enumerate(arms):
        condition = TRUE if patterns is None else const(0, 1)
        fresh = [each for each in dict.fromkeys(patterns or ()) if each not in seen]
        seen.update(fresh)
        for pattern in fresh:
            condition = binary("|", condition, _matches(test, pattern))
        if not condition.equals(0):
            conditions[number] = condition
            if exact and not condition.equals(1):
                keys[number] = [int(pattern, 2) for pattern in fresh]
        if complete := condition.equals(1) or (exact and len(seen) == 1 << test.width):
            break
    return Choice(test, conditions, keys if exact and test.width > 1 else None, complete)


def _matches(test: Term, pattern: str) -> Term:
    condition, lsb = TRUE, 0
    for run in reversed(pattern.split("-")):
        if run:
            equal = _compare("==", take(test, lsb, len(run)), const(int(run, 2), len(run)))
            condition = binary("&", condition, equal)
        lsb += len(run) + 1
    return condition


def select(choice: Choice, values: Mapping[int, Term], otherwise: Term) -> Term:
    """The value for the arm that is taken, or `otherwise` if that has none."""
    arms = dict(values)
    if arms and (choice.keys is None or max(arms) not in choice.keys):  # earlier arms go first
        last = max(arms)
        arms = {at: values.get(at, otherwise) for at in choice.conditions if at <= last}
    if choice.complete and len(arms) == len(choice.conditions):
        otherwise = arms.pop(max(arms))
    if choice.keys is not None and len(arms) > _LONGEST_CHAIN:
        operands = (otherwise, *arms.values())
        keys = [choice.keys[at] for at in arms]
        return Term("case", (choice.test, *operands), *common_shape(*operands), keys)
    for at in reversed(arms):
        otherwise = mux(choice.conditions[at], arms[at], otherwise)
    return otherwise
