import numpy as np
import onnxruntime
import pytest

from anesim.cli.experiments import transformer, what_if
from anesim.cli.experiments.decode import LAYER_BYTES
from anesim.cli.experiments.lab import Lab
from anesim.cli.experiments.results import Results
from anesim.sim import Model
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.networks import random_resnet18_weights, resnet18


def run(model):
    program, random = compile_model(model), np.random.default_rng(0)
    inputs = {
        port.name: random.standard_normal(port.shape).astype(np.float16).astype(np.float32)
        for port in program.plan.inputs
    }
    return inputs, Model(program, "reference").run(inputs)


def assert_close(result, exact):
    assert np.abs(result - exact).max() < 0.02 * np.abs(exact).max()


def test_the_loop_over_the_cache_is_attention_over_all_of_it():
    inputs, result = run(transformer.cached_attention(3))
    keys, values = np.concatenate(inputs["keys"], 2), np.concatenate(inputs["values"], 1)
    shares = np.exp(inputs["query"] @ keys / 8)
    assert_close(result.outputs["y"], shares / shares.sum(2, keepdims=True) @ values)


def test_a_decoded_token_uses_each_weight_of_a_billion_once():
    assert 0.95e9 < transformer.LAYERS * LAYER_BYTES / 2 < 1e9
    _, result = run(transformer.decode_layer(8))
    assert result.report.macs == LAYER_BYTES / 2 / 8**2


@pytest.mark.parametrize(
    "build", [transformer.attention, lambda: resnet18(random_resnet18_weights(0), size=32)]
)
def test_the_random_networks_stay_in_the_chips_range(build):
    model = build()
    inputs, result = run(model)
    (exact,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    assert_close(*result.outputs.values(), exact)


@pytest.mark.slow
def test_each_change_buys_time_where_it_should_and_alters_no_bit():
    lab, results = Lab("native"), Results()
    assert what_if.compare(lab, "decode", transformer.decode_layer(8), results) == 0
    assert what_if.compare(lab, "attention", transformer.attention(64, 2), results) == 0
    assert results["decode: more kernel requests, 100 GB/s"].simulated > 1.5
    assert results["decode: L2 to KMem"].simulated == 1
    assert results["attention: L2 to KMem"].simulated > 1.02
