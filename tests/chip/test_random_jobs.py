"""The RTL against the reference model on random jobs, under random bus stalls."""

from dataclasses import replace
from itertools import count, islice
from random import Random

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from anesim.hdl.config import PROFILES, Config
from anesim.hdl.registers import Placement
from anesim.sim.system.engines import open_engine
from anesim.testbench.random_jobs import SMALL_CHIP, compare, draw_job, summary
from anesim.toolchain.assembly.tasks import NeuralTask

JOBS = 60
MEASURED = [pytest.mark.slow, pytest.mark.covers]
WHAT_IF = replace(SMALL_CHIP, lanes=8, overlap_reads=True)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(WHAT_IF, id="8 lanes", marks=MEASURED),
        pytest.param(replace(SMALL_CHIP, lanes=32), id="32 lanes"),
        pytest.param(SMALL_CHIP, id="128 lanes", marks=pytest.mark.slow),
        pytest.param(PROFILES["fpga"], id="fpga", marks=MEASURED),
        pytest.param(Config(), id="full chip", marks=MEASURED),
    ],
)
def test_no_byte_and_no_count_differs(config):
    with open_engine("native", config) as engine:

        @settings(max_examples=JOBS)
        @given(st.randoms(use_true_random=False))
        def check(random):
            job = draw_job(random, config)
            note("\n".join(map(summary, job.tasks)))
            assert compare(job, engine) is None

        check()


@pytest.mark.slow
@pytest.mark.covers
def test_a_planar_task_follows_a_producer_that_runs_in_turns():
    def takes_turns(task):
        if isinstance(task, NeuralTask) and task.result.placement == Placement.CHAINED:
            return min(task.kernel.cores, task.output.channels) > WHAT_IF.cores

    jobs = (draw_job(Random(seed), WHAT_IF, most_tasks=1) for seed in count())
    with open_engine("native", WHAT_IF) as engine:
        for job in islice((job for job in jobs if any(map(takes_turns, job.tasks))), 4):
            assert compare(job, engine) is None
