"""What can be said of a run's result. Only what was compared is called `done`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ..toolchain.analysis.accuracy import TOLERANCE, Accuracy
from .text import counted, percent, printable

if TYPE_CHECKING:
    from .check import Check

__all__ = ["Judgement", "Output", "Verdict", "json_error"]

_FIRST_VALUES = 16
_TOP_LABELS = 5
_NAME_WIDTH = 32


class Verdict(StrEnum):
    DONE = "done"
    WRONG = "wrong"
    SUSPECT = "suspect"
    OVERFLOW = "overflow"
    NOT_COMPARED = "not compared"


class Output(NamedTuple):
    """As much of an output as a summary shows."""

    name: str
    shape: tuple[int, ...]
    size: int
    first: list[float]
    infinite: int
    low: float
    high: float
    top: list[tuple[str, float]]  # a classifier's best labels, with their scores

    @classmethod
    def of(cls, name: str, array: np.ndarray, labels: Sequence[str | int] = ()) -> Self:
        scores = array.ravel().astype(float) if array.size == len(labels) else np.empty(0)
        best = np.argsort(-scores, kind="stable")[:_TOP_LABELS]
        return cls(
            name,
            array.shape,
            array.size,
            array.flat[:_FIRST_VALUES].tolist(),
            int(np.count_nonzero(~np.isfinite(array))),
            float(array.min()) if array.size else np.inf,
            float(array.max()) if array.size else -np.inf,
            [(str(labels[index]), float(scores[index])) for index in best],
        )


@dataclass(frozen=True)
class Judgement:
    """What a run's outputs were held to. A program without its network has no `accuracy`."""

    outputs: Sequence[Output] = ()
    accuracy: Accuracy | None = None
    tolerance: float = TOLERANCE
    check: "Check | None" = None

    def verdict(
        self, saturated: int, unknown_bits: Mapping[tuple[str, int], Any]
    ) -> tuple[Verdict, str]:
        """The verdict and its grounds, given the run's counter and its program's unknown bits."""
        if self.check and self.check.difference:
            return Verdict.WRONG, f"the RTL differs from the reference; {self._error()}"
        if self.accuracy and (self.accuracy.error > self.tolerance or self.accuracy.nans):
            hint = "" if self.check else "; --check finds the cause"
            if layer := self.accuracy.rounds_integers:
                name = printable(repr(layer), _NAME_WIDTH)
                hint = f"; FP16 rounds the large integers that {name} reads{hint}"
            return Verdict.WRONG, self._error() + hint
        facts = self._error() if self.accuracy else self._values()
        if unknown_bits:
            return Verdict.SUSPECT, f"{facts}, but tasks set unknown bits, which we ignore"
        if not self.accuracy and any(output.infinite for output in self.outputs):
            return Verdict.OVERFLOW, facts
        if saturated:
            return Verdict.SUSPECT, f"{facts}, but a sum overflowed on the way"
        if self.accuracy:
            return Verdict.DONE, f"{facts}, within the tolerance of {100 * self.tolerance:g}%"
        return Verdict.NOT_COMPARED, self._values("")

    def as_json(self) -> dict[str, Any]:
        findings = self.check.findings if self.check else []
        return {
            "error": self.accuracy and json_error(self.accuracy.error),
            "tolerance": self.tolerance,
            "findings": [finding.as_json() for finding in findings],
            "layer_errors": self.check
            and {name: json_error(error) for name, error in self.check.layer_errors.items()},
        }

    def _error(self) -> str:
        assert self.accuracy
        text = f"the outputs' error against FP32 is {percent(self.accuracy.error)}"
        counts = (self.accuracy.nans, "NaN"), (self.accuracy.masks, "infinite mask value")
        left_out = " and ".join(counted(count, kind) for count, kind in counts if count)
        return f"{text}, apart from {left_out}" if left_out else text

    def _values(self, caveat: str = ", not compared") -> str:
        if not (count := sum(output.size for output in self.outputs)):
            return f"no output was looked at{caveat}"
        values = counted(count, "output value")
        if infinite := sum(output.infinite for output in self.outputs):
            return f"{infinite:,} of {values} infinite{caveat}"
        low, high = min(o.low for o in self.outputs), max(o.high for o in self.outputs)
        why = caveat or "; there is no network to compare with"
        return f"{values} from {low:g} to {high:g}{why}"


def json_error(error: float) -> float:
    """JSON has no infinity, and the greatest float passes any tolerance just as well."""
    return min(error, sys.float_info.max)
