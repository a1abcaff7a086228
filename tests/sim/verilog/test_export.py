import os
import re
import shutil
import subprocess
import sys

import pytest
from amaranth.hdl import Assert, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.config import Config
from anesim.hdl.core.lane import MacLane
from anesim.hdl.errors import InputError
from anesim.hdl.replicate import Replicated
from anesim.hdl.sram import Sram
from anesim.sim.verilog import export
from anesim.sim.verilog.blocks import blocks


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
    assert re.findall(r"module (anesim_mac\w+)", verilog) == [
        "anesim_mac_lane",
        "anesim_mac_lane_2",
    ]
    assert len(re.findall(r"anesim_mac_lane lane\d", verilog)) == 5


def test_ports_have_flat_names_and_assertions_stay_out(verilog):
    ports = re.search(r"module anesim_three_arrays\((.*?)\)", verilog)[1]
    assert set(ports.split(", ")) == {"clk", "rst", "port_x", "port_y"}
    assert "assert" not in verilog


def test_srams_have_no_contents_and_can_be_left_out(verilog):
    logic, srams = verilog.split("`ifndef ANESIM_EXTERNAL_SRAMS\n")
    assert "anesim_sram_1024x32_g8 macro" in logic and "module anesim_sram" not in logic
    assert srams.startswith("module anesim_sram_1024x32_g8(") and "initial" not in srams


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
@pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")
@pytest.mark.parametrize("name", sorted(blocks(Config()).keys() - {"chip"}))
def test_every_block_exports_alone_as_verilog_2005(name, tmp_path):
    (tmp_path / "block.v").write_text(export(blocks(Config(lanes=8, cores=2))[name]()))
    command = ["iverilog", "-g2005", "-t", "null", "-s", f"anesim_{name}", "block.v"]
    subprocess.run(command, cwd=tmp_path, check=True)
