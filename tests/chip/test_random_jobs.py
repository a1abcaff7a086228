"""The RTL against the reference model on random jobs, under random bus stalls."""

from dataclasses import replace

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from anesim.hdl.config import PROFILES, Config
from anesim.sim.system.engines import open_engine
from anesim.testbench.random_jobs import SMALL_CHIP, compare, draw_job, summary

JOBS = 60


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(replace(SMALL_CHIP, lanes=8), id="8 lanes", marks=pytest.mark.slow),
        pytest.param(replace(SMALL_CHIP, lanes=32), id="32 lanes"),
        pytest.param(SMALL_CHIP, id="128 lanes", marks=pytest.mark.slow),
        pytest.param(PROFILES["fpga"], id="fpga", marks=pytest.mark.slow),
        pytest.param(Config(), id="full chip", marks=pytest.mark.slow),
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
