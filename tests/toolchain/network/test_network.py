import pickle

import numpy as np
import pytest

from anesim.toolchain.network import Builder, Refusal, Unsupported, Weights, composite

RNG = np.random.default_rng(0)


def evaluated(function, *arrays):
    b = Builder()
    y = function(b, *(b.input(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)))
    b.output("y", y)
    result = b.finish().evaluate({f"x{i}": a for i, a in enumerate(arrays)})[y]
    assert (result.shape, result.dtype) == (y.shape, y.dtype)
    return result


def test_constants_fold_beyond_fp16():
    b = Builder()
    assert b.mul(b.cast(np.int64(100000), "float16"), np.float32(0.001)).data == pytest.approx(100)
    assert b.div(np.float16(1e-5), np.float16(1e-5)).data == 1
    assert b.div(np.array([-7, 7]), 2).data.tolist() == [-3, 3]
    assert not b.network.nodes


def test_a_repeated_constant_takes_no_memory():
    b = Builder()
    ones = b.reshape(b.add(b.expand(0.0, (1 << 29,)), 1.0), (1 << 15, -1))
    assert ones.data.strides == (0, 0) and ones.data[5, 5] == 1
    assert not b.pad(b.constant(np.ones(1)), [(0, 1 << 28)]).is_constant


def test_weights_keep_their_form_as_they_move():
    codes = RNG.integers(0, 16, (4, 6), dtype=np.uint8)
    palettes, scale = RNG.standard_normal((2, 1, 16)), RNG.random((4, 3))
    for weights, dense in (
        (Weights.quantized(codes, scale, 3), (codes - 3.0) * scale.repeat(2, 1)),
        (Weights.palettized(codes, palettes), palettes[np.arange(4)[:, None] // 2, 0, codes]),
    ):
        b = Builder()
        moved = b.reshape(b.slice(b.transpose(weights, (1, 0)), 1, 1, 4), (6, 1, 3))
        assert moved.stored.form == weights.form
        assert np.allclose(moved.data[:, 0], dense.T[:, 1:], atol=1e-6)
        assert not b.network.notes
        b.reshape(moved, (18,))
        assert "expanded" in b.network.notes[0]


def test_blockers_are_collected_and_grouped():
    b = Builder()
    x = b.input("x", (2, 3))
    for index in range(50):
        with b.source(f"m{index}", "MatMul"):
            b.matmul(x, x)
    with b.source("l" * 70000, "Loop"):
        raise Unsupported("it branches at run time", m1_lacks=True)
    head, products, loop = pickle.loads(pickle.dumps(Refusal(b.network.blockers))).lines
    assert head == "cannot compile 51 nodes:"
    assert "50 nodes like 'm0' (MatMul): it multiplies 3 columns by 2 rows" in products
    assert loop.endswith("it branches at run time") and len(loop) < 200


@pytest.mark.parametrize("seed", range(30))
def test_conv_transpose_scatters_each_pixel(seed):
    rng = np.random.default_rng(seed)
    taps, strides, dilations = rng.integers(1, 4, (3, 2))
    pads = rng.integers(-1, 2, (2, 2))
    x, weights = rng.standard_normal((2, 4, 5, 4)), rng.standard_normal((4, 3, *taps))
    full = np.zeros((2, 6, *((np.array([5, 4]) - 1) * strides + (taps - 1) * dilations + 3)))
    for channel, y, z, i, j in np.ndindex(4, 5, 4, *taps):
        at = 1 + strides * (y, z) + dilations * (i, j)
        outputs = slice(channel // 2 * 3, channel // 2 * 3 + 3)
        full[:, outputs, *at] += x[:, channel, y, z, None] * weights[channel, :, i, j]
    cut = (slice(1 + a, n - 1 - z) for (a, z), n in zip(pads, full.shape[2:], strict=True))
    options = {"strides": strides, "dilations": dilations, "pads": pads, "groups": 2}
    result = evaluated(lambda b, x: composite.conv_transpose(b, x, weights, **options), x)
    assert np.allclose(result, full[:, :, *cut], atol=1e-5)


@pytest.mark.parametrize("outputs", [10, 15, 7])
def test_resampling_is_a_product_with_each_matrix(outputs):
    centres = (np.arange(outputs) + 0.5) * 5 / outputs - 0.5
    matrix = np.stack([np.interp(centres, range(5), row) for row in np.eye(5)], 1)
    x = RNG.standard_normal((1, 2, 5, 5))
    result = evaluated(lambda b, x: composite.resample(b, x, {2: matrix, -1: matrix}), x)
    assert np.allclose(result, matrix @ x @ matrix.T, atol=1e-5)


def test_an_overhanging_window_averages_what_it_covers():
    x = np.arange(6.0).reshape(1, 1, 6)
    options = {"strides": [2], "pads": [(1, 1)], "ceil": True, "padding_counts": True}
    result = evaluated(lambda b, x: b.pool("mean", x, [3], **options), x)
    assert np.allclose(result.ravel(), [1 / 3, 2, 4, 2.5])
