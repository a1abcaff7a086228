"""Steps the processes that Amaranth's simulator compiles, and leaves out the idle ones.

`Simulator` wants to own its caller as a coroutine, looks at every process in every delta cycle, and
runs every clocked one at every edge. This loop has its semantics, for one clock. A process whose
signals are as they were when it last ran would do nothing, so it does not run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from types import FunctionType
from typing import Any

from amaranth.hdl import Fragment, Module, Value
from amaranth.hdl._mem import MemoryInstance
from amaranth.lib import wiring
from amaranth.sim._pyeval import eval_assign, eval_value
from amaranth.sim._pyrtl import _FragmentCompiler
from amaranth.sim.pysim import _PyEngineState

from ....hdl.replicate import Replicated
from ..design.clocking import elaborate
from ..design.signals import Copies, ports

__all__ = ["Compiled", "Kernel"]

_Process = Callable[[], None]


class _Notes(_PyEngineState):
    """Notes what the process that is being compiled refers to, and what it is sensitive to."""

    def __init__(self) -> None:
        super().__init__()
        self.used: set[int] = set()
        self.sensed: set[int] = set()

    def get_signal(self, signal: Any) -> int:
        self.used.add(slot := super().get_signal(signal))
        return slot

    def get_memory(self, memory: Any) -> int:
        self.used.add(slot := super().get_memory(memory))
        return slot

    def add_signal_waker(self, signal: Any, waker: Any) -> None:
        self.sensed.add(super().get_signal(signal))

    def add_memory_waker(self, memory: Any, waker: Any) -> None:
        self.sensed.add(super().get_memory(memory))


class Compiled:
    """A component's processes. With `sharing`, each unit that it replicates is compiled once."""

    def __init__(self, component: wiring.Component, *, sharing: bool) -> None:
        self.component = component
        self.units: dict[Replicated, Compiled] = {}
        self.fragment, self.domain = elaborate(component, platform=self if sharing else None)
        self.state = notes = _Notes()
        self.processes: list[tuple[Any, set[int]]] = []  # with the slots that make each run
        clock = notes.get_signal(self.domain.clk)
        for part in _parts(self.fragment.prepare().fragment):
            notes.used, notes.sensed = set(), set()
            for process in _FragmentCompiler(notes)(part):
                ignored = {clock} if isinstance(part, MemoryInstance) else set()
                slots = notes.sensed - ignored if process.is_comb else notes.used
                self.processes.append((process, slots))

    def replicate(self, array: Replicated) -> Module:
        self.units[array] = Compiled(array.unit, sharing=True)
        return Module()

    def all_units(self) -> dict[Replicated, "Compiled"]:
        inner = (each.all_units().items() for each in self.units.values())
        return self.units | {array: unit for items in inner for array, unit in items}


class Kernel:
    def __init__(self, top: Compiled) -> None:
        self._pending: set[Any] = set()
        self._states: dict[Copies, _PyEngineState] = {}
        # By the signal or memory whose change they must answer: at once, or at the next edge.
        self._combinational: defaultdict[Any, list[_Process]] = defaultdict(list)
        self._clocked: defaultdict[Any, list[_Process]] = defaultdict(list)
        self._unsettled: set[_Process] = set()
        self._due: set[_Process] = set()
        self._printers: list[_Process] = []  # they act in every cycle
        self._clock = top.domain.clk
        self._add(top, ())

    def get(self, value: Value, copies: Copies = ()) -> int:
        return eval_value(self._states[copies], value)

    def set(self, target: Value, bits: int, copies: Copies = ()) -> None:
        eval_assign(self._states[copies], target, bits)

    def tick(self) -> None:
        """One rising edge. A failed assertion raises `AssertionError`."""
        self.settle()
        self.set(self._clock, 1)
        self._commit()
        for process in self._due.union(self._printers):
            process()
        self._due.clear()
        self.settle()
        self.set(self._clock, 0)

    def settle(self) -> None:
        self._commit()
        while self._unsettled:
            for process in self._unsettled:
                process()
            self._unsettled.clear()
            self._commit()

    def _commit(self) -> None:
        for changed in self._pending:
            if changed.commit():
                self._unsettled.update(self._combinational.get(changed, ()))
                self._due.update(self._clocked.get(changed, ()))
        self._pending.clear()

    def _add(self, unit: Compiled, copies: Copies) -> _PyEngineState:
        """Gives one copy of a unit its own signals and memories, and the processes over them."""
        state = self._states[copies] = _PyEngineState()
        state.pending = self._pending
        for slot in unit.state.slots:
            if hasattr(slot, "memory"):
                state.get_memory(slot.memory)
            else:
                state.get_signal(slot.signal)
        for process, slots in unit.processes:
            code, names = process.run.__code__, process.run.__globals__
            run = FunctionType(code, names | {"slots": state.slots})
            self._schedule(run, (state.slots[at] for at in slots), clocked=not process.is_comb)
            self._printers += [run] * (not process.is_comb and "print" in code.co_names)

        for array, inner in unit.units.items():
            outside = {name: signal for name, signal, _ in ports(array)}
            pins = [(unit.domain.rst, inner.domain.rst, True, True)]
            pins += [
                (outside[name], signal, is_input, name in array.shared)
                for name, signal, is_input in ports(inner.component)
            ]
            for number in range(array.count):
                child = self._add(inner, (*copies, (array, number)))
                for outer, own, is_input, shared in pins:
                    whole = state.slots[state.get_signal(outer)]
                    part = child.slots[child.get_signal(own)]
                    low = 0 if shared else number * len(own)
                    wire = partial(_carry_in if is_input else _carry_out, whole, part, low)
                    self._schedule(wire, [whole if is_input else part], clocked=False)
        return state

    def _schedule(self, process: _Process, sources: Iterable[Any], *, clocked: bool) -> None:
        (self._due if clocked else self._unsettled).add(process)
        for source in sources:
            (self._clocked if clocked else self._combinational)[source].append(process)


def _carry_in(whole: Any, part: Any, low: int) -> None:
    signal = part.signal
    sign = signal._signed << signal._width >> 1
    part.update((whole.curr >> low & (1 << signal._width) - 1 ^ sign) - sign)


def _carry_out(whole: Any, part: Any, low: int) -> None:
    whole.update(part.curr << low, (1 << len(part.signal)) - 1 << low)


def _parts(fragment: Fragment) -> Iterator[Fragment]:
    """Each memory, and the statements of each module in each domain, as a fragment of its own."""
    if isinstance(fragment, MemoryInstance):
        for port in fragment._read_ports:  # the netlist and the Verilog do not reset their data
            for signal in port._data._lhs_signals():
                signal._reset_less = True
        yield fragment
    for name, statements in fragment.statements.items():
        part = copy(fragment)
        part.statements, part.subfragments = {name: statements}, []
        yield part
    for child, _, _ in fragment.subfragments:
        yield from _parts(child)
