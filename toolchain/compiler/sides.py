"""Decides which nodes the host computes, and says why.

The host takes the layers in `Network.on_host`, and the clerical work: integers, indices, and what
is made of them alone. Whatever only rearranges a tensor goes where it costs no further job.
"""

from collections.abc import Collection, Mapping

from ..formats.host import HOST_OPERATIONS
from ..network import Network, Node, Value
from ..network import operators as op

__all__ = ["host_reasons", "is_integer", "operands_of", "suits_host"]

_AHEAD = "it only prepares an operand for a layer on the host"
_BEHIND = "it only rearranges a result of the host"


def is_integer(value: Value) -> bool:
    return value.dtype.kind in "iu"


def operands_of(node: Node) -> list[Value]:
    """Those that are known only at run time."""
    return [value for value in dict.fromkeys(node.inputs) if not value.is_constant]


def suits_host(node: Node) -> bool:
    return type(node.operator) in HOST_OPERATIONS.values()


def host_reasons(network: Network) -> dict[Value, str]:
    """The results that the host computes, each with its reason."""
    given = {terminal.value for terminal in network.inputs}
    moved = {value for value in given if value.dtype == op.FLOAT}  # inputs, at most rearranged
    clerical = given - moved  # stems from integers and booleans alone, by no real work
    reasons: dict[Value, str] = {}
    early = set(given)  # the host could have these ahead of any job
    for node in filter(suits_host, network.nodes):
        operator, result, operands = node.operator, node.output, set(operands_of(node))
        if is_integer(result) or (operands and operands <= clerical and not _is_real_work(node)):
            clerical.add(result)
        elif operator.moves and operands and operands <= moved:
            moved.add(result)
        known = operands <= early
        why = network.on_host.get(node.origins[0]) or _own_reason(node, reasons, known)
        if why:
            reasons[result] = why
        if known and (why or result in clerical or result in moved):
            early.add(result)
    # What leads to the host's work is not sent through FP16 on the way.
    needed = {v for n in network.nodes if isinstance(n.operator, op.Update) for v in n.inputs[2:]}
    for node in reversed(network.nodes):
        result = node.output
        pulled = result in needed and (result in clerical or result in moved)
        if pulled:
            reasons.setdefault(result, _AHEAD)
        if result in reasons and (pulled or result in early or not node.operator.moves):
            needed.update(node.inputs)
    return reasons | dict.fromkeys(_idle_moves(network, reasons), _BEHIND)


def _is_real_work(node: Node) -> bool:
    """What follows it is a network's own arithmetic, even if its inputs were integers."""
    if node.operator.opaque or node.output.dtype != op.FLOAT:
        return node.operator.opaque
    outer = isinstance(node.operator, op.MatMul) and node.inputs[0].shape[-1] == 1
    return isinstance(node.operator, op.Gather) or (node.operator.sums and not outer)


def _own_reason(node: Node, on_host: Collection[Value], known: bool) -> str | None:
    """`known` says that its operands are at hand ahead of the first job."""
    result, operands = node.output, operands_of(node)
    held = [is_integer(value) or value in on_host for value in operands]
    match node.operator:
        case operator if operator.opaque:
            return "the chip has no such operator"
        case op.ArgMax():
            return "the chip gives no indices"
        case _ if is_integer(result):
            return f"it computes in {result.dtype}, and the chip in FP16"
        case op.Unary("is_nan" | "is_inf") if known:
            return "the chip has no NaN, and FP16 would make large numbers infinite"
        case op.Gather() if any(map(is_integer, operands)):
            return "it looks up rows by indices that are known only at run time"
        case op.Cast() if any(map(is_integer, operands)):
            return "it reads integers, and the chip only FP16"
        case _ if result.dtype == op.BOOL and held and all(held):
            return "it tests what the host holds, which FP16 would round"
    return None


def _idle_moves(network: Network, on_host: Mapping[Value, str]) -> list[Value]:
    """Rearrangements of the host's results that lead to no arithmetic or state on the chip."""
    wanted = {state.after for state in network.states}
    for node in reversed(network.nodes):
        result = node.output
        computes = not (node.operator.moves and suits_host(node))
        if result not in on_host and (computes or result in wanted):
            wanted.update([result, *node.inputs])
    idle: dict[Value, None] = {}
    for node in network.nodes:
        behind = any(value in on_host or value in idle for value in node.inputs)
        if behind and node.output not in wanted and node.output not in on_host:
            idle[node.output] = None
    return list(idle)
