"""What the accumulator's format changes, and what the other settings must not."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.sim import Model
from anesim.sim.system.engines import open_engine
from anesim.testbench.random_jobs import compare, draw_chip, draw_job
from anesim.toolchain.builder import Conv, build_program

# One build has the far end of every range.
WIDEST = Config(
    cores=1,
    lanes=64,
    sum_integer_bits=24,
    sum_fraction_bits=24,
    bus_elements=64,
    planar_elements=64,
    lane_stages=3,
    kmem_bytes=1 << 10,
    l2_bytes=64 << 10,
)
ENGINES = ["reference", pytest.param("native", marks=pytest.mark.slow)]


def total(x, weight, terms, engine, config):
    program = build_program((terms, 1, 1), [Conv(np.full((1, terms), weight))], config=config)
    with Model(program, engine, config) as model:
        return model.predict([np.full((1, terms, 1, 1), x, np.float16)])[0].item()


@pytest.mark.parametrize("engine", ENGINES)
def test_more_integer_bits_hold_33_thousands(engine):
    assert total(1000, 1, 33, "reference", replace(WIDEST, sum_integer_bits=16)) == np.inf
    assert total(1000, 1, 33, engine, WIDEST) == 32992


@pytest.mark.parametrize("engine", ENGINES)
def test_more_fraction_bits_keep_small_products(engine):
    terms = 2**-9, 2**-12, 512
    assert total(*terms, "reference", replace(WIDEST, sum_fraction_bits=16)) == 0
    assert total(*terms, engine, WIDEST) == 2**-12


def test_a_product_is_still_rounded_to_the_widest_sum_s_last_place():
    """Even attention over 4,096 values of 0.0005: each product is 2.048 places, and counts 2."""
    config = Config(sum_fraction_bits=24)
    assert total(0.0005, 2**-12, 4096, "reference", config) == 4096 * 2 * 2**-24


@pytest.mark.slow
@pytest.mark.parametrize("config", [WIDEST, draw_chip(Random(0))], ids=["widest", "drawn"])
def test_random_jobs_equal_the_reference(config):
    with open_engine("native", config) as engine:
        for seed in range(40):
            assert compare(draw_job(Random(seed), config), engine) is None, f"seed {seed}"


def test_drawn_chips_reach_both_ends_of_every_range():
    chips = [draw_chip(Random(seed)) for seed in range(100)]
    for name, ends in {
        "sum_integer_bits": (16, 24),
        "sum_fraction_bits": (16, 24),
        "bus_elements": (1, 64),
        "planar_elements": (1, 64),
        "lane_stages": (1, 4),
    }.items():
        values = [getattr(chip, name) for chip in chips]
        assert (min(values), max(values)) == ends
