from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.analysis.assumptions import INFINITY
from anesim.toolchain.analysis.review import Review
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.builder import Affine, Conv, build_program

ARTICLE = article_program(np.ones((3, 8)))
PAIRS = {"Common.Cout.Cout": 8, "Common.ConvCfg.OCGSize": 1}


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
        ({"NE.KernelCfg.KernelFmt": 1, "NE.MACCfg.BinaryPoint": 0}, "10 fraction bits"),
        ({"NE.MACCfg.PostScaleMode": 1}, "channels' scales"),
        ({"NE.KernelCfg.PalettizedEn": 1}, "palette indices"),
        ({**PAIRS, "Common.ConvCfg.Ox": 2}, "then by phase"),
        ({**PAIRS, "NE.KernelCfg.SparseFmt": 1, "Common.Cfg.SmallSourceMode": 1}, "widened"),
        ({"NE.MACCfg.KernelMode": 1, "Common.ConvCfg.Kh": 2}, "the cores pool"),
        ({"NE.MACCfg.KernelMode": 1, "NE.MACCfg.OpMode": 3}, "keeps all its bits"),
        ({"Common.Cfg.TaskType": 1, "L2.L2Cfg.PaddingMode": 1, "Common.ConvCfg.Py": 1}, "lowest"),
        ({"Common.Cfg.TaskType": 4}, "a channel stride apart"),
        ({"Common.Cfg.TaskType": 6}, "summed exactly"),
        ({"NE.PostScale.PostScale": 0x7C00}, "infinity counts"),
        ({"Common.Cfg.TaskType": 2, "PE.Cfg.Cond": 1, "PE.Cfg.ReluEn": 1}, "planar order"),
    ],
)
def test_assumed_behaviour_is_listed_with_its_tasks(fields, phrase):
    met = patched(fields).assumptions()
    assert [tasks for text, tasks in met.items() if phrase in text] == [[0]]


@pytest.mark.filterwarnings("ignore:input .* NaN")
@pytest.mark.parametrize(
    ("x", "first", "result", "tasks"),
    [
        (8, Affine(), 4, None),
        (np.inf, Affine(0.5), 16384, [0]),
        (np.nan, Affine(0.5), 16384, [0]),
        (60000, Affine(2), 32768, [0]),
        (30000, Conv(np.ones((1, 1)), scale=4), 32768, [0]),
        (0.25, Conv(np.full((1, 1), np.inf)), 8192, [0]),
    ],
)
@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_run_lists_the_infinity_rule_where_it_meets_one(x, first, result, tasks, engine):
    with Model(build_program((1, 1, 1), [first, Affine(), Affine(0.5)]), engine) as model:
        run = model.run([[x]])
    met = run.report.assumptions.get(INFINITY)
    assert (run.outputs["y"].item(), met and met[:1]) == (result, tasks)


def test_the_limits_of_apples_tables_are_no_infinity_that_a_run_meets(corpus):
    assert [n for n in corpus.programs if INFINITY in Review(corpus.program(n)).assumptions()] == []


def test_only_unmeasured_table_modes_are_listed(corpus):
    for name, entry in corpus.programs.items():
        listed = any("table modes" in text for text in Review(corpus.program(name)).assumptions())
        assert listed == ("table-modes" in entry["needs"]), name


def test_unknown_bits_are_listed_only_when_set():
    assert ("Common.InDim", 0x8000) in patched({"Common.InDim": 0x48001}).unknown_bits()
    assert not Review(ARTICLE).unknown_bits()
    assert patched({"TileDMASrc.Fmt.Shift": 1}).unknown_bits() == {("TileDMASrc.Fmt", 0x100): [0]}


def test_unknown_bits_count_only_in_the_blocks_that_a_task_uses():
    assert not patched({"PE.Cfg": 1 << 30, "TileDMASrc.Src2Fmt": 1 << 8}).unknown_bits()
    assert not patched({"KernelDMASrc.CoeffDMAConfig[15]": 1 << 20}).unknown_bits()


def test_nothing_is_said_of_the_bits_that_apples_programs_carry(corpus):
    for name, case in corpus.cases.items():
        assert not Review(case.program).unknown_bits(), name


def test_a_program_may_need_more_cores_but_no_missing_switch():
    Review(ARTICLE).require(Config(cores=2))
    with pytest.raises(InputError, match="l2_to_kmem"):
        patched({"KernelDMASrc.CoeffDMAConfig[1].FromL2": 1}).require(Config())


def test_a_kernel_that_is_too_short_is_refused():
    with pytest.raises(
        InputError, match="reads 192 bytes of coefficients, and the program has 128"
    ):
        Review(replace(ARTICLE, kernel=ARTICLE.kernel[:128])).require(Config())
