from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from anesim.cli.experiments import decode_bandwidth, networks, transformer, what_if
from anesim.cli.experiments.decode import LAYER_BYTES
from anesim.cli.experiments.lab import ARTICLE, Lab
from anesim.sim import Model
from anesim.toolchain.compiler import compile_network


def run(model):
    program, random = compile_network(model), np.random.default_rng(0)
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


@pytest.mark.parametrize("build", [transformer.attention, lambda: networks.resnet18(size=32)])
def test_the_random_networks_stay_in_the_chips_range(build):
    model = build()
    inputs, result = run(model)
    exact = model.evaluate(inputs)[model.outputs[0].value]
    assert_close(*result.outputs.values(), exact)


@pytest.mark.slow
def test_each_change_buys_time_where_it_should_and_alters_no_bit(monkeypatch):
    workloads = {
        "decode": lambda: transformer.decode_layer(8),
        "prompt": lambda: transformer.attention(32, 2),
        "cache": lambda: transformer.cached_attention(1),
    }
    monkeypatch.setattr(what_if, "_WORKLOADS", workloads)
    results = what_if.measure(Lab("native"))
    what_if.draw(results, Figure())
    assert results["output bytes that any change altered"].simulated == 0
    assert results["decode: more kernel requests, 100 GB/s"].simulated > 1.5
    assert results["decode: L2 to KMem"].simulated == 1
    assert results["cache: L2 to KMem"].simulated > 1.05
    assert results["cache: overlapping reads"].simulated > 1.03


@pytest.mark.slow
def test_decoding_follows_the_memorys_bandwidth():
    results = decode_bandwidth.measure(Lab("native"))
    decode_bandwidth.draw(results, Figure())
    _, proportional, rates = results.series("decode")
    assert np.all((0.97 * proportional < rates) & (rates < proportional))


def test_an_altered_output_is_counted(monkeypatch):
    report = SimpleNamespace(device_seconds=1.0, energy_joules=1.0, dram_energy_joules=1.0)

    def run(lab, program, config=ARTICLE):
        y = np.array([0.0, -0.0 if config.l2_to_kmem else 0.0], np.float16)
        return SimpleNamespace(outputs={"y": y}, report=report)

    monkeypatch.setattr(Lab, "run", run)
    monkeypatch.setattr(what_if, "_WORKLOADS", {"x": lambda: transformer.decode_layer(64)})
    assert what_if.measure(Lab("native"))["output bytes that any change altered"].simulated == 2
