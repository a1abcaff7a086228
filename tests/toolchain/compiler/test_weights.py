"""Compressed weights stay packed where the cores can stream them, and say so where not."""

import warnings

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.network import Weights, composite

SHAPE = (96, 256)


def forms(rng, shape=SHAPE):
    rows = (shape[0], *[1] * (len(shape) - 1))
    scales = rng.uniform(0.5, 1, rows) / 1000
    bytes_, nibbles = rng.integers(0, 256, shape, np.uint8), rng.integers(0, 16, shape, np.uint8)
    palette = rng.standard_normal(16) / 20
    return {
        "int8": (Weights.quantized(bytes_.view(np.int8), scales), 0.55),
        "tiny scales": (Weights.quantized(bytes_.view(np.int8), scales / 1000), 0.55),
        "uint8 about 128": (Weights.quantized(bytes_, scales, 128), 0.55),
        "uint8 about 100": (Weights.quantized(bytes_, 1e-3, 100), 0.7),
        "int4": (Weights.quantized(nibbles, scales * 16, 8, bits=4), 0.3),
        "palette": (Weights.palettized(nibbles, palette), 0.3),
        "2 bits": (Weights.palettized(nibbles % 4, palette[:4]), 0.3),
        "3 palettes": (Weights.palettized(nibbles, rng.normal(0, 0.05, (3, *rows[1:], 16))), 0.3),
        "row palettes": (Weights.palettized(nibbles, rng.normal(0, 0.05, (*rows, 16))), 0.5),
        "pruned": (Weights.pruned(palette[nibbles] * (bytes_ < 64)), 0.4),
    }


@pytest.mark.parametrize("form", forms(np.random.default_rng(0)))
def test_a_linear_layer_streams_its_stored_form(b, form):
    weights, share = forms(b.rng)[form]
    bias = b.random(SHAPE[0], scale=abs(weights.dense()).max())
    y = b.unary("relu", composite.linear(b, b.given(5, SHAPE[1]), weights, bias))
    with warnings.catch_warnings(action="error"):
        program = b.agrees(y)
    assert len(program.kernel) <= share * 2 * np.prod(SHAPE)


@pytest.mark.parametrize("form", ["int8", "int4", "palette", "3 palettes", "pruned"])
@pytest.mark.parametrize(("inputs", "groups", "stride"), [(8, 1, 2), (1, 24, 1)])
def test_a_convolution_keeps_it_through_a_batch_norm(b, form, inputs, groups, stride):
    weights, _ = forms(b.rng, (24, inputs, 3, 3))[form]
    x = b.given(2, inputs * groups, 7, 9)
    y = b.conv(x, weights, strides=[stride] * 2, pads=[(1, 1)] * 2, groups=groups)
    y = b.add(b.mul(y, b.rng.uniform(0.5, 2, (24, 1, 1))), b.random(24, 1, 1))
    assert not b.agrees(y).metadata["notes"]


def test_a_bias_that_dwarfs_its_int8_weights_survives(b):
    weights = Weights.quantized(b.rng.integers(-127, 128, (3, 64), np.int8), [[1e-2], [1e-9], [0]])
    b.agrees(composite.linear(b, b.given(2, 64), weights, np.array([1.0, 5.0, -3.0])))


def test_blockwise_scales_are_expanded_with_a_warning(b):
    weights = Weights.quantized(b.rng.integers(-8, 8, SHAPE, np.int8), b.random(96, 8) / 50, bits=4)
    with pytest.warns(UserWarning, match="int4 weights are expanded to FP16, as their scales"):
        b.agrees(composite.linear(b, b.given(1, SHAPE[1]), weights))


def test_two_programs_share_one_set_of_weights(new_sketch):
    layers = np.random.default_rng(0).normal(0, 0.1, (3, 256, 256))

    def compiled(rows, **options):
        b = new_sketch()
        x = b.given(rows, 256)
        for weights in layers:
            x = b.unary("gelu", b.matmul(x, weights))
        return b.compile(x, **options)

    step = compiled(1)
    assert compiled(32, share=step).kernel is step.kernel


def test_a_large_factor_stays_out_of_the_weights(b):
    y = b.mul(b.matmul(b.given(values=np.full((1, 1), 1 / 64)), np.full((1, 1), 100.0)), 1024.0)
    b.agrees(y, tolerance=0)


def test_constants_beyond_fp16_give_the_right_answer(new_sketch):
    b = new_sketch()
    x, tiny = b.given(values=[0.001, 0.001]), b.given(values=[1e-5, -2e-5, 3.0])
    b.agrees(b.mul(x, [1e5, 1]), b.div(tiny, [1e-5, 1e-5, 1]), b.div(tiny, b.unary("abs", tiny)))
    b = new_sketch()
    b.agrees(b.sub(b.add(b.given(2), [1e5, 1]), [1e5, 0]))


@pytest.mark.parametrize("outputs", [1 << 28, 1 << 29])
def test_a_product_with_a_huge_repeat_is_refused_before_it_takes_memory(b, outputs):
    with pytest.raises(InputError, match="pass the limit of"):
        b.compile(b.matmul(b.given(1), b.expand(1.0, (1, outputs))))


def test_a_lookup_is_not_folded_if_that_writes_out_a_huge_repeat(b):
    row = b.gather(b.expand(np.ones((1, 4)), (1 << 27, 4)), 5, 0)
    assert not row.is_constant
    b.compile(b.add(row, b.given(4)))
