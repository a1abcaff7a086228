"""Apple's own schedule of ResNet-50, unchanged, with pretrained weights."""

import hashlib
import importlib
import os
from pathlib import Path

import numpy as np
import pytest

from anesim.hdl.config import PROFILES
from anesim.sim import Model

CHECKOUT = Path(__file__).parents[2]
CORPUS = os.environ.get("ANESIM_CORPUS") or CHECKOUT.parent / "shared" / "corpus"
FOLDER = Path(f"{Path(CORPUS)}-resnet50")

pytestmark = [
    pytest.mark.skipif(not FOLDER.is_dir(), reason=f"Apple's descriptors are not in {FOLDER}"),
    pytest.mark.filterwarnings("error::UserWarning:anesim"),
]


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(CHECKOUT / "examples")
        return importlib.import_module("apple_resnet50")


@pytest.fixture(scope="module")
def layers(example):
    return example.pretrained()


@pytest.fixture(scope="module")
def program(example, layers, tmp_path_factory):
    return example.write_program(FOLDER, layers, tmp_path_factory.mktemp("resnet50"))


def test_the_kernel_is_the_one_that_the_descriptors_expect(program):
    assert hashlib.sha256(program.kernel).hexdigest().startswith("4f0cde6d9e88e849")


@pytest.mark.parametrize("name", ["chelsea", "coffee", "rocket", "astronaut"])
def test_the_chip_classifies_like_fp32_at_the_pace_of_an_m1(example, layers, program, name):
    image = example.photograph(name)
    with Model(program, "native", PROFILES["m1"]) as model:
        run = model.run([image])
    logits, exact = run.outputs["logits"].ravel(), example.logits_in_fp32(layers, image)
    assert example.top_five(logits) == example.top_five(exact)
    assert np.abs(logits - exact).max() <= 0.15
    np.testing.assert_array_equal(logits, Model(program, "reference").predict([image])[0].ravel())
    assert run.report.dram_read_bytes <= 63e6
    assert run.report.device_seconds == pytest.approx(example.M1_SECONDS, rel=0.2)
