"""Whole networks. Those that the examples run come from the Hugging Face hub."""

import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from anesim.sim import Model
from anesim.sim.check import check_model
from anesim.toolchain.compiler import compile_model

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


@pytest.fixture(scope="module")
def resnet():
    example = runpy.run_path(EXAMPLES / "resnet18.py")
    return example | {"network": example["pretrained"]()}


def test_resnet18_classifies_five_photographs(resnet):
    session = onnxruntime.InferenceSession(resnet["network"].SerializeToString())
    program = compile_model(resnet["network"])
    reference = Model(program, "reference")
    for name in resnet["PHOTOGRAPHS"]:
        image = resnet["photograph"](name)
        (logits,), (exact,) = reference.predict([image]), session.run(None, {"image": image})
        assert logits.argmax() == exact.argmax()
        assert resnet["centred_cosine"](logits, exact) >= 0.9999
    with Model(program, "native") as chip:
        run = chip.run([image])
    assert np.array_equal(run.outputs["logits"], logits)
    assert run.report.cycles <= 2_400_000


def test_check_is_quiet_on_resnet18(resnet):
    check = check_model(resnet["network"], [resnet["photograph"]("chelsea")], engine="reference")
    assert not check.findings
    assert sum(layer.vanished for layer in check.layers) > 0


def test_compiling_resnet18_holds_few_copies_of_its_weights(resnet):
    tracemalloc.start()
    compile_model(resnet["network"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * resnet["network"].ByteSize()


def test_minilm_embeds_a_padded_sentence():
    example = runpy.run_path(EXAMPLES / "minilm.py")
    inputs = example["tokenize"](example["SENTENCE"])
    assert inputs["attention_mask"].sum() <= 32 - 8
    with Model(example["model_path"](), "native") as chip:
        run = chip.run(inputs)
    assert example["token_cosines"](run.outputs["last_hidden_state"], inputs).min() >= 0.999
    assert run.report.cycles <= 1_700_000


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_networks_compile(path):
    program = compile_model(path)
    (output,) = program.plan.outputs
    assert output.shape[:2] == (1, 1000)


def test_a_mobilenet_v2_block_has_the_same_bits_in_the_rtl(net):
    def layer(x, outputs, inputs, size=1, groups=1):
        weights = net.weights(outputs, inputs // groups, size, size)
        x = net.Conv(x, weights, group=groups, pads=[size // 2] * 4)
        return net.BatchNormalization(x, *net.random(3, outputs), 1 + abs(net.random(outputs)))

    x = net.input(1, 24, 28, 28)
    y = net.Clip(layer(x, 144, 24), 0.0, 6.0)
    y = net.Clip(layer(y, 144, 144, 3, groups=144), 0.0, 6.0)
    net.Add(layer(y, 24, 144), x, name="y")
    assert np.array_equal(net.agrees(engine="native").outputs["y"], net.run().outputs["y"])


@pytest.mark.parametrize(
    ("name", "before", "problem", "after"),
    [
        ("matmul_overflow", "y = inf", "accumulator overflow", "y = 32992"),
        ("attention_zeros", "y = 0", "vanished products: 16,384", "y = 0.0005"),
    ],
)
def test_the_public_reports_and_their_remedies(name, before, problem, after):
    command = [sys.executable, EXAMPLES / f"{name}.py", "native"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0].endswith(before) and problem in lines[1] and lines[-1].endswith(after)
