"""One wrong field stops the RTL and the reference model for the same cause."""

from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.interface import Cause
from anesim.sim import JobFault, Model
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.formats.tables import TANH

SHAPE = (3, 4, 40)
WEIGHTS = np.arange(1, 4 * 3 * 9 + 1).reshape(4, 3, 3, 3) / 64
PROGRAMS = {
    "conv": build_program(SHAPE, [Conv(WEIGHTS, padding=1)]),
    "sparse": build_program(SHAPE, [Conv(WEIGHTS, sparse=True)]),
    "planar": build_program(SHAPE, [Affine(2)]),
    "chain": build_program(SHAPE, [Conv(WEIGHTS), Affine(2)]),
    "resident": build_program(SHAPE, [Affine(2), Conv(WEIGHTS)]),
}
DIMENSIONS = "InDim.Win InDim.Hin InDepth Cin Cout OutDim.Wout OutDim.Hout OutDepth TileCfg"
FAR = 1 << 28

FAULTS = {
    Cause.ZERO_DIMENSION: [
        *(("conv", 0, f"Common.{name}", 0) for name in DIMENSIONS.split()),
        *(("conv", 0, f"Common.ConvCfg.{name}", 0) for name in ("Kw", "Kh", "Sx", "Sy")),
        ("conv", 0, "Common.GroupConvCfg", 1 << 14 | 1),
        ("planar", 0, "Common.GroupConvCfg.NumGroups", 0),
        ("resident", 1, "Common.Cout", 0),
        ("chain", 1, "Common.TileCfg", 0),
    ],
    Cause.UNIMPLEMENTED: [
        ("conv", 0, "Common.Cfg.TaskType", 7),
        ("conv", 0, "Common.InDepth", 2),
        ("conv", 0, "Common.ChCfg.InFmt", 3),
        ("conv", 0, "Common.ChCfg.OutFmt", 3),
        ("conv", 0, "Common.ConvCfg.Sx", 3),
        ("conv", 0, "Common.ConvCfg.Oy", 3),
        ("conv", 0, "Common.ConvCfg.OCGSize", 6),
        ("conv", 0, "Common.Cfg.ActiveNE", 5),
        ("conv", 0, "Common.GroupConvCfg.ElemMultMode", 1),
        ("conv", 0, "L2.L2Cfg.PaddingMode", 3),
        ("conv", 0, "TileDMASrc.Fmt.Interleave", 3),
        ("conv", 0, "TileDMADst.Fmt.Interleave", 0),
        ("conv", 0, "NE.KernelCfg.KernelFmt", 3),
        ("conv", 0, "NE.KernelCfg", 0x36),
        ("conv", 0, "NE.MACCfg.OpMode", 3),
        ("conv", 0, "NE.MACCfg.OpMode", 4),
        ("conv", 0, "NE.MACCfg.BinaryPoint", 27),
        ("conv", 0, "NE.MACCfg.MatrixBiasEn", 1),
        ("conv", 0, "NE.MACCfg.BinaryPoint", 0),
        ("conv", 0, "NE.MACCfg.NonlinearMode", 3),
        ("planar", 0, "Common.ChCfg.OutFmt", 0),
        ("planar", 0, "Common.Broadcast.Src1Transposed", 1),
        ("planar", 0, "Common.Cfg.TaskType", 1),
        ("sparse", 0, "NE.KernelCfg.SparseBinary", 1),
    ],
    Cause.DMA_DISABLED: [
        ("conv", 0, "TileDMASrc.DMAConfig.En", 0),
        ("conv", 0, "TileDMASrc.Fmt", 0),
        ("conv", 0, "TileDMADst.DMAConfig.En", 0),
        ("conv", 0, "TileDMADst.Fmt", 0),
        ("conv", 0, "L2.ResultCfg.ResultType", 0),
    ],
    Cause.SHORT_KERNEL: [
        ("conv", 0, "KernelDMASrc.CoeffDMAConfig[3].En", 0),
        ("conv", 0, "KernelDMASrc.CoeffBfrSize[0].MemBfrSize", 0),
        ("conv", 0, "Common.ConvCfg.Kw", 4),
        ("sparse", 0, "Common.ConvCfg.Kw", 4),
        ("conv", 0, "Common.ConvCfg.Oy", 2),
        ("conv", 0, "NE.KernelCfg.PalettizedEn", 1),
    ],
    Cause.STAGING_TOO_SMALL: [
        ("conv", 0, "L2.SourceChannelStride.Stride", 32),
        ("planar", 0, "L2.SourceRowStride.Stride", 0),
    ],
    Cause.OUTSIDE_L2: [
        ("conv", 0, "L2.SourceRowStride.Stride", 1 << 20),
        ("resident", 0, "L2.ConvResultChannelStride.Stride", 1 << 20),
        ("resident", 1, "L2.SourceChannelStride.Stride", 1 << 20),
    ],
    Cause.BUS_ERROR: [
        ("conv", 0, "TileDMASrc.BaseAddr.Addr", FAR),
        ("conv", 0, "TileDMADst.RowStride.Stride", FAR),
        ("resident", 1, "Header.KernelBars.KBase0", 20),
    ],
    Cause.BROKEN_CHAIN: [
        ("planar", 0, "L2.SourceCfg.SourceType", 3),
        ("chain", 1, "Common.InDim.Win", 39),
        ("chain", 1, "Common.Cin", 3),
        ("chain", 1, "Common.Cfg.TaskType", 5),
        ("chain", 1, "Common.Broadcast.Src1H", 1),
    ],
}
ENGINES = pytest.mark.parametrize("engine", ["reference", "native"])

pytestmark = [
    pytest.mark.covers,
    pytest.mark.filterwarnings(
        "ignore:(input|output) .* tasks? (read|write)", "ignore:the tasks read BAR"
    ),
]


def fault_of(program, engine):
    with Model(program, engine) as model, pytest.raises(JobFault) as fault:
        model.predict([np.ones(SHAPE)])
    return fault.value.cause, fault.value.task


@ENGINES
@pytest.mark.parametrize(
    ("cause", "program", "task", "field", "value"),
    [
        pytest.param(cause, *fault, id="-".join(map(str, fault)))
        for cause, faults in FAULTS.items()
        for fault in faults
    ],
)
def test_cause_and_task(engine, cause, program, task, field, value):
    assert fault_of(PROGRAMS[program].patched(task, field, value), engine) == (cause, task)


@ENGINES
def test_a_chained_result_that_nothing_takes_is_the_producers_fault(engine):
    chain = PROGRAMS["chain"]
    for program in chain.patched(1, "L2.SourceCfg.SourceType", 0), replace(chain, task_count=1):
        assert fault_of(program, engine) == (Cause.BROKEN_CHAIN, 0)


@ENGINES
def test_an_unused_stream_may_claim_to_come_from_l2(engine):
    """The convolution has four outputs, so four cores."""
    program = PROGRAMS["conv"].patched(0, "KernelDMASrc.CoeffDMAConfig[4]", 3)
    with Model(program, engine) as model:
        assert model.predict([np.ones(SHAPE)])[0].all()


@ENGINES
def test_a_table_of_unknown_mode(engine):
    program = build_program(SHAPE, [Conv(WEIGHTS, activation=replace(TANH, mode=8))])
    assert fault_of(program, engine) == (Cause.UNIMPLEMENTED, 0)
