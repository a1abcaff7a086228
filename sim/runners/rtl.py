"""Runs jobs on an RTL engine, through the driver."""

import time
import weakref
from collections.abc import Callable, Sequence

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...toolchain.analysis.review import Review
from ...toolchain.formats.files import check_writable
from ..device.buffers import Buffer
from ..device.driver import Driver
from ..report import task_reports
from ..simulator.engines import ENGINES, Engine, Trigger, While, available_engines
from ..simulator.engines.resumable import resumable
from ..system.engines import list_signals, open_engine
from ..system.story import DEFAULT_TRACE
from ..system.timeline import Timeline
from .base import Outcome, RunOptions
from .forecast import Forecast
from .memory import Bars, Region
from .tap import TAPPED_SIGNALS, ActivityTap, window_of

__all__ = ["RtlRunner"]


class RtlRunner:
    """Plain jobs share one simulation. A watched run gets its own, from power-up."""

    def __init__(self, engine: str, config: Config) -> None:
        if engine not in ("auto", *ENGINES):
            choices = ", ".join(["auto", *ENGINES, "reference"])
            raise InputError(f"unknown engine {engine!r}; choose from {choices}")
        self.name = available_engines()[0] if engine == "auto" else engine
        self.config = config
        self._driver: Driver | None = None
        self._buffers: dict[Region, Buffer] = {}  # in the driver's memory
        self._close_engine: Callable[[], object] = lambda: None

    def execute(self, review: Review, bars: Bars, options: RunOptions) -> Outcome:
        try:
            timeline = Timeline(self.config) if options.timeline else None
            if options.from_power_up and options.is_first:
                self._driver = Driver(self._open_watched(review, options, timeline), self.config)
            elif self._driver is None:
                self._driver = Driver(self._open_engine(), self.config)
            else:  # or the last job's state in the arbiter and the memory would shift a few cycles
                self._driver.reset()
            outcome = self._run(self._driver, review, bars, options)
            if options.from_power_up and options.is_last:
                self.close()
            if timeline and options.timeline:
                tasks = task_reports(outcome.tasks, review.program.layers, self.config)
                timeline.write(options.timeline, tasks)
            return outcome
        except BaseException:  # an interruption may have left a bus transfer half done
            self.close()
            raise

    def free(self, region: Region) -> None:
        if self._driver and region in self._buffers:
            try:
                self._driver.free(self._buffers.pop(region))
            except BaseException:  # the page table may be half written
                self.close()
                raise

    def close(self) -> None:
        self._driver, self._buffers = None, {}
        self._close_engine()

    def _open_engine(self, watch: Sequence[str] = ()) -> Engine:
        self.close()
        engine = open_engine(self.name, self.config, watch=watch)
        self._close_engine = weakref.finalize(self, engine.close)
        return engine

    def _open_watched(
        self, review: Review, options: RunOptions, timeline: Timeline | None
    ) -> Engine:
        globs = list(options.trace or DEFAULT_TRACE) if options.vcd else []
        if options.trace:  # so that a mistyped name fails before a build
            list_signals(self.config).watched(globs)
        if options.timeline:
            check_writable(options.timeline)
        watch = [*globs, *(TAPPED_SIGNALS if options.timeline else ())]
        watch += options.observer.signals if options.observer else ()
        window: range | While | Trigger | None
        if isinstance(options.window, int | str):
            window = window_of(options.window, review.program.task_count, review.program.layers)
            watch.append(window.name)
        else:
            window = options.window
            watch += window.values if isinstance(window, Trigger) else ()
        engine = self._open_engine(watch)
        if options.vcd:
            engine.trace(options.vcd, globs, window=window)
        if timeline:
            ActivityTap.attach(engine, timeline)
        if options.observer:
            options.observer.attach(engine)
        if options.checkpoints or options.resume:
            return resumable(engine, checkpoints=options.checkpoints, resume=options.resume)
        return engine

    def _run(self, driver: Driver, review: Review, bars: Bars, options: RunOptions) -> Outcome:
        program, progress = review.program, None
        for region, _ in bars.values():
            if region not in self._buffers:
                if options.checkpoints or options.resume:
                    region.gather()  # a checkpoint must see the same writes in every run
                self._buffers[region] = driver.allocate(region.size)
                region.move_to(self._buffers[region])
        addresses = {bar: pointer.address for bar, pointer in bars.items()}

        started = time.perf_counter()
        job = driver.submit(addresses, size=program.first_size, count=program.task_count)
        if options.progress:
            progress = Forecast(review, self.config, job.tasks, options.progress)
        result = driver.wait(job, max_cycles=options.max_cycles, progress=progress)
        seconds = time.perf_counter() - started
        return Outcome([task.as_counts() for task in result.tasks], seconds)
