"""The RTL against the reference model on random jobs, under random bus stalls."""

from dataclasses import replace

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from anesim.sim.engines import open_engine
from anesim.testbench.random_jobs import SMALL_CHIP, compare, draw_job, summary

JOBS = 60


@pytest.mark.parametrize(
    "lanes",
    [pytest.param(8, marks=pytest.mark.slow), 32, pytest.param(128, marks=pytest.mark.slow)],
)
def test_no_byte_and_no_count_differs(lanes):
    config = replace(SMALL_CHIP, lanes=lanes)
    with open_engine("native", config) as engine:

        @settings(max_examples=JOBS)
        @given(st.randoms(use_true_random=False))
        def check(random):
            job = draw_job(random, config)
            note("\n".join(map(summary, job.tasks)))
            assert compare(job, engine) is None

        check()
