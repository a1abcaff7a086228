"""onnxruntime's own operators, against onnxruntime."""

import numpy as np
import pytest

from anesim.toolchain.network import Weights

OWN = {"domain": "com.microsoft"}


def integers(net, values, dtype=np.int32):
    return net.input(values=np.array(values, dtype))


def expands(net, *outputs):
    network = net.means_the_same(*outputs)
    assert not any(node.operator.opaque for node in network.nodes)
    return network


@pytest.mark.parametrize(
    ("operator", "biased", "settings"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", True, {}),
        ("FastGelu", False, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_a_gelu(net, operator, biased, settings):
    getattr(net, operator)(net.input(2, 3, 8), *[net.random(8)] * biased, **settings, **OWN)
    expands(net)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_a_convolution_adds_before_its_activation(net, activation, parameters):
    operands = net.input(1, 4, 6, 6), net.weights(6, 2, 3, 3), net.random(6), net.input(1, 6, 3, 3)
    window = {"group": 2, "pads": [1] * 4, "strides": [2, 2]}
    net.FusedConv(*operands, activation=activation, activation_params=parameters, **window, **OWN)
    expands(net)


def test_a_gemm_has_an_alpha_apart_from_its_activations(net):
    settings = {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 0.5, "transB": 1}
    net.FusedGemm(net.input(3, 8), net.weights(5, 8), net.random(5), **settings, **OWN)
    expands(net)


@pytest.mark.parametrize(
    "flags", ["", "transA", "transB", "transBatchA transB", "transBatchA transA transBatchB"]
)
def test_a_product_of_transposes(net, flags):
    settings = dict.fromkeys(flags.split(), 1)
    net.FusedMatMul(net.input(3, 3, 3, 3), net.input(3, 3, 3, 3), alpha=0.25, **settings, **OWN)
    expands(net)


def test_the_norms_give_their_sums_too(net):
    x, skip, (gain, shift, bias) = net.input(2, 3, 8), net.input(1, 3, 8), net.random(3, 8)
    full = net.SkipLayerNormalization(x, skip, gain, shift, bias, outputs=4, **OWN)
    simple = net.SkipSimplifiedLayerNormalization(x, skip, gain, bias, outputs=4, **OWN)
    plain = net.SimplifiedLayerNormalization(x, net.random(3, 8), axis=1, epsilon=0.1)
    expands(net, *full[::3], *simple[::3], plain)


@pytest.mark.parametrize("whole", [False, True])
def test_an_embedding_with_its_norm(net, whole):
    tokens, segments = integers(net, [[1, 5, 2], [0, 3, 3]]), integers(net, [[0, 1, 1], [1, 0, 0]])
    tables = net.random(6, 8), net.random(5, 8), net.random(2, 8) if whole else ""
    more = [integers(net, [[1, 1, 0], [1, 0, 0]]), integers(net, [[4, 2, 3]])] if whole else []
    operands = tokens, segments if whole else "", *tables, *net.random(2, 8), *more
    net.EmbedLayerNormalization(*operands, outputs=3, **OWN)
    expands(net)


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"),
    [(4, 64, None), (4, 40, "packed"), (4, 48, "float"), (8, 48, "packed"), (2, 48, None)],
)
def test_weights_in_blocks_stay_integers(net, bits, depth, zeros):
    blocks = -(-depth // 16)
    zero_points = {
        None: "",
        "packed": net.rng.integers(0, 256, (5, -(-blocks * bits // 8)), np.uint8),
        "float": net.random(5, blocks) + 8,
    }
    packed = net.rng.integers(0, 256, (5, blocks, 2 * bits), np.uint8)
    operands = packed, net.random(5, blocks), zero_points[zeros], "", net.random(5)
    net.MatMulNBits(
        net.input(2, 3, depth), *operands, K=depth, N=5, bits=bits, block_size=16, **OWN
    )
    stored = [value.stored for value in expands(net).constants()]
    assert [each.form for each in stored if isinstance(each, Weights)] == [f"int{bits}"]


@pytest.mark.parametrize("apart", [False, True])
def test_a_product_of_a_dynamically_quantised_input_runs_on_the_chip(net, apart):
    x, weights = net.input(3, 16), net.rng.integers(0, 128, (16, 5), np.uint8)
    scales, zeros, bias = abs(net.random(5)) / 64, np.arange(60, 65, dtype=np.uint8), net.random(5)
    if apart:
        codes, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
        y = net.MatMulIntegerToFloat(codes, weights, scale, scales, zero, zeros, bias, **OWN)
    else:
        y = net.DynamicQuantizeMatMul(x, weights, scales, zeros, bias, **OWN)
    places = {place.layer: place.on for place in net.agrees(tolerance=0.01).report.placement}
    assert places[y] == "chip"


MASKS = {
    "none": None,
    "ends": [5, 3],
    "ends and starts": [5, 4, 1, 2],
    "keys": [[1, 1, 1, 0, 1], [1, 0, 1, 1, 0]],
    "pairs": np.tile(np.tri(3, 5, 1), (2, 1, 1)),
}


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_self_attention_behind_a_cache(net, mask, causal):
    mask = "" if MASKS[mask] is None else integers(net, MASKS[mask])
    operands = net.input(2, 3, 6), net.weights(6, 24), net.random(24), mask
    net.Attention(
        *operands, net.input(2, 2, 2, 2, 4), num_heads=2, unidirectional=causal, outputs=2, **OWN
    )
    expands(net)


def test_self_attention_runs_on_the_chip(net):
    operands = net.input(1, 5, 16), net.weights(16, 40), net.random(40), integers(net, [4])
    settings = {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 8], "scale": 0.2}
    net.Attention(*operands, "", net.input(1, 2, 5, 5), **settings, **OWN)
    expands(net)
    net.agrees(tolerance=1e-2)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention_behind_a_cache(net, mask, causal):
    mask = "" if MASKS[mask] is None else integers(net, MASKS[mask])
    new, past = [net.input(2, 3, 8) for _ in "qkv"], [net.input(2, 2, 2, 4) for _ in "kv"]
    operands = *new, net.random(24), mask, net.input(1, 2, 3, 5), *past
    net.MultiHeadAttention(*operands, num_heads=2, unidirectional=causal, outputs=3, **OWN)
    expands(net)


@pytest.mark.parametrize("shape", [(2, 5, 8), (2, 2, 5, 4)])
def test_cross_attention(net, shape):
    operands = net.input(2, 3, 8), net.input(*shape), net.input(*shape), net.random(24)
    net.MultiHeadAttention(*operands, num_heads=2, **OWN)
    expands(net)


def grouped(net, new, old, room, *, packed=False, last=None, angles=8, **settings):
    widths = [128] if packed else [64, 32, 32]
    parts = [*(net.input(1, new, width) for width in widths), "", ""][:3]
    past = [net.input(1, 2, room, 16) if room else "" for _ in "kv"]
    lengths = integers(net, [last or old + new - 1]), np.int32(old + new)
    tables = net.random(2, 12, angles) if settings.get("do_rotary") else ()
    heads = {"num_heads": 4, "kv_num_heads": 2}
    net.GroupQueryAttention(*parts, *past, *lengths, *tables, outputs=3, **heads, **settings, **OWN)


@pytest.mark.parametrize(("new", "old", "room"), [(4, 0, 0), (1, 4, 4), (3, 2, 2), (1, 3, 8)])
@pytest.mark.parametrize(
    "settings",
    [
        {"scale": 0.3},
        {"packed": True, "do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2},
    ],
)
def test_group_query_attention(net, new, old, room, settings):
    grouped(net, new, old, room, **settings)
    expands(net)


@pytest.mark.parametrize("variant", [{"softcap": 2.0}, {"smooth_softmax": 1}, {"last": 2}])
def test_a_variant_that_is_not_expanded_is_left_to_the_host(net, variant):
    grouped(net, 4, 0, 0, **variant)
    assert [place.on for place in net.agrees(tolerance=1e-6).report.placement] == ["host"]


@pytest.mark.parametrize(
    ("shape", "positions", "settings"),
    [
        ((2, 3, 16), [2], {}),
        ((2, 2, 3, 8), [[0, 4, 2], [5, 1, 1]], {"interleaved": 1}),
        ((2, 3, 32), [[0, 4, 2], [5, 1, 1]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_a_rotary_embedding(net, shape, positions, settings):
    operands = net.input(*shape), integers(net, positions, np.int64), *net.random(2, 6, 4)
    net.RotaryEmbedding(*operands, **settings, **OWN)
    expands(net)
