"""Long seeded runs: `python -m anesim.testbench.random_jobs --tasks 2000 --set lanes=32`."""

import itertools
import sys
import textwrap
from collections import Counter
from random import Random

import click

from ...hdl.errors import InputError
from ...sim.engines import open_engine
from . import SMALL_CHIP, Difference, RandomJob, compare, draw_job, features, summary


@click.command()
@click.option("--tasks", default=100, help="Stop after this many tasks.")
@click.option("--seed", "first_seed", default=0, help="Of the first job; the others count up.")
@click.option("--per-job", default=4, type=click.IntRange(1), help="The most tasks in a job.")
@click.option("--failures", default=8, help="Stop after this many distinct failures.")
@click.option("--without", multiple=True, help="Skip jobs with this feature.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change the chip.")
@click.option("--engine", default="auto")
@click.option("--vcd", type=click.Path(dir_okay=False), help="Write the traced signals here.")
@click.option("--trace", multiple=True, metavar="GLOB", help="Signals for --vcd.")
def main(
    tasks: int,
    first_seed: int,
    per_job: int,
    failures: int,
    without: tuple[str, ...],
    settings: tuple[str, ...],
    engine: str,
    vcd: str | None,
    trace: tuple[str, ...],
) -> None:
    """Compare the RTL with the reference model on random jobs."""
    seen: set[tuple[str, ...]] = set()
    coverage: Counter[str] = Counter()
    jobs = done = failed = 0
    try:
        config = SMALL_CHIP.with_settings(settings)
        with open_engine(engine, config, watch=trace) as simulation:
            if vcd:
                simulation.trace(vcd, trace or ("*",))
            for seed in itertools.count(first_seed):
                if done >= tasks or len(seen) >= failures:
                    break
                job = draw_job(Random(seed), config, per_job)
                names = [features(task, config) for task in job.tasks]
                if set(without) & set(itertools.chain(*names)):
                    continue
                coverage.update(itertools.chain(*names))
                jobs, done = jobs + 1, done + len(job.tasks)
                if difference := compare(job, simulation):
                    failed += 1
                    blamed = [] if difference.task is None else names[difference.task]
                    if (key := (difference.kind, *blamed)) not in seen:
                        seen.add(key)
                        options = "".join(f" --set {setting}" for setting in settings)
                        click.echo(f"\n--seed {seed} --tasks 1 --per-job {per_job}{options}")
                        click.echo(textwrap.indent(_describe(job, difference), "  "))
            cycles = simulation.cycle
    except InputError as error:
        raise click.UsageError(str(error)) from None
    click.echo("\n" + ", ".join(f"{name} {count}" for name, count in coverage.most_common()))
    click.echo(f"{done} tasks in {jobs} jobs, {cycles:,} cycles: {failed} jobs differ")
    sys.exit(1 if failed else 0)


def _describe(job: RandomJob, difference: Difference) -> str:
    lines = [f"{difference} (bus stalls {job.stall_rate:.0%})"]
    for index, task in enumerate(job.tasks):
        lines.append(f"task {job.first + index}: {', '.join(features(task, job.config))}")
        if difference.task in (index, None):
            lines.append(textwrap.indent(summary(task), "    "))
    return "\n".join(lines)


if __name__ == "__main__":
    main()
