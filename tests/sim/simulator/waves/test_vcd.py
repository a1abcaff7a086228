import enum
import resource
import warnings

import pytest
from amaranth.hdl import Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.errors import InputError
from anesim.hdl.fp16 import Float16
from anesim.sim.system.engines import open_engine
from anesim.testbench import Trace


class Mood(enum.Enum):
    CALM = 0
    CROSS = 2


class Counter(wiring.Component):
    number: In(Float16)
    head: In(data.StructLayout({"mood": Mood}))
    cycle: Out(16, init=100)  # as the file's own counter is named

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.cycle.eq(self.cycle + 1)
        return m


@pytest.fixture
def engine():
    with open_engine("amaranth", Counter) as engine:
        yield engine


def test_float16_is_also_a_number_and_an_enumeration_also_a_name(engine, tmp_path):
    engine.trace(tmp_path / "new folder" / "a.vcd")
    for bits, mood in (0xC100, 2), (0x0001, 1), (0x7C00, 0):
        engine.set("number", bits)
        engine.set("head.mood", mood)
        engine.step()
    engine.close()
    trace = Trace(engine.vcd.path)
    trace.assert_sequence(trace["number_real"], [-2.5, 2**-24, float("inf")])
    trace.assert_sequence(trace["head.mood"], [Mood.CROSS, 1, Mood.CALM])
    trace.assert_sequence(trace["cycle_"], range(100, 104))
    texts = [line.split()[0] for line in engine.vcd.path.read_text().splitlines() if line[0] == "s"]
    assert texts == ["sCROSS", "s1", "sCALM"]


def test_only_the_chosen_signals_and_cycles_are_written(engine, tmp_path):
    engine.trace(tmp_path / "a.vcd", ["n*r"], window=range(10, 20))
    engine.step(50)
    engine.close()
    trace = Trace(tmp_path / "a.vcd")
    assert (trace.cycles, trace.names) == (range(10, 20), ["clk", "cycle", "number", "number_real"])


def test_the_file_ends_at_its_size_limit_and_the_run_goes_on(engine, tmp_path):
    engine.trace(tmp_path / "a.vcd", max_bytes=2000)
    with pytest.warns(UserWarning, match="at the limit of 2000 bytes"):
        engine.step(500)
    engine.close()
    assert engine.cycle == 500
    assert 2000 <= (tmp_path / "a.vcd").stat().st_size < 2100
    assert Trace(tmp_path / "a.vcd").cycles.stop < 100


def test_a_window_that_is_never_reached_warns(engine, tmp_path):
    engine.trace(tmp_path / "a.vcd", window=range(10, 20))
    with pytest.warns(UserWarning, match="ended before the window"):
        engine.close()


def test_a_bad_path_or_window_is_refused(engine, tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        engine.trace(tmp_path)
    with pytest.raises(InputError, match="a rising range"):
        engine.trace(tmp_path / "a.vcd", window=range(5, 2))
    assert not (tmp_path / "a.vcd").exists()


@pytest.mark.parametrize("whole_cycles", [0, 3])
def test_an_interruption_inside_a_cycle_leaves_only_whole_ones(engine, tmp_path, whole_cycles):
    def interrupted():
        yield engine.probe("cycle").slot, 9999
        raise KeyboardInterrupt

    engine.trace(tmp_path / "a.vcd")
    engine.step(whole_cycles)
    with pytest.raises(KeyboardInterrupt):
        engine.vcd.write(whole_cycles, interrupted())
    with warnings.catch_warnings(action="ignore"):
        engine.close()
    text = (tmp_path / "a.vcd").read_text()
    assert "$enddefinitions" in text and f"{9999:b}" not in text
    if whole_cycles:
        assert list(Trace(tmp_path / "a.vcd").cycles) == [0, 1, 2]


class Terminated(KeyboardInterrupt):
    """As the command raises for SIGTERM."""


@pytest.mark.parametrize("name", ["a.vcd", "a.fst"])
@pytest.mark.parametrize("ending", [Terminated, SystemExit])
def test_a_terminated_run_keeps_the_older_file(engine, tmp_path, name, ending):
    (path := tmp_path / name).write_text("older")
    engine.trace(path)
    with pytest.raises(ending), engine:
        engine.step(2000)
        assert path.read_text() == "older"  # which is what SIGKILL would leave
        raise ending
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "older")]


@pytest.mark.parametrize("name", ["a.vcd", "a.fst"])
@pytest.mark.parametrize("cycles", [20, 2000])  # it fails at the close, or during the run
def test_a_full_disk_keeps_the_older_file(engine, tmp_path, name, cycles):
    (path := tmp_path / name).write_text("older")
    engine.trace(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(InputError, match=f"^[^:]*{name}: File too large$"), engine:
            engine.step(cycles)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "older")]


def test_the_older_file_is_not_read_in_place_of_an_unfinished_one(engine, tmp_path):
    with open_engine("amaranth", Counter) as earlier:
        earlier.trace(tmp_path / "a.vcd")
    engine.trace(tmp_path / "a.vcd")
    with pytest.raises(InputError, match="its engine is still open"):
        Trace(tmp_path / "a.vcd")


def test_an_fst_file_reads_as_its_vcd_does(tmp_path):
    for name in "a.vcd", "a.fst":
        with open_engine("amaranth", Counter) as engine:
            engine.trace(tmp_path / name, window=range(3, 9))
            engine.set("number", 0x0001)
            engine.step(20)
    vcd, fst = Trace(tmp_path / "a.vcd"), Trace(tmp_path / "a.fst")
    assert (fst.cycles, sorted(fst.names)) == (vcd.cycles, sorted(vcd.names))
    for name in vcd.names:
        assert list(fst[name].values) == list(vcd[name].values)
    fst.assert_never(fst["head.mood"] == "CROSS")
