"""Results that the M1's rules get right operator by operator, and so the compiler must too."""

import numpy as np
import pytest
from onnx import TensorProto

FLOAT = TensorProto.FLOAT
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
EVERY = HALVES[np.isfinite(HALVES)].astype(np.float32).reshape(248, 256)
SOME = EVERY.reshape(-1)[::31]
ULP = 2.0**-10


def given(net, *values):
    """An input that has been through the chip, so that the host cannot take its readers early."""
    return net.Neg(net.input(values=-np.float32(values[0] if len(values) == 1 else values)))


def holds(net, *outputs, ulps=0.0, floor=0.0, on_host=()):
    """Each element is within `ulps` of onnxruntime's, and only those operators left the chip."""
    program = net.compile(*outputs)
    away = {layer["operator"] for layer in program.metadata["placement"] if layer["on"] == "host"}
    assert away - {"Cast"} == set(on_host)
    for got, wanted in zip(net.run(*outputs).outputs.values(), net.exact(*outputs), strict=True):
        with np.errstate(over="ignore"):
            near = wanted.astype(np.float16).astype(float) if wanted.dtype.kind == "f" else wanted
        got = got.astype(np.float16).astype(float) if wanted.dtype.kind == "f" else got
        np.testing.assert_allclose(got, near, rtol=ulps * ULP, atol=floor)


@pytest.mark.parametrize("kind", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
def test_comparisons_with_any_constant_are_exact(net, kind):
    x = given(net, np.append(SOME, [0, 0.5, 1, 2048, 2050, 65504, -65504])[:, None])
    limits = [1e-8, -1e-8, 0.5001, 0.9999, 1.0, 2049.0, 65505.0, -7e4, 0.0, -np.inf, np.inf]
    compare = getattr(net, kind)
    results = [compare(x, limit) for limit in limits]
    holds(net, *results, compare(x, limits), compare(limits, x), compare(0.5001, x))


def test_an_input_is_compared_before_it_is_rounded(net):
    x = net.input(values=np.float32([0.1, 0.09999, 0.10001]))
    net.Where(net.GreaterOrEqual(x, 0.1), 1.0, net.Neg(x))
    holds(net, on_host=["GreaterOrEqual"])


@pytest.mark.parametrize("divisor", [3, 7, 11, 19])
@pytest.mark.parametrize("rounding", ["Floor", "Ceil"])
def test_a_whole_quotient_stays_whole(net, divisor, rounding):
    x = given(net, divisor * np.arange(-100.0, 100))
    round_off = getattr(net, rounding)
    run = net.run(round_off(net.Div(x, float(divisor))), round_off(net.Mul(x, 1 / divisor)))
    assert all((y == np.arange(-100, 100)).all() for y in run.outputs.values())


def test_a_whole_quotient_of_tensors_stays_whole(net):
    divisors = np.float32([3, 7, 11, 19])
    x = given(net, divisors * np.arange(100)[:, None])
    results = net.Floor(net.Div(x, divisors)), net.Floor(net.Div(x, given(net, divisors)))
    holds(net, *results, on_host=["Div"])


def test_a_divisor_stays_out_of_the_sums_ahead_of_a_floor(net):
    net.Floor(
        net.Div(net.MatMul(net.input(values=np.arange(100.0, dtype="f")[:, None]), [[11.0]]), 11.0)
    )
    holds(net)


@pytest.mark.parametrize("summed", [False, True])
def test_whole_roots_and_powers_stay_whole(net, summed):
    def column(numbers):
        x = given(net, np.reshape(numbers, (-1, 1)))
        return net.MatMul(x, [[1.0]]) if summed else x

    k = np.arange(1.0, 41)
    results = (
        net.Sqrt(column(k * k)),
        net.Pow(2.0, column(k[:10])),
        net.Div(column(49 * k), column([49])),
    )
    holds(net, *map(net.Floor, results), on_host=["Sqrt", "Pow", "Div"])


def guarded(net, p):
    return net.Where(net.IsNaN(p), 0.0, p)


def test_nan_from_inputs_is_found(net):
    x, y = (net.input(values=np.float32(each)) for each in ([0, 1, -4, np.nan], [0, 2, 1, 1]))
    masked = net.Softmax(net.Add(net.input(2, 3), [[0, -np.inf, 0], [-np.inf] * 3]))
    net.agrees(*(guarded(net, p) for p in (net.Div(x, y), net.Sqrt(x), masked)))


@pytest.mark.parametrize("mask", ["constant", "boolean", "input", "finite"])
def test_a_query_that_sees_no_key_is_found_without_moving_the_softmax(net, mask):
    seen = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    hidden = np.where(seen, 0, -np.inf).astype(np.float32)
    bias = {
        "constant": lambda: hidden,
        "boolean": lambda: net.Where(net.input(values=seen), 0.0, -np.inf),
        "input": lambda: net.input(values=hidden),
        "finite": lambda: net.Where(net.input(values=seen), 0.0, -3e38),
    }[mask]()
    p = net.Softmax(net.Add(net.MatMul(net.input(2, 3, 4), net.input(2, 4, 3)), bias))
    values = net.input(2, 3, 5)
    outputs = net.MatMul(guarded(net, p), values), guarded(net, net.MatMul(p, values))
    holds(net, *outputs, floor=5e-3, on_host=["IsNaN"] * (mask == "input"))


def test_nan_that_a_mask_makes_outside_a_softmax_is_found(net):
    x = net.MatMul(net.input(values=np.float32([[0, 1], [1, 2]])), np.eye(2))
    masked = net.Add(x, [[-np.inf, -np.inf], [0, -np.inf]])
    lowered = net.Sub(masked, net.ReduceMax(masked, [1]))
    holds(net, *map(net.IsNaN, (lowered, net.LogSoftmax(masked), net.Mul(x, net.Log(x)))))


def test_nan_behind_a_product_is_found_on_the_chip(net):
    x = net.MatMul(net.input(values=np.float32([[0, 1, -4, 9]])), np.eye(4))
    holds(net, *(guarded(net, p) for p in (net.Div(x, net.Abs(x)), net.Sqrt(x))), ulps=2)


def test_infinity_from_inputs_is_found(net):
    x, y = (net.input(values=np.float32(each)) for each in ([1e-9, 0, 12, 100], [0, 0, 1, 0]))
    holds(net, *map(net.IsInf, (net.Div(x, y), net.Exp(x))), on_host=["Div", "Exp", "IsInf"])


def test_a_pole_behind_a_product_is_found_on_the_chip(net):
    x, y = (
        net.MatMul(net.input(values=np.float32([each])), np.eye(4))
        for each in ([2**-14, -(2**-12), 0, 1], [0, 0, 0, 2])
    )
    ratio = net.Div(x, y)
    poles = ratio, net.Log(y), net.Transpose(net.Mul(net.Reciprocal(y), 0.5)), net.Mul(ratio, y)
    masked = net.Add(x, [0, -np.inf, np.inf, 65000])
    holds(net, *map(net.IsInf, (*poles, masked)), net.IsInf(ratio, detect_positive=0))


@pytest.mark.parametrize(
    ("numbers", "function", "constant"),
    [([100000], "Mul", 0.001), ([2049, 2051], "Sub", 2048.0), ([2**30], "Div", 2.0**31)],
)
def test_integers_are_not_rounded_before_their_arithmetic(net, numbers, function, constant):
    x = net.Unsqueeze(net.Cast(net.input(values=np.array(numbers)), to=FLOAT), [0])
    net.Add(getattr(net, function)(x, constant), given(net, [0]))
    holds(net, on_host=["Unsqueeze", function])


@pytest.mark.parametrize("function", ["Sin", "Cos", "Sinh", "Cosh"])
def test_functions_that_no_table_follows(net, function):
    numbers = [1e-4, -3, 11.5] if "h" in function else [1e-4, 832, 6000, 65504]
    getattr(net, function)(given(net, numbers))
    holds(net, on_host=[function])


@pytest.mark.parametrize("alpha", [0.5, 2.0, 8.0])
def test_celu_does_not_magnify_a_tables_error(net, alpha):
    net.Celu(given(net, SOME), alpha=alpha)
    holds(net, ulps=1, floor=alpha * ULP)


@pytest.mark.parametrize("constant", [101325.0, -1e6])
def test_a_constant_beyond_fp16(net, constant):
    net.Div(net.Sub(given(net, 60000, 0), constant), 1e4)
    holds(net, on_host=["Sub", "Div"])


@pytest.mark.parametrize("constant", [2049.0, 1.0001, [2049.0, 1.0001]])
def test_an_offset_between_fp16_numbers_keeps_its_last_bits(net, constant):
    net.Mul(net.Sub(given(net, 2048, 1), constant), 10.0)
    holds(net, ulps=2)


@pytest.mark.parametrize("mean", [100.0, 1.0, 100.03, -60000.0])
@pytest.mark.parametrize("summed", [False, True])
def test_a_batch_norm_subtracts_its_mean_first(net, mean, summed):
    x = given(net, np.full((1, 2, 1, 1), np.float16(mean / (1 + summed))))
    x = net.Conv(x, np.eye(2).reshape(2, 2, 1, 1)) if summed else x
    means = np.float32([mean, -mean]) / (1 + summed)
    net.BatchNormalization(x, [1.0, 1.0], [0.5, 0.0], means, [0.0, 1e4])
    deviations = net.run(x).outputs[x].ravel().astype(float) - means  # onnxruntime's own cancel
    (y,) = net.run().outputs.values()
    wanted = deviations / np.sqrt([1e-5, 1e4]) + [0.5, 0]
    np.testing.assert_allclose(y.ravel(), wanted, rtol=2 * ULP)


@pytest.mark.parametrize("size", [255, 60000, 1e-5])
def test_sums_within_an_operator_do_not_overflow(net, size):
    x = given(net, np.full((1, 1024), np.float16(size)))
    results = net.LpNormalization(x, p=1), net.ReduceLogSum(x), net.Mean(x, x, x)
    cube = net.GlobalLpPool(net.Reshape(net.Div(x, 16.0), [1, 1, -1]), p=3)
    holds(net, *results, net.Sum(x, x, net.Neg(x)), cube, ulps=8, floor=3e-7)


@pytest.mark.parametrize("scale", [0.01, 300, 15000])
def test_norms_never_store_their_squares(net, scale):
    x = given(net, net.random(2, 8, 3, 3, scale=scale))
    holds(net, net.LRN(x, size=5, bias=2.0), ulps=6, floor=1e-7)
    holds(net, net.MeanVarianceNormalization(x), floor=5e-3)


@pytest.mark.parametrize("window", [[2, 2], [3, 3], [7, 7], [20, 20], [2, 2, 3]])
def test_an_average_spans_fp16s_range(net, window):
    levels = np.float16([65000, 40000, -2000, 9, 1.5, 0.3, 0.01]).reshape(1, -1, *[1] * len(window))
    x = given(net, np.broadcast_to(levels, (1, 7, *np.add(window, 1))))
    net.AveragePool(x, kernel_shape=window, pads=[1] * 2 * len(window))
    holds(net, ulps=3)


def test_an_average_of_whole_numbers_is_exact(net):
    net.AveragePool(given(net, np.full((1, 1, 8, 8), 2000)), kernel_shape=[7, 7])
    holds(net)


@pytest.mark.parametrize("scales", [[2, 2], [1.5, 3]])
def test_nearest_neighbours_are_copies(net, scales):
    net.Resize(given(net, SOME.reshape(1, 8, 16, 16)), "", [1.0, 1, *scales])
    holds(net)


def test_other_products_of_our_own_span_fp16s_range(net):
    x = given(net, np.float16([60000, 40000, 3, 1e-4]).repeat(16).reshape(1, 4, 4, 4))
    resized = (net.Resize(x, "", [1.0, 1, 2, 1.5], mode=mode) for mode in ("linear", "cubic"))
    picked = net.Gather(x, net.input(values=np.array([3, 0])), axis=1)
    summed = net.CumSum(given(net, 30000, 30000, -100), 0)
    holds(net, *resized, picked, summed, ulps=3)


@pytest.mark.parametrize(
    ("x", "factors"), [(400, [100.0, 101]), (0.1, [1, 0.001]), (4000, 10.0), (2e-4, 0.125)]
)
def test_factors_apply_to_the_finished_sum(net, x, factors):
    x = round(float(np.float16(x)) * 2**16) / 2**16
    net.Mul(net.MatMul(net.input(values=np.float32([[x, x]])), np.eye(2)), factors)
    holds(net, ulps=1)
    assert "mul1" not in net.compile().layers


@pytest.mark.parametrize(("x", "offset"), [(20000, 15000.0), (0, 1e-6), (2048, [-2049.0, 1])])
def test_an_offset_that_the_accumulator_would_spoil_stays_out_of_it(net, x, offset):
    net.Add(net.MatMul(net.input(values=np.float32([[x, x]])), np.eye(2)), offset)
    holds(net, ulps=1)


@pytest.mark.parametrize("scale", [1.0, 0.1, 0.0235, 2.0**-7, 3e-4, 100.0])
@pytest.mark.parametrize("zero_point", [np.int8(0), np.uint8(3)])
def test_each_fp16_number_gets_the_models_own_step(net, scale, zero_point):
    x = EVERY[(abs(EVERY) > scale / 4) & (abs(EVERY) < scale * 300)]
    x = given(net, np.append(x, [0, 65504, -65504]))
    codes = net.QuantizeLinear(x, scale, zero_point)
    holds(net, codes, net.DequantizeLinear(codes, scale, zero_point), ulps=1)


def test_a_grid_that_cannot_be_proved_is_left_to_the_host(net):
    codes = net.QuantizeLinear(given(net, EVERY[(EVERY > 0.1) & (EVERY < 200)]), 0.7, np.uint8(0))
    holds(net, codes, on_host=["QuantizeLinear"])


def test_grids_that_fp16_cannot_count_are_rounded_on_the_host(new_net):
    net = new_net(opset=21)
    x = given(net, net.random(3, 40, scale=100))
    fine = net.DequantizeLinear(net.QuantizeLinear(x, 0.3, np.uint16(30000)), 0.3, np.uint16(30000))
    dynamic = net.DequantizeLinear(*net.DynamicQuantizeLinear(x, outputs=3))
    holds(net, fine, dynamic, on_host=["QuantizeLinear", "DynamicQuantizeLinear"])


def test_a_mask_of_one_column_is_broadcast(new_net):
    net = new_net(opset=23)
    q, k, v = (net.random(1, 1, 3, 4) for _ in range(3))
    net.Attention(*(net.input(values=x) for x in (q, k, v)), np.float32([[0], [1], [-2]]))
    powers = np.exp(q @ k.swapaxes(2, 3) / 2)
    (y,) = net.run().outputs.values()
    np.testing.assert_allclose(y, powers / powers.sum(3, keepdims=True) @ v, atol=5e-3)


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax_has_the_meaning_of_its_opset(new_net, opset):
    net = new_net(opset=opset)
    net.Add(net.input(2, 3, 4), net.Hardmax(net.random(2, 3, 4), axis=1))
    holds(net, ulps=1)


@pytest.mark.parametrize(
    ("taps", "window"),
    [
        ((1, 64), {"strides": [1, 3], "pads": [0, 32, 0, 5]}),
        ((37, 3), {"strides": [2, 1], "pads": [4, 1, 0, 1]}),
        ((33, 40), {}),
        ((3, 3), {"pads": [40, 0, 0, 0]}),
    ],
)
def test_long_windows_in_two_dimensions(net, taps, window):
    x = net.input(1, 2, 40, 70)
    results = [net.Conv(x, net.weights(4, 1, *taps), group=2, **window)]
    for pool in (net.MaxPool, net.AveragePool) if max(taps) > 3 else ():
        results.append(pool(x, kernel_shape=taps, **window))
    holds(net, *results, ulps=2, floor=4e-3)
