"""Where the last bit of a result decides a whole step of a later one."""

from collections.abc import Callable

from ..network import Network, Node, Value
from ..network import operators as op
from ..network.functions import COMPARISONS
from .fused import Activate, Magnitude

__all__ = ["LARGEST_OFFSET", "sharp_values", "truncated_values"]

# A constant that is added to sums may be rounded to FP16 up to this size: it moves by at most 2^-7.
LARGEST_OFFSET = 32.0

_AT_WHOLE_NUMBERS = frozenset({"ceil", "floor", "fmod", "mod", "trunc"})
_JUMPS = _AT_WHOLE_NUMBERS | {"round", "sign"} | COMPARISONS
_PASS_ON = frozenset({"abs", "add", "clip", "div", "max", "min", "mul", "neg", "relu", "sub"})


def sharp_values(network: Network) -> set[Value]:
    """The values that reach a rounding or a comparison through plain arithmetic.

    Floor(11k / 11) must be k, so each of them is rounded once, and where the model rounds it.
    """
    return _leading_to(network, _jumps)


def truncated_values(network: Network) -> set[Value]:
    """The sharp values whose steps lie at whole numbers, which exact results often are."""
    return _leading_to(network, _truncates)


def _leading_to(network: Network, is_end: Callable[[Node], bool]) -> set[Value]:
    found: set[Value] = set()
    for node in reversed(network.nodes):
        if is_end(node) or (node.output in found and _passes_on(node)):
            found.update(node.inputs)
    return found


def _truncates(node: Node) -> bool:
    counts = isinstance(node.operator, op.Cast) and node.output.dtype.kind in "iu"
    return counts or getattr(node.operator, "function", "") in _AT_WHOLE_NUMBERS


def _jumps(node: Node) -> bool:
    match node.operator:
        case op.Unary(function) | op.Binary(function):
            return function in _JUMPS
        case Activate(jumps=jumps):
            return jumps
        case op.Cast():
            return node.output.dtype != op.FLOAT
    return False


def _passes_on(node: Node) -> bool:
    match node.operator:
        case op.Unary(function) | op.Binary(function):
            return function in _PASS_ON
        case Activate(activation):
            return activation.table is None or activation.table.is_straight
    return node.operator.moves or isinstance(node.operator, Magnitude | op.Select)
