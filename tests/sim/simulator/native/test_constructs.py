"""Assertions, refusals, wide words and the C compiler's faults, each on a design of its own."""

from functools import partial

import pytest
from amaranth.hdl import (
    Assert,
    Assume,
    Cat,
    ClockSignal,
    Cover,
    Format,
    Instance,
    IOBufferInstance,
    IOPort,
    Module,
    Mux,
    Print,
    Signal,
    signed,
)
from amaranth.hdl._ast import AnyConst, Initial
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.errors import InputError
from anesim.hdl.replicate import Replicated
from anesim.sim.simulator.design.clocking import elaborate
from anesim.sim.simulator.engines import RtlAssertionError
from anesim.sim.simulator.native import translate
from anesim.sim.simulator.native.blocks import partition
from anesim.sim.simulator.native.gates import find_gates
from anesim.sim.simulator.native.lower import lower
from anesim.sim.simulator.native.netlist import Definition
from anesim.sim.system.engines import open_engine

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")


def design(body, a=8, y=8):
    """A component from `a` to `y`, whose statements `body(m, a, y)` adds."""

    class Design(wiring.Component):
        def __init__(self):
            super().__init__({"a": In(a), "y": Out(y)})

        def elaborate(self, platform):
            m = Module()
            body(m, self.a, self.y)
            return m

    return Design


def comb(statement):
    return lambda m, a, y: m.d.comb.__iadd__(statement(a, y))


def sync(statement):
    return lambda m, a, y: m.d.sync.__iadd__(statement(a, y))


def submodule(make):
    return lambda m, a, y: m.submodules.__iadd__(make(a, y))


def copies(unit, count=8):
    def body(m, a, y):
        m.submodules.array = array = Replicated(unit, count, name="copy")
        m.d.comb += [array.a.eq(a), y.eq(array.y)]

    return design(body, 8 * count, 8 * count)


def wire_loop(m, a, y):
    other = Signal(8)
    m.d.comb += [y.eq(other), other.eq(y)]


def second_clock(m, a, y):
    m.submodules.rows = rows = memory.Memory(shape=8, depth=2, init=[])
    m.d.comb += y.eq(rows.read_port(domain="slow").data)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (sync(lambda a, y: Print(a)), r"translate Print at .*test_constructs.py:\d+"),
        (comb(lambda a, y: Print(a)), "translate Print"),
        (comb(lambda a, y: y.eq(AnyConst(8))), "translate AnyConst or AnySeq"),
        (comb(lambda a, y: y.eq(Initial())), "translate Initial"),
        (submodule(lambda a, y: Instance("pll", i_a=a, o_y=y)), "an Instance of 'pll'"),
        (submodule(lambda a, y: IOBufferInstance(IOPort(8, name="pad"), i=y)), "an I/O buffer"),
        (comb(lambda a, y: y.eq(ClockSignal())), "a clock used as data"),
        (second_clock, "not 'slow'|a second clock domain"),
        (comb(lambda a, y: y.eq(y + a)), r"combinational loop at .*test_constructs.py:\d+"),
        (wire_loop, "combinational loop"),
    ],
)
def test_a_construct_is_refused_by_name(body, message):
    with pytest.raises(InputError, match=message):
        translate(design(body)())


def test_a_word_may_depend_on_itself_if_no_bit_does():
    with open_engine("native", design(comb(lambda a, y: y.eq(a | y.shift_left(1))))) as engine:
        engine.set("a", 0b100)
        assert engine.get("y") == 0b1111_1100


@pytest.mark.filterwarnings("ignore:output y of Design")  # which only a first build repeats
def test_copies_without_a_register_are_compiled_one_by_one_with_a_warning():
    inverters = copies(design(comb(lambda a, y: y.eq(~a))), 4)
    with pytest.warns(UserWarning, match="output y of Design depends on an input"):
        translate(inverters())
    with open_engine("native", inverters, watch=["array.copy2.y"]) as engine:
        engine.set("a", 0x0102_0304)
        assert (engine.get("y"), engine.get("array.copy2.y")) == (0xFEFD_FCFB, 0xFD)


def test_an_assertion_holds_in_each_copy():
    unit = design(sync(lambda a, y: [y.eq(a), Assert(y != 7, Format("y is {}", y))]))
    with open_engine("native", copies(unit)) as engine:
        engine.step(20)  # long enough for every block to fall asleep
        engine.set("a", 7 << 8 * 5)
        with pytest.raises(RtlAssertionError, match=r"^cycle 21: Assertion violated: y is 7$"):
            engine.step(5)


def checked(m, a, y):
    small = Signal(signed(4))
    m.d.comb += small.eq(-2)
    m.d.sync += Cover(a == 0)
    with m.If(a[0]):
        m.d.sync += Assert(~a[1], Format("{} {:x} {}", small, a[:8], a))
    m.d.sync += Assert(a != 4, '100%s "quoted" \\n */ ??/ µ')
    m.d.sync += Assume(a != 8, "eight")
    m.d.comb += Assert(a != 16)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1 << 64 | 0x23, "Assertion violated: -2 0x23 0x10000000000000023$"),
        (4, r'Assertion violated: 100%s "quoted" \\n \*/ \?\?/ µ$'),
        (8, "Assumption violated: eight$"),
        (16, r"Assertion violated at .*test_constructs.py:\d+$"),
    ],
)
def test_a_failed_check_shows_its_message(value, message):
    with open_engine("native", design(checked, a=70)) as engine:
        engine.set("a", 2)  # fails the first assertion, but not its condition
        engine.step(3)
        engine.set("a", value)
        with pytest.raises(RtlAssertionError, match=f"^cycle 3: {message}"):
            engine.step()


def test_names_do_not_become_c():
    def body(m, a, y):
        m.submodules["*/ #error"] = inner = Module()
        odd = Signal(8, name='int;"*/\\')
        inner.d.sync += odd.eq(a + 1)
        m.d.comb += y.eq(odd)

    with open_engine("native", design(body), watch=["*"]) as engine:
        engine.set("a", 4)
        engine.step()
        assert engine.get("y") == 5


def test_wide_registers_swap_and_pass_through_a_memory():
    """Wide words are copied a vector at a time, which must not let one overtake another."""

    def body(m, a, y):
        m.submodules.rows = rows = memory.Memory(shape=600, depth=2, init=[])
        write, read = rows.write_port(), rows.read_port()
        first, second = Signal(600, init=1 << 599), Signal(600, init=3)
        m.d.sync += [first.eq(second), second.eq(first), write.addr.eq(~write.addr)]
        m.d.comb += [write.en.eq(a[0]), write.data.eq(a), read.addr.eq(write.addr)]
        m.d.comb += [read.en.eq(a[1]), y.eq(read.data ^ first)]

    wide = design(body, 600, 600)
    with open_engine("native", wide) as native, open_engine("amaranth", wide) as amaranth:
        for cycle in range(40):
            for engine in native, amaranth:
                engine.set("a", pow(3, 500 + cycle // 3, 1 << 600) >> 1)
                engine.step()
            assert native.get("y") == amaranth.get("y")


def gated(m, a, y):
    """Bit 8 of `a` lets a long sum of its low byte through to `y`, two cycles later."""
    m.submodules.inputs = inputs = Module()
    byte, enable = Signal(8), Signal()
    inputs.d.sync += [byte.eq(a), enable.eq(a[8])]
    with m.If(enable):
        m.d.sync += y.eq(sum(byte * byte >> shift for shift in range(12)))


def test_a_change_behind_a_shut_gate_is_seen_when_it_opens():
    circuit = design(gated, a=9)
    top = lower(Definition(component := circuit(), *elaborate(component, None)))
    assert any(find_gates(top, block) for block in partition(top))
    with open_engine("native", circuit) as engine:
        for a, seen in (3, 0), (256 | 3, 3), (256 | 5, 5), (6, 5), (7, 5), (256 | 7, 7):
            engine.set("a", a)
            engine.step(5)  # long enough to fall asleep
            assert engine.get("y") == sum(seen * seen >> shift for shift in range(12))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "the native engine needs a C compiler"),
        ("cc --no-such-flag", r"^the C compiler \(cc\) failed: .*no-such-flag[^\n]*$"),
        ("cc '", "CC is not a command"),
    ],
)
def test_a_bad_compiler_is_named(command, message, monkeypatch):
    monkeypatch.setenv("CC", command)
    with pytest.raises(InputError, match=message):
        open_engine("native", design(sync(lambda a, y: y.eq(a))))


def test_a_wide_shift_by_a_signal_that_is_always_zero_moves_nothing():
    shifted = design(comb(lambda a, y: y.eq(a << Cat(0, 0))), a=100, y=100)
    with open_engine("native", shifted) as engine:
        engine.set("a", 1 << 98 | 5)
        assert engine.get("y") == 1 << 98 | 5


class Narrow(wiring.Component):
    """All that differs between its copies fits 16 bits, but an output does not."""

    x: In(8)
    y: Out(8)
    wide: Out(24)

    def elaborate(self, platform):
        m = Module()
        flag = Signal()
        m.d.sync += [flag.eq(flag | (self.x == 255)), self.y.eq(Mux(flag, ~self.x, self.x))]
        m.d.comb += self.wide.eq(0xABCDEF)
        return m


def narrow_copies(m, a, y):
    m.submodules.copies = copies = Replicated(Narrow, 5, name="copy")
    m.d.comb += [copies.x.eq(a.replicate(5)), y.eq(Cat(copies.y[2], copies.y[3], copies.wide[4]))]


def test_narrow_vectors_keep_a_wide_output_and_take_a_deposit_of_one_bit():
    with open_engine("native", design(narrow_copies, y=40)) as engine:
        engine.set("a", 0x12)
        for flag, low in (1, 0x12ED), (0, 0x1212):
            engine.deposit("copies.copy2.flag", flag)
            engine.step()
            assert engine.get("y") == 0xABCDEF << 16 | low


class AnyBit(wiring.Component):
    x: In(512)
    y: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.y.eq(self.x.any())
        return m


def test_a_copy_wakes_when_a_wide_input_falls_back_to_its_default():
    def body(m, a, y):
        m.submodules.copies = copies = Replicated(AnyBit, 2, name="copy", shared=["x"])
        with m.If(a[-1]):
            m.d.comb += copies.x.eq(a[:-1])
        m.d.comb += y.eq(copies.y[0])

    with open_engine("native", design(body, a=513, y=1)) as engine:
        for enable in 1, 1, 1, 0, 0, 1:
            engine.set("a", enable << 512 | 1 << 100)
            engine.step()
            assert engine.get("y") == enable


def many_counters(counts):
    """64 copies, which add their own input whenever `counts(m, shared input)` holds."""

    class Counter(wiring.Component):
        modes: In(512)
        x: In(8)
        y: Out(8)

        def elaborate(self, platform):
            m = Module()
            with m.If(counts(m, self.modes)):
                m.d.sync += self.y.eq(self.y + self.x)
            return m

    def body(m, a, y):
        m.submodules.copies = copies = Replicated(Counter, 64, name="copy", shared=["modes"])
        m.d.comb += [copies.modes.eq(a), copies.x.eq(a[-8:].replicate(64)), y.eq(copies.y[3])]

    return design(body, a=512)


def test_a_mode_of_a_long_loop_may_be_selected_from_a_wide_value():
    def counts(m, modes):
        return modes.word_select(modes[:2], 128)[72] | modes.bit_select(modes[2:11], 1)

    with open_engine("native", many_counters(counts)) as engine:
        for selectors, total in (1, 1), (2, 1), (200 << 2, 2), (201 << 2, 2):
            engine.set("a", 1 << 504 | 1 << 200 | selectors)
            engine.step()
            assert engine.get("y") == total


def test_the_logic_of_a_mode_is_spelt_out_once():
    def checksum_is_zero(steps, m, modes):
        value = modes[:16]
        for _ in range(steps):
            value, before = Signal(16), value
            m.d.comb += value.eq(Mux(before[0], before >> 1 ^ 0xA001, before >> 1))
        return value == 0

    short, long = (translate(many_counters(partial(checksum_is_zero, n))()) for n in (4, 10))
    assert len(long.source) < 1.2 * len(short.source)
