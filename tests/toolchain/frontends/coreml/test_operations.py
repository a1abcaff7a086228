"""Each operation's meaning in FP32, against coremltools' own values or else against NumPy."""

import numpy as np
import pytest

from anesim.sim import Model
from anesim.toolchain.compiler import compile_network
from anesim.toolchain.frontends import read_model

RANDOM = np.random.default_rng(0)


def draw(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def each(names, operands=None, prefix=""):
    return [(prefix + name, operands or {}) for name in names.split()]


X, Y, CHANNEL, OTHER = draw(1, 4, 6, 6), draw(1, 4, 6, 6), draw(4), draw(4)
KERNEL, MATRIX, INDICES = draw(4, 2, 3, 2), draw(5, 6), RANDOM.integers(0, 6, (1, 4, 6, 2), "i4")
SLICE = {"begin": [0, 1, -1, 1], "end": [1, 3, 0, 5]}

# coremltools can evaluate these. "x" and "y" stand for the inputs.
EVALUATED = [
    *each("abs atan ceil cos cosh erf exp exp2 floor identity"),
    *each("relu relu6 round sigmoid sign sin sinh softplus softsign"),
    *each("square tanh inverse squeeze reverse flatten2d softmax"),
    *each("add sub mul real_div floor_div maximum minimum", {"y": "y"}),
    *each("less less_equal greater greater_equal not_equal", {"y": "y"}),
    *each("max min mean sum prod", {"axes": [1, -1]}, prefix="reduce_"),
    *each("l1_norm l2_norm sum_square", {"keep_dims": True}, prefix="reduce_"),
    *((f"reduce_{name}", {"axis": 1}) for name in ("argmax", "argmin")),
    *each("elu leaky_relu threshold thresholded_relu", {"alpha": 0.25}),
    *((name, {"alpha": 0.25, "beta": 0.5}) for name in ("clip", "clamped_relu", "scaled_tanh")),
    *((name, {"alpha": 0.25, "beta": 0.5}) for name in ("sigmoid_hard", "linear_activation")),
    *(("gelu", {"mode": m}) for m in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")),
    *(("pad", {"pad": [1, 2, 0, 3], "mode": m}) for m in ("constant", "reflect", "replicate")),
    ("reduce_log_sum_exp", {"axes": [2]}),
    ("prelu", {"alpha": CHANNEL}),
    ("softplus_parametric", {"alpha": CHANNEL, "beta": OTHER}),
    ("cumsum", {"axis": 2, "reverse": True}),
    ("layer_norm", {"axes": [1, 3], "gamma": draw(4, 6), "beta": draw(4, 6)}),
    ("l2_norm", {}),
    ("linear", {"x": MATRIX, "weight": MATRIX}),
    ("matmul", {"y": MATRIX, "transpose_x": True, "transpose_y": True}),
    ("einsum", {"x": None, "values": ("x", draw(1, 6, 6, 3)), "equation": "nchw,nwhu->nchu"}),
    ("scaled_dot_product_attention", {"x": None, "query": "x", "key": "y", "value": "x"}),
    ("reshape", {"shape": [2, -1, 0]}),
    ("transpose", {"perm": [0, -1, 1, 2]}),
    ("expand_dims", {"axes": [-1]}),
    ("concat", {"x": None, "values": ("x",), "axis": 1}),
    ("stack", {"x": None, "values": ("x", "y"), "axis": -2}),
    ("split", {"split_sizes": [1, 3], "axis": 1}),
    ("split", {"num_splits": 3, "axis": -1}),
    ("tile", {"reps": [2, 1, 1, 3]}),
    ("slice_by_index", {**SLICE, "stride": [1, 1, -2, 3], "end_mask": [False, True, True, False]}),
    ("slice_by_index", {**SLICE, "squeeze_mask": [False, False, True, False]}),
    ("slice_by_size", {"begin": [0, 1, 2, 3], "size": [1, -1, 2, 2]}),
    ("slice_update", {"update": draw(1, 2, 1, 4), "begin": [0, 1, 2, 1], "end": [1, 3, 3, 5]}),
    ("gather", {"indices": [[3, 0], [1, 1]], "axis": 2}),
    ("gather_along_axis", {"indices": INDICES, "axis": 3}),
    ("band_part", {"lower": 1, "upper": 2}),
    ("fill", {"x": None, "shape": [2, 3], "value": 1.5}),
    ("range_1d", {"x": None, "start": 7, "end": 0, "step": -3}),
    ("select", {"x": None, "cond": Y > 0, "a": "x", "b": "y"}),
    ("shape", {}),
]


def windows(x, taps, strides, pads, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, taps, (2, 3))
    return every[:, :, :: strides[0], :: strides[1]]


def grouped_conv(strides, pads):
    seen = windows(X, (3, 2), strides, pads)[0]
    sums = np.einsum(
        "gchwyx,gocyx->gohw", seen.reshape(2, 2, *seen.shape[1:]), KERNEL.reshape(2, 2, 2, 3, 2)
    )
    return sums.reshape(1, 4, *sums.shape[2:])


def spread():
    """The whole transposed convolution with a stride of 2."""
    y = np.zeros((1, 2, 14, 13), np.float32)
    for row, column in np.ndindex(6, 6):
        patch = np.tensordot(X[0, :, row, column], KERNEL, 1)
        y[0, :, 2 * row : 2 * row + 3, 2 * column : 2 * column + 2] += patch
    return y


def rows_at(positions):
    return np.apply_along_axis(lambda column: np.interp(positions, range(6), column), 2, X)


def standard(mean, variance):
    return (X - mean) / np.sqrt(variance + 1e-5)


PER_CHANNEL = CHANNEL[:, None, None]
CONV = {"weight": KERNEL, "groups": 2, "strides": [2, 1]}
DECONV = {"weight": KERNEL, "strides": [2, 2]}
POOL = {"kernel_sizes": [3, 3], "strides": [2, 2], "pad_type": "custom", "pad": [1, 1, 1, 1]}
POOLED = windows(X, (3, 3), (2, 2), [(1, 1)] * 2, np.nan)
CEILED = windows(X, (3, 3), (2, 2), [(1, 2)] * 2, -np.inf)
RESIZE = {"target_size_height": 4, "target_size_width": 6}
STEPS = np.arange(4)
WRITTEN_OUT = [
    ("conv", {**CONV, "bias": CHANNEL}, grouped_conv((2, 1), [(0, 0)] * 2) + PER_CHANNEL),
    ("conv", {**CONV, "pad_type": "same"}, grouped_conv((2, 1), [(0, 1)] * 2)),
    ("conv", {**CONV, "pad_type": "same_lower"}, grouped_conv((2, 1), [(1, 0)] * 2)),
    (
        "conv",
        {**CONV, "pad_type": "custom", "pad": [2, 0, 1, 3]},
        grouped_conv((2, 1), [(2, 0), (1, 3)]),
    ),
    ("conv_transpose", DECONV, spread()[..., :13, :12]),
    ("conv_transpose", {**DECONV, "pad_type": "same"}, spread()[..., :12, :12]),
    (
        "conv_transpose",
        {**DECONV, "pad_type": "custom", "pad": [1, 0, 2, 1]},
        spread()[..., 1:13, 2:11],
    ),
    ("conv_transpose", {**DECONV, "output_shape": [1, 2, 14, 13]}, spread()),
    ("max_pool", {**POOL, "ceil_mode": True}, CEILED.max((4, 5))),
    ("avg_pool", POOL, np.nansum(POOLED, (4, 5)) / 9),
    ("avg_pool", {**POOL, "exclude_padding_from_average": True}, np.nanmean(POOLED, (4, 5))),
    ("l2_pool", POOL, np.nansum(POOLED**2, (4, 5)) ** 0.5),
    (
        "concat",
        {"x": None, "values": ("x", "y"), "axis": 1, "interleave": True},
        np.stack([X, Y], 2).reshape(1, 8, 6, 6),
    ),
    ("silu", {}, X / (1 + np.exp(-X))),
    (
        "instance_norm",
        {"beta": CHANNEL},
        standard(X.mean((2, 3), keepdims=True), X.var((2, 3), keepdims=True)) + PER_CHANNEL,
    ),
    (
        "batch_norm",
        {"mean": CHANNEL, "variance": CHANNEL**2},
        standard(PER_CHANNEL, PER_CHANNEL**2),
    ),
    (
        "upsample_nearest_neighbor",
        {"scale_factor_height": 2, "scale_factor_width": 3},
        X.repeat(2, 2).repeat(3, 3),
    ),
    ("upsample_bilinear", {"scale_factor_height": 2}, rows_at(np.linspace(0, 5, 12))),
    (
        "upsample_bilinear",
        {"scale_factor_height": 2, "align_corners": False},
        rows_at(np.arange(12) / 2 - 0.25),
    ),
    ("resize_bilinear", RESIZE, rows_at(1.5 * STEPS)),
    (
        "resize_bilinear",
        {**RESIZE, "sampling_mode": "UNALIGN_CORNERS"},
        rows_at(1.5 * STEPS + 0.25),
    ),
    ("resize_nearest_neighbor", RESIZE, X[:, :, [0, 2, 3, 5]]),
    ("resize", {"shape": [4, 0], "resized_dims": np.uint32(2)}, rows_at(1.5 * STEPS)),
    (
        "pixel_shuffle",
        {"upscale_factor": 2},
        X.reshape(2, 2, 6, 6).transpose(2, 0, 3, 1).reshape(1, 1, 12, 12),
    ),
    (
        "pixel_unshuffle",
        {"downscale_factor": np.uint32(2)},
        np.stack([X[:, :, y::2, x::2] for y, x in np.ndindex(2, 2)], 2).reshape(1, 16, 3, 3),
    ),
    (
        "space_to_depth",
        {"block_size": 2},
        np.concatenate([X[:, :, y::2, x::2] for y, x in np.ndindex(2, 2)], 1),
    ),
    ("crop", {"crop_height": [1, 2], "crop_width": [0, 1]}, X[:, :, 1:4, :5]),
    (
        "quantize",
        {
            "x": None,
            "input": "x",
            "scale": 0.01,
            "zero_point": np.uint8(100),
            "output_dtype": "uint8",
        },
        np.clip(np.rint(X / np.float32(0.01)) + 100, 0, 255),
    ),
]
CASES = [*((*case, None) for case in EVALUATED), *WRITTEN_OUT]


def call(mb, name, operands, x, y):
    def resolved(operand):
        if isinstance(operand, tuple):
            return [resolved(part) for part in operand]
        return {"x": x, "y": y}.get(operand, operand) if isinstance(operand, str) else operand

    given = {key: resolved(v) for key, v in ({"x": "x"} | operands).items() if v is not None}
    results = getattr(mb, name)(**given)
    return results if isinstance(results, list | tuple) else [results]


@pytest.fixture(scope="module")
def outcomes(mb, convert):
    """For each case, what we compute and what is expected. All of them make up one model."""
    expected = {}

    def body(x, y):
        outputs = []  # some evaluations write to their operands, and so they get copies
        for index, (name, operands, wanted) in enumerate(CASES):
            results = call(mb, name, operands, x, y)
            values = (
                [v.val for v in call(mb, name, operands, +X, +Y)] if wanted is None else [wanted]
            )
            for part, (result, value) in enumerate(zip(results, values, strict=True)):
                outputs.append(mb.cast(x=result, dtype="fp32", name=f"case_{index}_{part}"))
                expected[outputs[-1].name] = index, value
        return outputs

    network = read_model(convert(body, X.shape, Y.shape))
    assert network.blockers == []
    values, outcomes = network.evaluate({"x": X, "y": Y}), [[] for _ in CASES]
    for name, value, _ in network.outputs:
        index, wanted = expected[name]
        outcomes[index].append((values[value], wanted))
    return outcomes


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_an_operation_means_what_it_does_in_mil(outcomes, index):
    assert outcomes[index]
    for ours, wanted in outcomes[index]:
        assert ours.shape == np.shape(wanted)
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-5)


def test_the_least_epsilon_keeps_a_logarithm_finite(convert, mb):
    network = read_model(convert(lambda x: mb.log(x=x, epsilon=2.0**-24), (2,)))
    (y,) = Model(compile_network(network), "reference").predict([[0, 1]])
    np.testing.assert_allclose(y, [np.log(2.0**-24), 0], atol=0.02)


def test_an_average_in_ceil_mode_divides_by_the_whole_window(mb, convert, save):
    """The averages are those reported of Core ML in coremltools' pull request 2844."""
    window = {"kernel_sizes": [2, 2], "strides": [3, 3], "pad_type": "VALID", "ceil_mode": True}

    def body(x):
        inside = mb.avg_pool(x=x, exclude_padding_from_average=True, **window)
        return mb.avg_pool(x=x, **window), inside, mb.max_pool(x=x, **window)

    model = Model(save(convert(body, (1, 1, 7, 7))), "reference")
    whole, inside, peaks = model.predict([np.arange(49.0).reshape(7, 7)])
    assert whole.ravel().tolist() == [4, 7, 4.75, 25, 28, 15.25, 21.25, 22.75, 12]
    assert inside.ravel().tolist() == [4, 7, 9.5, 25, 28, 30.5, 42.5, 45.5, 48]
    assert peaks.ravel().tolist() == [8, 11, 13, 29, 32, 34, 43, 46, 48]


@pytest.mark.parametrize("flexible", [False, True])
def test_an_upsampled_size_is_a_product_in_fp32(ct, mb, convert, flexible):
    size = ct.RangeDim(2, 20, default=10)
    inputs = [ct.TensorType("x", (1, 1, size, size) if flexible else (1, 1, 10, 10))]
    factors = {"scale_factor_height": 0.7, "scale_factor_width": 1.3}

    def body(x):
        return mb.upsample_nearest_neighbor(x=x, **factors), mb.upsample_bilinear(x=x, **factors)

    network = read_model(convert(body, tuple(inputs[0].shape.symbolic_shape), inputs=inputs))
    assert [output.value.shape for output in network.outputs] == [(1, 1, 7, 13)] * 2


def test_no_expansion_overflows_where_its_result_fits(mb, convert):
    slopes = {"alpha": np.float32([0.01, 2]), "beta": np.float32([100, -100])}

    def body(x):
        pooled = mb.l2_pool(x=x, kernel_sizes=[8, 8], pad_type="valid")
        return pooled, mb.reduce_log_sum(x=x), mb.softplus_parametric(x=x, **slopes)

    x = np.full((1, 2, 8, 8), 2000.0)
    pooled, logarithm, soft = Model(convert(body, x.shape), "reference").predict([x])
    got = [*pooled.ravel(), logarithm.item(), *soft[0, :, 0, 0]]
    np.testing.assert_allclose(got, [16000, 16000, np.log(x.sum()), 2000, 0], rtol=2e-3)
