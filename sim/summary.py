"""A report in words: one screen with the verdict first, or with `full` everything."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from .host_layers import host_lines
from .report import Report, Totals
from .text import counted, printable, quantity, table
from .verdict import Output

__all__ = ["summary"]

_WIDTH = 100
_ROWS = 5  # of each table
_OUTPUTS = 2
_VALUES = 6
_ASSUMPTIONS = 3
_HOST_REASONS = 5


def summary(report: Report, *, full: bool = False) -> str:
    return "\n".join(_lines(report, full))


def _lines(report: Report, full: bool) -> Iterator[str]:
    check = report.judgement.check
    yield report.headline
    yield from check.lines(rtl=report.engine != "reference", full=full) if check else ()
    yield from _outputs(report.judgement.outputs, full)
    yield from _totals(report, full)
    if len(report.tasks) > 1 and report.cycles is not None:
        yield from _table("operator", report.by_operator(), report.cycles, full)
        yield from _table("layer", report.by_layer(), report.cycles, full)
    yield from _events(report)
    yield from _caveats(report, full)
    yield from check.table() if check and full else ()


def _outputs(outputs: Sequence[Output], full: bool) -> Iterator[str]:
    shown = len(outputs) if full or len(outputs) <= _OUTPUTS + 1 else _OUTPUTS
    for output in outputs[:shown]:
        first = output.first if full else output.first[:_VALUES]
        values = " ".join(f"{value:.5g}" for value in first) + " ..." * (output.size > len(first))
        note = f", {output.infinite} infinite" if output.infinite else ""
        name = printable(output.name, None if full else 24)
        yield f"output {name} {output.shape}{note}: {values}"
        if output.top:
            best = (f"{printable(label, 40)} {score:.3g}" for label, score in output.top)
            yield f"top labels: {'; '.join(best)}"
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
    jobs = f" for {counted(report.jobs, 'job')}" * (report.jobs != 1)
    yield (
        f"predicted time: {quantity(report.total_seconds, 's')} = {chip} on the chip "
        f"+ {dispatch} of dispatch{jobs} + {copies} of host copies"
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


def _table(title: str, totals: Mapping[str, Totals], job_cycles: int, full: bool) -> list[str]:
    """The costliest first; in full, the layers keep the order of the job."""
    entries = list(totals.items())
    if not (full and title == "layer"):
        entries.sort(key=lambda entry: -(entry[1].cycles or 0))
    if not full and len(entries) > _ROWS:
        title, entries = f"{title}: the costliest {_ROWS} of {len(entries)}", entries[:_ROWS]
    headings = [title, "bound by", "time", "share", "lanes busy", "energy"]
    headings += ["cycles", "read", "written"] * full
    rows = [
        [printable(name, None if full else 36), *_cells(counters, job_cycles)][: len(headings)]
        for name, counters in entries
    ]
    return table(headings, rows, labels=2)


def _cells(counters: Totals, job_cycles: int) -> list[str]:
    cycles = counters.cycles or 0
    return [
        counters.bound_by,
        quantity(counters.device_seconds, "s"),
        f"{cycles / job_cycles:.1%}",
        f"{counters.utilisation or 0:.1%}",
        quantity(counters.total_joules, "J"),
        *(f"{n or 0:,}" for n in (cycles, counters.dram_read_bytes, counters.dram_write_bytes)),
    ]


def _events(report: Report) -> Iterator[str]:
    """The arithmetic's counters. A check has more to say of all but the masks."""
    accuracy, checked = report.judgement.accuracy, report.judgement.check
    masks = accuracy.mask_layers if accuracy else ()
    if masked := sum(task.overflowed for task in report.tasks if task.layer in masks):
        yield f"infinite planar results that attention masks make on purpose: {masked:,}"
    if checked:
        return
    if report.saturated:
        limit = 2 ** (report.config.sum_integer_bits - 1)
        yield f"saturated accumulators: {report.saturated:,}, where a running sum reached {limit}"
    if others := [task for task in report.tasks if task.overflowed and task.layer not in masks]:
        first = repr(printable(others[0].layer or "", 40)) if others[0].layer else None
        count = sum(task.overflowed for task in others)
        yield f"infinite planar results: {count:,}, first in {first or _tasks([others[0].index])}"
    if report.vanished:
        share = report.vanished / max(report.macs, report.vanished)
        yield f"products that vanished: {report.vanished:,} ({share:.2%}); a few always do"


def _caveats(report: Report, full: bool) -> Iterator[str]:
    """What the host did, and what the results rest on that nobody has observed."""
    width = None if full else _WIDTH
    yield from host_lines(report.placement, None if full else _HOST_REASONS)
    steps = report.host_steps
    if full or (len(steps) == 1 and not report.placement):
        yield from (printable(f"on the host: {step}", width) for step in steps)
    elif steps and not report.placement:  # a program that does not list its layers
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
        fits, registers = full or len(bits) < _WIDTH - 50, f"in {len(masks)} registers"
        tasks = sorted({task for tasks in report.unknown_bits.values() for task in tasks})
        yield f"unknown bits, set and ignored: {bits if fits else registers} ({_tasks(tasks)})"


def _tasks(indices: Sequence[int]) -> str:
    """Such as "tasks 0-3, 7"."""
    runs = [[i for _, i in run] for _, run in groupby(enumerate(indices), lambda p: p[1] - p[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(parts) > 4:
        return f"{len(indices)} tasks, from task {indices[0]} on"
    return f"task{'s' * (len(indices) > 1)} {', '.join(parts)}"
