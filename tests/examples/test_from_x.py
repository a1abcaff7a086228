"""Apple's programs on Icarus, from X in every register and memory of the exported chip."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from anesim.hdl.chip import Chip
from anesim.hdl.config import PAGE_BYTES, PROFILES, Config
from anesim.hdl.register_map import MAPPED_BLOCKS
from anesim.hdl.registers.host import HOST_REGISTERS
from anesim.sim import Model
from anesim.sim.verilog import export
from anesim.toolchain.formats.program import KERNEL_BAR

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog"),
    pytest.mark.filterwarnings("ignore:(input|output) .* spans"),
]

EVERY_CASE = bool(os.environ.get("ANESIM_EVERY_CASE"))
CONFIGS = {
    "m1": Config(cores=2, lanes=8),
    "fpga": replace(PROFILES["fpga"], l2_bytes=Config().l2_bytes),
}
MEMORY_BYTES = 1 << 19
WRITE, READ, WAIT = range(3)


@pytest.fixture(scope="module", params=CONFIGS if EVERY_CASE else ["fpga"])
def bench(request, tmp_path_factory):
    config, folder = CONFIGS[request.param], tmp_path_factory.mktemp("icarus")
    (folder / "anesim.v").write_text(export(Chip(config)))
    sizes = {"BYTES": config.port_bytes, "WORDS": MEMORY_BYTES // config.port_bytes}
    command = ["iverilog", "-g2005", "-DANESIM_NO_INITIAL_VALUES", "-DANESIM_ASSERTIONS"]
    command += [f"-Pbench.{name}={size}" for name, size in sizes.items()]
    subprocess.run(
        [*command, Path(__file__).with_name("from_x.v"), "anesim.v"], cwd=folder, check=True
    )
    return config, folder / "a.out"


def is_chosen(case):
    """By default a table, a product with weights from L2, and a reduction on the planar engine."""
    usual = (case.corpus.cases[name] for name in ("sigmoid_fill3", "matmul_5x8x3", "mean_hw"))
    return case.size == "small" if EVERY_CASE else any(case is each for each in usual)


def accesses(program, bars):
    """The fewest writes that run a job, then a read of every register that is not a queue's."""
    writes = {f"TQ.BAR1[{bar}]": address for bar, address in bars.items()}
    writes |= {"TM.QueueEnable": 1 << 12, "TM.IrqEnable2": 2, "TM.Addr": bars[0]}
    writes |= {"TM.Info": (program.first_size // 4 - 1) << 16 | program.task_count, "TM.Push": 0}
    yield from ((WRITE, HOST_REGISTERS[name], word) for name, word in writes.items())
    yield WAIT, 0, 0
    for block in MAPPED_BLOCKS:
        yield from ((READ, at, 0) for at in block.addresses.values() if block.name != "TQ")


@pytest.mark.cases(where=is_chosen)
def test_no_output_is_ever_x_and_the_bits_are_the_references(case, bench, tmp_path):
    (config, simulation), program = bench, case.program
    buffers = {0: np.frombuffer(program.image, np.uint8), **program.buffers(case.inputs())}
    memory, bars, end = np.zeros(MEMORY_BYTES, np.uint8), {KERNEL_BAR: program.kernel_offset}, 0
    for bar, buffer in buffers.items():
        bars[bar], memory[end : end + buffer.size] = end, buffer
        end += -(-buffer.size // PAGE_BYTES) * PAGE_BYTES
    rows = memory.reshape(-1, config.port_bytes)[:, ::-1]
    (tmp_path / "before.hex").write_text(rows.tobytes().hex("\n", config.port_bytes))
    lines = (f"{kind:x}{at:07x}{word:08x}\n" for kind, at, word in accesses(program, bars))
    (tmp_path / "host.hex").write_text("".join(lines))

    done = subprocess.run(["vvp", simulation], cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "after.hex").exists(), done.stdout
    lines = (tmp_path / "after.hex").read_text().splitlines()
    after = b"".join(bytes.fromhex(line)[::-1] for line in lines if not line.startswith("//"))
    with Model(program, engine="reference", config=config) as model:
        for bar, expected in model.run(case.inputs()).buffers.items():
            assert after[bars[bar] :][: expected.size] == expected.tobytes(), f"BAR {bar}"
