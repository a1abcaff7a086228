"""From symptoms to findings. A remedy is tried before it is offered, and kept if it works."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...hdl.errors import InputError
from ...toolchain.analysis.accuracy import TOLERANCE
from ...toolchain.analysis.masks import ROUNDS_TO_INFINITY
from ...toolchain.analysis.structure import downstream
from ...toolchain.network import Value
from ..text import percent
from ..verdict import json_error
from .attribution import own_errors
from .comparison import Comparison, LayerCheck
from .remedies import Remedy, in_logarithms, logarithms_of_softmax, rescaled, respelt
from .symptoms import (
    LOST_PRECISION,
    Symptom,
    find_loss,
    find_lost_probabilities,
    find_nan,
    find_overflows,
    find_unexplained,
    hider,
)

__all__ = ["Finding", "diagnose", "treatments"]

_NOTABLE = 0.02  # an error from here on is a finding too, if a remedy halves it
_HELPS = 0.8  # removing one of two equal causes leaves 0.71 of an error
_ROUNDS = 4
_STEPS = 4  # of a remedy, in its sentence
_NO_REMEDY = {
    "nan": "none on the chip, which has no NaN; keep it from arising in the model",
    "infinity": "none on the chip; keep infinities out of the model, masks apart",
    "rounding": "none known; the model magnifies differences that FP16 cannot hold",
}


@dataclass(frozen=True)
class Finding:
    """`errors` are those of the outputs without the remedy and with it, or None if there is none.

    The remedies of earlier findings are applied in both.
    """

    layer: LayerCheck
    problem: str
    element: str
    remedy: str
    hidden_by: str = ""  # the layer after which an infinity no longer shows
    others: tuple[str, ...] = ()  # further layers with this problem, which the remedy covers
    steps: tuple[str, ...] = ()  # all of the remedy
    errors: tuple[float, float] | None = None

    def __str__(self) -> str:
        lines = [f"{self.layer.name!r} ({self.layer.operators}): {self.problem}"]
        if self.others:
            lines.append(f"likewise: {self.others[0]!r}{_more(len(self.others) - 1, ' and')}")
        lines.append(f"element: {self.element}")
        if self.hidden_by:
            lines.append(f"hidden: {self.hidden_by!r} turns this infinity into a finite number")
        lines.append(f"remedy: {self.remedy}")
        if self.errors:
            before, after = self.errors
            gone = "" if after < _HELPS * before else "the overflow is gone, and "
            lines.append(f"tried: with it, {gone}{_change(before, after)}")
        return "\n  ".join(lines)

    def as_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "operators": self.layer.operators,
            "problem": self.problem,
            "element": self.element,
            "hidden_by": self.hidden_by or None,
            "other_layers": list(self.others),
            "remedy": self.remedy,
            "steps": list(self.steps),
            "errors": self.errors and list(map(json_error, self.errors)),
        }


def diagnose(comparison: Comparison, tolerance: float) -> list[Finding]:
    return [finding for finding, _ in treatments(comparison, tolerance)]


def treatments(comparison: Comparison, tolerance: float) -> Iterator[tuple[Finding, Remedy | None]]:
    """Each finding, with its remedy if one works. The search goes on in the remedied network."""
    notable, found = min(_NOTABLE, tolerance), False
    if nan := find_nan(comparison):
        found = True
        yield _finding(comparison, nan), None
    hopeless: set[Value] = set()  # whatever lies behind an overflow that has no remedy
    for _ in range(_ROUNDS):
        if _is_healthy(comparison, notable):
            break
        sources = own_errors(comparison)
        overflows = [
            symptom
            for symptom in find_overflows(comparison, sources)
            if hopeless.isdisjoint(symptom.layer.results)
        ]
        if treatment := _treat_logarithms(comparison):
            finding, after, remedy = treatment
        elif overflows:
            finding, after, remedy = _treat_overflow(comparison, overflows)
            if not after:
                hopeless |= downstream(comparison.network, overflows[0].layer.results)
        elif (
            hopeless or comparison.error <= notable or not (loss := find_loss(comparison, sources))
        ):
            break
        else:
            finding, after, remedy = _treat_loss(comparison, loss)
            if comparison.error <= tolerance and not (after and after.error < comparison.error / 2):
                break
        found = True
        yield finding, remedy
        if after and remedy:
            comparison, hopeless = after, {remedy.new[value] for value in hopeless}
        elif not overflows:
            break
    if not found and comparison.error > tolerance:
        yield _finding(comparison, find_unexplained(comparison)), None


_Treatment = tuple[Finding, Comparison | None, Remedy | None]  # with the run that a remedy gave


def _is_healthy(comparison: Comparison, notable: float) -> bool:
    checks = [layer.check for layer in comparison.layers]
    in_range = all(math.isfinite(check.error) and not check.saturated for check in checks)
    return in_range and comparison.error <= notable


def _treat_logarithms(comparison: Comparison) -> _Treatment | None:
    symptom = find_lost_probabilities(comparison, logarithms_of_softmax(comparison.network))
    remedy = in_logarithms(comparison.network) if symptom else None
    after = _try(remedy, comparison)
    if symptom and remedy and after and after.error < _HELPS * comparison.error:
        return _proven(_finding(comparison, symptom), remedy, comparison, after)
    return None


def _treat_overflow(comparison: Comparison, overflows: list[Symptom]) -> _Treatment:
    """Treats the first overflow, and with it those of its kind that FP32's values bear out."""
    first = overflows[0]
    alike = [first.layer]
    alike += [s.layer for s in overflows[1:] if s.kind == first.kind and _is_its_own(comparison, s)]
    remedy = rescaled(comparison, {node for layer in alike for node in layer.nodes}, upward=False)
    after = _try(remedy, comparison)
    finding = _finding(comparison, first)
    if not (remedy and after):
        return finding, None, None
    name = first.layer.check.name
    left = [s.layer.check.name for s in find_overflows(after, own_errors(after))]
    # A wrong result may get worse for a while: the cure brings a later layer's trouble to light.
    cured = all(layer.check.error <= _NOTABLE for layer in after.layers if layer.check.name == name)
    bearable = after.error <= max(comparison.error, _NOTABLE) or (
        cured and comparison.error > TOLERANCE
    )
    if name in left or not bearable:
        return _refuted(finding, remedy, comparison, after), None, None
    others = tuple(layer.check.name for layer in alike[1:])
    return _proven(replace(finding, others=others), remedy, comparison, after)


def _is_its_own(comparison: Comparison, overflow: Symptom) -> bool:
    """Whether the layer would overflow on FP32's inputs too."""
    layer = overflow.layer
    sums = any(comparison.sum_bounds.get(node, 0) >= comparison.sum_limit for node in layer.nodes)
    results = any(comparison.peaks[value] >= ROUNDS_TO_INFINITY for value in layer.results)
    return overflow.kind == "operand" or sums or results


def _treat_loss(comparison: Comparison, loss: Symptom) -> _Treatment:
    finding, remedy = _finding(comparison, loss), None
    if curves := [source.curve for source in loss.sources if source.curve]:
        remedy = respelt(comparison.network, curves)
    elif loss.kind == "sums":
        nodes = {node for source in loss.sources for node in source.layer.nodes}
        remedy = rescaled(comparison, nodes, upward=True)
    after = _try(remedy, comparison)
    if remedy and after and after.error < _HELPS * comparison.error:
        return _proven(finding, remedy, comparison, after)
    if loss.kind == "sums":  # every layer loses some products, and they were not what mattered
        finding = replace(finding, problem=LOST_PRECISION)
    return _refuted(finding, remedy, comparison, after) if remedy and after else finding, None, None


def _try(remedy: Remedy | None, comparison: Comparison) -> Comparison | None:
    try:
        return remedy.tried(comparison) if remedy else None
    except InputError:  # the changed network breaks a limit of the compiler
        return None


def _finding(comparison: Comparison, symptom: Symptom) -> Finding:
    layer = symptom.layer
    others = dict.fromkeys(s.layer.check.name for s in symptom.sources if s.layer is not layer)
    remedy = _NO_REMEDY.get(symptom.kind, "none known")
    hidden_by = hider(comparison, layer.results)
    return Finding(layer.check, symptom.problem, symptom.element, remedy, hidden_by, tuple(others))


def _proven(finding: Finding, remedy: Remedy, before: Comparison, after: Comparison) -> _Treatment:
    steps = tuple(remedy.steps)
    sentence = "; ".join(steps[:_STEPS]) + _more(len(steps) - _STEPS, "; and")
    proven = replace(finding, remedy=sentence, steps=steps, errors=(before.error, after.error))
    return proven, after, remedy


def _refuted(finding: Finding, remedy: Remedy, before: Comparison, after: Comparison) -> Finding:
    tried = "a formula" if remedy.steps[0].startswith("write") else "scaling"
    return replace(
        finding, remedy=f"none known; with {tried}, {_change(before.error, after.error)}"
    )


def _change(before: float, after: float) -> str:
    return f"the outputs' error goes from {percent(before)} to {percent(after)}"


def _more(count: int, joint: str) -> str:
    return f"{joint} {count} more" if count > 0 else ""
