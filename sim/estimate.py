"""Time and energy at once, from the cost model. It is an estimate of the RTL, and no run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..hdl.config import Config
from ..toolchain.analysis.review import Review
from ..toolchain.compiler.placement import Placed
from ..toolchain.compiler.schedule import Schedule
from ..toolchain.cost import Work, job_costs
from ..toolchain.formats.program import Program
from ..toolchain.formats.split import AnyProgram
from ..toolchain.network import Network
from .energy import dram_joules, engine_joules
from .report import task_operators

__all__ = ["Estimate", "estimate"]


class _Task(NamedTuple):
    layer: str
    operator: str
    work: Work


@dataclass(frozen=True)
class Estimate:
    """The chip's part alone, as in a report. `layers` has each by its name and operator."""

    cycles: int
    device_seconds: float
    energy_joules: float
    dram_energy_joules: float
    layers: Mapping[tuple[str, str], "Estimate"]

    @classmethod
    def of_counts(
        cls, counts: Counter[str], config: Config, layers: Mapping[tuple[str, str], "Estimate"]
    ) -> Self:
        cycles, joules = counts["cycles"], sum(engine_joules(counts, config).values())
        return cls(cycles, cycles / (config.clock_ghz * 1e9), joules, dram_joules(counts), layers)

    def costliest(self, count: int) -> dict[tuple[str, str], "Estimate"]:
        return dict(sorted(self.layers.items(), key=lambda layer: -layer[1].cycles)[:count])


def _tasks(job: Program | Schedule) -> Iterator[_Task]:
    if isinstance(job, Schedule):
        for each, task in zip(job.tasks, job.staged, strict=True):
            yield _Task(each.label.layer, each.label.operator, Work.of_task(task))
        return
    review = Review(job)
    for index, (described, operator) in enumerate(
        zip(review.tasks, task_operators(review), strict=True)
    ):
        layer = job.layers[index] if job.layers else ""
        yield _Task(layer or f"task {index}", operator, Work.of_descriptor(described))


def estimate(subject: AnyProgram | Network, config: Config | None = None) -> Estimate:
    """For any program, Apple's included. A network is scheduled, but its weights are not packed."""
    config, jobs = config or Config(), list[Program | Schedule]()
    if isinstance(subject, Network):
        placed = Placed(subject, config)
        placed.require()
        jobs += (compilation.complete()[0] for compilation in placed.compilations)
    else:
        jobs += subject.jobs
    total: Counter[str] = Counter()
    layers: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for job in jobs:
        tasks = list(_tasks(job))
        costs = job_costs((task.work for task in tasks), config)
        for task, cost in zip(tasks, costs, strict=True):
            for counts in (total, layers[task.layer, task.operator]):
                counts.update(cost.counts, cycles=cost.cycles)
    each = {layer: Estimate.of_counts(counts, config, {}) for layer, counts in layers.items()}
    return Estimate.of_counts(total, config, each)
