import os
import re
import shutil
import subprocess
import sys

import pytest
from amaranth.hdl import (
    Array,
    Assert,
    Cat,
    EnableInserter,
    Instance,
    Module,
    Print,
    ResetInserter,
    Signal,
    signed,
)
from amaranth.lib import data, enum, memory, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.config import Config
from anesim.hdl.core.lane import MacLane
from anesim.hdl.doc import Doc
from anesim.hdl.errors import InputError
from anesim.hdl.replicate import Replicated
from anesim.hdl.sram import Sram
from anesim.hdl.streams import Stage
from anesim.sim.verilog import export
from anesim.sim.verilog.blocks import blocks

needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")


class ThreeArrays(wiring.Component):
    port: In(wiring.Signature({"x": Out(16), "y": In(32)}))

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = Sram(width=32, depth=1024, granularity=8)
        m.submodules.first = first = Replicated(MacLane, 3, name="lane", shared={"x"})
        m.submodules.second = Replicated(MacLane, 2, name="lane")
        m.submodules.other = Replicated(lambda: MacLane(Config(accumulators=4)), 2, name="lane")
        m.d.comb += [first.x.eq(self.port.x), self.port.y.eq(first.sum[2])]
        m.d.sync += Assert(self.port.x != 0)
        return m


@pytest.fixture(scope="module")
def verilog():
    return export(ThreeArrays())


def test_equal_units_share_a_module_and_unequal_ones_do_not(verilog):
    assert re.findall(r"module (anesim_mac\w+) \(", verilog) == [
        "anesim_mac_lane",
        "anesim_mac_lane_2",
    ]
    assert len(re.findall(r"anesim_mac_lane lane\d", verilog)) == 5


def test_ports_have_flat_names(verilog):
    ports = re.search(r"module anesim_three_arrays \((.*?)\)", verilog, re.DOTALL)[1]
    assert re.findall(r"(\w+),?\n", ports) == ["clk", "rst", "port_x", "port_y"]


def test_srams_have_no_contents_and_can_be_left_out(verilog):
    srams, logic = verilog.split("endmodule\n`endif\n")
    assert "anesim_sram_1024x32_g8 macro" in logic and "module anesim_sram" not in logic
    assert srams.startswith("`ifndef ANESIM_EXTERNAL_SRAMS\n") and "for (" not in srams


class Phase(enum.Enum, shape=2):
    IDLE, BUSY, DONE = range(3)


class Counter(wiring.Component):
    """Counts when told.

    Verilator would take this line for a directive. */
    """

    job: In(data.StructLayout({"count": 4, "go": 1}))
    event: Out(Doc(4, "steps so far"))

    def elaborate(self, platform):
        m = Module()
        phase, table = Signal(Phase, name="phase"), Signal(name="table")
        m.d.comb += table.eq(self.job.go)
        with m.If(table & (phase == Phase.IDLE)):
            m.d.sync += [phase.eq(Phase.BUSY), self.event.eq(self.event + self.job.count)]
        with m.FSM(name="turn"):
            with m.State("LEFT"):
                m.next = "RIGHT"
            with m.State("RIGHT"):
                m.next = "LEFT"
        return m


def test_the_text_has_the_words_of_the_source():
    verilog = export(Counter())
    assert verilog.startswith("// Counts when told.\n//\n// - Verilator would")
    for line in [
        "output reg [3:0] \\event   // steps so far",
        "localparam [1:0] PHASE_BUSY = 2'd1;",
        "wire [3:0] job_count = job[3:0];",
        "if (table_ & (phase == PHASE_IDLE)) begin",
        "turn_state <= TURN_STATE_RIGHT;",
    ]:
        assert f"  {line}\n" in verilog


class Block(wiring.Component):
    def __init__(self, body, width=8):
        self._body = body
        super().__init__({"a": In(width), "y": Out(width)})

    def elaborate(self, platform):
        self._body(m := Module(), self.a, self.y)
        return m


def on_icarus(body, inputs, folder, *options, more=""):
    """What `y` is after a cycle of reset, and then after a cycle of each input."""
    steps = "".join(f'a = {a}; #1 clk = 1; #1 clk = 0; rst = 0; $display("%h", y);' for a in inputs)
    bench = f"""module bench; reg clk = 0, rst = 1; reg [7:0] a; wire [7:0] y;
        anesim_block block(clk, rst, a, y); initial begin {steps} end endmodule"""
    (folder / "a.v").write_text(export(Block(body)) + bench + more)
    subprocess.run(["iverilog", "-g2005", *options, "a.v"], cwd=folder, check=True)
    return subprocess.run(["vvp", "a.out"], cwd=folder, capture_output=True, text=True).stdout


def two_memories(m, a, y):
    m.submodules.ram = ram = memory.Memory(shape=4, depth=3, init=[])
    m.submodules.rom = rom = memory.Memory(shape=4, depth=3, init=[5, 6, 7])
    write, ports = ram.write_port(), [ram.read_port(), rom.read_port()]
    m.d.comb += [write.en.eq(a[7]), y.eq(Cat(port.data for port in ports))]
    m.d.comb += [[port.addr.eq(a[:2]), port.en.eq(a[2])] for port in ports]


@needs_icarus
def test_a_read_port_gives_zero_before_its_first_read_and_past_the_end(tmp_path):
    assert on_icarus(two_memories, [0, 5, 7], tmp_path).split() == ["00", "60", "00"]


@needs_icarus
def test_without_initial_values_only_a_rom_has_contents(tmp_path):
    printed = on_icarus(two_memories, [0, 5], tmp_path, "-DANESIM_NO_INITIAL_VALUES")
    assert printed.split() == ["xx", "6x"]


def stalled_stage(m, a, y):
    m.submodules.stage = stage = Stage(8)
    m.d.comb += [stage.i.valid.eq(1), stage.i.payload.eq(a), y.eq(stage.o.payload)]
    m.d.sync += Print('100% "of"', a.as_signed())


@needs_icarus
def test_assertions_and_their_registers_exist_only_on_request(tmp_path):
    inputs = [1, 1, 255, 3, 4]
    assert on_icarus(stalled_stage, inputs, tmp_path).split() == ["01"] * 5
    printed = on_icarus(stalled_stage, inputs, tmp_path, "-DANESIM_ASSERTIONS")
    assert re.search(r'(?s)100% "of" -1\n.*changed while stalled\nFATAL', printed)
    assert not re.search(r"\b_\d+_\b", re.sub(r"(?s)`ifdef.*`endif", "", export(Stage(8))))


def shared_word(m, a, y):
    m.submodules.inner = inner = Module()
    inner.d.sync += y[4:].eq(a)
    m.d.comb += [y[1].eq(~y[0]), y[0].eq(a[0])]
    m.submodules.cell = Instance("fixed", p_VALUE=2, o_q=y[2:4])


def far_apart(m, a, y):
    for value in range(300):  # one long chain of choices
        with m.If(a + value == 300):
            m.d.comb += y.eq(value)


def odd_targets(m, a, y):
    low, high = Signal(signed(3)), Signal(5)
    m.d.comb += [Array([Cat(low, high), high])[a[7]].eq(a), y.eq(low + high)]


def inverted_twice(m, a, y):
    m.d.comb += y.eq(Cat((~Cat(~a[:4], a))[:4], (-Cat(~a[4:], a))[:4]))


def past_the_top(m, a, y):
    m.d.comb += y.eq((~a[:4]).bit_select(a[6:], 8))


@needs_icarus
@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (shared_word, "0a f9 2a"),
        (far_apart, "00 ad aa"),
        (odd_targets, "00 0e 02"),
        (inverted_twice, "10 8f 92"),
        (past_the_top, "0f 00 03"),
    ],
)
def test_what_the_random_designs_lack(body, outputs, tmp_path):
    cell = " module fixed #(parameter VALUE = 0) (output [1:0] q); assign q = VALUE; endmodule"
    assert on_icarus(body, [0, 127, 130], tmp_path, more=cell).split() == outputs.split()


def paused_sram(m, a, y):
    sram = Sram(width=8, depth=2)
    m.submodules.sram = ResetInserter(a[0])(EnableInserter(a[7])(sram))
    m.d.comb += [sram.write_enable.eq(1), sram.write_data.eq(a)]
    m.d.comb += [sram.read_enable.eq(1), y.eq(sram.read_data)]


@needs_icarus
def test_an_sram_obeys_an_enable_inserter(tmp_path):
    printed = on_icarus(paused_sram, [0x81, 0x82, 3, 4, 0x85], tmp_path)
    assert printed.split() == ["xx", "81", "81", "81", "82"]


def test_a_component_named_like_an_sram_is_not_left_out_with_them():
    class SramBank(Block):
        pass

    assert "ANESIM_EXTERNAL_SRAMS" not in export(SramBank(past_the_top))


def test_a_wide_parameter_has_a_size():
    def body(m, a, y):
        m.submodules.cell = Instance("fixed", p_WIDE=1 << 40, p_SMALL=-3, o_q=y)

    assert "#(.WIDE(41'h10000000000), .SMALL(-3))" in export(Block(body))


@needs_icarus
def test_a_message_spells_an_enumeration(tmp_path):
    def body(m, a, y):
        m.d.sync += Print(Signal(Phase, init=Phase.BUSY))

    assert "BUSY" in on_icarus(body, [0, 0], tmp_path, "-DANESIM_ASSERTIONS").split()


def loop(m, a, y):
    m.submodules.inner = inner = Module()
    inner.d.comb += (back := Signal(8)).eq(y)
    m.d.comb += y.eq(back + a)


def conflict(m, a, y):
    m.submodules.inner = inner = Module()
    inner.d.comb += y.eq(a)
    m.d.sync += y[0].eq(1)


@pytest.mark.parametrize(
    ("body", "message"), [(loop, "Combinational cycle"), (conflict, "driven from")]
)
def test_a_design_that_is_no_circuit_is_refused(body, message):
    with pytest.raises(Exception, match=message):
        export(Block(body))


def test_ports_that_flatten_to_one_name_are_refused():
    class Clash(wiring.Component):
        a: In(wiring.Signature({"b": Out(1)}))
        a_b: In(1)

        def elaborate(self, platform):
            return Module()

    with pytest.raises(InputError, match="Clash has two ports named a_b"):
        export(Clash())


def test_the_text_does_not_depend_on_the_process(tmp_path):
    for seed in "12":
        command = ["verilog", "--block", "task_manager", "-o", f"{seed}.v"]
        script = f"from anesim.cli.main import main; main({command})"
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "1.v").read_text() == (tmp_path / "2.v").read_text()


@pytest.mark.slow
@needs_icarus
@pytest.mark.parametrize("name", sorted(blocks(Config()).keys() - {"chip"}))
def test_every_block_exports_alone_as_verilog_2005(name, tmp_path):
    (tmp_path / "block.v").write_text(export(blocks(Config(lanes=8, cores=2))[name]()))
    command = ["iverilog", "-g2005", "-t", "null", "-s", f"anesim_{name}", "block.v"]
    subprocess.run(command, cwd=tmp_path, check=True)
