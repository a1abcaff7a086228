"""Rules that one patch cannot break stop the RTL and the reference at the same field."""

import numpy as np
import pytest

from anesim.hdl import PROFILES, Config
from anesim.hdl.interface import Cause
from anesim.hdl.registers import Format, NeuralOpMode, Placement, SecondSource, TaskType
from anesim.sim import Driver, JobFault, Model
from anesim.testbench import open_engine
from anesim.toolchain.builder import Affine, Conv, build_program

pytestmark = [
    pytest.mark.covers,
    pytest.mark.filterwarnings(
        "ignore:(input|output) .* tasks? (read|write)", "ignore:the tasks read"
    ),
]

SHAPE = (3, 2, 8)
CONV = build_program(SHAPE, [Conv(np.ones((512, 3)))])  # on all sixteen cores
PLANAR = build_program(SHAPE, [Affine(2)])

BYPASS = {"NE.MACCfg.OpMode": NeuralOpMode.BYPASS, "NE.MACCfg.KernelMode": 1}
INTEGERS = {"Common.ChCfg.InFmt": Format.INT8, "NE.KernelCfg.KernelFmt": Format.INT8}
REDUCE = {"Common.Cfg.TaskType": TaskType.REDUCE}
BINARY = {
    "Common.Cfg.TaskType": TaskType.BINARY,
    "PE.Cfg.SecSrc": SecondSource.PLAIN,
    "L2.SourceCfg.Src2Type": Placement.DMA,
}
BROKEN = [
    (CONV, {}, "Common.ConvCfg.Sy", 3),
    (CONV, {}, "Common.ConvCfg.Ox", 3),
    (CONV, BYPASS, "NE.MACCfg.BiasMode", 1),
    (CONV, BYPASS, "NE.MACCfg.PostScaleMode", 1),
    (CONV, INTEGERS, "NE.AccBias.AccBiasShift", 16),
    (PLANAR, BINARY, "PE.Cfg.SecSrc", 1),
    (PLANAR, BINARY, "PE.Cfg.OpMode", 5),
    (PLANAR, BINARY, "Common.ChCfg.Src2Fmt", 3),
    (PLANAR, BINARY, "Common.Broadcast.Src2Transposed", 1),
    (PLANAR, REDUCE, "PE.Cfg.Reduction", 1),
    (PLANAR, REDUCE, "PE.Cfg.AfterReduction", 3),
    (PLANAR, {"Common.Cfg.TaskType": TaskType.SCALE_BIAS}, "L2.SourceCfg.Src2Type", Placement.DMA),
]


def fault_of(program, patches, engine):
    for path, value in patches.items():
        program = program.patched(0, path, int(value))
    with Model(program, engine) as model, pytest.raises(JobFault) as fault:
        model.predict([np.ones(SHAPE)])
    return fault.value.cause, fault.value.field


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(("program", "mode", "field", "value"), BROKEN, ids=[b[2] for b in BROKEN])
def test_the_field_is_blamed(engine, program, mode, field, value):
    assert fault_of(program, mode | {field: value}, engine) == (Cause.UNIMPLEMENTED, field)


def test_any_core_is_refused_a_stream_from_l2():
    """A `Model` refuses such a program before it runs."""
    with open_engine("native", Config()) as engine:
        driver = Driver(engine, Config())
        for core in range(16):
            field = f"KernelDMASrc.CoeffDMAConfig[{core}].FromL2"
            loaded = driver.load(CONV.patched(0, field, 1), [np.ones(SHAPE)])
            with pytest.raises(JobFault) as fault:
                driver.wait(loaded.submit(), max_cycles=10_000)
            assert (fault.value.cause, fault.value.field) == (Cause.UNIMPLEMENTED, field)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_second_source_needs_its_own_staging_area(engine):
    field = "L2.Src2ChannelStride.Stride"
    assert fault_of(PLANAR, BINARY | {field: 0}, engine) == (Cause.STAGING_TOO_SMALL, field)


@pytest.mark.slow
def test_a_task_that_runs_in_turns_may_not_write_over_its_source():
    config = PROFILES["fpga"]
    with open_engine("native", config) as engine:
        driver = Driver(engine, config)
        in_place = CONV.patched(0, "Header.Bars.WBase", CONV.inputs[0].bar)
        loaded = driver.load(in_place, [np.ones(SHAPE)])
        with pytest.raises(JobFault) as fault:
            driver.wait(loaded.submit(), max_cycles=10_000)
    assert (fault.value.cause, fault.value.field) == (Cause.UNIMPLEMENTED, "Common.Cfg.ActiveNE")
