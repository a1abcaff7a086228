"""How a run looks in a terminal: progress while it lasts, and a summary afterwards."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby

import numpy as np
from rich import progress
from rich.console import Console
from rich.table import Table

from ..sim.report import HOST_DISPATCH_SECONDS, Counters, Report

__all__ = ["print_caveats", "print_counts", "print_outputs", "print_table", "showing_progress"]

_LOG_INTERVAL = 10  # seconds between lines of progress, where there is no terminal for a bar
_MAX_TASK_ROWS = 32
_MAX_VALUES = 16


@contextmanager
def showing_progress(engine: str) -> Iterator[Callable[[int, int], None]]:
    """A function for `RunOptions.progress`, which shows the remaining time on standard error."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _ProgressLog()
        return
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left:"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(f"starting {engine}; a first build takes a while", total=None)
        yield lambda done, total: bar.update(
            task, description=f"cycle {done:,}", completed=done, total=total
        )


class _ProgressLog:
    def __init__(self) -> None:
        self._started: float | None = None
        self._lines = 0

    def __call__(self, done: int, total: int) -> None:
        self._started = self._started or time.monotonic()
        elapsed = time.monotonic() - self._started
        if done and elapsed > _LOG_INTERVAL * (self._lines + 1):
            self._lines = int(elapsed // _LOG_INTERVAL)
            left = elapsed * (total - done) / done
            print(f"anesim: cycle {done:,}, about {left:.0f} s left", file=sys.stderr)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, labels: int = 1) -> None:
    """The first `labels` columns hold text, and the others numbers."""
    table = Table(box=None, padding=(0, 0, 0, 2))
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < labels else "right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def _text(name: str) -> str:
    return name if name.isprintable() else repr(name)


def print_outputs(outputs: Mapping[str, np.ndarray]) -> None:
    for name, array in outputs.items():
        values = " ".join(f"{value:g}" for value in array.flat[:_MAX_VALUES].tolist())
        more = " ..." if array.size > _MAX_VALUES else ""
        infinite = np.count_nonzero(np.isinf(array))
        note = f", {infinite} infinite" if infinite else ""
        print(f"output {_text(name)} {array.shape}{note}: {values}{more}")


def print_counts(report: Report) -> None:
    config = report.config
    if report.cycles is None:
        print(f"engine: reference, which counts no cycles; {report.sim_seconds:.2f} s")
        print(f"MACs: {report.macs:,}")
    else:
        assert report.device_seconds is not None and report.cycles_by_cause is not None
        print(
            f"engine: {report.engine}, {config.cores} cores × {config.lanes} lanes; "
            f"simulated in {report.sim_seconds:.2f} s"
        )
        print(
            f"cycles: {report.cycles:,}, or {report.device_seconds * 1e6:,.2f} µs at "
            f"{config.clock_ghz} GHz; a real host adds {HOST_DISPATCH_SECONDS * 1e6:.0f} µs"
        )
        causes = ", ".join(f"{cause} {n:,}" for cause, n in report.cycles_by_cause.items())
        print(f"cycles by cause: {causes}")
        print(f"MACs: {report.macs:,}, {report.utilisation:.1%} of the lanes' cycles")
        print(f"DRAM: {report.dram_read_bytes:,} bytes read, {report.dram_write_bytes:,} written")
        _print_tasks(report)
    for count, what in (
        (report.saturated, "saturated accumulators"),
        (report.vanished, "products that vanished"),
        (report.overflowed, "infinite planar results"),
    ):
        if count:
            print(f"{what}: {count:,}")


def _print_tasks(report: Report) -> None:
    if len(report.tasks) < 2:
        return
    slowest = sorted(report.tasks, key=lambda task: -(task.cycles or 0))[:_MAX_TASK_ROWS]
    print("tasks:" if len(slowest) == len(report.tasks) else f"the {len(slowest)} longest tasks:")
    rows = [
        [f"{task.index} {_text(task.layer or '')}"[:48], *_cells(task)]
        for task in sorted(slowest, key=lambda task: task.index)
    ]
    print_table(["task", "mostly", "cycles", "lanes busy", "read", "written"], rows, labels=2)


def _cells(task: Counters) -> list[str]:
    causes = task.cycles_by_cause or {}
    return [
        max(causes, key=causes.__getitem__, default=""),
        f"{task.cycles:,}",
        f"{task.utilisation or 0:.1%}",
        f"{task.dram_read_bytes:,}",
        f"{task.dram_write_bytes:,}",
    ]


def print_caveats(report: Report) -> None:
    """What the host did, and what the results rest on that nobody has observed."""
    for step in report.host_steps:
        print(f"on the host: {_text(step)}")
    for assumption, tasks in report.assumptions.items():
        print(f"assumed: {assumption} ({_tasks(tasks)})")
    masks: dict[str, int] = {}
    for register, mask in report.unknown_bits:
        masks[register] = masks.get(register, 0) | mask
    if masks:
        bits = ", ".join(f"{register} {mask:#x}" for register, mask in masks.items())
        print(f"unknown bits, set and ignored: {bits}")


def _tasks(indices: Sequence[int]) -> str:
    """Such as "tasks 0-3, 7"."""
    runs = [[i for _, i in run] for _, run in groupby(enumerate(indices), lambda p: p[1] - p[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(parts) > 6:
        return f"{len(indices)} tasks, from task {indices[0]} on"
    return f"task{'s' * (len(indices) > 1)} {', '.join(parts)}"
