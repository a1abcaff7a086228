import json
from dataclasses import replace

import numpy as np
import pytest

from anesim.toolchain.analysis.disasm import disassemble, listing
from anesim.toolchain.assembly.article import article_program

ARTICLE = article_program(np.ones((3, 8)))


def lines_of(program):
    return [" ".join(line.split()) for line in listing(program)]


@pytest.mark.parametrize(
    "line",
    [
        "input x: float16 (1, 8, 4, 1), strides (2048, 256, 64, 2), at BAR 4",
        "028 f401f800 packet: 62 words to 0x1f800",
        "078 00000040 KernelDMASrc.CoeffBaseAddr[1] Addr=0x40",
        "128 00040001 Common.InDim Win=1 Hin=4",
        "130 00000022 Common.ChCfg InFmt=2(FP16) Src2Fmt=0(UINT8) OutFmt=2(FP16)",
        "148 00002041 Common.DepthCfg unknown bits 0x2041",
        "250 00003c00 NE.PostScale PostScale=0x3c00(1.0) PostRightShift=0",
    ],
)
def test_the_listing_names_fields(line):
    assert line in lines_of(ARTICLE)


def test_unknown_registers_bits_and_values_are_shown_as_unknown():
    program = ARTICLE.patched(0, 0x40, 5).patched(0, "Common.InDim", 0x48001)
    text = "\n".join(lines_of(program.patched(0, "Common.Cfg.TaskType", 7)))
    assert "278 00000005 unknown register 0x00040" in text
    assert "Win=1 Hin=4 unknown bits 0x8000" in text
    assert "TaskType=7(unknown)" in text


def test_an_overrun_is_shown():
    assert "overruns the descriptor by 2 words" in lines_of(replace(ARTICLE, first_size=620))[-6]


def test_the_json_accounts_for_every_word(corpus):
    for name in corpus.programs:
        program = corpus.program(name)
        described = json.loads(json.dumps(disassemble(program)))["tasks"]
        for task, entry in zip(program.tasks(), described, strict=True):
            words = [*entry["header"], *(w for p in entry["packets"] for w in (p, *p["writes"]))]
            assert [word["value"] for word in words] == task.words
            assert [word["offset"] for word in words] == list(range(0, task.size, 4))
            assert all(word["register"] for p in entry["packets"] for word in p["writes"])
