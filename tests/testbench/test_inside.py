"""A bench can list the design's names, change its state, and drive arrays and tables."""

import enum

import numpy as np
import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl import Config, ControlDma, InputError, Lut, MacLane, WordCounter
from anesim.testbench import Bench, make_table, open_engine, reference


class OwnReset(wiring.Component):
    rst: In(1)
    clk: In(1)
    count: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.count.eq(self.count + 1 + self.rst + self.clk)
        return m


class Decoded(wiring.Component):
    def __init__(self):
        super().__init__({})

    def elaborate(self, platform):
        m = Module()
        link_state = Signal(2, decoder=enum.Enum("Link", "UP DOWN"))
        lfsr_state = Signal(32, decoder=hex)
        m.d.sync += [link_state.eq(2), lfsr_state.eq(5)]
        return m


def test_a_register_with_a_decoder_is_not_taken_for_a_state_machine():
    with open_engine("amaranth", Decoded, watch=["*_state"]) as engine:
        assert engine.run_until("link_state", "DOWN", budget=1)
        assert (engine.get("lfsr_state"), engine.probe("lfsr_state").labels) == (5, ())


def test_dir_completes_names_whether_watched_or_not():
    with open_engine("amaranth", ControlDma) as engine:
        dut = Bench(engine).dut
        assert {"launch", "parser", "rst"} < set(dir(dut))
        assert dir(dut.launch) == ["address", "count", "last_word", "value"]
        assert "opens_packet" in dir(dut.parser)
        assert dir(dut.nothing) == []


def test_dir_lists_every_copy():
    with open_engine("native", Config()) as engine:
        cores = Bench(engine).dut.chip.datapath.neural.cores
        assert {"core0", "core15"} < set(dir(cores))
        assert "accumulator" in dir(cores.core15.lanes.lane127)


def test_a_deposit_upsets_a_register(open_bench, rtl_engine):
    bench = open_bench(WordCounter)
    bench.dut.last_word.value, bench.dut.fetch.value = 100, 1
    if rtl_engine == "verilator":
        with pytest.raises(InputError, match="the verilator engine cannot deposit"):
            bench.deposit(bench.dut.word_counter, 50)
        return
    bench.deposit(bench.dut.word_counter, 50)
    bench.run(bench.tick(2))
    assert bench.dut.word_counter.value == 52


@pytest.mark.parametrize("rtl_engine", ["amaranth", "native"])
def test_a_deposit_upsets_a_memory(open_bench):
    bench = open_bench(MacLane)
    bench.deposit(bench.dut.odd_sums, -7, row=1)
    bench.dut.read.value, bench.dut.read_index.value = 1, 3
    bench.run(bench.tick())
    assert bench.dut.sum.value == -7
    with pytest.raises(InputError, match="neither a register nor a memory"):
        bench.deposit(bench.dut.term, 1)


def test_a_port_named_rst_is_not_the_reset(open_bench):
    bench = open_bench(OwnReset)
    bench.dut.rst.value = bench.dut.clk.value = 1
    bench.run(bench.tick(2))
    assert bench.dut.count.value == 6
    bench.run(bench.reset())
    assert (bench.dut.count.value, bench.dut.rst.value) == (0, 1)


def test_an_array_takes_a_list_of_its_length():
    with open_engine("amaranth", lambda: Lut(2)) as engine:
        dut = Bench(engine).dut
        dut.x.value = [1.0, -2.0]
        assert dut.x.value == 0xC000_3C00
        for port, values in (dut.x, [1.0]), (dut.x, [1.0] * 3), (dut.valid, [1]):
            with pytest.raises(InputError, match="is not an array of"):
                port.value = values


def test_tables_come_from_names_functions_and_entries():
    x, look_up = np.arange(-48, 48) / 8, reference.table.look_up
    assert np.allclose(look_up(make_table("sigmoid"), x), 1 / (1 + np.exp(-x)), atol=0.005)
    assert np.allclose(look_up(make_table(np.arctan), x), np.arctan(x), atol=0.05)
    assert np.array_equal(look_up(make_table(range(33), resolution=3), x), np.clip(8 * x, -32, 32))
    for source, message in ("tan", "choose from tanh"), ([0] * 32, "33 entries"):
        with pytest.raises(InputError, match=message):
            make_table(source)
