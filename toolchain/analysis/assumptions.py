"""The behaviours that are our assumption, and how to tell that a task's results depend on one."""

from collections.abc import Callable

from ...hdl.registers import (
    BinaryPoint,
    Format,
    NeuralOpMode,
    NonlinearMode,
    PaddingMode,
    SecondSource,
    TaskType,
)
from ..formats.descriptor import Descriptor
from ..formats.kernel import deal
from .traffic import is_reduction, streams

__all__ = ["INFINITY", "NEURAL", "OVERFLOW_SIGN", "PLANAR", "TABLE_MODES", "from_l2", "has_table"]

_ONE = 0x3C00

TABLE_MODES = "table modes 3 to 10 round like the measured modes 0 to 2"
OVERFLOW_SIGN = "an accumulator's first overflow decides its sign"
INFINITY = "infinity counts as 65536, and NaN as +infinity"


def has_table(task: Descriptor) -> bool:
    return task["NE.MACCfg.NonlinearMode"] == NonlinearMode.TABLE


def from_l2(task: Descriptor) -> bool:
    return any(task[f"KernelDMASrc.CoeffDMAConfig[{core}].FromL2"] for core in streams(task))


def _weighted(task: Descriptor) -> bool:
    return not task["NE.MACCfg.KernelMode"]


def _accumulates(task: Descriptor) -> bool:
    return task["NE.MACCfg.OpMode"] == NeuralOpMode.CONVOLVE


def _biased(task: Descriptor) -> bool:
    return _accumulates(task) and bool(task["NE.MACCfg.BiasMode"] or task["NE.AccBias.AccBias"])


def _scaled(task: Descriptor) -> bool:
    return task["NE.PostScale.PostScale"] != _ONE


def _integer(task: Descriptor) -> bool:
    formats = {task["Common.ChCfg.InFmt"], task["Common.ChCfg.OutFmt"]}
    if _weighted(task):
        formats.add(task["NE.KernelCfg.KernelFmt"])
    return bool(formats & {Format.INT8, Format.UINT8})


def _integer_kernel(task: Descriptor) -> bool:
    shifted = _accumulates(task) and task["NE.MACCfg.BinaryPoint"] == BinaryPoint.INTEGER_KERNEL
    return shifted and task["Common.ChCfg.InFmt"] == Format.FP16


def _indexed(task: Descriptor) -> bool:
    masks_only = task["NE.KernelCfg.SparseFmt"] and task["NE.KernelCfg.SparseBinary"]
    return _weighted(task) and bool(task["NE.KernelCfg.PalettizedEn"]) and not masks_only


def _phases(task: Descriptor) -> int:
    return task["Common.ConvCfg.Ox"] * task["Common.ConvCfg.Oy"]


def _block_sizes(task: Descriptor) -> set[int]:
    cores, most = 1 << task["Common.Cfg.ActiveNE"], 1 << task["Common.ConvCfg.OCGSize"]
    rounds, left = divmod(task["Common.Cout.Cout"], cores * most)
    return {len(block) for _, block in deal(left, cores, most)} | ({most} if rounds else set())


def _shares_phases(task: Descriptor) -> bool:
    return _weighted(task) and _phases(task) > 1 and bool(_block_sizes(task) - {1})


def _unseen_slots(task: Descriptor) -> bool:
    if not (_weighted(task) and task["NE.KernelCfg.SparseFmt"]):
        return False
    multiple = 4 if task["Common.Cfg.SmallSourceMode"] else 2
    return any(size * _phases(task) % multiple for size in _block_sizes(task) - {1})


def _pools(task: Descriptor) -> bool:
    window = task["Common.ConvCfg.Kw"] * task["Common.ConvCfg.Kh"] > 1
    return window and not _weighted(task) and task["NE.MACCfg.OpMode"] != NeuralOpMode.BYPASS


def _takes_maximum(task: Descriptor) -> bool:
    return task["NE.MACCfg.OpMode"] == NeuralOpMode.MAXIMUM


def _pads_neutrally(task: Descriptor) -> bool:
    def overhangs(extent: str, axis: str) -> bool:
        taps, step, lead = (
            task[f"Common.ConvCfg.{n}"] for n in (f"K{extent.lower()}", f"S{axis}", f"P{axis}")
        )
        span = (task[f"Common.OutDim.{extent}out"] - 1) * step + taps
        return lead > 0 or span > task[f"Common.InDim.{extent}in"]

    neutral = task["L2.L2Cfg.PaddingMode"] == PaddingMode.NEUTRAL
    return neutral and (overhangs("H", "y") or overhangs("W", "x"))


def _combines_steps(task: Descriptor) -> bool:
    extras = [task["PE.Cfg.Cond"], task["PE.Cfg.ReluEn"], task["PE.BiasScale.Bias"]]
    scaled = task["PE.BiasScale.Scale"] != _ONE
    return sum(map(bool, extras)) + scaled > 1


def _strided_rows(task: Descriptor) -> bool:
    several = task["Common.Cin.Cin"] > 1 and not task["Common.Broadcast.Src2Transposed"]
    return several and task["Common.Cfg.TaskType"] == TaskType.SCALE_BIAS


def _clamps_source(task: Descriptor) -> bool:
    return bool(task["L2.L2Cfg.InputReLU"])


def _repeats_slices(task: Descriptor) -> bool:
    second = task["PE.Cfg.SecSrc"] != SecondSource.NONE and task["Common.Broadcast.Src2D"]
    return task["Common.InDepth.Din"] > 1 and bool(task["Common.Broadcast.Src1D"] or second)


_NEUTRAL_PADDING = "PaddingMode 1 pads a maximum with the lowest value"
_SOURCE_RELU = "InputReLU clamps source 1 as it leaves L2"

NEURAL: dict[str, Callable[[Descriptor], bool]] = {
    "the arithmetic and rounding of int8 and uint8": _integer,
    "integer weights under BinaryPoint 0 are summed with 10 fraction bits": _integer_kernel,
    "a block opens with its channels' scales": lambda task: task["NE.MACCfg.PostScaleMode"] > 0,
    "palette indices are packed from bit 0 up, and follow their mask": _indexed,
    "a block goes by channel, then by phase": _shares_phases,
    "a compressed tap of several channels is widened like that of one": _unseen_slots,
    "a bias enters the accumulator first, as a product with 1.0": _biased,
    "PostScale acts after the bias": lambda task: _biased(task) and _scaled(task),
    "PostRightShift divides by a power of two": lambda t: t["NE.PostScale.PostRightShift"] > 0,
    "a value is rounded to fp16 ahead of the table": (
        lambda task: has_table(task) and (_accumulates(task) or _scaled(task))
    ),
    "the cores pool over a window of unit weights": _pools,
    "a maximum on the cores keeps all its bits": _takes_maximum,
    _NEUTRAL_PADDING: lambda task: _takes_maximum(task) and _pads_neutrally(task),
    _SOURCE_RELU: _clamps_source,
    "AccBiasShift scales the bias by a power of two": lambda t: t["NE.AccBias.AccBiasShift"] > 0,
    "coefficients come from L2, which the M1 cannot do": from_l2,
}
PLANAR: dict[str, Callable[[Descriptor], bool]] = {
    "the planar engine keeps 24 bits between steps": lambda task: True,
    "the planar order is absolute value, scale, bias, ReLU": _combines_steps,
    _NEUTRAL_PADDING: lambda t: t["Common.Cfg.TaskType"] == TaskType.POOL and _pads_neutrally(t),
    _SOURCE_RELU: _clamps_source,
    "the channels of task type 4 lie a channel stride apart": _strided_rows,
    "the bits that broadcast along depth": _repeats_slices,
    "reductions are summed exactly, in fixed point": is_reduction,
}
