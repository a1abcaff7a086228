"""Results that FP16 holds, though a constant or a sum on the way to them lies outside its range."""

import numpy as np
import pytest

from anesim.toolchain.network import composite


@pytest.mark.parametrize("scale", [1e-3, 500])
def test_a_norm_of_more_elements_than_one_task_folds(b, scale):
    x = b.given(values=b.random(2, 33_000, scale=scale))
    b.agrees(composite.layer_norm(b, x, [1], 0.0), composite.rms_norm(b, x, [1], 0.0))


@pytest.mark.parametrize("epsilon", [1e-6, 1.0])
def test_a_norm_that_divides_a_sum_keeps_it_out_of_memory(b, epsilon):
    x = b.given(values=b.random(4, 40, scale=3000))
    power = b.add(b.div(b.reduce("sum", b.mul(x, x), [1]), 40.0), epsilon)
    assert b.agrees(b.div(x, b.unary("sqrt", power))).task_count == 2


def test_a_layer_norm_of_one_row_keeps_the_factor_of_an_unbiased_variance(b):
    x = b.given(1, 8)
    x = b.sub(x, b.reduce("mean", x, [1]))
    b.agrees(b.mul(x, b.unary("rsqrt", b.mul(b.reduce("mean", b.mul(x, x), [1]), 8 / 7))))


@pytest.mark.parametrize("guard", ["add", "max", "clip"])
def test_a_logarithm_whose_guard_vanishes_gets_a_warning(b, guard):
    x = b.given(4)
    x = b.unary("clip", x, 1e-10, np.inf) if guard == "clip" else b.binary(guard, 1e-10, x)
    with pytest.warns(UserWarning, match="the constant 1e-10 is 0 in FP16"):
        b.compile(b.unary("log", x))


def test_factors_far_apart_keep_their_bits(b):
    b.agrees(b.mul(b.given(values=np.float32([2**15, 2**-12])), [1e-8, 1.0]))


def test_factors_that_would_wipe_out_the_weights_stay_out_of_them(b):
    x = b.given(values=b.random(3, 8, scale=1000))
    b.agrees(b.mul(b.matmul(x, b.random(8, 2)), [1e-7, 2e-7]))


def test_weights_too_small_for_fp16_get_a_warning(b):
    with pytest.warns(UserWarning, match="its weights reach only 1e-07"):
        b.compile(b.matmul(b.given(3, 8), np.full((8, 2), -1e-7)))
