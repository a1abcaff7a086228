"""Terms as Verilog expressions.

Verilog sizes and signs an operand by its surroundings. So that those never matter, every operand
is written at exactly the width of its operator, and nothing signed is left open to them.
"""

import textwrap
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from .statements import Net
from .symbols import Symbols, literal, selected, vector
from .terms import COMPARISONS, Term, common_shape, take

__all__ = ["Expressions", "Place", "folded", "place"]

Place = tuple[Net, int] | None  # a net and a bit of it, whose enumeration may name a constant

_REPEATABLE = 6  # the size of the largest term that is written out wherever it is used
_DEEPEST = 40  # operators inside each other, which keeps both us and the readers within the stack
_BITWISE = {"&", "|", "^", "~", "mux"}  # each bit follows from the same bit of the operands
_UPWARD = {"+", "-", "*", "neg", "<<"}  # and here from that bit and those below it
_COLUMNS = 96
_BREAK = "\n"  # where a chain of `?:` is best folded


class _Text(NamedTuple):
    text: str
    op: str = ""  # the outermost operator, "signed" for a signed result, or none

    @property
    def flat(self) -> str:
        return self.text.replace(_BREAK, " ")

    @property
    def closed(self) -> str:
        """As an operand. Braces make a value unsigned without changing how it is worked out."""
        if self.op == "signed":
            return f"{{{self.flat}}}"
        return self.text if self.op in ("", "~") else f"({self.flat})"


def place(term: Term) -> Place:
    inner, lsb = (term.args[0], term.data) if term.op == "slice" else (term, 0)
    return (inner.data, lsb) if inner.op == "net" else None


def folded(line: str) -> list[str]:
    if len(line) <= _COLUMNS:
        return [line.replace(_BREAK, " ")]
    wrapper = textwrap.TextWrapper(_COLUMNS, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent = " " * 6
    return [
        each for part in line.replace(_BREAK, "\n    ").split("\n") for each in wrapper.wrap(part)
    ]


class Expressions:
    """Writes the terms of one module, all of which are among `roots` or inside them.

    Verilog can neither share nor slice an expression, so a term that needs either gets a net,
    unless one of the design's `holders` has its value already.
    """

    def __init__(
        self, symbols: Symbols, roots: Iterable[Term], holders: Mapping[Term, Net]
    ) -> None:
        self._symbols, self._holders = symbols, holders
        self._nets: dict[tuple[Term, int], Term] = {}
        self._undefined: list[tuple[str, Term, int]] = []
        self._depth = 0
        self._uses: Counter[Term] = Counter()
        waiting = list(roots)
        while waiting:
            self._uses[term := waiting.pop()] += 1
            if self._uses[term] <= (2 if term.op == "slice" else 1):
                waiting += term.args

    def text(self, term: Term, like: Place = None) -> str:
        return self._bits(term, 0, term.width, like).text

    def value(self, term: Term, target: Place) -> str:
        """What to assign to `target`, which may be the very net that stands for the term."""
        if target and self._holders.get(term) is target[0]:
            return self._operation(term, 0, term.width, target).text
        return self.text(term, target)

    def word(self, term: Term) -> str:
        [address] = term.args
        index = self._bits(address, 0, address.width).flat if address.width else "0"
        return f"{self._symbols.parts[term.data]}[{index}]"

    def keys(self, test: Term, keys: Iterable[int]) -> str:
        return ", ".join(self._symbols.constant(key, test.width, place(test)) for key in keys)

    def table(self, target: str, term: Term, like: Place) -> list[str] | None:
        """A procedure that gives `target` its value, if that is a `case` of its own."""
        inner = term.args[0] if term.op == "slice" and not term.data else term
        is_holder = like and self._holders.get(inner) is like[0]
        if inner.op != "case" or (self._is_shared(inner) and not is_holder):
            return None
        return self._case(target, inner, term.width, like)

    def definitions(self) -> Iterator[str]:
        """What drives the nets that were made up since the last call."""
        while self._undefined:
            name, term, width = self._undefined.pop()
            kind = "reg" if term.op == "case" else "wire"
            self._symbols.declarations.append(f"{kind} {vector(width)}{name};")
            if term.op == "case":
                yield from self._case(name, term, width, None)
            else:
                yield from folded(f"assign {name} = {self._operation(term, 0, width, None).text};")

    def _case(self, target: str, term: Term, width: int, like: Place) -> list[str]:
        test, otherwise, *values = term.args
        lines = folded(f"case ({self.text(test)})")
        labels = [*(self.keys(test, keys) for keys in term.data), "default"]
        for label, value in zip(labels, [*values, otherwise], strict=True):
            lines += folded(f"  {label}: {target} = {self._bits(value, 0, width, like).text};")
        return ["always @*", *(f"  {line}" for line in lines), "  endcase"]

    def _is_shared(self, term: Term) -> bool:
        return self._uses[term] > 1 and term.size > _REPEATABLE and term.op != "slice"

    def _net(self, term: Term, needed: int) -> Term:
        """A net that holds at least the lowest `needed` bits of a term."""
        if holder := self._holders.get(term):
            return take(holder.term, 0, term.width, term.signed)
        narrows = term.op in _UPWARD and not self._is_shared(term)
        key = term, min(needed, term.width) if narrows else term.width
        if key not in self._nets:
            name = self._symbols.space.invent()
            self._nets[key] = Term("name", (), key[1], term.signed, name)
            self._undefined.append((name, *key))
        return self._nets[key]

    def _bits(self, term: Term, lsb: int, width: int, like: Place = None) -> _Text:
        if term.op == "const":
            return _Text(self._symbols.constant(term.data >> lsb, width, like))
        stop = lsb + width
        if self._is_shared(term) or (self._depth > _DEEPEST and term.args):
            term = self._net(term, stop)
        widens = term.signed and (term.op in _BITWISE or (term.op in _UPWARD and not lsb))
        if stop > term.width and not widens:
            return self._extended(term, lsb, width)
        if not self._yields(term, lsb, width):
            term = self._net(term, stop)
        self._depth += 1
        text = self._operation(term, lsb, width, like)
        self._depth -= 1
        return text

    @staticmethod
    def _yields(term: Term, lsb: int, width: int) -> bool:
        """Whether Verilog has an expression for just these bits."""
        if term.op in _UPWARD or term.op == "part":
            return not lsb
        return width == term.width if term.op in (">>", "/", "%") else term.op != "case"

    def _extended(self, term: Term, lsb: int, width: int) -> _Text:
        inside = max(0, term.width - lsb)
        if not term.signed:
            padding = _Text(literal(0, width - inside))
        else:
            term = term if term.size <= 2 else self._net(term, term.width)
            padding = self._repeated(self._bits(term, term.width - 1, 1), width - inside)
        if not inside:
            return padding
        return _Text(f"{{{padding.closed}, {self._bits(term, lsb, inside).flat}}}")

    @staticmethod
    def _repeated(text: _Text, count: int) -> _Text:
        return _Text(f"{{{count}{{{text.flat}}}}}") if count > 1 else text

    def _operation(self, term: Term, lsb: int, width: int, like: Place) -> _Text:
        op, args = term.op, term.args
        match op:
            case "net":
                return _Text(self._symbols.read(term.data, lsb, width))
            case "name":
                return _Text(selected(term.data, term.width, lsb, width))
            case "word":
                return _Text(selected(self.word(term), term.width, lsb, width))
            case "const":
                return _Text(literal(term.data, width))
            case "slice":
                return self._bits(args[0], term.data + lsb, width, like)
            case "cat":
                return self._concatenation(term, lsb, width)
            case "part":
                return self._part(*args, width=width)
            case "mux":
                test = self._bits(args[0], 0, 1)
                a, b = (self._bits(each, lsb, width, like) for each in args[1:])
                first = test.closed if test.op in ("?", "signed") else test.flat
                return _Text(
                    f"{first} ? {a.closed}{_BREAK}: {b.text if b.op == '?' else b.closed}", "?"
                )
            case "~" | "neg" | "r|" | "r&" | "r^":
                a = self._bits(args[0], lsb, args[0].width if op[0] == "r" else width)
                operand = f"({a.flat})" if a.op == "~" else a.closed
                return _Text(
                    ("-" if op == "neg" else op[-1]) + operand, "~" if op == "~" else "one"
                )
            case "<<" | ">>":
                a, amount = self._bits(args[0], 0, width), self._bits(args[1], 0, args[1].width)
                if op == ">>" and term.signed:
                    return _Text(f"$signed({a.flat}) >>> {amount.closed}", "signed")
                return _Text(f"{a.closed} {op} {amount.closed}", op)
        return self._binary(term, lsb, width)

    def _binary(self, term: Term, lsb: int, width: int) -> _Text:
        op, (left, right) = term.op, term.args
        if op in COMPARISONS:
            width, signed = common_shape(left, right)
            signed &= op not in ("==", "!=")
        elif op in ("/", "%"):
            signed = term.signed
        else:  # the bits are the same, but synthesis trims only a signed operator's extension
            signed = op in _UPWARD and any(each.signed and each.width < width for each in term.args)
        a = self._bits(left, lsb, width)
        b = self._bits(right, lsb, width, place(left) if op in COMPARISONS else None)
        if signed:
            text = f"$signed({a.flat}) {op} $signed({b.flat})"
            return _Text(text, op if op in COMPARISONS else "signed")
        first = a.flat if a.op == op and op in ("&", "|", "^", "+") else a.closed
        return _Text(f"{first} {op} {b.closed}", op)

    def _concatenation(self, term: Term, lsb: int, width: int) -> _Text:
        starts, stop, parts = term.data, lsb + width, []
        for at in range(bisect_right(starts, lsb) - 1, bisect_right(starts, stop - 1)):
            low, high = max(lsb, starts[at]), min(stop, starts[at + 1])
            parts.append(self._bits(term.args[at], low - starts[at], high - low))
        runs = [self._repeated(text, len(list(run))) for text, run in groupby(reversed(parts))]
        return _Text(f"{{{', '.join(run.flat for run in runs)}}}") if runs[1:] else runs[0]

    def _part(self, base: Term, lsb: Term, *, width: int) -> _Text:
        name = self.text(base) if place(base) else ""
        if not name.isidentifier():
            name = self.text(self._net(base, base.width))
        index = self._bits(lsb, 0, (base.width - 1).bit_length())
        start = index.closed if index.op == "signed" else index.flat
        return _Text(f"{name}[{start}]" if width == 1 else f"{name}[{start} +: {width}]")
