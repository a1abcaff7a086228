"""The cost model against the RTL."""

import numpy as np
import pytest

from anesim.hdl.config import PROFILES, Config
from anesim.sim import Model
from anesim.sim.estimate import estimate
from anesim.sim.runners.arrays import random_array
from anesim.toolchain.compiler import compile_network
from tests.random_networks import random_network


def report_of(program, config):
    rng = np.random.default_rng(0)
    with Model(program, "native", config) as model:
        return model.run([random_array(port, rng) for port in program.plan.inputs]).report


def errors(programs, config):
    return np.abs([estimate(p, config).cycles / report_of(p, config).cycles - 1 for p in programs])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "seeds", "sides"),
    [
        (PROFILES["m1"], range(12), (14, 16, 28, 40)),
        (PROFILES["a14"], range(12, 16), (14, 28, 56)),
        (Config(kernel_in_flight=2, memory_latency=600), range(16, 20), (7, 14, 20)),
        (Config(cores=4, lanes=8), range(20, 24), (6, 9)),
    ],
    ids=["m1", "a14", "slow memory", "small chip"],
)
def test_random_networks_are_within_10_percent_and_none_past_20(config, seeds, sides):
    programs = (compile_network(random_network(seed, 3, sides), config) for seed in seeds)
    found = errors(programs, config)
    assert np.median(found) <= 0.1 and found.max() <= 0.2


@pytest.mark.slow
def test_apples_programs_are_within_10_percent_in_the_median(corpus):
    names = list(corpus.programs)[::6]
    assert np.median(errors(map(corpus.program, names), Config())) <= 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_schedule_costs_what_its_descriptors_do(seed):
    network = random_network(seed, 3, (14, 28))
    unpacked, packed = estimate(network), estimate(compile_network(network))
    assert unpacked.layers.keys() == packed.layers.keys()
    assert unpacked.cycles == pytest.approx(packed.cycles, rel=0.01)
    assert unpacked.energy_joules == pytest.approx(packed.energy_joules, rel=0.01)


@pytest.mark.parametrize(
    "setting", ["bus_elements=4", "planar_elements=4", "cores=4", "lanes=32", "memory_gbps=10"]
)
def test_a_narrower_chip_is_estimated_to_be_slower(setting):
    network = random_network(0, 6, (28,))
    narrower = estimate(network, Config().with_settings([setting]))
    assert narrower.cycles > 1.1 * estimate(network).cycles
