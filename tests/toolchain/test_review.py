from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.toolchain.analysis.review import Review
from anesim.toolchain.assembly.article import article_program

ARTICLE = article_program(np.ones((3, 8)))


def patched(fields):
    program = ARTICLE
    for key, value in fields.items():
        program = program.patched(0, key, value)
    return Review(program)


def test_the_articles_task_rests_on_no_assumption():
    assert Review(ARTICLE).assumptions() == {}


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"Common.ChCfg.OutFmt": 0}, "int8"),
        ({"NE.MACCfg.BiasMode": 1}, "a bias enters"),
        ({"NE.AccBias.AccBias": 1, "NE.PostScale.PostScale": 1}, "after the bias"),
        ({"NE.MACCfg.NonlinearMode": 2}, "ahead of the table"),
        ({"Common.ConvCfg.Sx": 2}, "unequal strides"),
        ({"Common.Cout.Cout": 7, "Common.ConvCfg.OCGSize": 1}, "last round"),
        ({"Common.Cout.Cout": 8, "NE.KernelCfg.SparseFmt": 1}, "compressed blocks"),
        ({"Common.Cfg.TaskType": 1}, "pooling"),
        ({"Common.Cfg.TaskType": 2, "Common.Broadcast.Src1C": 1}, "broadcast"),
        ({"Common.Cfg.TaskType": 2, "PE.Cfg.Cond": 1, "PE.Cfg.ReluEn": 1}, "planar order"),
    ],
)
def test_assumed_behaviour_is_listed_with_its_tasks(fields, phrase):
    met = patched(fields).assumptions()
    assert [tasks for text, tasks in met.items() if phrase in text] == [[0]]


def test_only_unmeasured_table_modes_are_listed(corpus):
    for name, entry in corpus.programs.items():
        listed = any("table modes" in text for text in Review(corpus.program(name)).assumptions())
        assert listed == ("table-modes" in entry["needs"]), name


def test_unknown_bits_are_listed_only_when_set():
    assert ("Common.InDim", 0x8000) in patched({"Common.InDim": 0x48001}).unknown_bits()
    assert all(name != "Common.InDim" for name, _ in Review(ARTICLE).unknown_bits())


def test_a_program_for_a_larger_chip_is_refused():
    Review(ARTICLE).require(Config(cores=4))
    with pytest.raises(InputError, match="task 0 needs 4 cores, and the configuration has 2"):
        Review(ARTICLE).require(Config(cores=2))
    with pytest.raises(InputError, match="l2_to_kmem"):
        patched({"KernelDMASrc.CoeffDMAConfig[1].FromL2": 1}).require(Config())


def test_a_kernel_that_is_too_short_is_refused():
    with pytest.raises(
        InputError, match="reads 192 bytes of coefficients, and the program has 128"
    ):
        Review(replace(ARTICLE, kernel=ARTICLE.kernel[:128])).require(Config())
