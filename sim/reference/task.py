"""What a descriptor asks for, with the fields that its task type ignores resolved."""

from collections.abc import Sequence
from typing import NamedTuple

from ...hdl.config import LINE_BYTES
from ...hdl.registers import NonlinearMode, Placement, SecondSource, TaskType
from ...toolchain.formats.descriptor import Descriptor

__all__ = ["Axis", "Source", "Task"]


class Axis(NamedTuple):
    """How a window slides along the rows or along the columns."""

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    padding: int = 0

    @property
    def span(self) -> int:
        """The positions under all the windows, padding included."""
        return (self.outputs - 1) * self.stride + self.taps

    @property
    def used(self) -> int:
        """The inputs up to the last that a window covers."""
        return max(min(self.inputs, self.span - self.padding), 0)


class Source(NamedTuple):
    prefix: str  # of its DMA registers
    l2_prefix: str
    placement: int
    bar: int
    broadcast: tuple[bool, ...]  # along channels, rows and columns


class Task:
    """A descriptor and its BARs. Indexing gives a field, with addresses and strides in bytes."""

    def __init__(self, descriptor: Descriptor, bars: Sequence[int]) -> None:
        self._descriptor, self._bars = descriptor, bars
        self.type = self["Common.Cfg.TaskType"]
        self.neural = self.type == TaskType.NEURAL
        self.groups = self["Common.GroupConvCfg.NumGroups"]
        self.in_channels = self["Common.Cin.Cin"]
        self.out_channels = self["Common.Cout.Cout"]
        self.in_format = self["Common.ChCfg.InFmt"]
        self.out_format = self["Common.ChCfg.OutFmt"]

        self.has_coefficients = self.neural and not self["NE.MACCfg.KernelMode"]
        self.has_biases = self.neural and bool(self["NE.MACCfg.BiasMode"])
        self.has_table = self.neural and self["NE.MACCfg.NonlinearMode"] == NonlinearMode.TABLE
        self.unicast = self.has_coefficients and bool(self["Common.GroupConvCfg.UnicastEn"])
        self.transposed = self.neural and bool(self["Common.Cfg.OutputTranspose"])
        self.slides = self.neural or self.type == TaskType.POOL
        self.has_window = self.has_coefficients or self.type == TaskType.POOL
        self.rows, self.columns = self._axis("H", "y"), self._axis("W", "x")

        self.result_placement = self["L2.ResultCfg.ResultType"]
        self.source = Source(
            "",
            "Source",
            self["L2.SourceCfg.SourceType"],
            self.bar("Bars.RBase0", "Bars.RBE0"),
            self._broadcast("Src1", not self.slides),
        )
        self.second_source = self._second_source()

    def __getitem__(self, path: str) -> int:
        return self._descriptor[path]

    @property
    def sources(self) -> list[Source]:
        return [self.source, self.second_source] if self.second_source else [self.source]

    @property
    def out_shape(self) -> tuple[int, int, int, int]:
        """Before any reduction or transpose."""
        return self.groups, self.out_channels, self.rows.outputs, self.columns.outputs

    @property
    def fan_in(self) -> int:
        """The input channels behind one output channel."""
        if self.unicast:
            return self["Common.GroupConvCfg.UnicastCin"]
        return self.in_channels if self.has_coefficients else 1

    @property
    def dense(self) -> bool:
        """Whether all the output channels of a group read the same input channels."""
        return self.has_coefficients and not self.unicast

    @property
    def channels_read(self) -> int:
        """The input channels of a group that the result depends on. They may exceed Cin."""
        return self.fan_in if self.dense else self.fan_in * self.out_channels

    def bar(self, selector: str, enable: str) -> int:
        base = self._bars[self[f"Header.{selector}"]] if self[f"Header.{enable}"] else 0
        return base - base % LINE_BYTES

    def _axis(self, extent: str, axis: str) -> Axis:
        sizes = self[f"Common.InDim.{extent}in"], self[f"Common.OutDim.{extent}out"]
        if not self.slides:
            return Axis(*sizes)
        taps = self[f"Common.ConvCfg.K{extent.lower()}"] if self.has_window else 1
        return Axis(*sizes, taps, self[f"Common.ConvCfg.S{axis}"], self[f"Common.ConvCfg.P{axis}"])

    def _broadcast(self, name: str, honoured: bool) -> tuple[bool, ...]:
        return tuple(honoured and bool(self[f"Common.Broadcast.{name}{axis}"]) for axis in "CHW")

    def _second_source(self) -> Source | None:
        operand = self.type in (TaskType.BINARY, TaskType.REDUCE) and self["PE.Cfg.SecSrc"] in (
            SecondSource.PLAIN,
            SecondSource.NEGATED,
        )
        if not operand and self.type != TaskType.SCALE_BIAS:
            return None
        return Source(
            "Src2",
            "Src2",
            Placement.DMA if self["L2.SourceCfg.Src2DMA"] else Placement.RESIDENT,
            self.bar("Bars.RBase1", "Bars.RBE1"),
            self._broadcast("Src2", operand),
        )
