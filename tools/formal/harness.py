"""What every proof is built on."""

from typing import Any, TypeVar

from amaranth.back import rtlil
from amaranth.hdl import Assert, Assume, ClockDomain, Cover, Fragment, Module, Signal, Value
from amaranth.lib import wiring

from anesim.sim.simulator.design.signals import ports, select

__all__ = ["Harness"]

Block = TypeVar("Block", bound=wiring.Component)


class Harness:
    """Blocks from `hdl/`, unchanged, and statements about them.

    The solver chooses every input that the harness leaves undriven, anew in each cycle. A statement
    inside `with m.If(...)` holds only under that condition. One harness serves one run of the
    solver: for the `lemma` of that number, from 1, or with None for the covers.
    """

    def __init__(self, lemma: int | None) -> None:
        self._target = lemma
        self._covering = lemma is None
        self.lemmas = 1
        self.m = Module()
        self.m.domains.sync = sync = ClockDomain(reset_less=True)
        self._ports: list[Signal] = [sync.clk]
        self._inside: dict[str, Signal] = {}

    def add(self, name: str, block: Block) -> Block:
        self.m.submodules[name] = fragment = Fragment.get(block, None)
        self._ports += [signal for _, signal, is_input in ports(block) if is_input]
        visible = select(block, fragment, ["*"], reset=Signal())
        self._inside |= {f"{name}.{slot.name}": slot.signal for slot in visible.slots}
        return block

    def inside(self, path: str) -> Signal:
        """A block's own signal, by its name in waveforms. Induction needs invariants on these."""
        return self._inside[path]

    def past(self, value: Any) -> Any:
        """`value` one cycle ago; zero in the first cycle."""
        bits = Value.cast(value)
        held = Signal(bits.shape(), name="past")
        self.m.d.sync += held.eq(bits)
        return held if isinstance(value, Value) else value.shape()(held)

    def constant(self, name: str, shape: Any) -> Signal:
        """A value that the solver chooses once."""
        chosen = Signal(shape, name=name)
        self._ports.append(chosen)
        previous, started = self.past(chosen), self.past(Value.cast(1))
        self.assume(~started | (chosen == previous))
        return chosen

    def assume(self, condition: Any) -> None:
        self.m.d.comb += Assume(condition, src_loc_at=1)

    def prove(self, condition: Any) -> None:
        if self._target == self.lemmas:
            self.m.d.comb += Assert(condition, src_loc_at=1)
        elif self._target is not None and self._target > self.lemmas:
            self.m.d.comb += Assume(condition, src_loc_at=1)

    def next_lemma(self) -> None:
        """Proves what follows in a run of its own, which may rely on everything before it."""
        self.lemmas += 1

    def steer(self, condition: Any) -> None:
        """Narrows the search for the covers. The proof does not assume it."""
        if self._covering:
            self.m.d.comb += Assume(condition, src_loc_at=1)

    def cover(self, condition: Any) -> None:
        """Demands a trace that reaches `condition`, so that the proof is not an empty one."""
        if self._covering:
            self.m.d.comb += Cover(condition, src_loc_at=1)

    def rtlil(self) -> str:
        return rtlil.convert(self.m, ports=self._ports)
