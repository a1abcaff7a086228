"""Figures measured on silicon, against programs on the whole chip."""

import numpy as np
import pytest

from anesim.sim.reference import fp16, table
from anesim.testbench.silicon import load_probes
from anesim.testbench.silicon.rig import Rig, table_words

PROBES = load_probes()
del PROBES["fp-conv-relu-depth16"]  # it takes a minute, and test_utilisation.py runs it
QUICK_FINGERPRINTS = {"fp-gemm-64x256x256", "fp-conv-relu-depth1"}


def parameter(probe):
    slow = probe.is_fingerprint and probe.name not in QUICK_FINGERPRINTS
    return pytest.param(probe, id=probe.name, marks=[pytest.mark.slow] if slow else [])


@pytest.mark.parametrize("probe", [parameter(p) for p in PROBES.values() if not p.unmatched])
def test_the_chip_gives_the_published_figure(probe):
    simulated = probe.simulate(Rig("native"))
    assert probe.agrees(simulated), f"{simulated}, but {probe.published} was published"


@pytest.mark.parametrize(
    "probe", [parameter(p) for p in PROBES.values() if p.unmatched and p.experiment]
)
def test_a_known_miss_is_the_reference_models_too(probe):
    simulated = probe.simulate(Rig("native"))
    assert not probe.agrees(simulated)
    assert simulated == probe.simulate(Rig("reference"))


def test_the_articles_tanh_table_on_every_input():
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(1, 256, 256)
    result = Rig("native").bypass(bits.view(np.float16), "tanh")
    expected = fp16.encode(table.look_up(table_words("tanh"), fp16.decode(bits)))
    np.testing.assert_array_equal(result.view(np.uint16), expected)


def test_the_articles_impulse_table_gives_a_triangle():
    x = (np.arange(512) / 256).astype(np.float16).reshape(1, 1, -1)
    result = Rig("native").bypass(x, "impulse")
    np.testing.assert_array_equal(result, np.maximum(1 - 8 * np.abs(x - 1), 0))
