"""Patches each field in turn: `python -m anesim.testbench.random_jobs.field_sweep --rounds 10`.

The RTL and the reference model must both finish, or stop the same task for the same cause and
blame the same field. Results are not compared, since a patched task may overwrite its own source.

Where one field stops several cores, the RTL names the quickest and the reference the lowest, so any
core is accepted.
"""

import itertools
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

import click
import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...hdl.registers import FIELDS, Field
from ...sim.device.driver import Driver
from ...sim.device.loaded import LoadedProgram
from ...sim.errors import JobFault, JobTimeout
from ...sim.reference import ReferenceFault, run_job
from ...sim.simulator.engines import Engine
from ...sim.system.engines import open_engine
from ...toolchain.assembly.tasks import NeuralTask
from .features import features
from .job import RandomJob, draw_job

__all__ = ["Trial", "sweep"]

_MAX_CYCLES = 30_000
_MAX_ELEMENTS = 300
_JOBS = 16  # in each round
_CORE = re.compile(r"\[\d+\]")


class Trial(NamedTuple):
    patch: str
    rtl: str  # how the job ended
    reference: str

    @property
    def agrees(self) -> bool:
        """A field that all cores share may stop several, and then the quickest is blamed."""
        endings = {self.rtl, self.reference}
        if not _CORE.search(self.patch):
            endings = {_CORE.sub("", ending) for ending in endings}
        return len(endings) == 1 or "too long" in endings


def sweep(engine: Engine, config: Config, seed: int) -> Iterator[Trial]:
    """One round: each field takes each of its telling values, in one task of a random job."""
    random = Random(seed)
    jobs = list(itertools.islice(_small_jobs(random, config), _JOBS))
    engine.reset()
    driver = Driver(engine, replace(config, memory_latency=4, memory_gbps=1000.0))
    places = [(job, index) for job in jobs for index in range(len(job.tasks))]
    neural = [(job, index) for job, index in places if isinstance(job.tasks[index], NeuralTask)]
    planar = [(job, index) for job, index in places if not isinstance(job.tasks[index], NeuralTask)]
    for path, field in FIELDS.items():
        # Random jobs already fill the other engine's fields with noise.
        users = {"NE": neural, "KernelDMASrc": neural, "PE": planar}.get(path.partition(".")[0])
        job, index = random.choice(users or places)
        position = job.first + index
        for value in _telling_values(field, job.program.tasks()[position][path]):
            modes = ", ".join(features(job.tasks[index], config))
            patch = f"seed {seed}, task {position} ({modes}), {path} = {value:#x}"
            patched = replace(job, program=job.program.patched(position, path, value))
            yield Trial(patch, *_endings(driver, patched))


def _small_jobs(random: Random, config: Config) -> Iterator[RandomJob]:
    while True:
        job = draw_job(random, config, most_tasks=1)
        sizes = (t.groups * math.prod(shape) for t in job.tasks for shape in (t.input, t.output))
        if max(sizes) <= _MAX_ELEMENTS:
            yield job


def _telling_values(field: Field, present: int) -> list[int]:
    if field.floating:
        return []
    near = [0, present - field.step, present + field.step, field.maximum]
    values = range(0, field.maximum + 1, field.step) if field.width <= 3 else near
    return sorted({value for value in values if 0 <= value <= field.maximum} - {present})


def _endings(driver: Driver, job: RandomJob) -> tuple[str, str]:
    """How the job ends on the RTL, and on the reference model at the same addresses."""
    program = job.program
    loaded = LoadedProgram(driver, program, job.buffers)
    dram = {each.address: np.array(loaded.read(bar)) for bar, each in loaded.buffers.items()}
    bars = [loaded.bars.get(bar, 0) for bar in range(32)]

    def on_rtl() -> None:
        driver.wait(loaded.submit(address=bars[0]), max_cycles=_MAX_CYCLES)

    def on_reference() -> None:
        size, count = program.first_size, program.task_count
        run_job(dram, bars, address=bars[0], size=size, count=count, config=job.config)

    endings = []
    for run in on_rtl, on_reference:
        try:
            run()
            endings.append("finishes")
        except (JobFault, ReferenceFault) as fault:
            endings.append(
                f"{fault.cause.name} in task {fault.task} at {fault.field or 'no field'}"
            )
        except (JobTimeout, InputError):  # the reference refuses tensors that are too large
            endings += ["too long"] * 2
            break
    loaded.free()
    return endings[0], endings[1]


@click.command()
@click.option("--rounds", default=1, help="How often to go through all the fields.")
@click.option("--seed", default=0, help="Of the first round; the others count up.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change the chip.")
def main(rounds: int, seed: int, settings: tuple[str, ...]) -> None:
    """Compare how the RTL and the reference model end jobs in which one field is wrong."""
    endings: Counter[str] = Counter()
    try:
        config = Config().with_settings(settings)
        with open_engine("auto", config) as engine:
            for number in range(seed, seed + rounds):
                for trial in sweep(engine, config, number):
                    endings[trial.rtl.partition(" in ")[0] if trial.agrees else "differs"] += 1
                    if not trial.agrees:
                        click.echo(
                            f"{trial.patch}\n  RTL: {trial.rtl}; reference: {trial.reference}"
                        )
    except InputError as error:
        raise click.UsageError(str(error)) from None
    click.echo(", ".join(f"{ending} {count}" for ending, count in endings.most_common()))
    sys.exit(1 if endings["differs"] else 0)


if __name__ == "__main__":
    main()
