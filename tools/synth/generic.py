"""Technology-neutral synthesis: four-input LUTs, flip-flops and memories."""

import json
from pathlib import Path

from .netlist import Block, analyse
from .programs import Programs

__all__ = ["synthesize"]

_SCRIPT = """
synth -top {top} -noshare -run :fine
# Only a memory with a single, synchronous read port is one that an SRAM could replace.
memory_map t:$mem_v2 r:RD_CLK_ENABLE=1'1 %d
opt -fast -full
techmap
opt -fast
# ABC's default script saves area by turning adders into ripple chains, which would hide the depth.
abc -lut 4 -script +strash;balance;if
opt_clean
write_json netlist.json
"""


def synthesize(verilog: str, top: str, folder: Path, programs: Programs) -> Block:
    """Maps every module once and measures the result. The files stay in `folder`."""
    programs.run_yosys(verilog, _SCRIPT.format(top=top), folder)
    return analyse(json.loads((folder / "netlist.json").read_text()), top)
