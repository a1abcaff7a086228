"""Branches, states and toggles are counted exactly, and measuring changes nothing else."""

import linecache

import pytest
from amaranth.hdl import EnableInserter, Module, ResetInserter, Signal
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl import InputError
from anesim.hdl.replicate import Replicated
from anesim.sim.simulator.coverage.counts import COUNTS_FILE, Counts, Point, Toggles, recording
from anesim.sim.simulator.coverage.engine import CoveredEngine, close_all
from anesim.sim.simulator.coverage.meters import MOST_HITS
from anesim.sim.simulator.engines import catalogue_of


class Colour(enum.Enum, shape=2):
    RED = 0
    GREEN = 1
    BLUE = 2


class Cell(wiring.Component):
    i: In(2)
    o: Out(2)

    def elaborate(self, platform):
        m = Module()
        with m.If(self.i == 3):
            m.d.sync += self.o.eq(self.o + 1)
        return m


class Everything(wiring.Component):
    a: In(1)
    b: In(1)
    cells: In(8)
    ready: Out(1, init=1)
    total: Out(8)

    def elaborate(self, platform):
        m, inner = Module(), Module()
        colour = Signal(Colour)
        wire = Signal(2)
        with inner.If(self.a), inner.If(self.b):
            inner.d.comb += wire.eq(1)
            inner.d.sync += colour.eq(Colour.GREEN)
        with inner.Elif(self.b):
            inner.d.sync += self.ready.eq(0)
        m.submodules.inner = ResetInserter(wire == 2)(EnableInserter(wire != 3)(inner))
        with m.Switch(colour):
            with m.Case(Colour.GREEN, Colour.BLUE):
                m.d.comb += Signal(name="lit").eq(1)
            with m.Default():
                pass
        with m.FSM():
            with m.State("FIRST"):
                m.next = "SECOND"
            with m.State("SECOND"):
                pass
            with m.State("NEVER"):
                pass
        m.submodules.array = array = Replicated(Cell, 4, name="cell")
        m.d.comb += [array.i.eq(self.cells), self.total.eq(array.o)]
        return m


def drive(engine, *steps):
    for step in steps:
        for name, value in step.items():
            engine.set(name, value)
        engine.step()


def hits(folder):
    """By a telling piece of each point's line, and its label."""
    return {
        (linecache.getline(point.file, point.line).split("(")[1].split(")")[0], point.label): count
        for point, count in Counts.load(folder).hits.items()
    }


def toggles(folder):
    return {point.label: found for point, found in Counts.load(folder).toggles.items()}


def test_every_arm_and_state_is_counted_once_a_cycle(tmp_path):
    with CoveredEngine(Everything, folder=tmp_path) as engine:
        drive(engine, {}, {"a": 1, "cells": 0xF0}, {}, {"b": 1}, {"a": 0}, {"b": 0})
        assert engine.get("total") == 0x50
    assert hits(tmp_path) == {
        ("self.a", "If"): 3,
        ("self.a", "inner If"): 1,
        ("self.a", "inner If not taken"): 2,
        ("self.b", "Elif"): 1,
        ("self.b", "Elif not taken"): 2,
        ("Colour.GREEN, Colour.BLUE", "Case GREEN, BLUE"): 2,
        ("", "Default"): 4,
        ("Colour", "colour = RED"): 4,
        ("Colour", "colour = GREEN"): 2,
        ("Colour", "colour = BLUE"): 0,
        ('"FIRST"', "State FIRST"): 1,
        ('"SECOND"', "State SECOND"): 5,
        ('"NEVER"', "State NEVER"): 0,
        ("self.i == 3", "If"): 2,  # copies
        ("self.i == 3", "If not taken"): 4,
    }


def test_a_level_at_power_up_is_no_toggle(tmp_path):
    with CoveredEngine(Everything, folder=tmp_path) as engine:
        drive(engine, {"b": 1, "cells": 0b01}, {"b": 0, "cells": 0b110}, {"b": 1})
    assert toggles(tmp_path) == {
        "Everything.a": Toggles(1),
        "Everything.b": Toggles(1, rose=1, fell=1),
        "Everything.cells": Toggles(8, rose=0b110, fell=0b001),
        "Everything.ready": Toggles(1, fell=1),
        "Everything.total": Toggles(8),
        "Cell.i": Toggles(2, rose=0b11, fell=0b01),
        "Cell.o": Toggles(2),
    }


class Table(wiring.Component):
    i: In(2)
    o: Out(2)

    def elaborate(self, platform):
        m = Module()
        with m.Switch(self.i):
            for value, pattern in enumerate(["11", "1-", "-0"]):
                with m.Case(pattern):
                    m.d.comb += self.o.eq(value)
        return m


@pytest.mark.filterwarnings("ignore:output o of Table depends on an input")
def test_overlapping_cases_in_copies_that_share_no_definition(tmp_path):
    with CoveredEngine(lambda: Replicated(Table, 2, name="table"), folder=tmp_path) as engine:
        drive(engine, {"i.0": 3, "i.1": 3}, {"i.1": 2})
        assert engine.get("o.1") == 1
    found = {label: count for (_, label), count in hits(tmp_path).items()}
    assert found == {"Case 3": 2 + 1, "Case 1-": 1, "Case -0": 0}


def test_toggles_can_be_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("ANESIM_TOGGLES", "0")
    CoveredEngine(Cell, folder=tmp_path).close()
    assert (len(hits(tmp_path)), toggles(tmp_path)) == (2, {})


def test_counts_stop_outlast_a_reset_and_add_up_over_engines(tmp_path):
    for _ in range(2):
        engine = CoveredEngine(Everything, folder=tmp_path)
        engine.step(1000)
        engine.reset()
    assert hits(tmp_path) == {}
    close_all()
    found = hits(tmp_path)
    assert (found['"FIRST"', "State FIRST"], found["", "Default"]) == (2, 2 * MOST_HITS)


def test_a_restored_cycle_counts_where_it_ran_and_the_signals_are_the_designs(tmp_path):
    with CoveredEngine(Everything, ["*"], folder=tmp_path) as engine:
        assert [*engine.catalogue.find()] == [*catalogue_of(Everything).find()]
        drive(engine, {"a": 1, "b": 1}, {})
        snapshot = engine.snapshot()
        engine.step(3)
        engine.restore(snapshot)
        assert (engine.get("lit"), engine.get("array.cell3.o")) == (1, 0)
        engine.step(4)
    assert hits(tmp_path)["self.a", "If"] == 2 + 3 + 4


def test_a_counter_that_is_full_at_a_checkpoint_leaves_no_hole(tmp_path):
    with CoveredEngine(Everything, folder=tmp_path / "first") as engine:
        drive(engine, {"cells": 0xFF})
        snapshot = engine.snapshot()
    with CoveredEngine(Everything, folder=tmp_path) as engine:
        engine.restore(snapshot)
        engine.step(4)
    assert (hits(tmp_path)["self.i == 3", "If"], hits(tmp_path)["self.a", "If"]) == (1, 0)


def test_the_counts_of_an_edited_file_are_dropped(tmp_path):
    kept, edited = tmp_path / "kept.py", tmp_path / "edited.py"
    with recording(tmp_path) as counts:
        for file in kept, edited:
            file.write_text("first")
            counts.hit(Point(str(file), 1, "branch", "If"), 1)
    edited.write_text("second")
    assert Counts.load(tmp_path).files() == {str(kept)}


@pytest.mark.parametrize(
    "text",
    [
        b"[]",
        b"{}",
        b"\xff",
        b'{"hits": [["a", 1, "branch", "If", "x"]], "toggles": [], "sources": {}}',
    ],
)
def test_other_contents_are_refused_and_kept(tmp_path, text):
    (tmp_path / COUNTS_FILE).write_bytes(text)
    with pytest.raises(InputError, match="does not hold coverage counts"):
        CoveredEngine(Cell, folder=tmp_path)
    assert (tmp_path / COUNTS_FILE).read_bytes() == text
