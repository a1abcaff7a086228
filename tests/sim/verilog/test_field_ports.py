# amaranth: UnusedElaboratable=no
import pytest
from amaranth.hdl import Module, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.errors import InputError
from anesim.sim.simulator.verilog.field_ports import FieldPorts
from anesim.sim.system.engines import open_engine


class Point(data.Struct):
    x: signed(4)
    y: 3


class Shape(data.Struct):
    corners: data.ArrayLayout(Point, 2)
    levels: data.ArrayLayout(2, 4)


class Wire(wiring.Component):
    i: In(stream.Signature(Shape, always_ready=True))
    o: Out(data.ArrayLayout(1, 22))

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(self.i.payload.as_value())
        return m


def test_each_field_reaches_its_own_bits():
    values = {"corners_0_x": -2, "corners_0_y": 1, "corners_1_x": 3, "corners_1_y": 6, "levels": 9}
    with open_engine("amaranth", lambda: FieldPorts(Wire())) as engine:
        for name, value in values.items():
            engine.set(f"i_payload_{name}", value)
        assert engine.get("o") == 0xE | 1 << 4 | 3 << 7 | 6 << 11 | 9 << 14


def test_fields_whose_names_clash_are_refused():
    with pytest.raises(InputError, match="two ports named p_x"):
        FieldPorts(wiring.Component({"p": In(Point), "p_x": In(1)}))
