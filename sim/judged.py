"""The report of a run whose outputs were looked at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .runners.totals import RunReport
from .verdict import Judgement, Verdict

if TYPE_CHECKING:
    from .check import Finding

__all__ = ["JudgedReport"]


@dataclass(frozen=True, kw_only=True)
class JudgedReport(RunReport):
    judgement: Judgement

    def __str__(self) -> str:
        from .summary import summary  # which imports this module

        return summary(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """How IPython shows it."""
        printer.text(str(self))

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict(self.saturated, self.unknown_bits)[0]

    @property
    def headline(self) -> str:
        """The verdict with its grounds."""
        return ": ".join(self.judgement.verdict(self.saturated, self.unknown_bits))

    @property
    def error(self) -> float | None:
        """That of the worst output against FP32, if there was a network to compare with."""
        return self.judgement.accuracy.error if self.judgement.accuracy else None

    @property
    def findings(self) -> "Sequence[Finding]":
        return self.judgement.check.findings if self.judgement.check else []

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict.value, **self.judgement.as_json(), **super().as_json()}
