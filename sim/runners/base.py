"""What `Model` and `Session` ask of an engine: one job, on memory that it changes in place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import NamedTuple, Protocol

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...toolchain.analysis.review import Review
from ..simulator.engines import Engine, Trigger
from .memory import Bars, Region

__all__ = ["Observer", "Outcome", "RunOptions", "Runner"]


class Observer(Protocol):
    """Follows a job from power-up, through the signals that match its globs."""

    @property
    def signals(self) -> Sequence[str]: ...

    def attach(self, engine: Engine) -> None: ...


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to watch a job on an RTL engine. The cycles to trace or to save count from power-up."""

    max_cycles: int | None = None
    vcd: str | PathLike[str] | None = None
    trace: Sequence[str] = ()  # globs of the signals for `vcd`; by default, the story of a task
    window: range | int | str | Trigger | None = None  # for `vcd`; an int is a task, a str a layer
    checkpoints: Mapping[int, str | PathLike[str]] = field(default_factory=dict)  # by cycle
    resume: str | PathLike[str] | None = None  # a checkpoint of the same program and inputs
    timeline: str | PathLike[str] | None = None
    observer: Observer | None = None
    progress: Callable[[int, int], None] | None = None  # gets cycles so far, and a guess at all
    # Among the jobs of one run that are watched together, in one simulation:
    is_first: bool = True
    is_last: bool = True

    def __post_init__(self) -> None:
        if (self.trace or self.window is not None) and not self.vcd:
            raise InputError("trace and window choose what goes into a waveform, so give vcd too")
        if self.window is not None and not isinstance(self.window, range | int | str | Trigger):
            raise InputError(
                f"window takes a range, a task, a layer or a Trigger, not {self.window!r}"
            )
        if self.max_cycles is not None and self.max_cycles < 1:
            raise InputError(f"max_cycles must be positive, not {self.max_cycles}")
        if self.resume and (self.timeline or self.observer):
            raise InputError("a timeline or a page needs the whole run, so it cannot be resumed")
        if isinstance(self.trace, str):
            raise InputError(f"trace takes a list of globs, such as [{self.trace!r}]")

    @property
    def from_power_up(self) -> bool:
        """Whether the job needs a simulation of its own."""
        return bool(self.vcd or self.timeline or self.observer or self.checkpoints or self.resume)


class Outcome(NamedTuple):
    tasks: list[dict[str, int]]  # the raw counts of each task, as `report.summarise` takes them
    sim_seconds: float


class Runner(Protocol):
    name: str
    config: Config

    def execute(self, review: Review, bars: Bars, options: RunOptions) -> Outcome:
        """Runs the program at BAR 0. Whatever it raises, the regions keep what they held then."""

    def free(self, region: Region) -> None:
        """Gives up a region for good."""

    def close(self) -> None:
        """Ends the simulation. The next job starts another."""
