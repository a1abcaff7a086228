"""What the datapath overlaps, reuses and skips, read from its own counters on a small chip."""

from dataclasses import replace

import numpy as np
import pytest

from anesim.sim import Model
from anesim.testbench.random_jobs import SMALL_CHIP
from anesim.toolchain.builder import Affine, Conv, build_program

# 4 cores of 32 lanes, each with 1 KiB of KMem. A round is 16 channels and a work unit 32 pixels.
CONFIG = replace(SMALL_CHIP, lanes=32, memory_latency=20, kernel_in_flight=4, tile_in_flight=100)


def draw(*shape):
    random = np.random.default_rng(shape)
    return (random.uniform(0.01, 0.05, shape) * random.choice([-1, 1], shape)).astype(np.float16)


def run(shape, layers, config=CONFIG, tile_height=None):
    # The builder would otherwise cut its blocks to fit the small KMem.
    roomy = replace(config, kmem_bytes=64 << 10)
    program, x = build_program(shape, layers, config=roomy), draw(*shape)
    if tile_height:
        program = program.patched(0, "Common.TileCfg.TileHeight", tile_height)
    with Model(program, "native", config) as model:
        outcome = model.run([x])
    [expected] = Model(program, "reference", config).predict([x])
    assert outcome.outputs["y"].tobytes() == expected.tobytes()
    return outcome.report


def test_the_next_descriptor_and_its_coefficients_load_while_a_task_computes():
    weights = np.abs(draw(16, 16, 1, 3))
    first, second = run((16, 8, 16), [Conv(weights, padding=(0, 1))] * 2).tasks
    # A jump in the stream may cost the second a cycle, but it never waits for DRAM.
    assert second.cycles_by_cause["kernel"] < CONFIG.memory_latency
    assert first.cycles_by_cause["kernel"] > CONFIG.memory_latency
    assert second.cycles_by_cause["descriptor"] == 4 < first.cycles_by_cause["descriptor"]
    assert first.kernel_bytes == second.kernel_bytes == weights.nbytes


def test_rows_load_and_sums_drain_while_the_lanes_work():
    """Once the first rows are in, each further work unit costs its MACs and no more."""
    layers = [Conv(draw(16, 8, 3, 3), padding=1)]
    short, tall = (run((8, rows, 32), layers, tile_height=8).cycles for rows in (64, 96))
    assert tall - short == 32 * (8 * 9 * 4)


@pytest.mark.parametrize(
    ("inputs", "outputs", "fetches"),
    [
        pytest.param(32, 64, 1, id="a stream that fits KMem: once"),
        pytest.param(48, 64, 2, id="a longer stream: once a tile"),
        pytest.param(160, 16, 4, id="a longer block: once a work unit"),
    ],
)
def test_coefficient_traffic(inputs, outputs, fetches):
    """Two tiles of two work units each."""
    weights = draw(outputs, inputs)
    [task] = run((inputs, 8, 1), [Conv(weights)], tile_height=4).tasks
    assert task.kernel_bytes == fetches * weights.nbytes


def test_zeros_under_a_mask_take_no_cycles():
    weights = draw(16, 8, 3, 3)
    weights[1::2] = 0
    dense, sparse = (
        run((8, 32, 32), [Conv(weights, padding=1, sparse=sparse)]) for sparse in (False, True)
    )
    assert sparse.macs == dense.macs // 2
    assert sparse.cycles < 0.7 * dense.cycles


def test_a_chained_pair_keeps_its_intermediate_on_the_chip():
    report = run((8, 64, 64), [Conv(draw(8, 8)), Affine(2.0, 1.0)])
    assert report.dram_write_bytes == 2 * 8 * 64 * 64
    assert sum(task.source_bytes for task in report.tasks) == 2 * 8 * 64 * 64


def test_a_slower_memory_changes_cycles_and_no_bit():
    layers = [Conv(draw(32, 4, 3, 3), padding=1), Affine(relu=True)]
    quick, slow = (
        run((4, 8, 40), layers, replace(CONFIG, memory_latency=latency)) for latency in (4, 2000)
    )
    assert quick.cycles < slow.cycles


@pytest.mark.parametrize(("channels", "turns"), [(6, 2), (70, 4)])
def test_a_task_for_more_cores_runs_in_turns(channels, turns):
    """Each coefficient is fetched and used once, and the source is read in every turn."""
    x, weights = draw(8, 1, 32), draw(channels, 8, 1, 1)
    program = build_program(x.shape, [Conv(weights)], config=replace(CONFIG, cores=16))
    with Model(program, "native", CONFIG) as model:
        outcome = model.run([x])
    [expected] = Model(program, "reference").predict([x])
    assert outcome.outputs["y"].tobytes() == expected.tobytes()
    [task] = outcome.report.tasks
    assert (task.macs, task.source_bytes) == (32 * weights.size, turns * x.nbytes)
