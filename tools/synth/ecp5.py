"""Synthesis, and place and route, for a Lattice ECP5."""

import json
from pathlib import Path
from typing import NamedTuple

from amaranth.lib import wiring

from anesim.sim.simulator.design.signals import ports
from anesim.sim.simulator.verilog.hierarchy import module_name
from anesim.sim.verilog import export

from .floorplan import pin_hard_blocks
from .programs import Programs

__all__ = [
    "DEVICE",
    "LUTS",
    "NETLIST",
    "Placement",
    "map_to_cells",
    "place_and_route",
    "plan_floor",
]

DEVICE = "LFE5U-85F, speed grade 8"
LUTS = "TRELLIS_COMB"  # the cell for every use of a LUT: logic, carry chains and small memories
NETLIST = "netlist.v"

_NEXTPNR = "--85k --speed 8 --package CABGA381 --placer static --seed 1 --timing-allow-fail"

_SCRIPT = f"""
# The block stays a module, so that the harness cannot simplify it and it can be simulated alone.
setattr -mod -set keep_hierarchy 1 {{top}}
# LUTs of five to seven inputs would shorten few paths, at a cost of up to eight LUTs each.
# A wire takes some 900 ps. With Yosys's 300, ABC strings too many LUTs together.
scratchpad -set abc9.script "+&sweep; &synch2; &if -W 900 -F 3 -A 4 -C 16; &mfs"
scratchpad -set abc9.verify false
synth_ecp5 -top harness -nowidelut -run :check
check -assert
stat
blackbox =A:whitebox
write_json netlist.json
opt_clean -purge
setundef -zero -params  # as in the bitstream
splitnets
select {{top}}
write_verilog -selected -noattr {NETLIST}
"""

_HARNESS = """
module harness(input clk, serial_in, output serial_out);
  reg [{inputs}:0] stimulus;
  reg [{outputs}:0] signature;
  wire [{outputs}:0] response;
  always @(posedge clk) begin
    stimulus <= {{stimulus, serial_in}};
    signature <= response ^ signature << 1;
  end
  assign serial_out = signature[{outputs}];
  {top} block(.clk(clk), {pins});
endmodule
"""


class Placement(NamedTuple):
    megahertz: float
    used: dict[str, tuple[int, int]]  # for each kind of cell, how many of how many


def _harness(block: wiring.Component) -> str:
    """Fits a block's ports and its reset to two pins through registers, so that all are timed.

    The inputs are a shift register. The outputs fold into another, so none can be optimised away.
    """
    pins, widths = [".rst(stimulus[0])"], {"stimulus": 1, "response": 0}
    for name, signal, is_input in ports(block):
        if len(signal):
            bus = "stimulus" if is_input else "response"
            pins.append(f".{name.replace('.', '_')}({bus}[{widths[bus]} +: {len(signal)}])")
            widths[bus] += len(signal)
    inputs, outputs = (width - 1 for width in widths.values())
    top = module_name(block)
    return _HARNESS.format(top=top, inputs=inputs, outputs=outputs, pins=", ".join(pins))


def map_to_cells(block: wiring.Component, folder: Path, programs: Programs) -> None:
    """Leaves in `folder` the block's `NETLIST`, and one with a harness for `place_and_route`."""
    script = _SCRIPT.format(top=module_name(block))
    programs.run_yosys(export(block) + _harness(block), script, folder)


def plan_floor(folder: Path) -> None:
    """Pins the hard blocks of the netlist in `folder`, which is to fill most of the part."""
    netlist = json.loads((folder / "netlist.json").read_text())
    largest = max((module["cells"] for module in netlist["modules"].values()), key=len)
    pin_hard_blocks(list(largest.values()))
    (folder / "netlist.json").write_text(json.dumps(netlist))


def place_and_route(folder: Path, programs: Programs, *, megahertz: float) -> Placement:
    """The clock that the netlist in `folder` reaches when it aims at `megahertz`, and its cells."""
    files = "--json netlist.json --report report.json"
    programs.run_nextpnr(f"{_NEXTPNR} --freq {megahertz} {files}", folder)
    report = json.loads((folder / "report.json").read_text())
    (clock,) = report["fmax"].values()
    cells = report["utilization"].items()
    used = {kind: (cell["used"], cell["available"]) for kind, cell in cells if cell["used"]}
    return Placement(clock["achieved"], used)
