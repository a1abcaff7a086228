"""Steps the processes that Amaranth's simulator compiles, and leaves out the idle ones.

`Simulator` wants to own its caller as a coroutine, looks at every process in every delta cycle, and
runs every clocked one at every edge. This loop has its semantics, for one clock. A process whose
signals are as they were when it last ran would do nothing, so it does not run.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from types import FunctionType
from typing import Any

from amaranth.hdl import Const, Fragment, Module, Signal, Value
from amaranth.lib import wiring

from ....hdl.replicate import Replicated
from ..design.clocking import elaborate
from ..design.internals import (
    EngineState,
    FragmentCompiler,
    MemoryInstance,
    eval_assign,
    eval_value,
    exempt_from_reset,
    read_signals,
)
from ..design.signals import Copies, ports

__all__ = ["Compiled", "Kernel"]

_Process = Callable[[], None]


class _Notes(EngineState):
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
        self._parts = list(_parts(self.fragment.prepare().fragment))
        for part in self._parts:
            notes.used, notes.sensed = set(), set()
            for process in FragmentCompiler(notes)(part):
                ignored = {clock} if isinstance(part, MemoryInstance) else set()
                slots = notes.sensed - ignored if process.is_comb else notes.used
                self.processes.append((process, slots))

    def replicate(self, array: Replicated) -> Module:
        self.units[array] = Compiled(array.unit, sharing=True)
        return Module()

    def digest(self) -> str:
        """A hash of its logic, which is the same in every process."""
        slots = [slot.signal for slot in self.state.slots if hasattr(slot, "signal")]
        shapes = [(s.name, s.shape(), s.init) for s in sorted(slots, key=lambda s: s.duid)]
        units = [(array.count, unit.digest()) for array, unit in self.units.items()]
        logic = [part.statements for part in self._parts]
        return hashlib.sha256(repr([shapes, units, logic]).encode()).hexdigest()[:32]

    def all_units(self) -> dict[Replicated, "Compiled"]:
        inner = (each.all_units().items() for each in self.units.values())
        return self.units | {array: unit for items in inner for array, unit in items}


class Kernel:
    def __init__(self, top: Compiled) -> None:
        self._pending: set[Any] = set()
        self._states: dict[Copies, EngineState] = {}
        # By the signal or memory whose change they must answer: at once, or at the next edge.
        self._combinational: defaultdict[Any, list[_Process]] = defaultdict(list)
        self._clocked: defaultdict[Any, list[_Process]] = defaultdict(list)
        self._unsettled: set[_Process] = set()
        self._due: set[_Process] = set()
        self._printers: list[_Process] = []  # they act in every cycle
        self._constant: list[_Process] = []  # they read nothing
        self._clock = top.domain.clk
        self._pinned: dict[Any, tuple[int, int]] = {}  # the mask and the bits of forced wires
        state = self._add(top, ())
        for signal in top.domain.rst, *(signal for _, signal, _ in ports(top.component)):
            state.get_signal(signal)
        # Not those that `get` may add later, which no process knows and so never change.
        self._known = [(state, len(state.slots)) for state in self._states.values()]

    def get(self, value: Value, copies: Copies = ()) -> int:
        return eval_value(self._states[copies], value)

    def set(self, target: Value, bits: int, copies: Copies = ()) -> None:
        eval_assign(self._states[copies], target, bits)

    def reader(self, signal: Signal, copies: Copies) -> Callable[[], int]:
        """A quick `get` for one signal."""
        state = self._states[copies]
        return partial(getattr, state.slots[state.get_signal(signal)], "curr")

    def pin(self, signal: Signal, copies: Copies, mask: int, bits: int | None) -> None:
        """Holds some bits of a wire, whatever drives it. None lets them go."""
        state = self._states[copies]
        slot = state.slots[state.get_signal(signal)]
        if signal.shape().signed and mask >> len(signal) - 1:
            mask |= -1 << len(signal)
        held, old = self._pinned.pop(slot, (0, 0))
        if bits is None:
            self._pinned[slot] = held & ~mask, old
            slot.update(signal.init, mask)  # in case nothing drives it
            self._wake_all()
        else:
            self._pinned[slot] = held | mask, old & ~mask | Const(bits, signal.shape()).value & mask

    def save(self) -> list[Any]:
        """The value of every signal and the rows of every memory. The logic must be settled."""
        return [slot.data if hasattr(slot, "memory") else slot.curr for slot in self._slots()]

    def load(self, values: list[Any]) -> None:
        self._commit()
        for slot, value in zip(self._slots(), values, strict=True):
            if hasattr(slot, "memory"):
                slot.data = value
            else:
                slot.curr = slot.next = value
        self._wake_all()

    def _slots(self) -> Iterator[Any]:
        """In an order that, unlike Amaranth's, is the same in every process."""
        for state, count in self._known:
            slots = state.slots[:count]
            yield from (slot for slot in slots if hasattr(slot, "memory"))
            signals = (slot for slot in slots if hasattr(slot, "signal"))
            yield from sorted(signals, key=lambda slot: slot.signal.duid)

    def _wake_all(self) -> None:
        self._unsettled.update(*self._combinational.values(), self._constant)
        self._due.update(*self._clocked.values())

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
        for slot, (mask, bits) in self._pinned.items():
            slot.update(bits, mask)
        for changed in self._pending:
            if changed.commit():
                self._unsettled.update(self._combinational.get(changed, ()))
                self._due.update(self._clocked.get(changed, ()))
        self._pending.clear()

    def _add(self, unit: Compiled, copies: Copies) -> EngineState:
        """Gives one copy of a unit its own signals and memories, and the processes over them."""
        state = self._states[copies] = EngineState()
        state.pending = self._pending
        for slot in unit.state.slots:
            if hasattr(slot, "memory"):
                state.get_memory(slot.memory)
            else:
                state.get_signal(slot.signal)
        for process, slots in unit.processes:
            code, names = process.run.__code__, process.run.__globals__
            run = FunctionType(code, names | {"slots": state.slots})
            self._schedule(run, [state.slots[at] for at in slots], clocked=not process.is_comb)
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
                    mask, sign = (1 << len(own)) - 1, own.shape().signed << len(own) >> 1
                    carry = partial(_carry_in, sign) if is_input else _carry_out
                    wire = partial(carry, whole, part, low, mask)
                    self._schedule(wire, [whole if is_input else part], clocked=False)
        return state

    def _schedule(self, process: _Process, sources: list[Any], *, clocked: bool) -> None:
        (self._due if clocked else self._unsettled).add(process)
        self._constant += [process] * (not clocked and not sources)
        for source in sources:
            (self._clocked if clocked else self._combinational)[source].append(process)


def _carry_in(sign: int, whole: Any, part: Any, low: int, mask: int) -> None:
    part.update((whole.curr >> low & mask ^ sign) - sign)


def _carry_out(whole: Any, part: Any, low: int, mask: int) -> None:
    whole.update(part.curr << low, mask << low)


def _parts(fragment: Fragment) -> Iterator[Fragment]:
    """Each memory, and the statements of each module in each domain, as a fragment of its own."""
    if isinstance(fragment, MemoryInstance):
        for signal, _ in read_signals(fragment):
            exempt_from_reset(signal)  # as in the netlist and the Verilog, but not in `Simulator`
        yield fragment
    for name, statements in fragment.statements.items():
        part = copy(fragment)
        part.statements, part.subfragments = {name: statements}, []
        yield part
    for child, _, _ in fragment.subfragments:
        yield from _parts(child)
