"""The one construct for many copies of a component."""

from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

from amaranth.hdl import Module, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .doc import Doc

__all__ = ["Replicated"]


class Replicated(wiring.Component):
    """`count` copies of the component that `factory` makes, side by side.

    Ports mirror the unit's. An input whose dotted path is in `shared` goes to every copy; any
    other port becomes an array with one element per copy. No latency is added.

    The copies are ordinary submodules, named `<name>0`, `<name>1` and so on, unless the platform
    has a `replicate` method. That lets an exporter or a compiled engine keep one definition:
    `unit` is an instance for it to elaborate. Control inserters do not reach into a shared
    definition, so a unit that needs a local reset takes it as a port.
    """

    def __init__(
        self,
        factory: Callable[[], wiring.Component],
        count: int,
        *,
        name: str,
        shared: Collection[str] = (),
    ) -> None:
        self.factory = factory
        self.count = count
        self.name = name
        self.shared = frozenset(shared)
        self.unit = factory()
        super().__init__(self._mirror(self.unit.signature, ()))

    def _mirror(self, signature: wiring.Signature, path: tuple[str, ...]) -> dict[str, Any]:
        members = {}
        for name, member in signature.members.items():
            here = (*path, name)
            if member.is_signature:
                members[name] = Out(wiring.Signature(self._mirror(member.signature, here)))
            elif ".".join(here) in self.shared:
                members[name] = In(member.shape)
            else:
                array = data.ArrayLayout(member.shape, self.count)
                members[name] = member.flow(Doc(array, getattr(member.shape, "meaning", "")))
        return members

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "replicate"):
            return platform.replicate(self)

        m = Module()
        for index in range(self.count):
            copy = self.factory() if index else self.unit
            m.submodules[f"{self.name}{index}"] = copy
            for path, member, inner in copy.signature.flatten(copy):
                outer = reduce(getattr, path, self)
                if ".".join(path) not in self.shared:
                    outer = outer[index]
                sink, source = (inner, outer) if member.flow == In else (outer, inner)
                m.d.comb += Value.cast(sink).eq(source)
        return m
