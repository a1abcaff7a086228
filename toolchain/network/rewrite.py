"""Builds a network anew, with some of its nodes replaced."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from .builder import Builder
from .graph import Network, Node, State, Value

__all__ = ["Rule", "rewrite"]

Rule = Callable[[Builder, Node, list[Value]], Value | None]


def rewrite(network: Network, rule: Rule) -> tuple[Network, Mapping[Value, Value]]:
    """The new network, and its value for the result of each old node.

    `rule` gets each node with its new operands, and builds its result, or returns None to keep it.
    Inputs, states and constants are shared between the two networks.
    """
    b, new = Builder(), dict[Value, Value]()
    b.network = replace(network, nodes=[], blockers=[*network.blockers], notes=[*network.notes])
    for node in network.nodes:
        operands = [new.get(value, value) for value in node.inputs]
        with b.source(*node.origins[0]):
            result = new[node.output] = rule(b, node, operands) or b.apply(node.operator, *operands)
            if result.node and result.node.origins == node.origins[:1]:
                result.name, result.node.origins = node.output.name, node.origins
    b.network.outputs = [o._replace(value=new.get(o.value, o.value)) for o in network.outputs]
    b.network.states = [State(name, old, new.get(last, last)) for name, old, last in network.states]
    return b.finish(), new
