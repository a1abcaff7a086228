"""Long seeded runs: `python -m anesim.testbench.random_jobs --tasks 2000 --set lanes=32`."""

import itertools
import math
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import click

from ...hdl.errors import InputError
from ...sim.system.engines import open_engine
from . import SMALL_CHIP, Difference, RandomJob, compare, draw_chip, draw_job, features, summary
from .gaps import Gaps

_FAILURES_SHOWN = 4
_SUSPECTS_SHOWN = 6


class _Failure(NamedTuple):
    seed: int
    job: RandomJob
    difference: Difference

    def blamed(self) -> range:
        """The task at fault and the one before it, which may be its producer, or else all."""
        task = self.difference.task
        return range(len(self.job.tasks)) if task is None else range(max(task - 1, 0), task + 1)

    def size(self) -> float:
        tasks = [self.job.tasks[index] for index in self.blamed()]
        modes = sum(len(features(task, self.job.config)) for task in tasks)
        return modes + math.log2(sum(math.prod(task.output) for task in tasks))

    def lines(self) -> Iterator[str]:
        job = self.job
        yield f"{self.difference} (bus stalls {job.stall_rate:.0%})"
        for index in self.blamed():
            yield f"task {job.first + index}: {', '.join(features(job.tasks[index], job.config))}"
            yield textwrap.indent(summary(job.tasks[index]), "    ")


@click.command()
@click.option("--tasks", default=100, help="Stop after this many tasks.")
@click.option("--seed", "first_seed", default=0, help="Of the first job; the others count up.")
@click.option("--per-job", default=4, type=click.IntRange(1), help="The most tasks in a job.")
@click.option("--failures", "most", default=40, help="Stop after this many jobs that differ.")
@click.option("--with", "wanted", multiple=True, help="Skip jobs without this feature.")
@click.option("--without", multiple=True, help="Skip jobs with this feature.")
@click.option("--chip", type=int, metavar="SEED", help="Draw the chip's structure too.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change the chip.")
@click.option("--engine", default="auto")
@click.option("--vcd", type=click.Path(dir_okay=False), help="Write the traced signals here.")
@click.option("--trace", multiple=True, metavar="GLOB", help="Signals for --vcd.")
def main(
    tasks: int,
    first_seed: int,
    per_job: int,
    most: int,
    wanted: tuple[str, ...],
    without: tuple[str, ...],
    chip: int | None,
    settings: tuple[str, ...],
    engine: str,
    vcd: str | None,
    trace: tuple[str, ...],
) -> None:
    """Compare the RTL with the reference model on random jobs.

    It shows the simplest jobs that differ, and the features whose jobs differ most often. If none
    does, it shows the features that were drawn, and the values and pairs of modes that were not.
    """
    failures: list[_Failure] = []
    drawn: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    gaps = Gaps()
    jobs = done = skipped = 0
    try:
        config = (SMALL_CHIP if chip is None else draw_chip(Random(chip))).with_settings(settings)
        click.echo(" ".join(f"{name}={value}" for name, value in config.structure().items()))
        with open_engine(engine, config, watch=trace) as simulation:
            if vcd:
                simulation.trace(vcd, trace or ("*",))
            for seed in itertools.count(first_seed):
                if done >= tasks or len(failures) >= most:
                    break
                job = draw_job(Random(seed), config, per_job)
                names = {name for task in job.tasks for name in features(task, config)}
                if names & set(without) or set(wanted) - names:
                    if (skipped := skipped + 1) > 2000 * (jobs + 1):
                        raise InputError("hardly any job suits --with and --without")
                    continue
                drawn.update(names)
                gaps.note(job)
                jobs, done = jobs + 1, done + len(job.tasks)
                if difference := compare(job, simulation):
                    failures.append(_Failure(seed, job, difference))
                    failed.update(names)
            cycles = simulation.cycle
    except InputError as error:
        raise click.UsageError(str(error)) from None

    options = "".join(f" --set {setting}" for setting in settings)
    options += "" if chip is None else f" --chip {chip}"
    for failure in _simplest(failures):
        click.echo(f"--seed {failure.seed} --tasks 1 --per-job {per_job}{options}")
        click.echo(textwrap.indent("\n".join(failure.lines()), "  "))
    if failures:
        suspects = sorted(failed, key=lambda name: -failed[name] / (drawn[name] + 2))
        shares = (f"{name} {failed[name]}/{drawn[name]}" for name in suspects[:_SUSPECTS_SHOWN])
        click.echo(f"Suspects: {', '.join(shares)}")
    else:
        click.echo(", ".join(f"{name} {count}" for name, count in drawn.most_common()))
        for title, lines in {"Values": gaps.values(), "Pairs of modes": gaps.pairs()}.items():
            listed = textwrap.indent("\n".join(lines) or "none", "  ")
            click.echo(f"{title} never drawn:\n{listed}")
    click.echo(f"{done} tasks in {jobs} jobs, {cycles:,} cycles: {len(failures)} jobs differ")
    sys.exit(1 if failures else 0)


def _simplest(failures: list[_Failure]) -> list[_Failure]:
    """The simplest of each kind first."""
    seen: Counter[str] = Counter()
    ranked = []
    for failure in sorted(failures, key=_Failure.size):
        seen[failure.difference.kind] += 1
        ranked.append((seen[failure.difference.kind], failure))
    ranked.sort(key=lambda pair: pair[0])
    return [failure for _, failure in ranked[:_FAILURES_SHOWN]]


if __name__ == "__main__":
    main()
