"""Builds a network anew, with some of its nodes replaced."""

from collections.abc import Callable, Iterable, Mapping

from .builder import Builder
from .graph import Network, Node, State, Value

__all__ = ["Pass", "Rule", "in_turn", "rewrite"]

Rule = Callable[[Builder, Node, list[Value]], Value | None]
Pass = Callable[[Network], tuple[Network, Mapping[Value, Value]]]


def rewrite(network: Network, rule: Rule) -> tuple[Network, Mapping[Value, Value]]:
    """The new network, and its value for the result of each old node.

    `rule` gets each node with its new operands, and builds its result, or returns None to keep it.
    It never gets those of a layer in `on_host`. Inputs, states and constants are shared.
    """
    b, new = Builder(), dict[Value, Value]()
    b.network = copy = Network(
        network.inputs, fixed=network.fixed, blockers=[*network.blockers], notes=[*network.notes]
    )
    copy.on_host = dict(network.on_host)
    for node in network.nodes:
        operands, built = [new.get(value, value) for value in node.inputs], len(copy.nodes)
        with b.source(*node.origins[0]):
            made = None if node.origins[0] in network.on_host else rule(b, node, operands)
            new[node.output] = made or b.apply(node.operator, *operands)
        if node.output not in new:
            new[node.output] = b.unknown(node.output.shape, node.output.dtype)
            copy.stranded += operands
        for each in copy.nodes[built:]:
            each.output.name = node.output.name
            each.origins = node.origins if each.origins == node.origins[:1] else each.origins
    copy.outputs = [o._replace(value=new.get(o.value, o.value)) for o in network.outputs]
    copy.states = [State(name, old, new.get(last, last)) for name, old, last in network.states]
    copy.stranded += [new.get(value, value) for value in network.stranded]
    copy.prune()
    return copy, new


def in_turn(network: Network, passes: Iterable[Pass]) -> tuple[Network, Mapping[Value, Value]]:
    """Several passes as one."""
    values = {node.output: node.output for node in network.nodes}
    for each in passes:
        network, new = each(network)
        values = {old: new.get(value, value) for old, value in values.items() if _lives(value, new)}
    return network, values


def _lives(value: Value, new: Mapping[Value, Value]) -> bool:
    return value in new or value.node is None
