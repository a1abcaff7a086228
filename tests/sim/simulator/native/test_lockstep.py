"""The whole chip on the native engine and on each other one: every port in every cycle.

A VCD file holds every change of every port, so equal files mean equal cycles.
"""

from dataclasses import replace
from random import Random

import pytest

from anesim.hdl.config import Config
from anesim.sim.device.driver import Driver
from anesim.sim.simulator.engines import available_engines
from anesim.sim.system.engines import open_engine
from anesim.testbench.random_jobs import SMALL_CHIP, compare, draw_job

SHORT_JOBS = (11, 2)  # a planar task and a convolution, of under 2,000 cycles each

pytestmark = pytest.mark.slow
needs_verilator = pytest.mark.skipif(
    "verilator" not in available_engines(), reason="Verilator 5 is not installed"
)


@pytest.fixture
def assert_in_step(tmp_path):
    def waveform(name, config, work):
        with open_engine(name, config) as engine:
            engine.trace(tmp_path / f"{name}.vcd")
            work(engine)
            assert not engine.vcd.full
        return (tmp_path / f"{name}.vcd").read_text().splitlines()

    def check(other, config, work):
        ours, theirs = waveform("native", config, work), waveform(other, config, work)
        time = None
        for line, expected in zip(ours, theirs, strict=True):
            assert line == expected, f"after {time}"
            time = line if line.startswith("#") else time
        assert any(" store_write_data " in line for line in ours) and time is not None

    return check


def corpus_case(case, config):
    def work(engine):
        driver = Driver(engine, config)
        loaded = driver.load(case.program, case.inputs())
        driver.wait(loaded.submit())
        assert case.misses({bar: loaded.read(bar) for bar in loaded.buffers}) == []

    return work


def random_jobs(seeds, config, most_tasks):
    def work(engine):
        for seed in seeds:
            assert compare(draw_job(Random(seed), config, most_tasks), engine) is None

    return work


@needs_verilator
@pytest.mark.cases(where=lambda case: case.size == "small")
def test_verilator_on_apples_programs(case, assert_in_step):
    assert_in_step("verilator", Config(), corpus_case(case, Config()))


@needs_verilator
def test_verilator_on_random_jobs(assert_in_step):
    assert_in_step("verilator", Config(), random_jobs(range(8), Config(), 3))


def test_amaranth_on_one_of_apples_programs(corpus, assert_in_step):
    config = Config(lanes=8)
    assert_in_step("amaranth", config, corpus_case(corpus.cases["article_conv_distinct"], config))


def test_amaranth_on_random_jobs(assert_in_step):
    config = replace(SMALL_CHIP, lanes=8)
    assert_in_step("amaranth", config, random_jobs(SHORT_JOBS, config, 1))
