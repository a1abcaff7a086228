"""Amaranth's statements, with each assignment going to a fixed range of one net."""

from bisect import bisect_left
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from amaranth.hdl import ClockDomain, ClockSignal, Const, Print, ResetSignal, Signal, Value

from ....hdl.errors import InputError
from ..design import internals as ast
from . import terms
from .terms import Choice, Term, const, take

__all__ = [
    "Assignment",
    "Branch",
    "Lowering",
    "Message",
    "Net",
    "Statement",
    "leaves",
    "operands",
    "pruned",
    "settled",
    "when",
]


class Net:
    """A signal, or a stand-in for the part of one that a single block drives."""

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        self.width, self.init = len(signal), signal.init
        self.term = Term("net", (), self.width, signal.shape().signed, self)


@dataclass
class Assignment:
    target: Term  # a net or a memory's word
    lsb: int
    value: Term


class Message(NamedTuple):
    """What a `Print` or a failed `Assert` says: text, and values with their parsed formats."""

    chunks: list[str | tuple[Term, dict[str, Any]]]
    fatal: bool


class Branch(NamedTuple):
    choice: Choice
    bodies: dict[int, list["Statement"]]


Statement = Assignment | Message | Branch


def when(condition: Term, body: list[Statement]) -> list[Statement]:
    return _branch(terms.choice(condition, [["1"]]), lambda _: body)


def _branch(choice: Choice, body: Callable[[int], list[Statement]]) -> list[Statement]:
    bodies = {at: found for at in choice.conditions if (found := body(at))}
    if choice.complete and len(choice.conditions) == 1:
        return next(iter(bodies.values()), [])
    return [Branch(choice, bodies)] if bodies else []


class Lowering:
    """Translates the values and statements of one design, each value once."""

    def __init__(self, domain: ClockDomain) -> None:
        self._domain = domain
        self._known: dict[int, tuple[Value, Term]] = {}  # holding the value keeps its id its own

    def net(self, signal: Signal) -> Net:
        return self.term(signal).data

    def term(self, value: Any) -> Term:
        if id(value) not in self._known:
            self._known[id(value)] = value, self._translate(value)
        return self._known[id(value)][1]

    def _translate(self, value: Any) -> Term:
        match value:
            case Signal():
                return Net(value).term if len(value) else const(0, 0)
            case Const():
                return const(value.value, len(value), value.shape().signed)
            case ast.Slice():
                return take(self.term(value.value), value.start, value.stop - value.start)
            case ast.Operator():
                apply: Any = terms.binary if len(value.operands) == 2 else terms.unary
                return apply(value.operator, *map(self.term, value.operands))
            case ast.Concat():
                return terms.concat(map(self.term, value.parts))
            case ast.Part():
                base, offset = self.term(value.value), self.term(value.offset)
                return terms.part(base, offset, value.width, value.stride)
            case ast.SwitchValue():
                choice, zero = self._choice(value), const(0, 0)
                values = [self.term(each) for _, each in value.cases]
                chosen = terms.select(choice, {at: values[at] for at in choice.conditions}, zero)
                return take(chosen, 0, *terms.common_shape(zero, *values))
            case ClockSignal(domain="sync"):
                return self.term(self._domain.clk)
            case ResetSignal(domain="sync"):
                return const(0, 1) if self._domain.rst is None else self.term(self._domain.rst)
        raise InputError(f"cannot write {value!r} as Verilog")

    def _choice(self, switch: Any) -> Choice:
        return terms.choice(self.term(switch.test), [case[0] for case in switch.cases])

    def statements(self, statements: Iterable[Any]) -> list[Statement]:
        return [lowered for each in statements for lowered in self._statement(each)]

    def _statement(self, statement: Any) -> list[Statement]:
        if isinstance(statement, ast.Assign):
            value = take(self.term(statement.rhs), 0, self.term(statement.lhs).width)
            return self.assign(statement.lhs, 0, value)
        if isinstance(statement, ast.Switch):
            cases = statement.cases
            return _branch(self._choice(statement), lambda at: self.statements(cases[at][1]))
        chunks: list[Any] = [
            chunk if isinstance(chunk, str) else self._formatted(*chunk)
            for chunk in ast.message_chunks(statement.message)
        ]
        if isinstance(statement, Print):
            return [Message(chunks, fatal=False)]
        if statement.kind == ast.Property.Kind.Cover:
            return []
        holds = terms.unary("b", self.term(statement.test))
        return when(terms.unary("~", holds), [Message(chunks, fatal=True)])

    def _formatted(self, value: Value, spec: dict[str, Any]) -> tuple[Term, dict[str, Any]]:
        term = self.term(value)
        if spec["type"] == "s":  # Amaranth's strings start at the lowest byte, Verilog's at the top
            term = terms.concat(take(term, at, 8) for at in reversed(range(0, term.width, 8)))
        return term, spec

    def assign(self, target: Any, lsb: int, value: Term) -> list[Statement]:
        """Puts `value` in `target` from bit `lsb`, as far as it fits."""
        whole = self.term(target)
        if (width := min(value.width, whole.width - lsb)) <= 0:
            return []
        value = take(value, 0, width)
        match target:
            case ast.Slice():
                return self.assign(target.value, target.start + lsb, value)
            case ast.Operator():  # a change of signedness
                return self.assign(target.operands[0], lsb, value)
            case ast.Concat():
                found, start = [], 0
                for each in target.parts:
                    skipped = min(max(start - lsb, 0), width)
                    rest = take(value, skipped, width - skipped)
                    found += self.assign(each, max(lsb - start, 0), rest)
                    start += self.term(each).width
                return found
            case ast.Part():
                offset, stride = self.term(target.offset), target.stride
                count = min(-(-self.term(target.value).width // stride), 1 << offset.width)
                arms = [[f"{at:0{offset.width}b}"[: offset.width]] for at in range(count)]
                return _branch(
                    terms.choice(offset, arms),
                    lambda at: self.assign(target.value, lsb + at * stride, value),
                )
            case ast.SwitchValue():
                cases = target.cases
                return _branch(
                    self._choice(target), lambda at: self.assign(cases[at][1], lsb, value)
                )
        return [Assignment(whole, lsb, value)]


def leaves(statements: list[Statement]) -> Iterator[Assignment | Message]:
    for statement in statements:
        if isinstance(statement, Branch):
            for body in statement.bodies.values():
                yield from leaves(body)
        else:
            yield statement


def pruned(statements: list[Statement], keep: Callable[[Any], bool]) -> list[Statement]:
    """The assignments and messages that pass `keep`, under the same conditions."""
    kept: list[Statement] = []
    for each in statements:
        if not isinstance(each, Branch):
            kept += [each] * keep(each)
        elif bodies := {at: b for at, body in each.bodies.items() if (b := pruned(body, keep))}:
            kept.append(Branch(each.choice, bodies))
    return kept


def operands(statements: list[Statement]) -> Iterator[Term]:
    """The terms that statements read."""
    for each in statements:
        if isinstance(each, Assignment):
            yield from (each.value, *each.target.args)
        elif isinstance(each, Message):
            yield from (chunk[0] for chunk in each.chunks if not isinstance(chunk, str))
        else:
            last, tests = max(each.bodies), each.choice.conditions
            if each.choice.keys is None:
                yield from (test for at, test in tests.items() if at <= last)
            else:
                yield each.choice.test
            for body in each.bodies.values():
                yield from operands(body)


def settled(statements: list[Statement]) -> dict[Net, list[Assignment]]:
    """Combinational statements as one unconditional assignment for each range of each net.

    Unlike a procedure, these run at time zero, pass an X in a condition on, and let one bit of a
    net depend on another.
    """
    edges: dict[Net, set[int]] = defaultdict(set)
    for each in leaves(statements):
        if isinstance(each, Assignment):
            net = each.target.data
            edges[net] |= {0, each.lsb, each.lsb + each.value.width, net.width}
    cuts = {net: sorted(found) for net, found in edges.items()}

    def run(statements: list[Statement], values: ChainMap[tuple[Net, int], Term]) -> None:
        for each in statements:
            if isinstance(each, Assignment):
                net, stop = each.target.data, each.lsb + each.value.width
                inside = cuts[net][
                    bisect_left(cuts[net], each.lsb) : bisect_left(cuts[net], stop) + 1
                ]
                for low, high in pairwise(inside):
                    values[net, low] = take(each.value, low - each.lsb, high - low)
            elif isinstance(each, Branch):
                changes: dict[tuple[Net, int], dict[int, Term]] = defaultdict(dict)
                for at, body in each.bodies.items():
                    run(body, inner := values.new_child())
                    for piece, value in inner.maps[0].items():
                        changes[piece][at] = value
                for piece, arms in changes.items():
                    values[piece] = terms.select(each.choice, arms, values[piece])

    values = ChainMap(
        {
            (net, low): const(net.init >> low, high - low)
            for net, found in cuts.items()
            for low, high in pairwise(found)
        }
    )
    run(statements, values)
    return {
        net: [Assignment(net.term, low, values[net, low]) for low in found[:-1]]
        for net, found in cuts.items()
    }
