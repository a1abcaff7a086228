import pytest
from amaranth.hdl import Module, Mux, Signal

from anesim.hdl.chip import Chip
from anesim.hdl.config import Config
from anesim.hdl.logic import wrap
from tools.lint.narrowing import narrowings

_WIDEST = {"lanes": 256, "accumulators": 16, "sum_integer_bits": 24, "sum_fraction_bits": 24}


def drops(assign):
    m = Module()
    with m.If(Signal()):
        m.d.sync += assign(Signal(8), Signal(8), Signal(9))
    return bool(narrowings(m))


def test_only_a_silent_loss_is_found():
    assert drops(lambda target, byte, wide: target.eq(wide))
    assert drops(lambda target, byte, wide: target.eq(byte + 1))
    assert drops(lambda target, byte, wide: target.eq(target + wide))
    assert drops(lambda target, byte, wide: target.eq(Mux(byte, 256, byte)))
    assert not drops(lambda target, byte, wide: target.eq(wide[:8]))
    assert not drops(lambda target, byte, wide: wrap(target, wide))
    assert not drops(lambda target, byte, wide: target.eq(wide & byte))
    assert not drops(lambda target, byte, wide: target.eq(Mux(wide, 0, target + byte)))


@pytest.mark.parametrize(
    "config",
    [
        Config(),
        pytest.param(
            Config(cores=1, lanes=8, lane_stages=4, short_paths=True), marks=pytest.mark.slow
        ),
        pytest.param(Config(**_WIDEST), marks=pytest.mark.slow),
    ],
    ids=["default", "smallest", "widest"],
)
def test_no_assignment_of_the_chip_drops_bits_in_silence(config):
    assert narrowings(Chip(config)) == []
