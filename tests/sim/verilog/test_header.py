import shutil
import subprocess

import pytest

from anesim.sim.verilog.header import c_header

# The Linux driver's offsets, and a few of the descriptor's.
EXPECTED = {
    "TM_ADDR": 0x24000,
    "TM_PUSH": 0x24008,
    "TM_INFO_LAST_WORD_SHIFT": 16,
    "TM_INFO_LAST_WORD_MASK": 0x1FF0000,
    "TQ_BAR1(3 + 1) + 2 * ANESIM_QUEUE_STRIDE": 0x252C0,
    "KERNEL_DMA_SRC_COEFF_DMA_CONFIG(1)": 0x1F80C,
    "TILE_DMA_SRC_BASE_ADDR_ADDR_SHIFT": 0,
    "TILE_DMA_SRC_BASE_ADDR_ADDR_MASK": 0xFFFFFFC0,
    "TM_EVENT_INFO": 0x24018,
    "TM_SECOND_EVENT_INFO": 0x2402C,
    "TM_EVENT_INFO_CAUSE_MASK": 0xF0000000,  # clear in the M1's word, 0x0540xxxx
    "TM_EVENT_JOB_QUEUE_MASK": 0x700,
    "TM_EVENT_JOB_SLOT_SHIFT": 11,
    "CAUSE_BUS_ERROR": 7,
}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_header_compiles_and_gives_the_known_addresses(tmp_path):
    (tmp_path / "anesim.h").write_text(c_header())
    checks = [f'_Static_assert(ANESIM_{name} == {at}, "");' for name, at in EXPECTED.items()]
    (tmp_path / "use.c").write_text("\n".join(['#include "anesim.h"', *checks, ""]))
    command = ["cc", "-std=c11", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", "use.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
