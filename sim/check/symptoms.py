"""What is wrong with a run, and where: a NaN, an overflow, or the main loss of accuracy."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...toolchain.analysis.masks import ROUNDS_TO_INFINITY
from ...toolchain.analysis.structure import is_product
from ...toolchain.network import FP16_MAX, Node, Value
from ...toolchain.network import operators as op
from ...toolchain.network.precision import WHOLE_NUMBERS
from .attribution import OwnError, main_sources
from .comparison import Comparison, Layer, LayerCheck

__all__ = [
    "LOST_PRECISION",
    "Symptom",
    "find_loss",
    "find_lost_probabilities",
    "find_nan",
    "find_overflows",
    "find_unexplained",
    "hider",
]

LOST_PRECISION = "lost precision: FP16 rounds to 11 bits, and loses all below 2^-25"
_BEYOND_FP16 = f"a weight or input lies beyond {FP16_MAX:.0f}, and is infinite in FP16"
_HARMFUL = 0.01  # a layer's own relative error, from an operand that FP16 cannot hold


@dataclass(frozen=True)
class Symptom:
    kind: str
    layer: Layer
    problem: str
    element: str
    sources: Sequence[OwnError] = ()


def find_nan(comparison: Comparison) -> Symptom | None:
    """The origin of a NaN that reaches FP32's outputs. The chip has none, and gives a number."""
    value = next((value for value in comparison.truth if value in comparison.nans), None)
    layer_of = {node.output: layer for layer in comparison.layers for node in layer.nodes}
    found = None
    while value and value.node:
        found = layer_of.get(value, found)
        value = next((v for v in value.node.inputs if v in comparison.nans), None)
    if found is None:
        return None
    result = found.results[-1]
    wanted = comparison.expected[result]
    where = f"the input {value.name!r} holds a NaN" if value else "FP32 makes a NaN here"
    element = _element(result, np.isnan(wanted), comparison.actual(result), wanted)
    return Symptom("nan", found, f"{where}, which the chip turns into a number", element)


def find_lost_probabilities(comparison: Comparison, logarithms: Collection[Node]) -> Symptom | None:
    """The first of these `logarithms` of a softmax that is off."""
    for layer in comparison.layers:
        if layer.check.error > _HARMFUL and any(node in logarithms for node in layer.nodes):
            result = layer.results[-1]
            got, wanted = comparison.actual(result), comparison.expected[result]
            element = _element(
                result, abs(comparison.masks.misses(result, got, wanted)), got, wanted
            )
            problem = "the logarithm of a probability that is too small for FP16"
            return Symptom("probability", layer, problem, element)
    return None


def find_overflows(comparison: Comparison, sources: Sequence[OwnError]) -> Iterator[Symptom]:
    """Each layer that leaves the chip's range. One behind another may only suffer from that."""
    own = {source.value: source for source in sources if not source.curve}
    for layer in comparison.layers:
        errors = [own[value] for value in layer.results if value in own]
        infinite = next((e for e in errors if np.isinf(e.misses).any()), None)
        wrong = infinite or any(
            comparison.masks.distance(e.value, e.wanted + e.misses, e.wanted) > _HARMFUL
            for e in errors
        )
        result = infinite.value if infinite else layer.results[-1]
        masks = comparison.masks.masked(result, comparison.expected[result]).any()
        saturated = layer.check.saturated and (wrong or not masks)
        if (wrong or saturated) and (element := _beyond_fp16(comparison, layer)):
            yield Symptom("operand", layer, _BEYOND_FP16, element)
        elif saturated or infinite:
            yield _overflow(comparison, layer, result)


def _beyond_fp16(comparison: Comparison, layer: Layer) -> str:
    given = comparison.given | comparison.integers
    for node in layer.nodes:
        for value in node.inputs:
            array = value.data if value.is_constant else given.get(value)
            if array is None or (peak := comparison.masks.peak(value, array)) < ROUNDS_TO_INFINITY:
                continue
            name = value.name
            if value.is_constant and is_product(node):  # as the chip holds them: output first
                name = "weights"
                array = array.swapaxes(-1, -2) if isinstance(node.operator, op.MatMul) else array
            index = _largest(abs(array) == peak)
            return f"{name!r}{list(index)} is {array[index]:.6g}"
    return ""


def _overflow(comparison: Comparison, layer: Layer, result: Value) -> Symptom:
    got, wanted = comparison.actual(result), comparison.expected[result]
    infinite, check = comparison.wrong_infinities(result), layer.check
    misses = abs(comparison.masks.misses(result, got, wanted))
    element = _element(result, infinite if infinite.any() else misses, got, wanted)
    if (np.isinf(wanted) & (misses > 0)).any():
        problem = "FP32 has an infinity here, which the chip's arithmetic takes for 65536"
        return Symptom("infinity", layer, problem, element)
    if check.saturated:
        problem = f"{check.saturated:,} saturated, as a running sum ends at {comparison.sum_limit}"
        sums = [comparison.expected[n.output] for n in layer.nodes if n in comparison.sum_bounds]
        if sums and sums[-1].shape == result.shape and not infinite.any():
            element = _element(result, abs(sums[-1]), got, wanted)
            peak = abs(sums[-1]).max()
            element += f", from a sum of {peak:.6g} whose overflow the result does not show"
        return Symptom("accumulator", layer, f"accumulator overflow: {problem}", element)
    where = f"the planar engine: {check.overflowed:,} infinite" if check.overflowed else "the cores"
    return Symptom("result", layer, f"FP16 overflow in {where}", element)


def find_loss(comparison: Comparison, sources: Sequence[OwnError]) -> Symptom | None:
    if not (blamed := main_sources(comparison, sources)):
        return None
    worst = blamed[0]
    if worst.curve:
        misses = np.concatenate([source.misses.ravel() for source in blamed])
        mean, size = float(misses.mean()), float(abs(misses).mean())
        problem = f"the table for {worst.kind} is off by up to {abs(misses).max():.2g}"
        if abs(mean) > size / 2:
            problem += f", and mostly too {'high' if mean > 0 else 'low'}, which adds up"
    elif cast := [v for n in worst.layer.nodes for v in n.inputs if v in comparison.integers]:
        problem = f"FP16 holds whole numbers up to {WHOLE_NUMBERS:,}, and rounds {cast[0].name!r}"
    elif worst.kind == "sums":
        count = sum(layer.check.vanished for layer in {source.layer for source in blamed})
        step = f"2^-{comparison.config.sum_fraction_bits}"
        problem = f"vanished products: {count:,} fell below the accumulator's step of {step}"
    else:
        problem = LOST_PRECISION
    distance = abs(worst.misses)
    lost = np.where(distance > abs(worst.wanted) / 2, distance, 0)
    got = worst.wanted + worst.misses if worst.curve else comparison.actual(worst.value)
    element = _element(worst.value, lost if lost.any() else distance, got, worst.wanted)
    return Symptom(worst.kind, worst.layer, problem, element, blamed)


def find_unexplained(comparison: Comparison) -> Symptom:
    """The worst output, for an error that no layer accounts for."""
    distances = {
        v: comparison.masks.distance(v, comparison.actual(v), t)
        for v, t in comparison.truth.items()
    }
    value = max(distances, key=distances.__getitem__)
    got, wanted = comparison.actual(value), comparison.truth[value]
    element = _element(value, abs(comparison.masks.misses(value, got, wanted)), got, wanted)
    layer = Layer(LayerCheck(value.name, "output", distances[value], 0, 0, 0), (), ())
    if any(comparison.peaks[each] >= ROUNDS_TO_INFINITY for each in comparison.given):
        return Symptom("operand", layer, _BEYOND_FP16, element)
    return Symptom("unexplained", layer, "no layer's own error accounts for this", element)


def hider(comparison: Comparison, results: Collection[Value]) -> str:
    """The first layer that takes in a wrong infinity which stems from `results`, and gives none."""
    carriers = {value for value in results if comparison.wrong_infinities(value).any()}
    layer_of = {node: layer for layer in comparison.layers for node in layer.nodes}
    for node in comparison.network.nodes:
        if carriers.isdisjoint(node.inputs):
            continue
        if node.output not in comparison.readable or comparison.wrong_infinities(node.output).any():
            carriers.add(node.output)
        elif not node.operator.moves and node in layer_of:
            return layer_of[node].check.name
    return ""


def _element(value: Value, scores: np.ndarray, got: np.ndarray, wanted: np.ndarray) -> str:
    index = _largest(scores)
    place = f"{value.name!r}{list(index)}"
    return f"{place} is {got[index]:.6g} on the chip and {wanted[index]:.6g} in FP32"


def _largest(scores: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(scores), scores.shape)))
