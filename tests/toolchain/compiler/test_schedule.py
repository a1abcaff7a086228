"""The schedule: it has no cliffs, and its verifiers find what a faulty pass would leave."""

from dataclasses import replace

import pytest

from anesim.hdl.config import Config
from anesim.toolchain.compiler import verify
from anesim.toolchain.compiler.placement import Placed
from anesim.toolchain.compiler.schedule import CHAINED, Places
from tests.cliffs import find_cliffs
from tests.random_networks import random_network


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_no_layer_takes_three_times_its_floor(seed):
    assert not find_cliffs(random_network(seed), Config())


def test_a_tensor_with_a_row_for_each_element_is_a_cliff(b):
    with b.source("flat", "Abs"):
        b.output("y", b.unary("abs", b.given(20_000, 1)))
    assert [cliff.layer for cliff in find_cliffs(b.finish(), Config())] == ["flat"]


@pytest.fixture(scope="module")
def schedule():
    (job,) = Placed(random_network(0, 3, (14,)), Config()).compilations
    return job.complete()[0]


def moved(schedule, change):
    places = {buffer: change(place) for buffer, place in schedule.places.items()}
    return replace(schedule, places=Places(places))


def test_a_read_ahead_of_its_write_is_found(schedule):
    with pytest.raises(verify.ScheduleError, match="reads what no task has written"):
        verify.verify_tasks(replace(schedule, tasks=schedule.tasks[::-1]))


def test_a_chain_to_the_wrong_task_is_found(schedule):
    with pytest.raises(verify.ScheduleError, match="does not take the result"):
        verify.verify_chains(moved(schedule, lambda p: CHAINED if p.bar is None else p))


def test_buffers_that_overlap_are_found(schedule):
    def stacked(place):
        return place._replace(base=1 << 20) if place.bar is None and place.pitch else place

    with pytest.raises(verify.ScheduleError, match="overwrites a buffer"):
        verify.verify_places(replace(moved(schedule, stacked), ceilings=[0] * len(schedule.tasks)))


def test_staging_over_a_resident_buffer_is_found(schedule):
    with pytest.raises(verify.ScheduleError, match="is staged over"):
        verify.verify_staging(replace(schedule, ceilings=[16] * len(schedule.ceilings)))


def test_a_norm_ahead_of_a_convolution_is_one_task_over_all_of_fp16s_range(b):
    sums = b.conv(
        b.given(1, 2, 6, 6, values=b.random(1, 2, 6, 6, scale=4000)), b.random(8, 2, 1, 1)
    )
    x = b.add(sums, sums)
    scale, bias = b.random(8, 1, 1, scale=0.3), b.random(8, 1, 1)
    scale[0] = 0
    assert b.agrees(x, b.unary("silu", b.add(b.mul(x, scale), bias))).task_count == 3


def test_a_gain_near_zero_does_not_keep_a_norm_out_of_its_convolution(b):
    gains, offsets = 1 + b.random(8, 1, 1, scale=0.1), b.random(8, 1, 1)
    gains[3], offsets[3] = 1e-3, 2
    sums = b.conv(b.given(1, 4, 6, 6), b.random(8, 4, 3, 3, scale=0.2))
    assert b.agrees(b.add(b.mul(sums, gains), offsets), tolerance=1e-3).task_count == 1


@pytest.mark.parametrize("stride", [4, 8])
def test_a_long_stride_drops_columns_without_a_transpose(b, stride):
    y = b.conv(b.given(1, 3, 40, 70), b.random(8, 3, 7, 7), strides=[stride] * 2, pads=[(2, 2)] * 2)
    program = b.agrees(y, engine="native")
    assert ("Transpose" in program.metadata["operators"]) == (stride > 4)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (7, 1), (4, 1), (5, 2)])
def test_a_depthwise_layer_may_make_two_rows_in_a_step(b, size, stride):
    window = {"strides": [1, stride], "pads": [(size // 2, (size - 1) // 2)] * 2, "groups": 40}
    y = b.conv(b.given(1, 40, 16, 14), b.random(40, 1, size, size), b.random(40), **window)
    (task,) = b.agrees(b.unary("relu", y), engine="native").tasks()
    assert task["Common.ConvCfg.Oy"] == 2
