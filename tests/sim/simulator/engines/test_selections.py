"""Where the `amaranth` engine follows the netlist and not Amaranth's own simulator."""

import pytest
from amaranth.hdl import Module, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.sim.simulator.engines.amaranth import AmaranthEngine


@pytest.mark.parametrize(
    ("base", "bits"),
    [
        (lambda a: a.as_unsigned(), 0b0010),
        (lambda a: ~a.as_unsigned(), 0b0001),
        (lambda a: a[:].as_signed(), 0b1110),
        (lambda a: ~a[:-1].as_signed(), 0b1111),
    ],
)
def test_a_selection_past_the_top_of_an_expression_follows_its_shape(base, bits):
    class Selector(wiring.Component):
        value: In(signed(4), init=-8)
        at: In(2, init=2)
        bits: Out(4)

        def elaborate(self, platform):
            m = Module()
            m.d.comb += self.bits.eq(base(self.value).bit_select(self.at, 4))
            return m

    with AmaranthEngine(Selector) as engine:
        assert engine.get("bits") == bits
