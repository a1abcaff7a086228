"""Decides which layers to blame, and for what.

A layer is blamed only for what it does itself. One that receives a wrong infinity is passed over,
and an error counts if it is still there when FP32 is given the chip's own inputs to the layer.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...toolchain.compiler.fuse import RANGE_SHIFT
from ...toolchain.compiler.graph import FP16_MAX, Node
from ...toolchain.compiler.operators import OPERATORS
from ...toolchain.compiler.operators.convolution import folded_weights
from .comparison import MASK, Comparison, misses, relative_error

__all__ = ["Finding", "LayerCheck", "diagnose"]

_TOLERANCE = 0.05  # of the relative L2 error; a healthy 4096-term product on the M1 has 0.03
_ROUNDS_TO_INFINITY = 65520


@dataclass(frozen=True)
class LayerCheck:
    """`error` is the relative L2 distance from FP32. The rest are the chip's counters."""

    name: str
    operators: str
    error: float
    saturated: int
    vanished: int
    overflowed: int


@dataclass(frozen=True)
class Finding:
    layer: LayerCheck
    problem: str
    element: str
    remedy: str
    hidden_by: str = ""  # the layer after which an infinity no longer shows

    def __str__(self) -> str:
        hidden = f"  hidden: {self.hidden_by!r} turns this infinity into a finite number\n"
        return (
            f"{self.layer.name!r} ({self.layer.operators}): {self.problem}\n"
            f"  element: {self.element}\n{hidden if self.hidden_by else ''}  remedy: {self.remedy}"
        )


def diagnose(layers: Mapping[Node, LayerCheck], comparison: Comparison) -> list[Finding]:
    findings = [
        finding
        for node, layer in layers.items()
        if (finding := _beyond_fp16(node, layer, comparison) or _own_error(node, layer, comparison))
    ]
    return findings or _magnified_error(layers, comparison)


def _operands(node: Node, comparison: Comparison) -> Iterator[tuple[str, np.ndarray]]:
    """What the compiler or the host rounds to FP16 for this layer, each with a name."""
    settings = node.attributes
    if "weights" in settings:
        yield from (("weights", folded_weights(node)), ("bias", settings["bias"]))
    elif node.operator == "affine":
        yield "bias", settings["bias"]
        if settings["scale"].size > 1:  # a lone factor is split in two, and reaches further
            yield "scale", settings["scale"]
    for index, name in enumerate(node.inputs):
        if (
            name
            and name not in comparison.actual
            and index not in OPERATORS[node.operator].constant
        ):
            yield name, comparison.expected[name]


def _beyond_fp16(node: Node, layer: LayerCheck, comparison: Comparison) -> Finding | None:
    for name, values in _operands(node, comparison):
        values = values.astype(np.float32, copy=False)
        beyond = (abs(values) >= _ROUNDS_TO_INFINITY) & (values > MASK) & np.isfinite(values)
        if beyond.any():
            index = _largest(np.where(beyond, abs(values), 0))
            return Finding(
                layer,
                f"a weight or input lies beyond {FP16_MAX:.0f}, and becomes infinite in FP16",
                f"{name!r}{list(index)} is {values[index]:.6g}",
                f"divide {name!r} by {_shift(abs(values[index]) / 2**14)}, and compensate later",
            )
    return None


def _own_error(node: Node, layer: LayerCheck, comparison: Comparison) -> Finding | None:
    result = node.outputs[0]
    if any(comparison.wrong_infinities(name).any() for name in node.inputs):
        return None
    if layer.saturated or comparison.wrong_infinities(result).any():
        return _finding(node, layer, comparison, comparison.expected[result])
    if layer.error > _TOLERANCE:
        wanted = comparison.resume([node])[result]
        # If FP32 makes an infinity of the chip's inputs too, as in log(0), the fault lies in those.
        wanted = np.where(np.isfinite(wanted), wanted, comparison.actual[result])
        if relative_error(comparison.actual[result], wanted) > _TOLERANCE:
            return _finding(node, layer, comparison, wanted)
    return None


def _magnified_error(layers: Mapping[Node, LayerCheck], comparison: Comparison) -> list[Finding]:
    """If an output is wrong though no layer is, finds the small error that later layers magnify.

    The chip runs the first layers and FP32 the rest; bisection finds the one that tips the scale.
    """
    graph, nodes = comparison.graph, list(layers)
    outputs = [name for name in graph.outputs if name in comparison.actual]

    @cache
    def error_after(last: int) -> float:
        tensors = comparison.resume(nodes[last + 1 :])
        return max(relative_error(tensors[name], comparison.expected[name]) for name in outputs)

    if not outputs or error_after(len(nodes) - 1) <= _TOLERANCE:
        return []
    node = nodes[bisect_left(range(len(nodes)), _TOLERANCE, key=error_after)]
    return [_finding(node, layers[node], comparison, comparison.resume([node])[node.outputs[0]])]


def _finding(node: Node, layer: LayerCheck, comparison: Comparison, wanted: np.ndarray) -> Finding:
    result = node.outputs[0]
    got, infinite = comparison.actual[result], comparison.wrong_infinities(result)
    sums = comparison.expected[node.principal.output[0]]  # ahead of whatever is fused behind
    note = ""
    if infinite.any():
        index = _largest(infinite)
    elif layer.saturated:
        index = _largest(abs(sums))
        note = f", from a sum of {sums[index]:.6g} whose overflow the result does not show"
    else:
        distance = misses(got, wanted)
        lost = np.where(distance > abs(wanted) / 2, distance, 0)
        index = _largest(lost if lost.any() else distance)
    element = (
        f"{result!r}{list(index)} is {got[index]:.6g} on the chip and {wanted[index]:.6g} in FP32"
    )
    peak = max(float(np.nanmax(abs(values), initial=0)) for values in (sums, wanted))
    problem, remedy = _explain(layer, bool(infinite.any()), peak)
    return Finding(layer, problem, element + note, remedy, _hider(result, comparison))


def _explain(layer: LayerCheck, infinite: bool, peak: float) -> tuple[str, str]:
    """The problem and its remedy, for a layer whose largest result is `peak`."""
    if layer.saturated:
        factor = _shift(peak / 2**13)
        return (
            f"accumulator overflow: {layer.saturated:,} saturated, as a running sum ends at 32768",
            f"divide the weights, or one operand, by {factor} and multiply the result by {factor}",
        )
    if layer.overflowed:
        return (
            f"FP16 overflow in the planar engine: {layer.overflowed:,} infinite",
            f"divide its operands so that every result stays below {FP16_MAX:.0f}",
        )
    if infinite:
        return (
            "FP16 overflow in the activation",
            f"clip or shift its input so that the result stays below {FP16_MAX:.0f}",
        )
    if layer.vanished:
        factor = _shift(min(2**10 / max(peak, 1e-30), 2**14))
        return (
            f"vanished products: {layer.vanished:,} fell below the accumulator's step of 2^-16",
            f"multiply the weights, or one operand, by {factor} and divide the result by {factor}",
        )
    return (
        "lost precision, in FP16 or between the 33 knots of a table",
        "scale its input toward 1, and avoid differences of nearly equal numbers",
    )


def _largest(scores: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(scores), scores.shape)))


def _shift(ratio: float) -> int:
    """A power of two of at least `ratio`, large enough for the compiler to leave it unfolded."""
    return 2 ** max(math.ceil(math.log2(min(max(ratio, 1), 1e38))), RANGE_SHIFT)


def _hider(name: str, comparison: Comparison) -> str:
    """The first layer that takes in a wrong infinity which stems from `name`, and returns none."""
    carriers = {name} if comparison.wrong_infinities(name).any() else set()
    for node in comparison.graph.nodes:
        if carriers.intersection(node.inputs):
            passed = [n for n in node.outputs if comparison.wrong_infinities(n).any()]
            if not passed and node.operator not in ("Slice", "Gather"):
                return node.name
            carriers.update(passed)
    return ""
