"""A design with one module for each replicated unit and for each shape of SRAM."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from amaranth.hdl import (
    ClockDomain,
    ClockSignal,
    Fragment,
    Instance,
    Module,
    Mux,
    ResetSignal,
    Signal,
)
from amaranth.lib import wiring

from ....hdl.errors import InputError
from ....hdl.replicate import Replicated
from ....hdl.sram import Sram
from ..design.clocking import elaborate, no_collection
from ..design.internals import Assign, assigned, tap_row
from ..design.signals import Copies, Selection, origin, ports, select
from .names import snake_case
from .scopes import Design, Port, Scope
from .writer import ModuleWriter

__all__ = ["Hierarchy", "module_name"]

_UNNAMED = "\0"  # a module is compared with the others before it gets a name


def module_name(component: wiring.Component) -> str:
    return f"anesim_{snake_case(type(component).__name__)}"


class Hierarchy:
    """One elaborated component, and the definitions of the units that it replicates.

    It is the component's platform, which is how it learns of those units and of the SRAMs.
    If it is to be `exposed`, its own ports may have any names.
    """

    def __init__(self, component: wiring.Component, *, exposed: bool = False) -> None:
        self.component = component
        self.units: dict[Replicated, Hierarchy] = {}
        self.name = module_name(component)
        self._exposed = exposed
        self._srams: dict[str, Sram] = {}
        self._fragment, self._domain = elaborate(component, platform=self)
        self._gate_srams(self._fragment)
        self._instances = dict(_instances(self._fragment))
        self._ports = {"clk": Port(self._domain.clk, True), "rst": Port(self._domain.rst, True)}
        for name, signal, is_input in () if exposed else ports(component):
            if _flat(name) in self._ports:
                raise InputError(f"{type(component).__name__} has two ports named {_flat(name)}")
            if len(signal):
                self._ports[_flat(name)] = Port(signal, is_input)
        self._tap_ports: dict[int, str] = {}

    def replicate(self, array: Replicated) -> Module:
        self.units[array] = Hierarchy(array.unit)
        outer = {name: signal for name, signal, _ in ports(array)}
        inner = [port for port in ports(array.unit) if len(port[1])]
        m = Module()
        for index in range(array.count):
            copy = f"{array.name}{index}"
            pins = [("i", "clk", ClockSignal()), ("i", "rst", ResetSignal())]
            for name, signal, is_input in inner:
                start = 0 if name in array.shared else index * len(signal)
                value = outer[name][start : start + len(signal)]
                if not is_input:  # a named wire, so that the port above has a readable name
                    part, value = value, Signal(len(signal), name=f"{copy}_{_flat(name)}")
                    m.d.comb += part.eq(value)
                pins.append(("i" if is_input else "o", _flat(name), value))
            m.submodules[copy] = Instance(_UNNAMED, *pins)
        return m

    def sram(self, sram: Sram) -> Module:
        name = f"anesim_sram_{sram.depth}x{sram.width}_g{sram.granularity}"
        self._srams[name] = sram
        pins = [
            ("i" if is_input else "o", port, signal)
            for port, signal, is_input in ports(sram)
            if len(signal)
        ]
        m = Module()
        m.submodules.macro = Instance(name, ("i", "clk", ClockSignal()), *pins)
        m.d.sync += Signal(name="enabled", reset_less=True).eq(1)  # for `_gate_srams`
        return m

    def _gate_srams(self, fragment: Fragment) -> None:
        """An `EnableInserter` skips instances, so each SRAM has a statement that catches it."""
        for child, _, _ in fragment.subfragments:
            if not (isinstance(child, Instance) and child.type in self._srams):
                self._gate_srams(child)
            elif not isinstance((caught := fragment.statements.pop("sync"))[0], Assign):
                fragment.add_statements("comb", caught)
                [enabled] = assigned(caught)
                for pin in "write_enable", "read_enable":
                    child.ports[pin] = Mux(enabled, child.ports[pin][0], 0), "i"

    def expose(self, watch: Iterable[str]) -> Selection:
        """Replaces the ports but `clk` with one for each visible signal, named `slot<number>`.

        A signal inside a unit is routed out through extra ports, so the unit stays one module
        and everything else in it stays free to be optimised away.
        """
        units = {array: unit for each in self._walk() for array, unit in each.units.items()}
        selection = select(
            self.component,
            self._fragment,
            watch,
            reset=self._domain.rst,
            inside=lambda array: units[array]._fragment,
        )
        self._ports = {"clk": self._ports["clk"]}
        taps: dict[tuple[Copies, int], Signal] = {}
        tapped: set[int] = set()  # the copies of a unit share the signal for a row
        for number, slot in enumerate(selection.slots):
            if len(slot.signal):
                if slot.row and id(slot.signal) not in tapped:
                    tapped.add(id(slot.signal))
                    tap_row(*slot.row, slot.signal)
                signal = self._tap(slot.copies, slot.signal, taps)
                self._ports[f"slot{number}"] = Port(signal, slot.writable)
        return selection

    def modules(self, name: str) -> dict[str, str]:
        """The Verilog of every module by its name, ending with this one, which is called `name`."""
        library = _Library(reserved=name, checks_in_reset=self._exposed)
        srams = {name: sram for each in self._walk() for name, sram in each._srams.items()}
        for shape in sorted(srams):
            library.add_sram(srams[shape], shape)
        for each in self._walk():
            for array, unit in each.units.items():
                for instance in each._instances[array]:
                    instance.type = unit.name
            stem = name if each is self else module_name(each.component)
            each.name = library.add(each._fragment, each._ports, stem, is_top=each is self)
        return library.modules

    def _walk(self) -> Iterator["Hierarchy"]:
        """All definitions, each after those that it uses."""
        for unit in self.units.values():
            yield from unit._walk()
        yield self

    def _tap(self, copies: Copies, signal: Signal, taps: dict) -> Signal:
        """A signal of this definition that carries `signal` out of the given copies."""
        if not copies:
            return signal
        if (key := (copies, id(signal))) not in taps:
            array, index = copies[0]
            unit = self.units[array]
            inner = unit._tap(copies[1:], signal, taps)
            port = unit._tap_ports.setdefault(id(inner), f"tap__{len(unit._tap_ports)}")
            unit._ports[port] = Port(inner, False)
            taps[key] = Signal(len(signal), name="")
            self._instances[array][index].ports[port] = (taps[key], "o")
        return taps[key]


class _Library:
    """Modules by name, of which no two have the same text."""

    def __init__(self, *, reserved: str, checks_in_reset: bool) -> None:
        self.modules: dict[str, str] = {}
        self._reserved, self._checks_in_reset = reserved, checks_in_reset
        self._names: dict[str, str] = {}  # by text

    def add(
        self,
        fragment: Fragment,
        pins: Mapping[str, Port],
        stem: str,
        *,
        is_top: bool,
        is_sram: bool = False,
    ) -> str:
        """Adds a definition, and names the modules inside it `<stem>__<class>`."""
        with no_collection():
            design = Design(fragment, pins)
            written: dict[Scope, tuple[str, ModuleWriter]] = {}
            for scope in design.top.walk():
                writer = ModuleWriter(
                    design,
                    scope,
                    written,
                    blank_memories=is_sram,
                    checks_in_reset=self._checks_in_reset,
                )
                text, kind = writer.write(_UNNAMED), snake_case(type(scope.source).__name__)
                if scope is not design.top:
                    name = self._name(text, f"{stem}__{kind}")
                elif is_top:
                    form = "`ifndef ANESIM_EXTERNAL_SRAMS\n{}`endif\n" if is_sram else "{}"
                    self.modules[name := stem] = form.format(text.replace(_UNNAMED, stem))
                else:
                    name = self._name(text, stem)
                written[scope] = name, writer
        return name

    def add_sram(self, like: Sram, name: str) -> None:
        """An SRAM of the same shape, with no reset and no contents at power-up."""
        sram = Sram(width=like.width, depth=like.depth, granularity=like.granularity)
        fragment = Fragment.get(sram, platform=None)
        fragment.add_domains(domain := ClockDomain("sync", reset_less=True))
        pins = {pin: Port(signal, is_input) for pin, signal, is_input in ports(sram) if len(signal)}
        self.add(fragment, {"clk": Port(domain.clk, True)} | pins, name, is_top=True, is_sram=True)

    def _name(self, text: str, stem: str) -> str:
        if text not in self._names:
            choices = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
            name = next(n for n in choices if n not in self.modules and n != self._reserved)
            self._names[text], self.modules[name] = name, text.replace(_UNNAMED, name)
        return self._names[text]


def _instances(fragment: Fragment) -> Iterator[tuple[Replicated, list[Instance]]]:
    """Found after elaboration, because a control inserter replaces them with copies."""
    children = [child for child, _, _ in fragment.subfragments]
    if (array := origin(fragment, Replicated)) is not None:
        yield array, children
    else:
        for child in children:
            yield from _instances(child)


def _flat(name: str) -> str:
    return name.replace(".", "_")
