"""Rewrites as data: a pattern and its result, each written as nested calls.

    ("div(x, sqrt(y))", "mul(x, rsqrt(y))")

A call names a function of `Unary` or `Binary`, or `select`, and a unary function's parameters
follow its operand. `x`, `y` and `z` stand for any tensors, and other names for numbers. A constant
that holds one number everywhere counts as that number.
"""

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...network import Builder, Node, Value
from ...network import operators as op
from ...network.folding import number
from ...network.functions import BINARY

__all__ = ["Algebra", "build", "match", "parse"]

_TENSORS = ("x", "y", "z")
_COMMUTATIVE = ("add", "mul", "max", "min")
_NUMBERS = {"inf": math.inf}


class Call(NamedTuple):
    function: str
    arguments: tuple["Term", ...]


Term = Call | str | float
Bindings = dict[str, Value | float]


def parse(text: str) -> Term:
    def term(tree: ast.expr) -> Term:
        match tree:
            case ast.Call(ast.Name(function), arguments):
                return Call(function, tuple(map(term, arguments)))
            case ast.Name(name):
                return _NUMBERS.get(name, name)
            case ast.UnaryOp(ast.USub(), operand) if isinstance(size := term(operand), float):
                return -size
        return float(ast.literal_eval(tree))

    return term(ast.parse(text, mode="eval").body)


def _as_call(node: Node) -> tuple[str, tuple[Value | float, ...]]:
    match node.operator:
        case op.Unary(function, parameters):
            return function, (*node.inputs, *parameters)
        case op.Binary(function):
            return function, node.inputs
        case op.Select():
            return "select", node.inputs
    return "", ()


def match(term: Term, given: Value | float, known: Bindings) -> Iterator[Bindings]:
    """Each way in which `given` fits `term`, with the names bound that `known` lacks."""
    if isinstance(term, Call):
        if isinstance(given, Value) and given.node:
            yield from _match_node(term, given.node, known)
        return
    found = number(given) if isinstance(given, Value) and term not in _TENSORS else given
    if isinstance(term, float):
        yield from [known] * (found == term)
    elif found is not None and known.get(term, found) == found:
        yield known | {term: found}


def _match_node(call: Call, node: Node, known: Bindings) -> Iterator[Bindings]:
    function, arguments = _as_call(node)
    if function != call.function:
        return
    for order in (arguments, arguments[::-1])[: 1 + (function in _COMMUTATIVE)]:
        ways = [known]
        for term, given in zip(call.arguments, order, strict=True):
            ways = [more for way in ways for more in match(term, given, way)]
        yield from ways


def build(b: Builder, term: Term, known: Bindings) -> Value:
    if not isinstance(term, Call):
        return b.constant(known[term] if isinstance(term, str) else term)
    first, *rest = (build(b, argument, known) for argument in term.arguments)
    if term.function == "select":
        return b.select(first, *rest)
    if term.function in BINARY:
        return b.binary(term.function, first, *rest)
    return b.unary(term.function, first, *(parameter.data.item() for parameter in rest))


class Algebra:
    """A list of rules for floating-point tensors. Of those that fit a node, the first applies."""

    def __init__(self, rules: Iterable[tuple[str, str]]) -> None:
        self._rules: dict[str, list[tuple[Call, Term]]] = defaultdict(list)
        for pattern, result in rules:
            call = parse(pattern)
            assert isinstance(call, Call)
            self._rules[call.function].append((call, parse(result)))

    def apply(self, b: Builder, node: Node) -> Value | None:
        """What takes the place of `node`, once no rule fits any more, or None if none ever did."""
        for pattern, term in self._rules.get(_as_call(node)[0], ()):
            for known in _match_node(pattern, node, {}):
                tensors = [value for value in known.values() if isinstance(value, Value)]
                if node.output.dtype == op.FLOAT and all(v.dtype == op.FLOAT for v in tensors):
                    result = b.expand(build(b, term, known), node.output.shape)
                    again = result.node and result not in tensors and self.apply(b, result.node)
                    return again or result
        return None
