"""Listing, following and overwriting what is inside a design."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.doc import Doc
from anesim.hdl.errors import InputError
from anesim.hdl.replicate import Replicated
from anesim.sim.simulator.engines import Snapshot, Trigger, While
from anesim.sim.simulator.engines.amaranth import AmaranthEngine
from anesim.sim.simulator.engines.native import NativeEngine
from anesim.sim.simulator.engines.verilator import VerilatorEngine
from anesim.sim.system.engines import list_signals, open_engine
from anesim.testbench import Trace

BOTH = pytest.mark.parametrize("name", ["native", "amaranth"])


class Pair(data.Struct):
    low: Doc(4, "the units")
    high: 4


class Cell(wiring.Component):
    """Adds up what it is given. `total` is the sum so far."""

    amount: In(Doc(8, "added in each cycle"))
    total: Out(8)

    def elaborate(self, platform):
        m = Module()
        age = Signal(Doc(8, "cycles since the reset"))
        m.d.sync += [self.total.eq(self.total + self.amount), age.eq(age + 1)]
        return m


class Row(wiring.Component):
    address: In(2)
    word: Out(70)
    total: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.submodules.cells = cells = Replicated(Cell, 4, name="cell")
        m.submodules.words = words = memory.Memory(shape=70, depth=3, init=[])
        read = words.read_port()
        m.d.comb += [read.addr.eq(self.address), self.word.eq(read.data)]
        m.d.comb += self.total.eq(sum(cells.total))
        return m


class Board(wiring.Component):
    word: Out(70)
    total: Out(8)
    pair: Out(Pair)
    slow: Out(4)

    def elaborate(self, platform):
        m = Module()
        m.submodules.rows = rows = Replicated(Row, 5, name="row", shared=["address"])
        count = Signal(8)
        m.d.sync += [count.eq(count + 1), self.pair.high.eq(self.pair.high), self.pair.low.eq(3)]
        m.d.comb += [rows.address.eq(2), self.word.eq(rows.word[3]), self.total.eq(rows.total[3])]
        m.d.comb += self.slow.eq(count[2:])
        return m


@pytest.mark.parametrize(
    "start", [NativeEngine, AmaranthEngine, partial(AmaranthEngine, sharing=True)]
)
def test_a_design_carries_on_from_a_deposit(start):
    with start(Board, watch=["rows.row3.cells.cell1.total"]) as engine:
        engine.step(5)  # so that whatever is idle sleeps
        engine.deposit("rows.row3.cells.cell1.total", 42)
        engine.deposit("rows.row2.cells.cell1.total", 7)
        engine.deposit("rows.row3.words", 1 << 69 | 5, row=2)
        engine.deposit("pair.high", 9)
        seen = "rows.row3.cells.cell1.total", "total", "word", "pair"
        assert [engine.get(each) for each in seen] == [42, 42, 0, 0x93]
        engine.step()
        assert [engine.get(each) for each in seen] == [42, 42, 1 << 69 | 5, 0x93]


def test_a_deposit_is_refused_by_name():
    with open_engine("native", Board) as engine:
        for name, value, row, message in [
            ("slow", 1, None, "slow is neither a register nor a memory"),
            ("cuont", 1, None, "did you mean 'count'"),
            ("count", 256, None, "256 does not fit the 8 bits of count"),
            ("count", 1, 0, "count is a register, and has no rows"),
            ("rows.row0.words", 1, 3, "give a row from 0 to 2"),
            ("rows.row0.cells.cell0.age", 1, None, "keeps one rows.row0.cells.cell0.age for all"),
        ]:
            with pytest.raises(InputError, match=message):
                engine.deposit(name, value, row=row)


@BOTH
def test_a_listener_hears_each_change_once_and_a_window_follows_a_signal(name, tmp_path):
    heard = []
    with open_engine(name, Board, watch=["count"]) as engine:
        engine.listen(["slow", "pair.low"], lambda *change: heard.append(change))
        engine.trace(tmp_path / "a.vcd", ["count"], window=While("slow", range(1, 3)))
        engine.step(6)
        engine.step(74)
    assert heard == [(0, 0, 0), (1, 0, 3), *((4 * n, n % 16, 3) for n in range(1, 20))]
    assert Trace(tmp_path / "a.vcd").cycles == range(4, 12)


@BOTH
def test_a_call_comes_at_its_cycle_and_may_ask_for_another(name):
    seen = []
    with open_engine(name, Board, watch=["count"]) as engine:

        def sample():
            seen.append(engine.get("count"))
            engine.call_at(2 * engine.cycle, sample)

        engine.call_at(3, sample)
        engine.step(30)
    assert seen == [3, 6, 12, 24]


def test_a_waveform_named_fst_is_fst(tmp_path, monkeypatch):
    with open_engine("amaranth", Cell) as engine:
        engine.trace(tmp_path / "a.fst")
        engine.set("amount", 3)
        engine.step(4)
    assert b"$enddefinitions" not in (tmp_path / "a.fst").read_bytes()
    assert Trace(tmp_path / "a.fst")["total"].at(4) == 12

    monkeypatch.setenv("PATH", "")
    with open_engine("amaranth", Cell) as engine, pytest.raises(InputError, match="vcd2fst"):
        engine.trace(tmp_path / "b.fst")
    assert not (tmp_path / "b.fst").exists()


def test_the_listing_has_widths_kinds_and_meanings():
    def listed(glob, **options):
        return [entry[:4] for entry in list_signals(Board).find(glob, **options)]

    cell = "rows.row0.cells.cell0"
    assert listed("*.cell[0-9].*", every_copy=False) == [
        (f"{cell}.amount", 8, "input", "added in each cycle"),
        (f"{cell}.total", 8, "register", "`total` is the sum so far."),
        (f"{cell}.age", 8, "register", "cycles since the reset"),
    ]
    assert len(listed("*.age")) == 20
    assert listed("pair.low") == [("pair.low", 4, "register", "the units")]
    assert listed("rows.row4.words") == [("rows.row4.words", 70, "memory", "")]


@pytest.mark.slow
def test_verilator_runs_on_two_threads(monkeypatch):
    monkeypatch.setattr(VerilatorEngine, "threads", 2)
    with open_engine("verilator", Board) as engine:
        engine.step(9)
        assert engine.get("slow") == 2


class OwnNames(wiring.Component):
    clk: In(1)
    rst: In(1)
    ticks: Out(8)
    cycles: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += [self.ticks.eq(self.ticks + self.clk), self.cycles.eq(self.cycles + 1)]
        with m.If(self.rst):
            m.d.sync += self.ticks.eq(0)
        return m


@pytest.mark.parametrize(
    "name", ["native", "amaranth", pytest.param("verilator", marks=pytest.mark.slow)]
)
def test_ports_named_clk_and_rst_are_the_designs_own(name):
    with open_engine(name, OwnNames) as engine:
        engine.set("clk", 1)
        engine.step(3)
        assert (engine.get("ticks"), engine.get("cycles")) == (3, 3)
        engine.set("rst", 1)
        engine.step()
        assert (engine.get("ticks"), engine.get("cycles")) == (0, 4)
        engine.reset()
        assert engine.get("cycles") == 0
        if name == "verilator":
            with pytest.raises(InputError, match="verilator engine cannot deposit into ticks"):
                engine.deposit("ticks", 1)


class Ledger(wiring.Component):
    pair: In(Pair)

    def elaborate(self, platform):
        m = Module()
        m.submodules.pairs = pairs = memory.Memory(shape=Pair, depth=3, init=[{"high": 7}])
        write = pairs.write_port()
        m.d.comb += [write.addr.eq(2), write.data.eq(self.pair), write.en.eq(1)]
        return m


class Ledgers(wiring.Component):
    pairs: In(data.ArrayLayout(Pair, 4))

    def elaborate(self, platform):
        m = Module()
        m.submodules.all = ledgers = Replicated(Ledger, 4, name="ledger")
        m.d.comb += ledgers.pair.eq(self.pairs)
        return m


def test_a_memory_is_watched_row_by_row_if_a_glob_names_it(rtl_engine, tmp_path):
    watch = ["all.ledger0", "*.ledger1.pairs", "all.ledger3.pairs.2.low"]
    with open_engine(rtl_engine, Ledgers, watch=watch) as engine:
        rows = {name.removeprefix("all.") for name in engine.probes if ".pairs." in name}
        fields = [f"ledger1.pairs.{row}{field}" for row in "012" for field in ("", ".low", ".high")]
        assert rows == {*fields, "ledger3.pairs.2.low"}
        engine.trace(tmp_path / "a.vcd")
        engine.set("pairs", 0x12345678)
        engine.step()
        assert [engine.get(f"all.ledger1.pairs.{row}") for row in range(3)] == [0x70, 0, 0x56]
    assert list(Trace(tmp_path / "a.vcd")["all.ledger3.pairs.2.low"].values) == [0, 2]


@BOTH
def test_a_force_holds_until_it_is_released(name):
    cell = "rows.row3.cells.cell1.total"
    with open_engine(name, Board, watch=["count", "rows.row3.words"]) as engine:
        for forced, value in {"count": 8, "pair.low": 9, cell: 5, "rows.row3.words.2": 6}.items():
            engine.force(forced, value)
        assert not engine.run_until("count", 9, budget=3)
        seen = "slow", "pair", "total", "word", "rows.row3.words.2"
        assert [engine.get(each) for each in seen] == [2, 9, 5, 6, 6]
        with pytest.raises(InputError, match="holds no force"):
            engine.snapshot()
        engine.release("count")
        assert engine.run_until("count", 10, budget=3) and engine.cycle == 5
        with pytest.raises(InputError, match="count is not forced"):
            engine.release("count")


def test_an_input_is_forced_on_every_engine(rtl_engine):
    with open_engine(rtl_engine, Cell) as engine:
        engine.force("amount", 2)
        engine.set("amount", 5)
        engine.step()
        engine.release("amount")
        engine.step()
        assert engine.get("total") == 7


def test_only_amaranth_forces_a_wire():
    amount = "rows.row3.cells.cell1.amount"
    for engine in AmaranthEngine(Board), AmaranthEngine(Board, sharing=True):
        engine.force("slow", 9)
        engine.force(amount, 2)
        engine.step(8)
        assert (engine.get("slow"), engine.get("total")) == (9, 16)
        engine.release("slow")
        engine.release(amount)
        assert engine.get("slow") == 2
        engine.step(2)
        assert engine.get("total") == 16
    with open_engine("native", Board) as engine, pytest.raises(InputError, match="slow is a wire"):
        engine.force("slow", 9)


def test_a_trigger_writes_the_cycles_round_its_first_time(rtl_engine, tmp_path):
    trigger = Trigger({"total": 10, "amount": 2}, before=30, after=2)
    with open_engine(rtl_engine, Cell) as engine:
        engine.trace(tmp_path / "a.vcd", ["total"], window=trigger)
        engine.set("amount", 1)
        engine.step(5000)  # `total` is 10 many times
        engine.set("amount", 2)
        engine.step(900)
    trace = Trace(tmp_path / "a.vcd")
    assert (trigger.cycle, trace.cycles) == (5065, range(5035, 5068))
    trace.assert_sequence(trace["total"], [(10 + 2 * k) % 256 for k in range(-30, 3)])


@BOTH
def test_a_trigger_that_never_holds_leaves_the_last_cycles(name, tmp_path):
    with pytest.warns(UserWarning, match="amount=1 never held"), open_engine(name, Cell) as engine:
        engine.trace(tmp_path / "a.vcd", window=Trigger({"amount": 1}, before=3, after=3))
        engine.step(100)
    assert Trace(tmp_path / "a.vcd").cycles == range(94, 101)


@BOTH
def test_a_snapshot_restores_everything_in_any_engine_of_its_build(name, tmp_path):
    with open_engine(name, Board) as engine:
        engine.deposit("rows.row3.words", 1 << 69, row=2)
        engine.memory.write(5 << 20, b"kept")
        engine.step(9)
        engine.set("rst", 1)
        engine.snapshot().save(tmp_path / "nine")
    with open_engine(name, Board, watch=["count"]) as engine:
        engine.memory.write((5 << 20) + 4, b"lost")
        engine.step(30)
        engine.restore(Snapshot.load(tmp_path / "nine"))
        assert (engine.cycle, engine.get("count"), engine.get("word")) == (9, 9, 1 << 69)
        assert engine.memory.read(5 << 20, 8) == b"kept" + bytes(4)
        engine.set("rst", 0)
        engine.step(3)
        assert engine.get("count") == 12


@BOTH
def test_a_foreign_or_damaged_snapshot_is_refused(name, tmp_path):
    with open_engine(name, Cell) as cell, open_engine(name, Board) as board:
        cell.memory.write(0, b"data")
        snapshot, path = cell.snapshot(), tmp_path / "a"
        with pytest.raises(InputError, match="from another build"):
            board.restore(snapshot)
        with pytest.raises(InputError, match="from another engine, 'vcs'"):
            cell.restore(replace(snapshot, build="vcs 1"))
        with pytest.raises(InputError, match="damaged"):
            cell.restore(replace(snapshot, state=b"[]"))
    snapshot.save(path)
    whole, sound = path.read_bytes(), Snapshot.load(path)
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            with suppress(InputError):  # some bytes, such as the archive's dates, mean nothing
                assert Snapshot.load(path) == sound


@pytest.mark.slow
def test_a_snapshot_of_amaranth_is_the_same_in_every_process():
    script = f"""import runpy
names = runpy.run_path({__file__!r})
snapshot = names["AmaranthEngine"](names["Board"], sharing=True).snapshot()
print(snapshot.build, snapshot.state)"""
    runs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "123")
    assert len({subprocess.check_output([sys.executable, "-c", script], env=e) for e in runs}) == 1
