"""Whichever field is wrong, the RTL and the reference model end a job alike."""

import pytest

from anesim.hdl.config import Config
from anesim.sim.system.engines import open_engine
from anesim.testbench.random_jobs.field_sweep import sweep


@pytest.mark.slow
@pytest.mark.covers
def test_the_same_cause_task_and_field_are_blamed():
    with open_engine("native", Config()) as engine:
        trials = list(sweep(engine, Config(), seed=0))
    assert [trial for trial in trials if not trial.agrees] == []
    endings = {trial.rtl.partition(" ")[0] for trial in trials}
    assert endings > {"finishes", "ZERO_DIMENSION", "UNIMPLEMENTED", "BUS_ERROR", "BROKEN_CHAIN"}
