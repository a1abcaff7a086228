"""Two runs side by side: what each costs, and how far their outputs are apart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..hdl.config import Config
from ..toolchain.analysis.accuracy import drift
from ..toolchain.frontends import ModelSource, Shapes
from .model import Model, Run
from .report import Counters, Report, summarise
from .runners.arrays import Inputs
from .text import percent, printable, quantity, table
from .verdict import json_error

__all__ = ["SideBySide", "compare_models", "side_by_side"]

Costs = dict[str, float | None]  # by the keys of `_MEASURES`; the reference engine has none

_MEASURES = {"seconds": ("time", "s"), "joules": ("energy", "J"), "bytes": ("DRAM", "B")}
_SYNONYMS = {"gemm": "matmul", "linear": "matmul", "innerproduct": "matmul", "realdiv": "div"}
_SYNONYMS |= {"convolution": "conv", "layernormalization": "layernorm", "averagepool": "avgpool"}


@dataclass(frozen=True)
class SideBySide:
    """Each pair holds A's figure, and then B's."""

    reports: tuple[Report, Report]
    total: tuple[Costs, Costs]  # with the host's dispatch and copies
    by_operator: Mapping[str, tuple[Costs, Costs]]  # on the chip, the costliest first
    drift: Mapping[str, float]  # of each output of B from that of A, by A's names

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from .page import comparison_page  # which imports this module

        return comparison_page(self)._repr_html_()

    def as_json(self) -> dict[str, Any]:
        def named(pair: Any) -> dict[str, Any]:
            return dict(zip("ab", pair, strict=True))

        return {
            "verdict": named(report.verdict.value for report in self.reports),
            "error": named(report.error and json_error(report.error) for report in self.reports),
            "drift": {name: json_error(error) for name, error in self.drift.items()},
            "total": named(self.total),
            "by_operator": {kind: named(pair) for kind, pair in self.by_operator.items()},
        }

    def _lines(self) -> Iterator[str]:
        yield from (f"{n}: {report.headline}" for n, report in zip("AB", self.reports, strict=True))
        for name, error in self.drift.items():
            yield f"drift of output {printable(name, 40)}: {percent(error)}"
        if not self.drift:
            yield "drift: the models have no output in common"
        if self.reports[0].cycles is None:
            yield "the reference engine counts no time, energy or bytes"
            return
        headings = [
            h for name, _ in _MEASURES.values() for h in (f"{name} A", f"{name} B", "change")
        ]
        rows = [["total, with the host", *_cells(*self.total)]]
        rows += [[printable(kind, 24), *_cells(*pair)] for kind, pair in self.by_operator.items()]
        yield from table(["", *headings], rows)


def compare_models(
    a: ModelSource,
    b: ModelSource,
    inputs: Inputs,
    *,
    engine: str = "auto",
    config: Config | None = None,
    shapes: Shapes | None = None,
) -> SideBySide:
    """Runs two models or programs on the same `inputs`."""
    runs = []
    for source in (a, b):
        with Model(source, engine, config, shapes=shapes) as model:
            runs.append(model.run(inputs))
    return side_by_side(*runs)


def side_by_side(a: Run, b: Run) -> SideBySide:
    """Outputs pair up by name, or by position if no name is in both."""
    shared = [(name, name) for name in a.outputs if name in b.outputs]
    pairs = shared or zip(a.outputs, b.outputs, strict=False)
    titles: dict[str, str] = {}
    first, second = (_by_kind(run.report, titles) for run in (a, b))
    absent: Costs = dict.fromkeys(_MEASURES, None if a.report.cycles is None else 0)
    kinds = {
        title: (first.get(key, absent), second.get(key, absent)) for key, title in titles.items()
    }
    return SideBySide(
        (a.report, b.report),
        (_total(a.report), _total(b.report)),
        dict(sorted(kinds.items(), key=lambda kind: -sum(c["seconds"] or 0 for c in kind[1]))),
        {ours: drift(a.outputs[ours], b.outputs[theirs]) for ours, theirs in pairs},
    )


def _by_kind(report: Report, titles: dict[str, str]) -> dict[str, Costs]:
    """The formats spell a kind of layer differently. `titles` gains the first spelling of each."""
    groups: dict[str, list[dict[str, int]]] = {}
    for task in report.tasks:
        plain = (task.operator or "").lower().replace("_", "")
        titles.setdefault(kind := _SYNONYMS.get(plain, plain), task.operator or "")
        groups.setdefault(kind, []).append(task.as_counts())
    return {kind: _costs(Counters(**summarise(g, report.config))) for kind, g in groups.items()}


def _total(report: Report) -> Costs:
    return _costs(report) | {"seconds": report.total_seconds}


def _costs(counters: Counters) -> Costs:
    if counters.cycles is None:
        return dict.fromkeys(_MEASURES)
    return {
        "seconds": counters.device_seconds,
        "joules": counters.total_joules,
        "bytes": counters.dram_bytes,
    }


def _cells(a: Costs, b: Costs) -> Iterator[str]:
    for key, (_, unit) in _MEASURES.items():
        before, after = a[key], b[key]
        yield from (quantity(before, unit), quantity(after, unit))
        yield f"{(after or 0) / before - 1:+.1%}" if before else "new" * bool(after)
