"""What a descriptor asks for, with the fields that its task type ignores resolved."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...hdl.config import LINE_BYTES, Config
from ...hdl.registers import NeuralOpMode, NonlinearMode, Placement, SecondSource, TaskType
from ...toolchain.formats.descriptor import Descriptor
from .elements import Numbers

__all__ = ["BY_DMA", "COMBINING", "Axis", "BoundTask", "SourceRegisters"]

BY_DMA = (Placement.KEPT, Placement.DMA)
COMBINING = (TaskType.BINARY, TaskType.REDUCE, TaskType.BINARY_REDUCE)  # if SecSrc asks for it


class Axis(NamedTuple):
    """How a window slides along the rows or along the columns."""

    inputs: int
    steps: int
    taps: int = 1
    stride: int = 1
    padding: int = 0

    @property
    def span(self) -> int:
        """The positions under all the windows, padding included."""
        return (self.steps - 1) * self.stride + self.taps

    @property
    def used(self) -> int:
        """The inputs up to the last that a window covers."""
        return max(min(self.inputs, self.span - self.padding), 0)


class SourceRegisters(NamedTuple):
    prefix: str  # of its DMA registers
    l2_prefix: str
    placement: int
    bar: int
    format: int
    shape: tuple[int, ...]  # groups, slices, channels, rows and columns; 1 where it is broadcast
    broadcast: tuple[bool, ...]  # along the same axes
    transposed: bool
    relu: bool

    def rectified(self, numbers: Numbers) -> Numbers:
        """What the source's elements, or its padding, count as."""
        return np.maximum(numbers, 0) if self.relu else numbers


class BoundTask:
    """A descriptor and its BARs. Indexing gives a field, with addresses and strides in bytes."""

    def __init__(self, descriptor: Descriptor, bars: Sequence[int], config: Config) -> None:
        self._descriptor, self._bars, self.config = descriptor, bars, config
        self.type = self["Common.Cfg.TaskType"]
        self.neural, self.pools = self.type == TaskType.NEURAL, self.type == TaskType.POOL
        self.reduces = self.type in (TaskType.REDUCE, TaskType.BINARY_REDUCE)
        self.groups = self["Common.GroupConvCfg.NumGroups"]
        self.depth = self["Common.InDepth.Din"]
        self.in_channels = self["Common.Cin.Cin"]
        self.out_channels = self["Common.Cout.Cout"]
        self.out_format = self["Common.ChCfg.OutFmt"]

        mode = self["NE.MACCfg.OpMode"] if self.neural else None
        self.sums, self.bypasses = mode == NeuralOpMode.CONVOLVE, mode == NeuralOpMode.BYPASS
        self.takes_maximum = self.pools or mode == NeuralOpMode.MAXIMUM
        self.has_coefficients = self.neural and not self["NE.MACCfg.KernelMode"]
        self.has_biases = self.neural and bool(self["NE.MACCfg.BiasMode"])
        self.has_scales = self.neural and bool(self["NE.MACCfg.PostScaleMode"])
        self.has_table = self.neural and self["NE.MACCfg.NonlinearMode"] == NonlinearMode.TABLE
        self.slides = self.neural or self.pools
        self.has_window = self.slides and not self.bypasses
        mixes_channels = self.neural and not self.bypasses
        self.unicast = mixes_channels and bool(self["Common.GroupConvCfg.UnicastEn"])
        self.dense = mixes_channels and not self.unicast  # all outputs read the same channels
        self.phases = [self[f"Common.ConvCfg.O{axis}"] if self.neural else 1 for axis in "yx"]
        self.phase_count = self.phases[0] * self.phases[1]
        self.rows, self.columns = self._axis("H", "y"), self._axis("W", "x")

        self.result_placement = self["L2.ResultCfg.ResultType"]
        self.transposed = bool(
            self[
                "Common.Cfg.OutputTranspose" if self.neural else "Common.Broadcast.ResultTransposed"
            ]
        )
        self.source = self._source(1, "" if self.slides else "DCHW")
        self.second_source = None
        if self.type == TaskType.SCALE_BIAS:  # a row of biases and a row of scales
            second = self._source(2, "C")
            self.second_source = second._replace(shape=(*second.shape[:3], 2, 1))
        elif self.type in COMBINING and self["PE.Cfg.SecSrc"] != SecondSource.NONE:
            self.second_source = self._source(2, "DCHW")

    def __getitem__(self, path: str) -> int:
        return self._descriptor[path]

    @property
    def sources(self) -> list[SourceRegisters]:
        return [self.source, self.second_source] if self.second_source else [self.source]

    @property
    def chained_sources(self) -> list[SourceRegisters]:
        return [source for source in self.sources if source.placement == Placement.CHAINED]

    @property
    def out_shape(self) -> tuple[int, ...]:
        """Groups, slices, channels, rows and columns, before any reduction or transpose."""
        height, width = self.rows.steps * self.phases[0], self.columns.steps * self.phases[1]
        return self.groups, self.depth, self.out_channels, height, width

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The same after any reduction."""
        return (self.groups, 1, self.out_channels, 1, 1) if self.reduces else self.out_shape

    @property
    def fan_in(self) -> int:
        """The input channels behind one output channel."""
        if self.unicast:
            return self["Common.GroupConvCfg.UnicastCin"]
        return self.in_channels if self.dense else 1

    @property
    def channels_read(self) -> int:
        """The input channels of a group that the result depends on. They may exceed Cin."""
        return self.fan_in if self.dense else self.fan_in * self.out_channels

    @property
    def streaming_cores(self) -> range:
        """The cores that read a coefficient stream."""
        streams = self.has_coefficients or self.has_biases or self.has_scales or self.has_table
        return range(min(1 << self["Common.Cfg.ActiveNE"], self.out_channels) if streams else 0)

    def bar(self, selector: str, enable: str) -> int:
        base = self._bars[self[f"Header.{selector}"]] if self[f"Header.{enable}"] else 0
        return base - base % LINE_BYTES

    def _axis(self, extent: str, axis: str) -> Axis:
        sizes = self[f"Common.InDim.{extent}in"], self[f"Common.OutDim.{extent}out"]
        if not self.slides:
            return Axis(*sizes)
        taps = self[f"Common.ConvCfg.K{extent.lower()}"] if self.has_window else 1
        stride = self[f"Common.ConvCfg.S{axis}"]
        if self.has_coefficients and self.phase_count > 1 and stride:
            taps += -taps % stride  # a later phase's kernel reaches into these slots
        return Axis(*sizes, taps, stride, self[f"Common.ConvCfg.P{axis}"])

    def _source(self, number: int, broadcasts: str) -> SourceRegisters:
        """Source 1 or 2, which may be broadcast along the axes named."""
        first, bits = number == 1, f"Common.Broadcast.Src{number}"
        broadcast = tuple(axis in broadcasts and bool(self[bits + axis]) for axis in "GDCHW")
        extents = self.groups, self.depth, self.in_channels, self.rows.inputs, self.columns.inputs
        return SourceRegisters(
            prefix="" if first else "Src2",
            l2_prefix="Source" if first else "Src2",
            placement=self["L2.SourceCfg.SourceType" if first else "L2.SourceCfg.Src2Type"],
            bar=self.bar(f"Bars.RBase{number - 1}", f"Bars.RBE{number - 1}"),
            format=self["Common.ChCfg.InFmt" if first else "Common.ChCfg.Src2Fmt"],
            shape=tuple(1 if pinned else n for n, pinned in zip(extents, broadcast, strict=True)),
            broadcast=broadcast,
            transposed=not self.slides and bool(self[f"{bits}Transposed"]),
            relu=bool(self["L2.L2Cfg.InputReLU" if first else "L2.L2Cfg.Src2ReLU"]),
        )
