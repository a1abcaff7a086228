"""What a run counted. Every cycle and byte is read from the chip's counter registers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ..hdl.config import Config
from ..hdl.interface import Phase
from ..hdl.registers import NeuralOpMode, Placement, TaskType
from ..toolchain.analysis.review import Review
from ..toolchain.formats.descriptor import Descriptor
from ..toolchain.formats.host import LayerPlace
from ..toolchain.formats.split import AnyProgram
from .energy import dram_joules, engine_joules
from .verdict import Judgement, Verdict

if TYPE_CHECKING:
    from .check import Finding

__all__ = [
    "CAUSES",
    "CAUSE_WORDS",
    "Counters",
    "HostSegment",
    "Report",
    "TaskReport",
    "Totals",
    "dram_gbps",
    "host_segments",
    "summarise",
    "task_operators",
    "task_reports",
]

CAUSES = tuple(phase.name.lower() for phase in Phase)
CAUSE_WORDS = {
    "compute": "computing",
    "descriptor": "starting tasks",
    "kernel": "reading weights",
    "source": "reading inputs",
    "operand": "reading L2",
    "drain": "draining sums",
    "write": "writing results",
}

_NEARLY_FULL = 0.9  # of a channel to DRAM, which also idles while a task starts and ends

_PLANAR_OPERATORS: dict[int, str] = {
    TaskType.POOL: "pooling",
    TaskType.UNARY: "elementwise",
    TaskType.BINARY: "elementwise",
    TaskType.SCALE_BIAS: "scale and bias",
    TaskType.REDUCE: "reduction",
}


@dataclass(frozen=True, kw_only=True)
class Counters:
    """The counts of one task or of a job. The reference engine leaves the timed ones None."""

    macs: int  # useful ones: no idle lanes, biases or skipped zeros
    saturated: int  # accumulators that overflowed
    vanished: int  # products of non-zero operands that rounded to zero
    overflowed: int  # planar results that are infinite
    cycles: int | None = None
    device_seconds: float | None = None
    utilisation: float | None = None  # `macs` over one MAC per lane and cycle
    cycles_by_cause: Mapping[str, int] | None = None  # computing, or each stall; sums to `cycles`
    dram_read_bytes: int | None = None  # the next three together
    descriptor_bytes: int | None = None
    kernel_bytes: int | None = None
    source_bytes: int | None = None
    dram_write_bytes: int | None = None
    activity: Mapping[str, int] | None = None  # the chip's other counters
    energy_joules: float | None = None  # of the engine alone, from the fitted table
    dram_energy_joules: float | None = None

    @property
    def bound(self) -> str | None:
        """The cause that took the most cycles."""
        causes = self.cycles_by_cause or {}
        return max(causes, key=causes.__getitem__, default=None)

    @property
    def early_bytes(self) -> int:
        """The kernel and source bytes that arrived before the task that uses them began."""
        return (self.activity or {}).get("early_bytes", 0)

    @property
    def dram_bytes(self) -> int:
        """Those read and those written."""
        return (self.dram_read_bytes or 0) + (self.dram_write_bytes or 0)

    @property
    def total_joules(self) -> float:
        """The engine's energy and DRAM's."""
        return (self.energy_joules or 0) + (self.dram_energy_joules or 0)

    def as_counts(self) -> dict[str, int]:
        """The raw counts, as `summarise` takes them."""
        counts = {name: n for name in _COUNTER_NAMES if isinstance(n := getattr(self, name), int)}
        causes = {f"{cause}_cycles": n for cause, n in (self.cycles_by_cause or {}).items()}
        return {**counts, **causes, **(self.activity or {})}


_COUNTER_NAMES = tuple(counter.name for counter in fields(Counters))


@dataclass(frozen=True, kw_only=True)
class TaskReport(Counters):
    index: int
    layer: str | None
    operator: str | None = None
    chained: bool = False  # it runs at once with the task before, which counts the work of both

    @property
    def name(self) -> str:
        """That of its layer. An unnamed task is a layer."""
        return self.layer or f"task {self.index}"


@dataclass(frozen=True, kw_only=True)
class Totals(Counters):
    """The sums over the tasks of one layer or operator."""

    config: Config
    chained: bool  # all of them are, so other tasks count their work
    bytes_before: int  # the `early_bytes` that arrived in the time of other tasks than these

    @property
    def bytes_in_time(self) -> dict[str, int]:
        """What DRAM's two channels carried for these tasks while they ran."""
        reads = (self.dram_read_bytes or 0) - self.bytes_before
        return {"reads": reads, "writes": self.dram_write_bytes or 0}

    @property
    def hidden_limit(self) -> tuple[str, float] | None:
        """The channel to DRAM that limits them although `bound` hides it, and how full it is.

        The chip calls a cycle computing if any one core steps, even while the others wait for DRAM.
        So a channel is the limit if it is busier than the commonest cause, or if it is nearly full
        and busier than the average core and the planar engine.
        """
        if not (self.device_seconds and self.activity):
            return None
        way, moved = max(self.bytes_in_time.items(), key=lambda channel: channel[1])
        if self.bound in (("write",) if way == "writes" else ("kernel", "source")):
            return None
        load = min(moved / (dram_gbps(self.config) * 1e9 * self.device_seconds), 1)
        rival = max((self.cycles_by_cause or {}).values())
        if self.bound == "compute" and load >= _NEARLY_FULL:
            steps = self.activity["core_steps"] // self.config.cores
            rival = max(steps, self.activity["planar_steps"])
        return (way, load) if load * (self.cycles or 0) > rival else None

    @property
    def bound_by(self) -> str:
        """What limits their speed, in words, and the share of their time for which it is busy."""
        if self.chained:
            return "shares its cycles"
        if channel := self.hidden_limit:
            way, load = channel
            return f"{CAUSE_WORDS['write'] if way == 'writes' else 'reading DRAM'}, {load:.0%}"
        if not (self.cycles and self.cycles_by_cause and self.bound):
            return ""
        return f"{CAUSE_WORDS[self.bound]}, {self.cycles_by_cause[self.bound] / self.cycles:.0%}"


class HostSegment(NamedTuple):
    """The host's turn before a job, or after the last. It may have nothing to compute."""

    tasks_before: int
    steps: tuple[str, ...]
    layers: tuple[str, ...]  # those that the steps compute, if the compiler noted them


@dataclass(frozen=True, kw_only=True)
class Report(Counters):
    """A job's counts from doorbell to interrupt, which are the sums over its `tasks`."""

    engine: str
    config: Config
    sim_seconds: float  # wall time of the simulation alone, with no build
    tasks: tuple[TaskReport, ...]
    host_steps: tuple[str, ...]
    assumptions: Mapping[str, Sequence[int]]  # each with the tasks that rest on it
    unknown_bits: Mapping[tuple[str, int], Sequence[int]]  # register and mask, with their tasks
    host_copy_bytes: int = 0  # the inputs and outputs that the host moved for this job
    jobs: int = 1  # each costs a dispatch
    placement: tuple[LayerPlace, ...] = ()  # if the compiler noted it
    host_segments: tuple[HostSegment, ...] = ()
    judgement: Judgement = field(default_factory=Judgement)

    @classmethod
    def of_job(
        cls,
        review: Review,
        counts: Sequence[Mapping[str, int]],
        config: Config,
        **others: Any,
    ) -> Self:
        """From the raw `counts` of each task. `others` are attributes, such as `engine`."""
        program, plan = review.program, review.program.plan
        tasks = list(task_reports(counts, program.layers, config, task_operators(review)))
        for index, before in enumerate(review.tasks[: len(tasks) - 1], 1):
            if before["L2.ResultCfg.ResultType"] == Placement.CHAINED:
                tasks[index] = replace(tasks[index], chained=True)
        attributes: dict[str, Any] = {
            "config": config,
            "tasks": tuple(tasks),
            "host_steps": tuple(map(str, (*plan.before, *plan.after))),
            "host_copy_bytes": program.copied_bytes,
            "unknown_bits": review.unknown_bits(),
        }
        return cls(**summarise(counts, config), **attributes | others)

    def __str__(self) -> str:
        from .summary import summary  # which imports this module

        return summary(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """How IPython shows it."""
        printer.text(str(self))

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        from .page import run_page  # which imports this module

        return run_page(self)._repr_html_()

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

    @property
    def profile(self) -> str:
        return self.config.profile

    @property
    def host_dispatch_seconds(self) -> float:
        return self.jobs * self.config.dispatch_us / 1e6

    @property
    def host_copy_seconds(self) -> float:
        return self.host_copy_bytes / (self.config.copy_gbps * 1e9)

    @property
    def total_seconds(self) -> float | None:
        """The chip's time with every hand-over, but without the host's own arithmetic."""
        if self.device_seconds is None:
            return None
        return self.device_seconds + self.host_dispatch_seconds + self.host_copy_seconds

    def by_layer(self) -> dict[str, Totals]:
        """The totals of each layer, in the order of the job."""
        return self._totals(lambda task: task.name)

    def by_operator(self) -> dict[str, Totals]:
        return self._totals(lambda task: task.operator or "")

    def _totals(self, key: Callable[[TaskReport], str]) -> dict[str, Totals]:
        groups: dict[str, list[TaskReport]] = {}
        before, running = Counter[str](), None
        for task in self.tasks:
            groups.setdefault(name := key(task), []).append(task)
            before[name] += task.early_bytes * (name != running)
            running = running if task.chained else name
        return {
            name: Totals(
                **summarise([task.as_counts() for task in tasks], self.config),
                config=self.config,
                chained=all(task.chained for task in tasks),
                bytes_before=before[name],
            )
            for name, tasks in groups.items()
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict.value,
            **self.judgement.as_json(),
            "engine": self.engine,
            "profile": self.profile,
            **{name: getattr(self, name) for name in _COUNTER_NAMES},
            "sim_seconds": self.sim_seconds,
            "total_seconds": self.total_seconds,
            "jobs": self.jobs,
            "host_dispatch_seconds": self.host_dispatch_seconds,
            "host_copy_seconds": self.host_copy_seconds,
            "host_copy_bytes": self.host_copy_bytes,
            "config": asdict(self.config),
            "placement": [place._asdict() for place in self.placement],
            "host_steps": list(self.host_steps),
            "host_segments": [segment._asdict() for segment in self.host_segments],
            "assumptions": [
                {"assumption": text, "tasks": list(tasks)}
                for text, tasks in self.assumptions.items()
            ],
            "unknown_bits": [
                {"register": register, "mask": mask, "tasks": list(tasks)}
                for (register, mask), tasks in self.unknown_bits.items()
            ],
            "tasks": [{"index": t.index, "layer": t.layer} | asdict(t) for t in self.tasks],
        }


def dram_gbps(config: Config) -> float:
    """The bandwidth of reads, and that of writes, which have a channel of their own."""
    return min(config.memory_gbps, config.port_bytes * config.clock_ghz)


def summarise(tasks: Sequence[Mapping[str, int]], config: Config) -> dict[str, Any]:
    """The attributes of `Counters` for some tasks together, from their raw counts.

    Those go by the names of the attributes and by `<cause>_cycles`. Any others are `activity`.
    """
    counts = {name: sum(task[name] for task in tasks) for name in tasks[0]}
    totals: dict[str, Any] = {name: n for name, n in counts.items() if name in _COUNTER_NAMES}
    if (cycles := counts.get("cycles")) is not None:
        causes = {cause: counts.pop(f"{cause}_cycles") for cause in CAUSES}
        reads = sum(counts[name] for name in ("descriptor_bytes", "kernel_bytes", "source_bytes"))
        totals |= {
            "cycles_by_cause": causes,
            "device_seconds": cycles / (config.clock_ghz * 1e9),
            "utilisation": counts["macs"] / (max(cycles, 1) * config.cores * config.lanes),
            "dram_read_bytes": reads,
            "activity": {name: n for name, n in counts.items() if name not in _COUNTER_NAMES},
            "energy_joules": sum(engine_joules(counts, config).values()),
            "dram_energy_joules": dram_joules(counts),
        }
    return totals


def task_reports(
    tasks: Sequence[Mapping[str, int]],
    layers: Sequence[str],
    config: Config,
    operators: Sequence[str] = (),
) -> tuple[TaskReport, ...]:
    return tuple(
        TaskReport(
            index=index,
            layer=layers[index] if layers else None,
            operator=operators[index] if operators else None,
            **summarise([counts], config),
        )
        for index, counts in enumerate(tasks)
    )


def host_segments(program: AnyProgram) -> tuple[HostSegment, ...]:
    turns = [segment for segment in program.segments if isinstance(segment, tuple)]
    if not program.jobs:
        turns = [sum(turns, ())]
    noted = program.metadata.get("host_layers")
    if not isinstance(noted, list) or [type(names) for names in noted] != [list] * len(turns):
        noted = [[]] * len(turns)
    firsts = accumulate((job.task_count for job in program.jobs), initial=0)
    return tuple(
        HostSegment(first, tuple(map(str, steps)), tuple(map(str, names)))
        for first, steps, names in zip(firsts, turns, noted, strict=True)
    )


def task_operators(review: Review) -> list[str]:
    """What each task computes: as the compiler noted it, or else as its descriptor says."""
    noted = review.program.metadata.get("operators")
    if isinstance(noted, list) and len(noted) == len(review.tasks):
        return list(map(str, noted))
    return [_operator(task) for task in review.tasks]


def _operator(task: Descriptor) -> str:
    kind = task["Common.Cfg.TaskType"]
    if kind != TaskType.NEURAL:
        return _PLANAR_OPERATORS.get(kind, "planar")
    if task["NE.MACCfg.OpMode"] != NeuralOpMode.CONVOLVE:
        return "pass through the cores"
    return "depthwise" if task["Common.GroupConvCfg.UnicastEn"] else "convolution"
