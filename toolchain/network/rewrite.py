"""Builds a network anew, with some of its nodes replaced."""

from collections.abc import Callable, Mapping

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
    b.network = copy = Network(
        network.inputs, fixed=network.fixed, blockers=[*network.blockers], notes=[*network.notes]
    )
    for node in network.nodes:
        operands, built = [new.get(value, value) for value in node.inputs], len(copy.nodes)
        with b.source(*node.origins[0]):
            new[node.output] = rule(b, node, operands) or b.apply(node.operator, *operands)
        if node.output not in new:
            new[node.output] = b.unknown(node.output.shape, node.output.dtype)
            copy.stranded += operands
        for made in copy.nodes[built:]:
            made.output.name = node.output.name
            made.origins = node.origins if made.origins == node.origins[:1] else made.origins
    copy.outputs = [o._replace(value=new.get(o.value, o.value)) for o in network.outputs]
    copy.states = [State(name, old, new.get(last, last)) for name, old, last in network.states]
    copy.stranded += [new.get(value, value) for value in network.stranded]
    copy.prune()
    return copy, new
