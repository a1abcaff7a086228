"""How busy the lanes are from doorbell to interrupt, on the default chip."""

import numpy as np
import pytest

from anesim.sim import Model
from anesim.testbench.silicon import Rig, load_probes
from anesim.toolchain.builder import Conv, build_program

# Any change to the chip's timing shows here.
CYCLES = {
    "3x3 stack": 4_512_483,
    "1x1": 157_810,
    "3x3": 312_394,
    "3x3 int8": 160_658,
}
LANES = 2048
PIXELS = 32 * 32

pytestmark = pytest.mark.slow


def layer_cycles(channels, size, dtype):
    """One convolution at 32 × 32, from DRAM to DRAM."""
    random = np.random.default_rng(0)
    weights, x = (
        (random.standard_normal(shape) * (20 if dtype == "int8" else 0.03)).astype(dtype)
        for shape in ((channels, channels, size, size), (channels, 32, 32))
    )
    layer = Conv(weights, padding=size // 2, dtype=dtype)
    with Model(build_program(x.shape, [layer], dtype=dtype), "native") as model:
        report = model.run([x]).report
    assert report.macs == PIXELS * weights.size
    return report.cycles


def test_the_sixteen_layer_stack_gives_the_m1s_bits_and_keeps_the_lanes_busy():
    probe, rig = load_probes()["fp-conv-relu-depth16"], Rig("native")
    assert probe.agrees(probe.simulate(rig))
    (report,) = rig.reports
    assert report.macs == PIXELS * 9 * 256 * (64 + 15 * 256)
    assert report.macs / report.cycles >= 0.90 * LANES
    assert report.cycles == CYCLES["3x3 stack"]


def test_a_pointwise_layer_nears_the_limit_of_the_memory():
    cycles = layer_cycles(512, 1, "float16")
    assert PIXELS * 512 * 512 / cycles >= 0.75 * LANES
    assert cycles == CYCLES["1x1"]


def test_int8_is_nearly_twice_as_fast():
    fp16, int8 = (layer_cycles(256, 3, dtype) for dtype in ("float16", "int8"))
    assert fp16 / int8 >= 1.8
    assert (fp16, int8) == (CYCLES["3x3"], CYCLES["3x3 int8"])
