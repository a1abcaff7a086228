"""Finds the activations that exporters spell out, in whatever order, and gives each its name.

    x * (1 + erf(x / √2)) * 0.5  ->  gelu(x)

A run of pointwise nodes becomes a function only if it is that function at every FP16 number.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...network import Builder, Network, Node, Value, rewrite
from ...network import operators as op
from ...network.folding import number
from ...network.graph import compute

__all__ = ["name_curves"]

_MOST_NODES = 12
_POSITIVE = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
_EVERY_NUMBER = np.concatenate([-_POSITIVE, _POSITIVE])
_FEW_NUMBERS = np.array([-1.5, 0.75, 5], np.float32)  # to dismiss most candidates at once
# Takes in constants that a file stores as FP16, and the tanh form of GELU.
_TOLERANCE = 2.0**-10

# Each step is an operator on numbers, and on the results of earlier steps by their index.
Formula = tuple[tuple[op.Operator, tuple[int | str, ...]], ...]


class _Curve(NamedTuple):
    function: op.Unary
    cores: tuple[str, ...]  # the functions of which a spelling has one
    anywhere: bool = False  # else only behind a product, where its table saves the most


_CURVES = (
    _Curve(op.Unary("gelu"), ("erf", "tanh"), anywhere=True),
    _Curve(op.Unary("hard_swish"), ("clip", "hard_sigmoid")),
    _Curve(op.Unary("hard_sigmoid", (float(np.float32(1 / 6)), 0.5)), ("clip",)),
    _Curve(op.Unary("swish"), ("sigmoid",)),
)


def name_curves(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    gates = _gates(network)
    order: dict[Node, int] = {}

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if not _is_pointwise(node):
            return None
        result = b.apply(node.operator, *operands)
        if result.node is None:
            return result
        order.setdefault(result.node, len(order))
        if getattr(node.operator, "function", "") not in ("mul", "div", "clip"):
            return result
        for x, nodes in reversed([*_runs(result.node, order)]):
            used = {getattr(each.operator, "function", "") for each in nodes}
            for function, cores, anywhere in _CURVES:
                welcome = x.dtype == op.FLOAT and (
                    anywhere or (x.is_summed and node.output not in gates)
                )
                if welcome and used.intersection(cores) and _equals(_formula(x, nodes), function):
                    if (named := b.apply(function, x)).node:
                        origins = (origin for each in nodes for origin in each.origins)
                        named.node.origins = tuple(dict.fromkeys(origins))
                        order.setdefault(named.node, len(order))
                    return named
        return result

    return rewrite(network, rule)


def _gates(network: Network) -> set[Value]:
    """The factors beside a linear layer in a gated unit, which would magnify a table's error."""
    gates: set[Value] = set()
    for node in network.nodes:
        if node.operator == op.Binary("mul") and node.inputs[0].shape == node.inputs[1].shape:
            for gate, other in (node.inputs, node.inputs[::-1]):
                if other.node and isinstance(other.node.operator, op.MatMul):
                    gates.add(gate)
    return gates


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.operator, op.Unary | op.Binary | op.Select) and all(
        value.dtype in (op.FLOAT, op.BOOL)
        and (value.shape == node.output.shape or number(value) is not None)
        for value in (*node.inputs, node.output)
    )


def _runs(last: Node, order: Mapping[Node, int]) -> Iterator[tuple[Value, list[Node]]]:
    """Each tensor from which pointwise nodes alone lead to `last`, and those nodes in order.

    The nearest comes first.
    """
    nodes, waiting = list[Node](), {last.output}
    while len(nodes) < _MOST_NODES:
        makers = [value.node for value in waiting if value.node and value.node in order]
        if not makers:
            return
        nodes.insert(0, node := max(makers, key=order.__getitem__))
        waiting = waiting - {node.output} | {v for v in node.inputs if number(v) is None}
        if len(waiting) == 1 < len(nodes) and (x := next(iter(waiting))).shape == last.output.shape:
            yield x, [*nodes]


def _formula(x: Value, nodes: list[Node]) -> Formula:
    """Numbers are text, which keeps them apart from indices. `x` has the index 0."""
    steps = {value: index for index, value in enumerate([x, *(node.output for node in nodes)])}
    return tuple(
        (node.operator, tuple(steps.get(value, repr(number(value))) for value in node.inputs))
        for node in nodes
    )


@lru_cache(maxsize=1024)
def _equals(formula: Formula, function: op.Unary) -> bool:
    for x in (_FEW_NUMBERS, _EVERY_NUMBER):
        results = [x]
        for operator, operands in formula:
            arrays = (results[i] if isinstance(i, int) else np.array(float(i)) for i in operands)
            results.append(compute(operator, arrays, op.FLOAT))
        wanted = compute(function, [x], op.FLOAT)
        size = np.maximum(abs(wanted), np.minimum(abs(x), 1))
        if not (abs(results[-1] - wanted) <= _TOLERANCE * size + 2.0**-24).all():
            return False
    return True
