"""An elaborated design as a tree of modules, each with the nets that cross its boundary."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from amaranth.hdl import Fragment, Instance, Signal
from amaranth.lib import fifo, wiring

from ....hdl.errors import InputError
from ..design import internals
from ..design.signals import origin, ports
from .statements import Assignment, Lowering, Net, Statement, leaves, operands, settled, when
from .terms import Term, binary, const, mux, take

__all__ = ["Cell", "Design", "Memory", "Port", "Scope", "nets_in"]


class Port(NamedTuple):
    signal: Signal
    is_input: bool


class Memory:
    def __init__(self, name: str, width: int, rows: list[int], attributes: dict[str, Any]) -> None:
        self.name, self.width, self.rows, self.attributes = name, width, rows, attributes
        self.clocked: list[Statement] = []  # the write ports and the synchronous read ports
        self.is_written = False


class Cell(NamedTuple):
    """An instance of a module that is defined elsewhere."""

    name: str
    instance: Instance
    inputs: dict[str, Term]
    outputs: dict[str, Net]


class Scope:
    """One module. `ports` says of each net that enters or leaves it whether it is an input."""

    def __init__(self, name: str, fragment: Fragment, parent: "Scope | None") -> None:
        self.name = name
        self.source = _source(fragment)
        self.path: tuple[Scope, ...] = (*(parent.path if parent else ()), self)
        self.children: list[Scope] = []
        self.comb: list[Statement] = []
        self.sync: list[Statement] = []
        self.memories: list[Memory] = []
        self.cells: list[Cell] = []
        self.ports: dict[Net, bool] = {}
        self.declared: dict[Net, str] = {}  # the ports of its component, by their dotted names
        self.memory_pins: dict[Net, str] = {}  # Amaranth's own names for these say little

    @property
    def clocked(self) -> list[Statement]:
        return [*self.sync, *(each for memory in self.memories for each in memory.clocked)]

    def walk(self) -> Iterator["Scope"]:
        """Every scope from here down, each after those inside it."""
        for child in self.children:
            yield from child.walk()
        yield self

    def cell_inputs(self) -> Iterator[Term]:
        return (term for cell in self.cells for term in cell.inputs.values())


class Design:
    """The scopes of a fragment whose one clock domain is `sync`, with `pins` on the top one."""

    def __init__(self, fragment: Fragment, pins: Mapping[str, Port]) -> None:
        domain = fragment.domains["sync"]
        self._lowering = lowering = Lowering(domain)
        self.clock = lowering.net(domain.clk)
        self.reset = None if domain.rst is None else lowering.net(domain.rst)
        self.pins = {name: (lowering.net(pin.signal), pin.is_input) for name, pin in pins.items()}
        self.top = self._scope("", fragment, None)
        self._shares_nets = False
        self._route(self._drivers())
        if self._shares_nets or _may_loop(self.top):
            # Amaranth decides, bit by bit. That takes several times as long as all the rest.
            ways = {True: internals.PortDirection.Input, False: internals.PortDirection.Output}
            directed = {name: (pin.signal, ways[pin.is_input]) for name, pin in pins.items()}
            internals.build_netlist(fragment, directed)

    def _scope(self, name: str, fragment: Fragment, parent: Scope | None) -> Scope:
        scope, lowering = Scope(name, fragment, parent), self._lowering
        if (component := origin(fragment, wiring.Component)) is not None:
            named = ports(component)
            scope.declared = {lowering.net(each): port for port, each, _ in named if len(each)}
        scope.comb = lowering.statements(fragment.statements.get("comb", ()))
        scope.sync = lowering.statements(fragment.statements.get("sync", ()))
        children = [(fragment, "macro")] if _is_primitive(fragment) else fragment.subfragments
        for child, name, *_ in children:
            name = name or type(_source(child)).__name__.lower()
            if isinstance(child, internals.MemoryInstance):
                self._add_memory(scope, name, child)
            elif isinstance(child, Instance):
                self._add_cell(scope, name, child)
            elif _is_primitive(child):
                raise InputError(f"cannot write the I/O buffer {name} as Verilog")
            else:
                inner = self._scope(name, child, scope)
                if inner.comb or inner.clocked or inner.cells or inner.children:
                    scope.children.append(inner)
        return scope

    def _add_cell(self, scope: Scope, name: str, instance: Instance) -> None:
        cell, lowering = Cell(name, instance, {}, {}), self._lowering
        for pin, (value, direction) in instance.ports.items():
            if direction == "io":
                raise InputError(f"cannot write the bidirectional port {name}.{pin} as Verilog")
            if not (term := lowering.term(value)).width:
                continue
            if direction == "i":
                cell.inputs[pin] = term
            elif isinstance(value, Signal):
                cell.outputs[pin] = term.data
            else:
                cell.outputs[pin] = net = Net(Signal(term.width, name=f"{name}_{pin}"))
                scope.comb += lowering.assign(value, 0, net.term)
        scope.cells.append(cell)

    def _add_memory(self, scope: Scope, name: str, instance: Any) -> None:
        data, lowering = internals.memory_data(instance), self._lowering
        attributes, writes, reads = internals.memory_parts(instance)
        if {port.domain for port in writes + reads} - {"comb", "sync"}:
            raise InputError(f"a design may have one clock domain, but memory {name} has another")
        width = max((len(port.data) for port in reads), default=0)
        if not (width and data.depth):
            return
        memory = Memory(name, width, internals.initial_rows(data), attributes)
        memory.is_written = bool(writes)
        scope.memories.append(memory)

        def word(port: Any) -> Term:
            return Term("word", (lowering.term(port.address),), width, data=memory)

        def fetched(port: Any) -> Term:
            """Past the last row the engines read zero, and Verilog X. No FIFO goes there."""
            if isinstance(scope.source, fifo.FIFOInterface):
                return word(port)
            depth = const(data.depth, data.depth.bit_length())
            return mux(binary("<", lowering.term(port.address), depth), word(port), const(0, width))

        def lanes(port: Any) -> Iterator[tuple[Term, int, Term]]:
            enable, value = lowering.term(port.enable), lowering.term(port.data)
            step = width // enable.width
            for at in range(enable.width):
                yield take(enable, at, 1), at * step, take(value, at * step, step)

        for kind, group in ("write", writes), ("read", reads):
            for at, port in enumerate(group):
                stem = f"{name}_{kind}{at if group[1:] else ''}"
                for pin in "address", "data", "enable":
                    if (term := lowering.term(getattr(port, pin))).op == "net":
                        scope.memory_pins[term.data] = f"{stem}_{pin}"
        for port in writes:
            for enable, lsb, value in lanes(port):
                memory.clocked += when(enable, [Assignment(word(port), lsb, value)])
        for port in reads:
            read = lowering.assign(port.data, 0, fetched(port))
            for write in (writes[at] for at in port.transparent_for):
                same = binary("==", lowering.term(write.address), lowering.term(port.address))
                for enable, lsb, value in lanes(write):
                    read += when(binary("&", enable, same), lowering.assign(port.data, lsb, value))
            block = scope.comb if port.domain == "comb" else memory.clocked
            block += when(lowering.term(port.enable), read)

    def _drivers(self) -> dict[Net, Scope]:
        """Where each net is driven. One that several blocks drive is put together from parts."""
        drivers = {net: self.top for net, is_input in self.pins.values() if is_input}
        blocks: dict[Net, list[tuple[Scope, Any]]] = defaultdict(list)
        for scope in self.top.walk():
            for net in (net for cell in scope.cells for net in cell.outputs.values()):
                self._shares_nets |= net in drivers
                drivers[net] = scope
            for block in scope.comb, scope.sync, *(memory.clocked for memory in scope.memories):
                found = defaultdict(list)
                for each in leaves(block):
                    if isinstance(each, Assignment) and each.target.op == "net":
                        found[each.target.data].append(each)
                for net, assignments in found.items():
                    blocks[net].append((scope, assignments))
        for net, sources in blocks.items():
            self._shares_nets |= net in drivers or len(sources) > 1
            drivers[net] = home = sources[0][0]
            for scope, assignments in sources if sources[1:] else ():
                drivers[share := Net(net.signal)] = scope
                driven = ["-"] * net.width
                for each in assignments:
                    each.target = share.term
                    driven[each.lsb : each.lsb + each.value.width] = "x" * each.value.width
                for run in re.finditer("x+", "".join(driven)):
                    bits = take(share.term, run.start(), len(run[0]))
                    home.comb.append(Assignment(net.term, run.start(), bits))
        return drivers

    def _route(self, drivers: dict[Net, Scope]) -> None:
        """Gives each scope the ports that carry a net from its driver to its readers."""
        for scope in self.top.walk():
            timing = [self.clock] * bool(scope.clocked)
            timing += [self.reset] if self.reset and scope.sync else []
            pins = [net for net, _ in self.pins.values()] if scope is self.top else []
            read = nets_in([*operands(scope.comb + scope.clocked), *scope.cell_inputs()])
            for net in (*timing, *pins, *read):
                if (driver := drivers.get(net, scope)) is not scope:
                    for each in scope.path:
                        if each not in driver.path:
                            each.ports[net] = True
                    for each in driver.path:
                        if each not in scope.path:
                            each.ports[net] = False


def nets_in(terms: Iterable[Term]) -> list[Net]:
    seen: dict[Term, None] = {}
    waiting = list(terms)[::-1]
    while waiting:
        if (term := waiting.pop()) not in seen:
            seen[term] = None
            waiting += term.args
    return [term.data for term in seen if term.op == "net"]


def _may_loop(top: Scope) -> bool:
    """Whether some range of a net depends on itself without a register between."""
    wires = {net: each for scope in top.walk() for net, each in settled(scope.comb).items()}
    graph: dict[Term, Sequence[Term]] = {}
    waiting = [piece.value for pieces in wires.values() for piece in pieces]
    while waiting:
        if (term := waiting.pop()) in graph:
            continue
        inner, lsb = (term.args[0], term.data) if term.op == "slice" else (term, 0)
        if inner.op == "net":
            low, stop = min(lsb, inner.width - 1), lsb + term.width
            pieces = wires.get(inner.data, ())
            graph[term] = [p.value for p in pieces if low - p.value.width < p.lsb < stop]
        else:
            graph[term] = term.args
            waiting += term.args
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def _source(fragment: Fragment) -> object:
    """What a fragment was made from, looking through a wrapper such as `ResetInserter`."""
    made = [*(fragment.origins or ())] or [fragment]
    return next((o for o in made if not type(o).__module__.startswith("amaranth.hdl")), made[-1])


def _is_primitive(fragment: Fragment) -> bool:
    return type(fragment) is not Fragment
