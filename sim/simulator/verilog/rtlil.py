"""Turns one elaborated definition into RTLIL, the text that Yosys reads."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, Fragment, Signal

from ....hdl.sram import Sram
from ..design.internals import PortDirection, SignalDict, build_netlist, nir
from ..design.signals import ports

__all__ = ["Port", "sram_rtlil", "to_rtlil"]

_CHECKS = (nir.AsyncPrint, nir.SyncPrint, nir.AsyncProperty, nir.SyncProperty)
_MODULE_PATH = re.compile(r"^(module | *cell )(\\\S+)", re.MULTILINE)
_ATTRIBUTE = re.compile(r"^ *attribute \\(generator|enum_\w+) .*\n", re.MULTILINE)
_INITIALISER = re.compile(r"^ *cell \$meminit_v2 .*?^ *end\n", re.MULTILINE | re.DOTALL)
# `bit_select` of a signed value reads its sign past the top. Yosys would write a logical shift.
_SIGNED_SELECT = re.compile(r"(cell )\$shift( \S+\n *parameter \\A_SIGNED 1\n)")


class Port(NamedTuple):
    signal: Signal
    is_input: bool


def to_rtlil(
    fragment: Fragment, pins: Mapping[str, Port], name: str, *, checks: bool, contents: bool = True
) -> str:
    """The module `name`, and `name__child__grandchild` for those below it.

    This is Amaranth's `convert_fragment` without the wire for each field of each signal, which
    would be most of the text. `checks` keeps `Assert` and `Print`, and `contents` keeps what
    memories hold at power-up.
    """
    directions = {True: PortDirection.Input, False: PortDirection.Output}
    netlist = build_netlist(
        fragment,
        ports={pin: (port.signal, directions[port.is_input]) for pin, port in pins.items()},
        name=name,
    )
    for fields in netlist.signal_fields.values():
        whole = fields[()]
        fields.clear()
        fields[()] = whole
    for module in netlist.modules:
        for signal in [signal for signal in module.signal_names if not len(signal)]:
            del module.signal_names[signal]  # Verilog has no empty wires
    if not checks:
        _drop_checks(netlist)
    for cell in netlist.cells:
        if isinstance(cell, nir.Memory) and not contents:
            cell.init = ()

    design, empty = rtlil.Design(emit_src=False), rtlil.EmptyModuleChecker(netlist)
    for number, module in enumerate(netlist.modules):
        if not empty.is_empty(number):
            builder = design.module(".".join(module.name))
            rtlil.ModuleEmitter(builder, netlist, module, SignalDict(), empty_checker=empty).emit()
    text = _MODULE_PATH.sub(lambda line: line[1] + line[2].replace(".", "__"), str(design))
    text = _SIGNED_SELECT.sub(r"\1$sshr\2", text)
    return _ATTRIBUTE.sub("", text if contents else _INITIALISER.sub("", text))


def _drop_checks(netlist: nir.Netlist) -> None:
    """Removes `Assert` and `Print`, with the logic and unnamed registers that only they read."""

    def fan_in(nets: Iterable[nir.Net]) -> set[int]:
        found, waiting = set(), list(nets)
        while waiting:
            if (net := waiting.pop()).is_cell and net.cell not in found:
                found.add(net.cell)
                waiting += netlist.cells[net.cell].input_nets()
        return found

    cells = dict(enumerate(netlist.cells))
    checks = {at for at, cell in cells.items() if isinstance(cell, _CHECKS)}
    doomed = checks | fan_in(net for at in checks for net in cells[at].input_nets())
    needed = [net for at in cells.keys() - doomed for net in cells[at].input_nets()]
    for module in netlist.modules:
        needed += [net for signal in module.signal_names for net in netlist.signals[signal]]
        needed += [net for value, _ in module.ports.values() for net in value]
    doomed -= fan_in(needed)
    for module in netlist.modules:
        module.cells = [at for at in module.cells if at not in doomed]


def sram_rtlil(like: Sram, name: str) -> str:
    """An SRAM of the same shape, with no reset and no contents at power-up."""
    sram = Sram(width=like.width, depth=like.depth, granularity=like.granularity)
    fragment = Fragment.get(sram, platform=None)
    fragment.add_domains(domain := ClockDomain("sync", reset_less=True))
    pins = {pin: Port(signal, is_input) for pin, signal, is_input in ports(sram) if len(signal)}
    pins["clk"] = Port(domain.clk, True)
    return to_rtlil(fragment, pins, name, checks=False, contents=False)
