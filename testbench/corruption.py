"""Damaged programs on the RTL: `python -m anesim.testbench.corruption CORPUS --jobs 10000`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import click
import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.device.driver import Driver
from ..sim.device.jobs import Progress
from ..sim.errors import JobFault, JobTimeout
from ..sim.simulator.engines import Engine
from ..sim.system.engines import open_engine
from ..toolchain.formats.program import Program
from .corpus import Corpus
from .mismatch import Mismatch

__all__ = ["campaign", "corrupted", "small_programs"]

MAX_CYCLES = 200_000
# The driver polls every 2,048 cycles, so no stall of 10,000 can slip past this limit.
LONGEST_STALL = 7_900

_DAMAGES: tuple[Callable[[Random, int], int], ...] = (
    lambda random, word: random.getrandbits(32),
    lambda random, word: word ^ 1 << random.randrange(32),
    lambda random, word: word ^ 1 << random.randrange(max(word.bit_length(), 1)),
    lambda random, word: word ^ random.getrandbits(8) << 8 * random.randrange(4),
    lambda random, word: random.choice([0, 0xFFFFFFFF]),
)


def small_programs(corpus: Corpus) -> list[Program]:
    return [corpus.program(name) for name, e in corpus.programs.items() if e["size"] == "small"]


def corrupted(random: Random, program: Program) -> Program:
    """Damages up to four words. Most words are zero and unused, so the others are favoured."""
    words = np.frombuffer(program.descriptors, "<u4").copy()
    weights = np.where(words, 8, 1).tolist()
    for index in random.choices(range(len(words)), weights, k=random.randint(1, 4)):
        words[index] = random.choice(_DAMAGES)(random, int(words[index]))
    return replace(program, descriptors=words.tobytes())


def campaign(engine: Engine, programs: Sequence[Program], seeds: Iterable[int]) -> Counter[str]:
    """Counts how one damaged program for each seed ends, all on one chip.

    Raises `Mismatch` if a job hangs, writes outside its buffers, or spoils the intact program
    that follows it.
    """
    driver = Driver(engine, Config())
    intact = [_run(driver, program) for program in programs]
    endings: Counter[str] = Counter()
    for seed in seeds:
        random = Random(seed)
        index = random.randrange(len(programs))
        try:
            ending, _ = _run(driver, corrupted(random, programs[index]))
            if _run(driver, programs[index]) != intact[index]:
                raise Mismatch(f"after {ending}, the intact program goes wrong")
        except Mismatch as mismatch:
            raise Mismatch(f"seed {seed}: {mismatch}") from None
        endings[ending] += 1
    return endings


def _run(driver: Driver, program: Program) -> tuple[str, list[bytes]]:
    """How the job ends, and what its buffers then hold. It leaves the memory all zeros."""
    inputs = [np.random.default_rng(t.bar).uniform(0.5, 2, t.shape) for t in program.inputs]
    loaded = driver.load(program, inputs)
    job = loaded.submit(address=loaded.bars[0])
    try:
        driver.wait(job, max_cycles=MAX_CYCLES, progress=_require_progress)
        ending = "result"
    except JobFault as fault:
        ending = fault.cause.name
    except JobTimeout:
        ending = "still running"

    after = [buffer.read() for buffer in loaded.buffers.values()]
    for buffer in loaded.buffers.values():
        buffer.write(bytes(buffer.size))
    loaded.free()
    memory = driver.engine.memory
    used = np.flatnonzero(np.frombuffer(memoryview(memory.table), np.uintp))
    if any(memory.allocate(int(chunk)).any() for chunk in used):
        raise Mismatch("the job wrote outside its buffers")
    return ending, after


def _require_progress(progress: Progress) -> None:
    if progress.stalled > LONGEST_STALL:
        raise Mismatch(f"task {progress.tasks_done} has not moved for {progress.stalled} cycles")


@click.command()
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--jobs", default=100, help="How many damaged programs to run.")
@click.option("--seed", default=0, help="Of the first job; the others count up.")
def main(corpus: Path, jobs: int, seed: int) -> None:
    """Run the small programs of the folder CORPUS and its siblings, with random words damaged."""
    try:
        programs = small_programs(Corpus.with_siblings(corpus))
        with open_engine("auto", Config()) as engine:
            endings = campaign(engine, programs, range(seed, seed + jobs))
    except (InputError, OSError) as error:
        raise click.UsageError(str(error)) from None
    except Mismatch as mismatch:
        sys.exit(str(mismatch))
    for ending, count in endings.most_common():
        click.echo(f"{count:6} {ending}")


if __name__ == "__main__":
    main()
