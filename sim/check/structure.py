"""What `--check` needs to know of a network's shape, and a pass over it that keeps little."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ...toolchain.network import Network, Node, Value, evaluate
from ...toolchain.network import operators as op
from ...toolchain.network.windows import Conv

__all__ = [
    "HUGE",
    "Visitor",
    "downstream",
    "forward",
    "function_of",
    "huge_by_design",
    "is_product",
    "mask_carriers",
]

Visitor = Callable[[Node, Mapping[Value, np.ndarray], np.ndarray], np.ndarray]

HUGE = 1e8  # where a model states such a number, it stands for infinity

_PASS_MASKS = ("add", "sub", "mul", "div", "min", "neg")
_USE_MASKS = ("exp", "max", "sigmoid")


def function_of(node: Node) -> str:
    """Such as "add" or "gelu", for the operators that name one."""
    return getattr(node.operator, "function", "")


def is_product(node: Node) -> bool:
    """Whether it sums products in the cores' accumulators."""
    return isinstance(node.operator, op.MatMul | Conv)


def forward(network: Network, given: Mapping[Value, np.ndarray], visit: Visitor) -> None:
    """Evaluates in FP32. `visit` gets a node, the live tensors and its result, and returns that.

    A tensor is dropped after its last use, and weights are expanded only for their node.
    """
    last_use = {value: node for node in network.nodes for value in node.inputs}
    live = dict(given)
    for node in network.nodes:
        result = evaluate([node], live)[node.output]
        with np.errstate(all="ignore"):
            live[node.output] = visit(node, live, result)
        for value in node.inputs:
            if last_use[value] is node:
                live.pop(value, None)


def downstream(network: Network, values: Iterable[Value]) -> set[Value]:
    """`values`, and all that depends on them."""
    reached = set(values)
    for node in network.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.add(node.output)
    return reached


def mask_carriers(network: Network) -> set[Value]:
    """The values on the way to a softmax or a maximum, where a huge negative number is a mask."""
    carriers: set[Value] = set()
    for node in reversed(network.nodes):
        uses = isinstance(node.operator, op.Softmax) or function_of(node) in _USE_MASKS
        passes = node.operator.moves or isinstance(node.operator, op.Select)
        if uses or (node.output in carriers and (passes or function_of(node) in _PASS_MASKS)):
            carriers.update(node.inputs)
    return carriers


def huge_by_design(network: Network, given: Mapping[Value, np.ndarray]) -> set[Value]:
    """The values that a huge constant or input reaches. In any other, a huge number overflowed."""

    def is_huge(stated: object) -> bool:
        if not isinstance(stated, np.ndarray | float):
            return False
        return bool(np.min(stated, initial=0) < -HUGE or np.max(stated, initial=0) > HUGE)

    reached: set[Value] = set()
    for node in network.nodes:
        stated: list[object] = [given.get(value, value.stored) for value in node.inputs]
        stated += [node.operator.value] if isinstance(node.operator, op.Pad) else []
        if not is_product(node) and (reached & {*node.inputs} or any(map(is_huge, stated))):
            reached.add(node.output)
    return reached
