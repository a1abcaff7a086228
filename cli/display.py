"""How things look in a terminal: a run's progress, and tables."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from rich import progress
from rich.console import Console

from ..sim.text import table

__all__ = ["print_table", "showing_progress", "showing_status"]

_LOG_INTERVAL = 10  # seconds between lines of progress, where there is no terminal for a bar


@contextmanager
def showing_progress(engine: str) -> Iterator[Callable[[int, int], None]]:
    """A function for `RunOptions.progress`, which shows the remaining time on standard error."""
    console, pace = Console(stderr=True), _Pace()
    if not console.is_terminal:
        yield pace.log
        return
    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(f"starting {engine}; a first build takes a while", total=None)
        yield lambda done, total: bar.update(
            task, description=pace.describe(done, total), completed=done, total=total
        )


def showing_status(text: str) -> AbstractContextManager[object]:
    """A spinner on standard error, if that is a terminal."""
    return Console(stderr=True).status(text)


class _Pace:
    """The time left, at the mean pace since the first call.

    rich's own estimate starts afresh whenever the total changes, which ours does all the time.
    """

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        self._logged = time.monotonic()

    def describe(self, done: int, total: int) -> str:
        started, before = self._first = self._first or (time.monotonic(), done)
        if done <= before:
            return f"cycle {done:,}"
        left = (time.monotonic() - started) * (total - done) / (done - before)
        return f"cycle {done:,}, about {left:.0f} s left"

    def log(self, done: int, total: int) -> None:
        if self._first is None:  # a build may have come before
            self._logged = time.monotonic()
        line = self.describe(done, total)
        if time.monotonic() > self._logged + _LOG_INTERVAL:
            self._logged = time.monotonic()
            print(f"anesim: {line}", file=sys.stderr)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, labels: int = 1) -> None:
    print(*table(headings, rows, labels=labels), sep="\n")
