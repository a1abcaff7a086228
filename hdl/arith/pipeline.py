"""Fixed-latency pipelines without backpressure.

Valid bits live outside the replicated elements, so that all the elements of a beat share them.
Data registers have no reset and load only under their stage's valid bit: an idle stage does not
toggle, and a simulator can skip it.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Module, ShapeLike, Signal, Value, signed

from ..doc import Doc
from ..logic import wrap

__all__ = ["EXPONENT", "Addends", "Number", "Pipeline", "valid_chain"]

EXPONENT = signed(9)  # wide enough that no intermediate result overflows or underflows


class Number(NamedTuple):
    """The wires of (-1)^sign * significand * 2^exponent.

    It is *normal* if the significand's top bit is set or the significand is zero. A zero's sign
    and exponent mean nothing.
    """

    sign: Value
    exponent: Value
    significand: Value

    @property
    def width(self) -> int:
        return len(self.significand)


class Addends(NamedTuple):
    """Two numbers on their way into an adder."""

    larger: Number
    smaller: Value  # its significand, negated if the signs differ
    shift: Value  # how many places lower it stands


def valid_chain(m: Module, valid: Value, done: Value, latency: int, *, name: str) -> Value:
    """Delays `valid` to `done`. Bit n of the result tells that stage n holds a beat."""
    loads = Signal(Doc(latency, "a bit for each stage that holds a beat"), name=name)
    later = Signal(Doc(latency - 1, "the same from stage 1 on"), name=f"{name}_later")
    m.d.comb += loads.eq(Cat(valid, later))
    m.d.sync += [later.eq(loads[:-1]), done.eq(loads[-1])]
    return loads


class Pipeline:
    """Builds one stage after another. Signals are named `s<stage>_<name>`.

    One description serves several depths: an `extra_cut` counts only with `short_paths`.
    """

    def __init__(self, m: Module, loads: Value, *, short_paths: bool = False) -> None:
        self.m = m
        self.loads = loads
        self.short_paths = short_paths
        self.stage = 0

    def signal(self, name: str, shape: ShapeLike, *, meaning: str) -> Signal:
        """An undriven signal of the current stage."""
        return Signal(Doc(shape, meaning), name=f"s{self.stage}_{name}")

    def wire(
        self, name: str, value: Value, shape: ShapeLike | None = None, *, meaning: str
    ) -> Signal:
        """Names a value of the current stage, so that it is built only once.

        A `shape` takes the value's low bits.
        """
        wire = self.signal(name, value.shape() if shape is None else shape, meaning=meaning)
        self.m.d.comb += wrap(wire, value)
        return wire

    def cut(self, **values: Value | Number | Addends) -> SimpleNamespace:
        """Ends the stage. Returns the values, by the same names, as the next stage sees them."""
        load = self.loads[self.stage]
        self.stage += 1
        with self.m.If(load):
            return SimpleNamespace(**{k: self._hold(k, v) for k, v in values.items()})

    def cut_if(self, condition: bool, /, **values: Any) -> SimpleNamespace:
        return self.cut(**values) if condition else SimpleNamespace(**values)

    def extra_cut(self, **values: Any) -> SimpleNamespace:
        return self.cut_if(self.short_paths, **values)

    def _hold(self, name: str, value: Value | Number | Addends) -> Any:
        if isinstance(value, Addends):
            return Addends(*(self._hold(f"{name}_{k}", v) for k, v in value._asdict().items()))
        if isinstance(value, Number):
            return Number(
                self._register(f"{name}_sign", value.sign, 1),
                self._register(f"{name}_exponent", value.exponent, EXPONENT),
                self._register(f"{name}_significand", value.significand, value.width),
            )
        return self._register(name, value, value.shape())

    def _register(self, name: str, value: Value, shape: ShapeLike) -> Signal:
        meaning = f"the {name.replace('_', ' ')} that stage {self.stage - 1} gave"
        # Not covered: a stage may come before the first one that gives a state.
        register = Signal(Doc(shape, meaning), name=f"s{self.stage}_{name}", reset_less=True)
        self.m.d.sync += wrap(register, value)
        return register
