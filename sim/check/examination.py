"""All that the check says of one run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ...toolchain.analysis.accuracy import Accuracy
from ...toolchain.network import Network
from ..text import counted, percent, printable, table
from .comparison import Comparison, LayerCheck
from .diagnosis import Finding, diagnose
from .lockstep import Difference

__all__ = ["Check", "examine"]

_FINDINGS = 2  # that one screen has room for


@dataclass(frozen=True)
class Check:
    layers: list[LayerCheck]
    findings: list[Finding]  # the RTL's, overflows in the layers' order, then losses by their harm
    error: float  # the relative L2 error of the worst output
    layer_errors: Mapping[str, float]  # against FP32, by the layers' names in the run's report
    difference: Difference | None = None  # between the RTL and the reference

    def lines(self, *, rtl: bool, full: bool) -> Iterator[str]:
        """The findings in words. `rtl` says that there was a run on the RTL to compare."""
        found = counted(len(self.findings), "problem") if self.findings else "nothing"
        bytes_ = "the RTL's bytes equal the reference's" if rtl else "the RTL did not run"
        line = f"check: {found} found in {counted(len(self.layers), 'layer')}"
        yield line if self.difference else f"{line}; {bytes_}"
        shown = self.findings if full else self.findings[:_FINDINGS]
        for index, finding in enumerate(shown):
            yield f"{'also in' if index else 'first in'} {finding}"
            if full and len(finding.steps) > 1:
                yield from (f"  step: {step}" for step in finding.steps)
            if full and len(finding.others) > 1:
                yield f"  layers: {', '.join(map(repr, finding.others))}"
        if len(shown) < len(self.findings):
            yield f"and {len(self.findings) - len(shown)} more, which --full prints"

    def table(self) -> list[str]:
        rows = [
            [
                printable(layer.name),
                printable(layer.operators),
                percent(layer.error),
                *(f"{count:,}" for count in (layer.saturated, layer.vanished, layer.overflowed)),
            ]
            for layer in self.layers
        ]
        headings = ["layer", "operators", "error", "saturated", "vanished", "infinite"]
        return ["check: each layer against FP32", *table(headings, rows, labels=2)]


def examine(
    network: Network,
    inputs: Mapping[str, np.ndarray],
    config: Config,
    accuracy: Accuracy,
    tolerance: float,
    difference: Difference | None,
) -> Check:
    """Explains a run that had this `accuracy`. The layers and remedies run on the reference."""
    comparison = Comparison(network, inputs, config)
    findings = diagnose(comparison, tolerance)
    if difference:
        findings.insert(0, _of_the_rtl(difference))
    elif not findings and accuracy.error > tolerance:
        findings.append(_of_a_decision(accuracy, comparison.error))
    layers = [layer.check for layer in comparison.layers]
    return Check(layers, findings, accuracy.error, comparison.layer_errors, difference)


def _of_the_rtl(difference: Difference) -> Finding:
    layer = LayerCheck(difference.layer, f"task {difference.task}", 0, 0, 0, 0)
    problem = "the RTL's bytes differ from the reference's"
    problem += ", but only when tasks overlap" * difference.in_overlap
    return Finding(layer, problem, difference.place, "none in the model; the RTL is at fault")


def _of_a_decision(accuracy: Accuracy, error_ahead: float) -> Finding:
    """The numbers are right, but a class, a comparison or a rounding that follows them is not."""
    name = max(accuracy.errors, key=accuracy.errors.__getitem__)
    return Finding(
        LayerCheck(name, "output", accuracy.error, 0, 0, 0),
        "near ties: a small error makes a decision fall the other way",
        f"{name!r} is decided by numbers whose error is {percent(error_ahead)}",
        "none known; return the numbers, and judge by them",
    )
