"""What can be said of a program without running it: what it needs, and what we assume of it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ...hdl.config import LINE_BYTES, Config
from ...hdl.errors import InputError
from ...hdl.registers import (
    Format,
    NeuralOpMode,
    NonlinearMode,
    Placement,
    PlanarOpMode,
    SecondSource,
    TaskType,
)
from ..formats.descriptor import Descriptor
from ..formats.program import KERNEL_BAR, Program
from .disasm import unknown_bits

__all__ = ["Review"]

_ONE = 0x3C00
_M1 = Config()
_TABLE_MODE_OFFSET = 84
_MEASURED_TABLE_MODES = (0, 1, 2)


class Review:
    """A program's tasks, as far as their chain is whole. The chip will fault on the rest."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.tasks: list[Descriptor] = []
        with suppress(InputError):
            self.tasks.extend(task for _, task in program.walk())

    def require(self, config: Config) -> None:
        """Refuse a program that lacks its kernel, or is meant for another configuration."""
        for index, task in enumerate(self.tasks):
            if not _neural(task):
                continue
            if config.cores < _cores(task) <= _M1.cores:
                raise InputError(
                    f"task {index} needs {_cores(task)} cores, and the configuration has "
                    f"{config.cores}"
                )
            if _from_l2(task) and not config.l2_to_kmem:
                raise InputError(f"task {index} takes coefficients from L2: set l2_to_kmem=true")
            # Memory is mapped in pages, so the chip itself would read zeros past the kernel's end.
            if (needed := _kernel_end(task)) - len(self.program.kernel) >= LINE_BYTES:
                raise InputError(
                    f"task {index} reads {needed} bytes of coefficients, and the program has "
                    f"{len(self.program.kernel)}: its kernel is truncated or missing"
                )

    def assumptions(self) -> dict[str, list[int]]:
        """Each behaviour that is our assumption and that results depend on, with its tasks."""
        met = defaultdict(list)
        for index, task in enumerate(self.tasks):
            for text, applies in (_NEURAL if _neural(task) else _PLANAR).items():
                if applies(task):
                    met[text].append(index)
            if self._table_mode(task) not in (None, *_MEASURED_TABLE_MODES):
                met[_TABLE_MODES].append(index)
        return dict(met)

    def unknown_bits(self) -> dict[tuple[str, int], list[int]]:
        """Each register and mask of set bits that nobody understands, with its tasks."""
        met = defaultdict(list)
        for index, task in enumerate(self.tasks):
            for bits in unknown_bits(task):
                met[bits].append(index)
        return dict(met)

    def rough_cycles(self, config: Config) -> list[int]:
        """A guess for each task, good enough for a progress bar and never reported."""
        return [_rough_cycles(task, config) for task in self.tasks]

    def _table_mode(self, task: Descriptor) -> int | None:
        if not (_neural(task) and _table(task)) or task["Header.KernelBars.KBase0"] != KERNEL_BAR:
            return None
        offset = task["KernelDMASrc.CoeffBaseAddr[0].Addr"] + _TABLE_MODE_OFFSET
        return self.program.kernel[offset] & 15 if offset < len(self.program.kernel) else None


def _neural(task: Descriptor) -> bool:
    return task["Common.Cfg.TaskType"] == TaskType.NEURAL


def _cores(task: Descriptor) -> int:
    return 1 << task["Common.Cfg.ActiveNE"]


def _weighted(task: Descriptor) -> bool:
    return not task["NE.MACCfg.KernelMode"]


def _accumulates(task: Descriptor) -> bool:
    return task["NE.MACCfg.OpMode"] == NeuralOpMode.CONVOLVE


def _table(task: Descriptor) -> bool:
    return task["NE.MACCfg.NonlinearMode"] == NonlinearMode.TABLE


def _biased(task: Descriptor) -> bool:
    return _accumulates(task) and bool(task["NE.MACCfg.BiasMode"] or task["NE.AccBias.AccBias"])


def _scaled(task: Descriptor) -> bool:
    return task["NE.PostScale.PostScale"] != _ONE


def _lanes(task: Descriptor) -> list[int]:
    """The kernel lanes that fetch a stream."""
    streams = _weighted(task) or _table(task) or task["NE.MACCfg.BiasMode"]
    lanes = range(min(_cores(task), _M1.cores) if streams else 0)
    return [lane for lane in lanes if task[f"KernelDMASrc.CoeffDMAConfig[{lane}].En"]]


def _from_l2(task: Descriptor) -> bool:
    return any(task[f"KernelDMASrc.CoeffDMAConfig[{lane}].FromL2"] for lane in _lanes(task))


def _kernel_end(task: Descriptor) -> int:
    """How far into the program's own kernel the task's streams reach."""
    stored = task["Header.KernelBars.KBE0"] and task["Header.KernelBars.KBase0"] == KERNEL_BAR
    ends = (
        task[f"KernelDMASrc.CoeffBaseAddr[{lane}].Addr"]
        + task[f"KernelDMASrc.CoeffBfrSize[{lane}].MemBfrSize"]
        for lane in _lanes(task)
    )
    return max(ends, default=0) if stored and not _from_l2(task) else 0


def _integer(task: Descriptor) -> bool:
    formats = {task["Common.ChCfg.InFmt"], task["Common.ChCfg.OutFmt"]}
    if _weighted(task):
        formats.add(task["NE.KernelCfg.KernelFmt"])
    return bool(formats & {Format.INT8, Format.UINT8})


def _unseen_stride(task: Descriptor) -> bool:
    sx, sy, px, py = (task[f"Common.ConvCfg.{name}"] for name in ("Sx", "Sy", "Px", "Py"))
    return _weighted(task) and (sx != sy or (sx > 1 and px + py > 0))


def _round_channels(task: Descriptor) -> int:
    return _cores(task) << task["Common.ConvCfg.OCGSize"]


def _uneven_round(task: Descriptor) -> bool:
    left = task["Common.Cout.Cout"] % _round_channels(task)
    return _weighted(task) and left > _cores(task) and left % _cores(task) > 0


def _sparse_blocks(task: Descriptor) -> bool:
    rounds = task["Common.Cout.Cout"] > _round_channels(task)
    several = rounds or task["Common.GroupConvCfg.NumGroups"] > 1
    return _weighted(task) and bool(task["NE.KernelCfg.SparseFmt"]) and several


def _combines_steps(task: Descriptor) -> bool:
    extras = [task["PE.Cfg.Cond"], task["PE.Cfg.ReluEn"], task["PE.BiasScale.Bias"]]
    scaled = task["PE.BiasScale.Scale"] != _ONE
    return sum(map(bool, extras)) + scaled > 1


def _squares(task: Descriptor) -> bool:
    combines = task["PE.Cfg.SecSrc"] != SecondSource.NONE
    return combines and task["PE.Cfg.OpMode"] == PlanarOpMode.SQUARED_SUM


def _is(kind: TaskType) -> Callable[[Descriptor], bool]:
    return lambda task: task["Common.Cfg.TaskType"] == kind


_TABLE_MODES = "table modes 3 to 10 round like the measured modes 0 to 2"
_NEURAL: dict[str, Callable[[Descriptor], bool]] = {
    "the encoding, arithmetic and rounding of int8 and uint8": _integer,
    "a bias enters the accumulator first, as a product with 1.0": _biased,
    "PostScale acts after the bias": lambda task: _biased(task) and _scaled(task),
    "PostRightShift divides by a power of two": lambda t: t["NE.PostScale.PostRightShift"] > 0,
    "a value is rounded to fp16 ahead of the table": (
        lambda task: _table(task) and (_accumulates(task) or _scaled(task))
    ),
    "the order of coefficients under unequal strides, or stride 2 with padding": _unseen_stride,
    "how a last round that does not divide evenly is dealt to the cores": _uneven_round,
    "compressed blocks follow each other without padding": _sparse_blocks,
    "coefficients come from L2, which the M1 cannot do": _from_l2,
}
_PLANAR: dict[str, Callable[[Descriptor], bool]] = {
    "the planar engine keeps 24 bits between steps and rounds ties away": lambda task: True,
    "the planar order is absolute value, scale, bias, ReLU": _combines_steps,
    "planar OpMode 4 squares the sum": _squares,
    "task type 1 is max pooling": _is(TaskType.POOL),
    "a channel's scale acts ahead of its bias": _is(TaskType.SCALE_BIAS),
    "reductions are summed exactly, in fixed point": _is(TaskType.REDUCE),
    "the bits that broadcast along channels, or source 1 along rows": (
        lambda task: any(task[f"Common.Broadcast.{bit}"] for bit in ("Src1H", "Src1C", "Src2C"))
    ),
}


def _rough_cycles(task: Descriptor, config: Config) -> int:
    channels = task["Common.GroupConvCfg.NumGroups"] * task["Common.Cout.Cout"]
    rows, width = channels * task["Common.OutDim.Hout"], task["Common.OutDim.Wout"]
    moving = rows * -(-width // config.beat_elements)
    if task["L2.SourceCfg.SourceType"] == Placement.DMA:
        moving = max(moving, rows * width // 10)
    if not (_neural(task) and _weighted(task)):
        return 700 + moving
    unicast = task["Common.GroupConvCfg.UnicastEn"]
    inputs = task["Common.GroupConvCfg.UnicastCin" if unicast else "Common.Cin.Cin"]
    weights = channels * inputs * task["Common.ConvCfg.Kw"] * task["Common.ConvCfg.Kh"]
    segments = task["Common.OutDim.Hout"] * -(-width // config.segment_lanes)
    summing = weights * -(-segments // config.segments) // (1 if unicast else _cores(task))
    return 700 + max(moving, summing, weights // 7)
