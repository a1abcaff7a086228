"""What random jobs are too small or too regular to reach: the fields' limits, and odd streams."""

from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.registers import TaskType
from anesim.sim import Model
from anesim.testbench.silicon import Rig
from anesim.toolchain.builder import Affine, Conv, build_program

MOST_PIXELS, MOST_CHANNELS, MOST_GROUPS = (1 << 15) - 1, (1 << 17) - 1, (1 << 13) - 1


def draw(*shape):
    return (np.random.default_rng(0).standard_normal(shape) / 8).astype(np.float16)


def on_both(experiment):
    """The result on the RTL, which is the reference's."""
    got, expected = experiment("native"), experiment("reference")
    np.testing.assert_array_equal(got.view(np.uint16), expected.view(np.uint16))
    return got


def predict(program, x):
    def experiment(engine):
        with Model(program, engine) as model:
            return model.predict([x])[0]

    return on_both(experiment)


WORKLOADS = {
    "widest": ((2, 2, MOST_PIXELS), [Conv(draw(3, 2, 3, 3), padding=1), Affine(2)]),
    "widest at stride 2": (
        (1, 1, MOST_PIXELS),
        [Conv(draw(1, 1, 1, 31), stride=2, padding=(0, 31))],
    ),
    "tallest": ((1, MOST_PIXELS, 2), [Conv(draw(1, 1, 3, 1), padding=(1, 0)), Affine(2)]),
    "ring sequence wraps": ((9, MOST_PIXELS, 1), [Conv(draw(18, 1), groups=9)]),
    "most inputs": ((MOST_CHANNELS, 1, 1), [Conv(draw(1, MOST_CHANNELS))]),
    "most outputs": ((1, 1, 1), [Conv(draw(MOST_CHANNELS, 1), draw(MOST_CHANNELS))]),
    "most groups": ((2 * MOST_GROUPS, 1, 1), [Conv(draw(MOST_GROUPS, 2), groups=MOST_GROUPS)]),
    "largest window": ((2, 9, 9), [Conv(draw(5, 2, 31, 31), padding=31, sparse=True)]),
    "block larger than KMem": ((1000, 1, 140), [Conv(draw(64, 1000, 1, 9), sparse=True)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_limits(name):
    shape, layers = WORKLOADS[name]
    assert predict(build_program(shape, layers), draw(*shape)).any()


@pytest.mark.slow
def test_a_long_reduction_of_huge_terms_does_not_wrap():
    x = np.full((1, 64, MOST_PIXELS), 65504, np.float16)
    settings = {"type": TaskType.REDUCE, "scale": 65504, "final_scale": 2.0**-53}
    mean = on_both(lambda engine: Rig(engine).planar(x, **settings))
    assert mean.item() == pytest.approx(65504**2 * x.size / 2**53, rel=1e-3)


def test_a_compressed_body_may_hold_zeros_spare_mask_bits_and_spare_bytes():
    def block(mask, values, spare):
        body = bytes([mask]) + np.array(values, "<f2").tobytes() + b"\xff" * spare
        return len(body).to_bytes(3, "little") + body

    program = build_program((3, 1, 1), [Conv(np.ones((2, 3)), sparse=True)])
    program = program.patched(0, "Common.Cfg.ActiveNE", 0).patched(0, "Common.ConvCfg.OCGSize", 0)
    program = program.patched(0, "Common.Cfg.SmallSourceMode", 0)  # so a tap has two slots
    stream = block(0b1101_0011, [0, 99, 2], spare=5) + block(0b0101, [4, 8], spare=0)
    program = replace(program, kernel=stream.ljust(len(program.kernel), b"\0"))
    assert predict(program, np.array([1, 10, 100], np.float16)).ravel().tolist() == [200, 84]
