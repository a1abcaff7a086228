"""What `anesim run` prints: one screen with the verdict first, or with `full` everything."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from ..sim.model import Run
from ..sim.report import Counters, Report
from .display import counted, print_table, printable, quantity

__all__ = ["print_summary", "verdict"]

_WIDTH = 100
_ROWS = 5  # of each table
_OUTPUTS = 2
_VALUES = 6
_ASSUMPTIONS = 3
_BOUNDS = {
    "compute": "computing",
    "descriptor": "starting tasks",
    "kernel": "reading weights",
    "source": "reading inputs",
    "operand": "reading L2",
    "drain": "draining sums",
    "write": "writing results",
}


def print_summary(run: Run, *, full: bool = False, checked: Sequence[str] = ()) -> None:
    """`checked` are the lines of `--check`, whose verdict takes the place of the plain one."""
    report = run.report
    print(*checked or [verdict(run)], sep="\n")
    print(*_outputs(run.outputs, full), *_totals(report, full), sep="\n")
    if len(report.tasks) > 1:
        _print_totals("operator", report.by_operator(), report, full)
        _print_totals("layer", report.by_layer(), report, full)
    for line in (*([] if checked else _events(report)), *_caveats(report, full)):
        print(line)


def verdict(run: Run) -> str:
    """What can be said of a run without knowing the right answer."""
    arrays = [array for array in run.outputs.values() if array.size]
    values = counted(sum(array.size for array in arrays), "output value")
    if infinite := sum(np.count_nonzero(~np.isfinite(array)) for array in arrays):
        return f"overflow: {infinite:,} of {values} infinite; --check finds the layer"
    low = min((float(array.min()) for array in arrays), default=0)
    high = max((float(array.max()) for array in arrays), default=0)
    if run.report.saturated:
        return f"suspect: {values} from {low:g} to {high:g}, but a sum overflowed on the way"
    return f"done: {values}, finite, from {low:g} to {high:g}"


def _outputs(outputs: Mapping[str, np.ndarray], full: bool) -> Iterator[str]:
    shown = len(outputs) if full or len(outputs) <= _OUTPUTS + 1 else _OUTPUTS
    for name, array in list(outputs.items())[:shown]:
        first = array.flat[: 16 if full else _VALUES].tolist()
        values = " ".join(f"{value:.5g}" for value in first) + " ..." * (array.size > len(first))
        infinite = np.count_nonzero(np.isinf(array))
        note = f", {infinite} infinite" if infinite else ""
        yield f"output {printable(name, None if full else 24)} {array.shape}{note}: {values}"
    if shown < len(outputs):
        yield f"and {len(outputs) - shown} more outputs"


def _totals(report: Report, full: bool) -> Iterator[str]:
    config = report.config
    changes = ", ".join(f"{name}={value}" for name, value in config.departures().items())
    profile = f"profile: {report.profile}{f' with {changes}' if changes else ''}"
    if report.device_seconds is None or report.cycles_by_cause is None:
        yield f"{profile}; engine: reference, which counts no cycles; {report.sim_seconds:.2f} s"
        yield f"MACs: {report.macs:,}"
        return
    yield (
        f"{profile}; engine: {report.engine}, {config.cores} cores × {config.lanes} lanes; "
        f"simulated in {report.sim_seconds:.2f} s"
    )
    parts = report.device_seconds, report.host_dispatch_seconds, report.host_copy_seconds
    chip, dispatch, copies = (quantity(seconds, "s") for seconds in parts)
    yield (
        f"predicted time: {quantity(sum(parts), 's')} = {chip} on the chip "
        f"+ {dispatch} of dispatch + {copies} of host copies"
    )
    yield (
        f"predicted energy: {quantity(report.energy_joules, 'J')} in the engine (fitted), "
        f"and {quantity(report.dram_energy_joules, 'J')} in DRAM"
    )
    yield (
        f"cycles: {report.cycles:,}; MACs: {report.macs:,}, {report.utilisation:.1%} of the lanes; "
        f"DRAM: {quantity(report.dram_read_bytes, 'B')} read, "
        f"{quantity(report.dram_write_bytes, 'B')} written"
    )
    if full or len(report.tasks) == 1:
        causes = ", ".join(f"{cause} {n:,}" for cause, n in report.cycles_by_cause.items())
        yield f"cycles by cause: {causes}"


def _print_totals(title: str, totals: Mapping[str, Counters], report: Report, full: bool) -> None:
    """The costliest first; in full, the layers keep the order of the job."""
    if report.cycles is None:
        return
    entries = list(totals.items())
    if not (full and title == "layer"):
        entries.sort(key=lambda entry: -(entry[1].cycles or 0))
    if not full and len(entries) > _ROWS:
        title, entries = f"{title}: the costliest {_ROWS} of {len(entries)}", entries[:_ROWS]
    headings = [title, "bound by", "time", "share", "lanes busy", "energy"]
    headings += ["cycles", "read", "written"] * full
    rows = [
        [printable(name, None if full else 36), *_cells(counters, report.cycles)][: len(headings)]
        for name, counters in entries
    ]
    print_table(headings, rows, labels=2)


def _cells(counters: Counters, job_cycles: int) -> list[str]:
    cycles, cause = counters.cycles or 0, counters.bound or "compute"
    held = (counters.cycles_by_cause or {}).get(cause, 0) / max(cycles, 1)
    return [
        f"{_BOUNDS[cause]}, {held:.0%}",
        quantity(counters.device_seconds, "s"),
        f"{cycles / job_cycles:.1%}",
        f"{counters.utilisation or 0:.1%}",
        quantity(counters.energy_joules, "J"),
        *(f"{n or 0:,}" for n in (cycles, counters.dram_read_bytes, counters.dram_write_bytes)),
    ]


def _events(report: Report) -> Iterator[str]:
    """The arithmetic's counters, with what each means for a run that has not been checked."""
    if report.saturated:
        yield f"saturated accumulators: {report.saturated:,}, where a running sum reached 32768"
    if report.overflowed:
        yield (
            f"infinite planar results: {report.overflowed:,}, which attention masks make on "
            "purpose; --check tells which"
        )
    if report.vanished:
        share = report.vanished / max(report.macs, report.vanished)
        yield f"products that vanished: {report.vanished:,} ({share:.2%}); a few always do"


def _caveats(report: Report, full: bool) -> Iterator[str]:
    """What the host did, and what the results rest on that nobody has observed."""
    width = None if full else _WIDTH
    steps = report.host_steps
    if full or len(steps) == 1:
        yield from (printable(f"on the host: {step}", width) for step in steps)
    elif steps:
        rest = counted(len(steps) - 1, "more step")
        yield printable(f"on the host: {steps[0]}, and {rest}", width)

    assumed = [f"assumed: {text} ({_tasks(tasks)})" for text, tasks in report.assumptions.items()]
    if full or len(assumed) <= _ASSUMPTIONS + 1:
        yield from assumed
    else:  # the last are those that this run's values met, rather than its program
        yield from assumed[-_ASSUMPTIONS:]
        yield f"and {len(assumed) - _ASSUMPTIONS} more assumptions; --full prints everything"

    masks: dict[str, int] = {}
    for register, mask in report.unknown_bits:
        masks[register] = masks.get(register, 0) | mask
    if masks:
        bits = ", ".join(f"{register} {mask:#x}" for register, mask in masks.items())
        fits = full or len(bits) < _WIDTH - 30
        yield f"unknown bits, set and ignored: {bits if fits else f'in {len(masks)} registers'}"


def _tasks(indices: Sequence[int]) -> str:
    """Such as "tasks 0-3, 7"."""
    runs = [[i for _, i in run] for _, run in groupby(enumerate(indices), lambda p: p[1] - p[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(parts) > 4:
        return f"{len(indices)} tasks, from task {indices[0]} on"
    return f"task{'s' * (len(indices) > 1)} {', '.join(parts)}"
