"""All that a task's cost depends on, read from the compiler's task or from any descriptor."""

from typing import NamedTuple, Self

from ...hdl.registers import Format, NeuralOpMode, NonlinearMode, Placement, SecondSource, TaskType
from ..analysis.traffic import streams
from ..assembly.tasks import NeuralTask, PlanarTask, Shape, Task, Window, element_bytes
from ..formats.descriptor import Descriptor

__all__ = ["Access", "CoreWork", "Work"]

_COMBINING = (TaskType.BINARY, TaskType.REDUCE, TaskType.BINARY_REDUCE)


class Access(NamedTuple):
    """How a source is read, or a result written."""

    placement: Placement
    element_bytes: int = 2
    room: int = 0  # the bytes of a row that its staging area holds, or 0 for any
    broadcast: str = ""
    interleave: int = 1
    transposed: bool = False


class CoreWork(NamedTuple):
    """The cores' part in a neural task."""

    cores: int
    block: int  # channels of each core in a round
    phases: tuple[int, int]
    own_inputs: int  # of each output under unicast, and else 0
    openers: int  # the terms ahead of the products: a scale and up to two biases
    bits: int  # of a stored coefficient, or 0 without weights
    integers: bool  # the weights are
    sparse: bool
    table: bool
    longest: int  # bytes of one core's stream
    total: int  # and of all
    written: bool  # by an earlier task of the job
    from_l2: bool


class Work(NamedTuple):
    """It holds no address, so that tasks that are alike share one cached cost."""

    type: TaskType
    groups: int
    input: Shape
    output: Shape
    depth: int
    window: Window
    tile_height: int
    sources: tuple[Access, ...]
    result: Access
    relu: bool
    loads_ahead: bool
    neural: CoreWork | None

    @classmethod
    def of_task(cls, task: Task) -> Self:
        sources = tuple(
            Access(
                source.placement,
                element_bytes(source.format),
                source.staging.channel if source.staging else 0,
                source.broadcast,
                source.interleave,
                source.transposed,
            )
            for source in task.sources().values()
        )
        stored = task.result
        size = element_bytes(stored.format)
        return cls(
            task.type if isinstance(task, PlanarTask) else TaskType.NEURAL,
            task.groups,
            task.input,
            task.output,
            task.depth,
            task.window,
            task.tile_height,
            sources,
            Access(stored.placement, size, 0, "", stored.interleave, task.transpose),
            task.relu,
            task.loads_ahead,
            _core_work(task) if isinstance(task, NeuralTask) else None,
        )

    @classmethod
    def of_descriptor(cls, task: Descriptor) -> Self:
        """A field that the chip would fault on counts as its nearest legal value."""

        def sizes(*names: str) -> list[int]:
            return [max(task[f"Common.{name}"], 1) for name in names]

        kind = TaskType(min(task["Common.Cfg.TaskType"], max(TaskType)))
        neural = kind == TaskType.NEURAL
        copies = neural and task["NE.MACCfg.OpMode"] == NeuralOpMode.BYPASS
        slides = neural or kind == TaskType.POOL
        kh, kw, sy, sx = sizes("ConvCfg.Kh", "ConvCfg.Kw", "ConvCfg.Sy", "ConvCfg.Sx")
        padding = task["Common.ConvCfg.Py"], task["Common.ConvCfg.Px"]
        window = Window((1, 1) if copies else (kh, kw), (min(sy, 2), min(sx, 2)), padding)
        combines = kind in _COMBINING and task["PE.Cfg.SecSrc"] != SecondSource.NONE
        numbers = (1, 2) if combines or kind == TaskType.SCALE_BIAS else (1,)
        result = Access(
            Placement(task["L2.ResultCfg.ResultType"]),
            element_bytes(task["Common.ChCfg.OutFmt"]),
            interleave=task["TileDMADst.Fmt.Interleave"] or 1,
            transposed=bool(
                task[
                    "Common.Cfg.OutputTranspose" if neural else "Common.Broadcast.ResultTransposed"
                ]
            ),
        )
        groups, depth, rows = sizes("GroupConvCfg.NumGroups", "InDepth.Din", "TileCfg.TileHeight")
        relu = task["NE.MACCfg.NonlinearMode"] == NonlinearMode.RELU
        return cls(
            kind,
            groups,
            Shape(*sizes("Cin.Cin", "InDim.Hin", "InDim.Win")),
            Shape(*sizes("Cout.Cout", "OutDim.Hout", "OutDim.Wout")),
            depth,
            window if slides else Window(),
            rows,
            tuple(_described_source(task, number, slides) for number in numbers),
            result,
            relu if neural else bool(task["PE.Cfg.ReluEn"]),
            not task["TileDMASrc.DMAConfig.DependencyMode"],
            _described_core_work(task, copies) if neural else None,
        )

    @property
    def reduces(self) -> bool:
        return self.type in (TaskType.REDUCE, TaskType.BINARY_REDUCE)

    def placed(self, *placements: Placement) -> Self:
        """With its sources, and last its result, in these places."""
        *sources, result = (
            access._replace(placement=placement)
            for access, placement in zip((*self.sources, self.result), placements, strict=True)
        )
        return self._replace(sources=tuple(sources), result=result)


def _core_work(task: NeuralTask) -> CoreWork:
    kernel = task.kernel
    gathers = kernel.has_weights or task.unit_weights or task.maximum
    sizes = [size for _, size in kernel.spans]
    return CoreWork(
        kernel.cores,
        kernel.block_channels,
        kernel.phases,
        task.unicast_inputs or int(not gathers),
        kernel.has_bias + kernel.has_scales + (task.accumulator_bias != 0),
        kernel.has_weights * (kernel.palette_bits or 8 * element_bytes(kernel.format)),
        kernel.format != Format.FP16,
        kernel.sparse,
        kernel.has_table,
        max(sizes, default=0),
        sum(sizes),
        kernel.writer is not None,
        kernel.bar is None,
    )


def _described_source(task: Descriptor, number: int, slides: bool) -> Access:
    name, kind = ("Source", "InFmt") if number == 1 else ("Src2", "Src2Fmt")
    flags = f"Common.Broadcast.Src{number}"
    return Access(
        Placement(task[f"L2.SourceCfg.{name}Type"]),
        element_bytes(task[f"Common.ChCfg.{kind}"]),
        min(task[f"L2.{name}{axis}Stride.Stride"] for axis in ("Channel", "Row")),
        "" if slides else "".join(axis for axis in "chw" if task[flags + axis.upper()]),
        task["TileDMASrc.Fmt.Interleave"] or 1,
        not slides and bool(task[f"{flags}Transposed"]),
    )


def _described_core_work(task: Descriptor, copies: bool) -> CoreWork:
    sizes = [task[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"] for core in streams(task)]
    own = task["Common.GroupConvCfg.UnicastEn"] * max(task["Common.GroupConvCfg.UnicastCin"], 1)
    kind, indexed = task["NE.KernelCfg.KernelFmt"], task["NE.KernelCfg.PalettizedEn"]
    bits = task["NE.KernelCfg.PalettizedBits"] if indexed else 8 * element_bytes(kind)
    openers = ("NE.MACCfg.BiasMode", "NE.MACCfg.PostScaleMode", "NE.AccBias.AccBias")
    return CoreWork(
        1 << task["Common.Cfg.ActiveNE"],
        1 << task["Common.ConvCfg.OCGSize"],
        (1 + (task["Common.ConvCfg.Oy"] == 2), 1 + (task["Common.ConvCfg.Ox"] == 2)),
        1 if copies else own,
        sum(task[name] != 0 for name in openers),
        0 if task["NE.MACCfg.KernelMode"] else bits,
        kind != Format.FP16,
        bool(task["NE.KernelCfg.SparseFmt"]),
        task["NE.MACCfg.NonlinearMode"] == NonlinearMode.TABLE,
        max(sizes, default=0),
        sum(sizes),
        bool(task["Header.Flags.TDE"]),
        bool(task["KernelDMASrc.CoeffDMAConfig[0].FromL2"]),
    )
