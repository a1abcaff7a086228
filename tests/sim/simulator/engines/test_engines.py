"""What every RTL engine must do, on one small design that has a little of everything."""

import os
import random
import signal
import threading
from itertools import product

import pytest
from amaranth.hdl import (
    Assert,
    ClockDomain,
    ClockSignal,
    Format,
    Module,
    ResetInserter,
    Signal,
    signed,
)
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.errors import InputError
from anesim.hdl.fp16 import Float16
from anesim.hdl.replicate import Replicated
from anesim.hdl.sram import Sram
from anesim.sim.simulator.engines import RtlAssertionError, available_engines
from anesim.sim.simulator.engines.compiled import run_tool
from anesim.sim.system.engines import open_engine
from anesim.testbench import Trace


class Command(data.Struct):
    amount: signed(8)
    number: Float16


class Cell(wiring.Component):
    amount: In(signed(8))
    enable: In(1)
    total: Out(signed(16))

    def elaborate(self, platform):
        m = Module()
        following = Signal(signed(16))
        m.d.comb += following.eq(self.total + self.amount)
        with m.If(self.enable):
            m.d.sync += self.total.eq(following)
        return m


class Row(wiring.Component):
    amount: In(signed(8))
    enable: In(3)
    total: Out(signed(16))

    def elaborate(self, platform):
        m = Module()
        m.submodules.cells = cells = Replicated(Cell, 3, name="cell", shared={"amount"})
        m.d.comb += [cells.amount.eq(self.amount), cells.enable.eq(self.enable)]
        m.d.sync += self.total.eq(sum(cells.total))
        return m


class Grid(wiring.Component):
    command: In(Command)
    enable: In(6, init=0b111111)
    nothing: In(0)
    wide: In(100)
    totals: Out(data.ArrayLayout(signed(16), 2))
    doubled: Out(101)
    stored: Out(100)
    count: Out(40)
    # Copies each `source` line to `target`, under `strobe`, two cycles later.
    source: In(26)
    target: In(26)
    strobe: In(64)
    copy: In(1)
    store_read: Out(1)
    store_read_line: Out(26)
    store_read_data: In(512)
    store_write: Out(1)
    store_write_line: Out(26)
    store_write_data: Out(512)
    store_write_strobe: Out(64)

    def elaborate(self, platform):
        m = Module()
        rows = Replicated(Row, 2, name="row", shared={"amount"})
        m.submodules.rows = ResetInserter(Signal())(rows)
        m.submodules.words = words = Sram(width=100, depth=4, granularity=50)
        m.d.comb += [
            rows.amount.eq(self.command.amount),
            rows.enable.eq(self.enable),
            self.totals.eq(rows.total),
            self.doubled.eq(self.wide * 2),
            words.write_enable.eq(self.enable),
            words.write_address.eq(self.count),
            words.write_data.eq(self.wide),
            words.read_enable.eq(self.enable[0]),
            words.read_address.eq(self.command.amount),
            self.stored.eq(words.read_data),
        ]
        m.d.sync += self.count.eq(self.count + 1)
        m.d.sync += Assert(self.wide != 13, Format("wide is {}", self.wide[:8]))
        with m.FSM(name="parity"):
            for state, following in ("EVEN", "ODD"), ("ODD", "EVEN"):
                with m.State(state):
                    m.next = following

        arrived = Signal()
        m.d.sync += [
            self.store_read.eq(self.copy),
            self.store_read_line.eq(self.source),
            arrived.eq(self.store_read),
            self.store_write.eq(arrived),
            self.store_write_line.eq(self.target),
            self.store_write_data.eq(self.store_read_data),
            self.store_write_strobe.eq(self.strobe),
        ]
        return m


WATCH = ["rows.row1.cells.cell2", "*.cell0.following", "parity_state", "words"]


@pytest.fixture
def engine(rtl_engine):
    with open_engine(rtl_engine, Grid, watch=WATCH) as engine:
        yield engine


def test_inputs_take_effect_at_once_and_registers_at_the_edge(engine):
    engine.set("wide", 1 << 99 | 5)
    engine.set("command.amount", -3)
    assert (engine.get("doubled"), engine.get("count"), engine.cycle) == (1 << 100 | 10, 0, 0)
    engine.step(5)
    assert (engine.get("totals.0"), engine.get("count"), engine.cycle) == (-36, 5, 5)


def test_setting_a_field_keeps_the_others(engine):
    engine.set("command.number", 0x3C00)
    engine.set("command.amount", -1)
    assert engine.get("command") == 0x3C00FF
    assert (engine.get("enable"), engine.get("nothing")) == (0b111111, 0)


def test_each_copy_of_a_replicated_unit_shows_its_own_signals(engine):
    engine.set("command.amount", 7)
    engine.set("enable", 0b100_001)
    engine.step(3)
    assert engine.get("rows.row1.cells.cell2.total") == 21
    assert engine.get("rows.row0.cells.cell0.following") == 28
    assert engine.get("rows.row1.cells.cell0.following") == 7


def test_run_until_stops_at_the_value_or_the_budget(engine):
    assert engine.run_until("count", 0, budget=0) and engine.cycle == 0
    assert engine.run_until("count", 1100, budget=1100) and engine.cycle == 1100
    assert not engine.run_until("count", 5, budget=30) and engine.cycle == 1130
    engine.set("command.amount", -1)
    assert engine.run_until("totals.1", -12, budget=30) and engine.cycle == 1135


def test_reset_clears_registers_but_not_memories(engine):
    engine.set("wide", 99)
    engine.step(4)
    engine.set("enable", 0)
    engine.reset()
    assert (engine.get("count"), engine.get("stored"), engine.cycle) == (0, 99, 5)


def test_the_byte_store_serves_lines_under_strobes(engine):
    top = (1 << 26) - 1
    engine.memory.write(0x100040, bytes(range(1, 65)))
    for source, strobe, expected in [
        (0x4001, 1 << 63 | 0b101, b"\1\0\3" + bytes(60) + b"\x40"),
        (0x200000, 1, b"\0\0\3" + bytes(60) + b"\x40"),  # never written, so zero
    ]:
        for name, value in {"source": source, "target": top, "strobe": strobe, "copy": 1}.items():
            engine.set(name, value)
        engine.step()
        engine.set("copy", 0)
        engine.step(3)
        assert engine.memory.read(top * 64, 64) == expected


def test_a_failed_assertion_names_its_cycle(engine):
    engine.step(3)
    engine.set("wide", 13)
    with pytest.raises(RtlAssertionError, match=r"^cycle 3: Assertion violated: wide is 13$"):
        engine.step(10)


def test_a_failed_step_of_a_build_is_one_line():
    complaints = "echo note >&2; echo '%Error: out of memory' >&2; echo more >&2; exit 2"
    with pytest.raises(InputError, match=r"^the build failed: %Error: out of memory$"):
        run_tool("the build", "sh", "-c", complaints)


def test_two_engines_on_one_build_do_not_share_state(rtl_engine, engine):
    engine.step(4)
    with open_engine(rtl_engine, Grid, watch=WATCH) as other:
        other.step()
        assert (engine.get("count"), other.get("count")) == (4, 1)


def test_every_engine_writes_the_same_vcd(rtl_engine, tmp_path):
    for name in "amaranth", rtl_engine:
        stimulus = random.Random(1)
        with open_engine(name, Grid, watch=WATCH) as engine:
            engine.trace(tmp_path / f"{name}.vcd", window=range(3, 150))
            for _ in range(60):
                for port in "command", "enable", "wide":
                    engine.set(port, stimulus.getrandbits(engine.probe(port).width))
                engine.step(stimulus.randrange(1, 6))
    text = (tmp_path / f"{rtl_engine}.vcd").read_text()
    assert text == (tmp_path / "amaranth.vcd").read_text()
    assert "sODD" in text
    trace = Trace(tmp_path / f"{rtl_engine}.vcd")
    trace.assert_sequence(trace["count"], range(3, 150))


def test_ctrl_c_stops_the_run_and_leaves_a_true_vcd(engine, tmp_path):
    engine.trace(tmp_path / "cut.vcd", ["count"])
    engine.step(5)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt), engine:
        engine.step(10**12)
    trace = Trace(tmp_path / "cut.vcd")
    assert len(trace.cycles) >= 5
    trace.assert_never(trace["count"] != trace["cycle"])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda e: e.get("cuont"), "did you mean 'count'"),
        (lambda e: e.get("arrived"), "must be watched"),
        (lambda e: e.set("count", 1), "count is not an input"),
        (lambda e: e.set("enable", 64), "64 does not fit the 6 bits of enable"),
        (lambda e: e.step(-1), "cannot run for -1 cycles"),
        (lambda e: e.trace(os.devnull, ["absent*"]), r"no signal matches 'absent\*'"),
        (lambda e: e.memory.read(0xFFFF_FFFF, 2), "do not fit the 32-bit address space"),
        (lambda e: (e.close(), e.step()), "closed"),
        (lambda e: open_engine(e.name, Grid, watch=["row9"]), "no signal matches 'row9'"),
    ],
)
def test_misuse_is_refused(engine, action, message):
    with pytest.raises(InputError, match=message):
        action(engine)


def test_a_second_clock_is_refused(rtl_engine):
    class TwoClocks(wiring.Component):
        toggle: Out(1)

        def elaborate(self, platform):
            m = Module()
            m.domains.fast = ClockDomain(local=True)
            m.d.fast += self.toggle.eq(~self.toggle)
            return m

    with pytest.raises(InputError, match="not 'fast'"):
        open_engine(rtl_engine, TwoClocks)


class OwnDomain(wiring.Component):
    clock: In(1)
    rst_n: In(1, init=1)
    count: Out(8)

    def __init__(self, wired=True, **options):
        self.wired, self.options = wired, options
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.domains.sync = domain = ClockDomain(**self.options)
        m.d.sync += self.count.eq(self.count + 1)
        if self.wired:
            clock = ~self.clock if self.wired == "inverted" else self.clock
            m.d.comb += [ClockSignal().eq(clock), domain.rst.eq(~self.rst_n)]
        return m


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, [3, 0, 2, 0]),
        ({"wired": False}, [3, 4, 6, 0]),
        ({"wired": False, "reset_less": True}, [3, 4, 6, 7]),
    ],
)
def test_a_design_may_declare_its_own_sync_domain(rtl_engine, options, counts):
    with open_engine(rtl_engine, lambda: OwnDomain(**options), watch=["*"]) as engine:
        seen = []
        for rst_n, cycles in (1, 3), (0, 1), (1, 2):
            engine.set("rst_n", rst_n)
            engine.step(cycles)
            seen.append(engine.get("count"))
        engine.reset()
        assert [*seen, engine.get("count")] == counts


@pytest.mark.parametrize(
    "options", [{"wired": "inverted"}, {"clk_edge": "neg"}, {"async_reset": True}]
)
def test_a_domain_that_the_engines_would_get_wrong_is_refused(options):
    with pytest.raises(InputError, match="the `sync` domain"):
        open_engine("amaranth", lambda: OwnDomain(**options))


def test_a_selection_past_the_top_of_a_signed_value_reads_its_sign(rtl_engine):
    class Selector(wiring.Component):
        value: In(signed(8))
        at: In(4)
        bits: Out(4)
        word: Out(3)

        def elaborate(self, platform):
            m = Module()
            m.d.comb += self.bits.eq(self.value.bit_select(self.at, 4))
            m.d.comb += self.word.eq(self.value.word_select(self.at, 3))
            return m

    with open_engine(rtl_engine, Selector) as engine:
        for value, at in product([-1, -100, 100], range(16)):
            engine.set("value", value)
            engine.set("at", at)
            assert (engine.get("bits"), engine.get("word")) == (
                value >> at & 15,
                value >> 3 * at & 7,
            )


def test_auto_takes_the_fastest_engine_that_has_its_tools(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert available_engines() == ["amaranth"]
    with open_engine("auto", Cell) as engine:
        assert engine.name == "amaranth"
    with pytest.raises(InputError, match="the verilator engine needs Verilator 5"):
        open_engine("verilator", Cell)
    with pytest.raises(InputError, match="unknown RTL engine 'vcs'"):
        open_engine("vcs", Cell)
