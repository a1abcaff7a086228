"""Whole networks, against what docs/predictions.md promises of their time, energy and estimate."""

import io
from functools import cache

import numpy as np
import pytest
from matplotlib.figure import Figure
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from anesim.cli.experiments import latencies
from anesim.cli.experiments.lab import Lab
from anesim.cli.experiments.measured import LATENCIES, TIMM
from anesim.hdl.config import PROFILES, Config
from anesim.sim.estimate import estimate
from anesim.toolchain.frontends import read_model
from tests.cliffs import find_cliffs
from tools.networks.timm_export import export, export_all

# Other families, whose times we have not used.
OTHERS = {
    "convnext_atto": 224,
    "deit_tiny_patch16_224": 224,
    "densenet121": 224,
    "mixnet_s": 224,
    "mobilevit_xs": 256,
    "poolformer_s12": 224,
    "pvt_v2_b0": 224,
    "swin_tiny_patch4_window7_224": 224,
}

simulate = cache(latencies.simulate)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab("native", timm=export_all(tmp_path_factory.mktemp("timm")))


@pytest.fixture(scope="module")
def results(lab):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(latencies, "simulate", simulate)
        return latencies.measure(lab)


@pytest.mark.parametrize("rows", ["time", "time, with the rows that are mostly the host's"])
def test_time(results, rows):
    assert results[f"{rows}: median error"].simulated <= 12
    assert results[f"{rows}: worst error"].simulated <= 35


def test_energy(results):
    assert results["energy of a call: worst error"].simulated <= 25
    assert results["energy of the job: worst error"].simulated <= 35


def test_every_row_is_marked_and_drawn(results):
    roles = [row.role for row in results.findings if row.role]
    assert (roles.count("fit"), roles.count("check")) == (11 + 9, 18 + 6)
    figure = Figure(layout="constrained")
    latencies.draw(results, figure)
    figure.savefig(io.BytesIO())


def test_the_estimate_follows_the_rtl(lab):
    errors = []
    for row in LATENCIES:
        network, profile = latencies.network_of(row.workload, lab.timm), row.host.profile
        cycles = simulate(lab, row.workload, profile).cycles
        errors.append(abs(estimate(network, PROFILES[profile]).cycles / cycles - 1))
    print(f"the estimate misses by {np.median(errors):.1%}, and at worst by {max(errors):.1%}")
    assert np.median(errors) <= 0.1 and max(errors) <= 0.2


@pytest.mark.parametrize(("name", "size"), (TIMM | OTHERS).items())
def test_no_layer_takes_three_times_its_floor(lab, name, size):
    assert not find_cliffs(read_model(export(name, size, lab.timm)), Config())


class Images(CalibrationDataReader):
    def __init__(self, name):
        self.left = [{name: np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f")}]

    def get_next(self):
        return self.left.pop() if self.left else None


def test_a_quantised_resnet18_takes_at_most_four_fifths_of_the_cycles(lab):
    networks = {"FP16": read_model(path := export("resnet18", 224, lab.timm))}
    for form, options in {"default": {}, "symmetric": {"ActivationSymmetric": True}}.items():
        images, saved = Images(networks["FP16"].inputs[0].name), lab.timm / f"{form}.onnx"
        quantize_static(path, saved, images, extra_options=options)
        networks[form] = read_model(saved)
    cycles = {form: lab.run(network, Config()).report.cycles for form, network in networks.items()}
    print(cycles)
    assert max(cycles["default"], cycles["symmetric"]) <= 0.8 * cycles["FP16"]
