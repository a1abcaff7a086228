"""A shell around a component that has a port for each field of its struct ports."""

from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Const, Module, ShapeCastable, Value, ValueLike
from amaranth.lib import data, wiring

from ....hdl.errors import InputError
from ....hdl.fp16 import Float16

__all__ = ["FieldPorts"]


class FieldPorts(wiring.Component):
    """Shows the port `step` of `block` as `step_weight`, `step_index` and so on. It adds no logic.

    Structs are split at every depth. An FP16 number, an array of numbers and a union stay whole.
    """

    def __init__(self, block: wiring.Component) -> None:
        self._block = block
        self._fields: dict[str, Value] = {}
        members = {}
        for path, member, port in block.signature.flatten(block):
            for name, value in _fields("_".join(map(str, path)), port):
                if name in members:
                    raise InputError(f"{type(block).__name__} has two ports named {name}")
                self._fields[name], members[name] = value, member.flow(value.shape())
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.block = self._block
        for name, inner in self._fields.items():
            outer = getattr(self, name)
            is_input = self.signature.members[name].flow == wiring.In
            m.d.comb += inner.eq(outer) if is_input else outer.eq(inner)
        return m


def _fields(name: str, port: ValueLike) -> Iterator[tuple[str, Value]]:
    if isinstance(port, data.View) and _has_names(port.shape()):
        for key, _ in data.Layout.cast(port.shape()):
            yield from _fields(f"{name}_{key}", port[key])
    elif not isinstance(value := Value.cast(port), Const):
        yield name, value


def _has_names(shape: Any) -> bool:
    if shape is Float16:
        return False
    while isinstance(shape, ShapeCastable) and not isinstance(shape, data.Layout):
        shape = shape.as_shape()
    if isinstance(shape, data.ArrayLayout):
        return _has_names(shape.elem_shape)
    return isinstance(shape, data.StructLayout | data.FlexibleLayout)
