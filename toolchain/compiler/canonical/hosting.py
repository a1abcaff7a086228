"""Marks the layers that the chip could run, but not as well as the model asks.

- Sin and Cos, Sinh, Cosh and a pool of L2 norms.
- Arithmetic on integers of more than 8 bits that were cast, or a sum with a constant beyond 65,504.
  What follows stays on the host too, until it meets a product or a result of the chip.
- A division by a tensor, or arithmetic with a tensor that FP16 cannot hold, ahead of a rounding or
  a comparison: the last bit decides a whole step.
- A root, a power or a logarithm ahead of Floor, Ceil or a cast to integers: a table could give
  12.99 for the root of 169.
- An FP32 input compared with a number that FP16 lacks: in FP16, 0.1 is less than 0.1.
- A QLinear operator whose codes are an output, or int32 sums that no scale follows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ...network import FP16_MAX, MASK, Network, Node, Value
from ...network import operators as op
from ...network.folding import distinct, number
from ...network.functions import COMPARISONS
from ...network.precision import WHOLE_NUMBERS, rounded
from ..sharpness import sharp_values, truncated_values

__all__ = ["mark_for_host"]

_NO_TABLE = {
    "cos": "the chip cannot take the whole turns out of an angle exactly",
    "sin": "the chip cannot take the whole turns out of an angle exactly",
    "cosh": "its exponentials would overflow before it does",
    "sinh": "its exponentials would overflow before it does, and cancel near 0",
}
# Their results are small, whatever their operands are.
_BOUNDED = ("atan", "cos", "erf", "hard_sigmoid", "log", "sigmoid", "sign", "sin", "tanh")
_OFTEN_WHOLE = ("log", "pow", "reciprocal", "rsqrt", "sqrt")
_WIDE = "it computes with numbers that FP16 cannot hold"
_LAST_BIT = "its result is rounded or compared, and the chip's could be a last bit too low or high"
_THRESHOLD = "it compares an input with a number that lies between two of FP16's"
_CODES = "its codes are an output of the model, and the chip's could be off by one"


def mark_for_host(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    marks = dict(network.on_host)
    for find in (_without_table, _wide, _last_bits, _fine_thresholds, _returned_codes):
        for node, why in find(network):
            marks.setdefault(node.origins[0], why)
    return replace(network, on_host=marks), {node.output: node.output for node in network.nodes}


def _function(node: Node) -> str:
    return node.operator.function if isinstance(node.operator, op.Unary | op.Binary) else ""


def _numbers(value: Value) -> np.ndarray:
    """What a plain constant holds, without its masks."""
    if not isinstance(value.stored, np.ndarray) or value.dtype != op.FLOAT:
        return np.empty(0)
    held = distinct(value.stored).astype(float)
    return held[np.isfinite(held) & (held > MASK)]


def _is_inexact(value: Value) -> bool:
    numbers = _numbers(value)
    return bool((rounded(numbers) != numbers).any())


def _without_table(network: Network) -> Iterator[tuple[Node, str]]:
    return ((n, _NO_TABLE[_function(n)]) for n in network.nodes if _function(n) in _NO_TABLE)


def _masks(network: Network) -> set[Value]:
    """The sums that only a softmax reads, to which any large negative number is as good as -∞."""
    masks, others = set[Value](), set(network.results())
    for node in reversed(network.nodes):
        passes = node.operator.moves or _function(node) == "add" or node.operator == op.Select()
        hides = isinstance(node.operator, op.Softmax) or (passes and node.output not in others)
        (masks if hides else others).update(node.inputs)
    return masks - others


def _wide(network: Network) -> Iterator[tuple[Node, str]]:
    """Arithmetic on integers that were cast, or with a constant beyond FP16's range.

    It stays on the host for as long as its other operands cost the host no hand-over.
    """
    masks, wide, waiting = _masks(network), set[Value](), dict[Value, Node]()
    at_hand = {terminal.value for terminal in network.inputs}
    for node in network.nodes:
        operator, function, y = node.operator, _function(node), node.output
        operands = {value for value in node.inputs if not value.is_constant}
        ready = all(x in at_hand or x in wide or x.dtype.kind in "iu" for x in operands)
        outer = isinstance(operator, op.MatMul) and node.inputs[0].shape[-1] == 1
        computes = bool(function) or outer or isinstance(operator, op.Reduce | op.Select)
        far = (
            function in ("add", "sub", "mod", "fmod")
            and any((abs(_numbers(value)) > FP16_MAX).any() for value in node.inputs)
            and not (y in masks and all((_numbers(v) <= FP16_MAX).all() for v in node.inputs))
        )
        if far or (computes and ready and operands & wide):
            yield node, _WIDE
            while behind := [waiting.pop(x) for x in operands if x in waiting]:
                yield from ((move, _WIDE) for move in behind)
                operands = {value for move in behind for value in move.inputs}
            stays = y.dtype == op.FLOAT and function not in _BOUNDED
            (wide if stays else at_hand).add(y)
        elif y.dtype == op.FLOAT and _holds_integers(node):
            wide.add(y)
        elif (operator.moves or isinstance(operator, op.Cast)) and ready:
            carries = y.dtype == op.FLOAT and operands & wide
            (wide if carries else at_hand).add(y)
            waiting |= {y: node} if carries else {}


def _holds_integers(node: Node) -> bool:
    """Whether its result may be a whole number past those that FP16 counts."""
    match node.operator:
        case op.Cast():
            return node.inputs[0].dtype.kind in "iu" and node.inputs[0].dtype.itemsize > 1
        case op.Unary("clip", (low, high)) if node.inputs[0].node:  # the codes of a fine grid
            made_here = node.inputs[0].node.origins == node.origins
            return made_here and WHOLE_NUMBERS < high - low < np.inf
    return False


def _last_bits(network: Network) -> Iterator[tuple[Node, str]]:
    """The chip divides through a reciprocal of 11 bits. Only a lone constant can have 22.

    The last bit of a sum of products is a matter of chance, so nothing is gained behind those,
    unless whole numbers are at stake. Those must also come out of roots and powers whole.
    """
    sharp, truncated = sharp_values(network), truncated_values(network)
    for node in network.nodes:
        noisy = all(value.is_summed or value.is_constant for value in node.inputs)
        if node.output not in (truncated if noisy else sharp) or node.output.dtype != op.FLOAT:
            continue
        function, last = _function(node), node.inputs[-1]
        tensors = [value for value in node.inputs if number(value) is None]
        if function == "div" and last in tensors:
            powers = last.is_constant and (abs(np.frexp(_numbers(last))[0]) == 0.5).all()
            yield from [] if powers else [(node, _LAST_BIT)]
        elif function in ("add", "mul", "sub") and not noisy:
            yield from [(node, _LAST_BIT)] * any(map(_is_inexact, tensors))
        elif function in _OFTEN_WHOLE and node.output in truncated:
            yield node, _LAST_BIT


def _fine_thresholds(network: Network) -> Iterator[tuple[Node, str]]:
    """In FP16, 0.1 is less than 0.1. An input need not be rounded to be compared."""
    given = {value for _, value, dtype in network.inputs if dtype in ("float32", "float64")}
    for node in network.nodes:
        if _function(node) in COMPARISONS and not given.isdisjoint(node.inputs):
            constants = [value for value in node.inputs if value.is_constant]
            if any(_is_inexact(value) or number(value) == -np.inf for value in constants):
                yield node, _THRESHOLD


def _returned_codes(network: Network) -> Iterator[tuple[Node, str]]:
    """Operators that both compute and round to codes, as QLinearConv does."""
    for _, value, dtype in network.outputs:
        node = value.node if np.dtype(dtype).kind in "iu" else None
        if node and _function(node) == "encode" and (rounding := node.inputs[0].node):
            maker = rounding.inputs[0].node
            if maker and maker.origins == node.origins:
                yield node, _CODES
