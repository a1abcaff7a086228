"""Finds which of the chip's many small errors make up the error of the outputs.

A layer's own error is what is left when FP32 starts from the chip's inputs to that layer. Adding
some of these errors to an FP32 evaluation shows what they alone do to the outputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...toolchain.analysis.structure import Tensors, forward, is_product
from ...toolchain.network import Node, Value
from .comparison import Comparison, Layer
from .curves import Curve, find_curves, table_error

__all__ = ["OwnError", "main_sources", "own_errors"]

_SPLITS = 10  # each costs two evaluations, and halves a set of layers
_NEGLIGIBLE = 0.1  # of an error
_LARGEST = 1e6  # lets infinite errors be compared and added


@dataclass(frozen=True, eq=False)
class OwnError:
    """The error that `layer` adds to `value`: through the table of `curve`, or otherwise."""

    layer: Layer
    value: Value
    wanted: np.ndarray
    misses: np.ndarray
    curve: Curve | None = None

    @property
    def kind(self) -> str:
        if self.curve:
            return self.curve.function.function
        sums = self.layer.check.vanished and any(map(is_product, self.layer.nodes))
        return "sums" if sums else "rounding"


def own_errors(comparison: Comparison) -> list[OwnError]:
    layer_of = {value: layer for layer in comparison.layers for value in layer.results}
    curves = {
        curve.result: (layer, curve)
        for layer in comparison.layers
        for curve in find_curves(layer.nodes)
    }
    operands = {curve.operand for _, curve in curves.values()}
    held = {value: array for value, array in comparison.given.items() if value in operands}
    sources = []

    def restart(node: Node, live: Tensors, result: np.ndarray) -> np.ndarray:
        value = node.output
        if value in curves:
            layer, curve = curves[value]
            misses = table_error(curve.function, held[curve.operand]).reshape(result.shape)
            sources.append(OwnError(layer, value, result, misses, curve))
            result = result + misses
        if value in layer_of and value.dtype.kind == "f":
            actual = comparison.actual(value)
            # If FP32 makes an infinity only of the chip's inputs, as in log(0), those are at fault.
            inherited = np.isinf(result) & ~np.isinf(comparison.expected[value])
            misses = np.where(inherited, 0, comparison.masks.misses(value, actual, result))
            if misses.any():
                sources.append(OwnError(layer_of[value], value, result, misses))
            result = np.where(comparison.masks.masked(value, result), result, actual)
        if value in operands:
            held[value] = result
        return result

    forward(comparison.network, comparison.given, restart)
    return sources


def main_sources(comparison: Comparison, sources: Sequence[OwnError]) -> list[OwnError]:
    """The sources of the kind that does the most harm, less those that do next to none.

    The worst comes first.
    """
    kinds: dict[str, list[OwnError]] = {}
    for source in sources:
        kinds.setdefault(source.kind, []).append(source)
    harms = {tuple(group): _harm(comparison, group) for group in kinds.values()}
    if not harms:
        return []
    worst = max(harms, key=harms.__getitem__)
    allowance, parts = _NEGLIGIBLE * harms[worst], {worst: harms[worst]}
    for _ in range(_SPLITS):
        divisible = [part for part in parts if len(part) > 1 and parts[part] > allowance]
        if not divisible:
            break
        whole = max(divisible, key=parts.__getitem__)
        del parts[whole]
        for half in (whole[: len(whole) // 2], whole[len(whole) // 2 :]):
            parts[half] = _harm(comparison, half)
    ranked = sorted(parts, key=lambda part: parts[part] / math.sqrt(len(part)))
    while len(ranked) > 1 and (allowance := allowance - parts[ranked[0]]) >= 0:
        del ranked[0]
    return [source for part in reversed(ranked) for source in part]


def _harm(comparison: Comparison, sources: Sequence[OwnError]) -> float:
    """The error of the outputs if the chip erred only in these ways."""
    added, errors = {source.value: source.misses for source in sources}, [0.0]

    def disturb(node: Node, live: Tensors, result: np.ndarray) -> np.ndarray:
        value = node.output
        result = result + added[value] if value in added else result
        if value in comparison.truth:
            errors.append(comparison.masks.distance(value, result, comparison.expected[value]))
        return result

    forward(comparison.network, comparison.given, disturb)
    return min(max(errors), _LARGEST)
