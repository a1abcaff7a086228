"""Rewrites a program of format version 1 so that today's chip gives the bits that it gave then.

Version 1 was written before Apple's programs had settled several rules. It had the codes of int8
and uint8 the other way round, ignored fields that now count, and packed some streams differently.
"""

import warnings
from dataclasses import replace

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers import (
    Format,
    PaddingMode,
    PlanarOpMode,
    Reduction,
    SecondSource,
    TaskType,
)
from ..analysis.traffic import is_neural, traffic
from ..formats.chain import lay_out
from ..formats.descriptor import Descriptor
from ..formats.program import KERNEL_BAR, Program
from ..formats.tensor import MAX_MEMORY_BYTES
from .old_streams import is_packed_differently, repacked

__all__ = ["from_version_1"]

_Fields = dict[str, int]

_RECODED = {0: Format.INT8, 1: Format.UINT8}


def from_version_1(program: Program) -> Program:
    """Streams that need another packing are appended to the kernel, so that nothing else moves."""
    placed, kernel = list(program.walk()), _Kernel(program.kernel)
    area, grown = bytearray(program.descriptors), False
    written: set[int] = set()
    for index, (offset, task) in enumerate(placed):
        size = task.size
        _change(task, _neural(task) if is_neural(task) else _planar(task, index))
        if is_packed_differently(task):
            _change(task, kernel.repack(task, index))
        reads, writes = traffic([task])
        if written & reads.keys():  # which keeps its sources from loading ahead
            _change(task, {"TileDMASrc.DMAConfig.DependencyMode": 1})
        written |= writes.keys()
        area[offset : offset + size] = task.encode()[:size]
        grown |= task.size > size
    return replace(
        program,
        descriptors=lay_out([task for _, task in placed]) if grown else bytes(area),
        first_size=placed[0][1].size,
        kernel=kernel.contents(),
    )


def _change(task: Descriptor, fields: _Fields) -> None:
    task.update({path: value for path, value in fields.items() if task[path] != value})


def _warn(index: int, reason: str) -> None:
    warnings.warn(f"task {index} may not compute what it did in version 1: {reason}", stacklevel=2)


def _neural(task: Descriptor) -> _Fields:
    formats = ["Common.ChCfg.InFmt", "Common.ChCfg.OutFmt"]
    fields: _Fields = {"L2.L2Cfg.PaddingMode": PaddingMode.ZERO}
    if task["NE.MACCfg.KernelMode"]:  # it was always a copy
        fields |= {"Common.ConvCfg.Kw": 1, "Common.ConvCfg.Kh": 1}
        fields |= {"Common.GroupConvCfg.UnicastEn": 1, "Common.GroupConvCfg.UnicastCin": 1}
    else:
        formats.append("NE.KernelCfg.KernelFmt")
        fields["NE.KernelCfg.SparseBinary"] = 0
    return fields | {path: _RECODED.get(task[path], task[path]) for path in formats}


def _planar(task: Descriptor, index: int) -> _Fields:
    kind = task["Common.Cfg.TaskType"]
    fields: _Fields = {
        "Common.Broadcast.Src1Transposed": 0,
        "Common.Broadcast.Src2Transposed": kind == TaskType.SCALE_BIAS,
        "Common.Broadcast.ResultTransposed": 0,
        "L2.SourceCfg.Src2Type": task["L2.SourceCfg.Src2Type"] & 2,
        "PE.PreScale.Epsilon": 0,
    }
    if kind == TaskType.POOL:
        fields |= {"PE.Cfg.Reduction": Reduction.MAX, "L2.L2Cfg.PaddingMode": PaddingMode.NEUTRAL}
    elif kind == TaskType.SCALE_BIAS:
        _warn(index, "task type 4 now adds its biases ahead of its scales")
        fields |= {"Common.Broadcast.Src2C": 0, "PE.Cfg.SecSrc": SecondSource.PLAIN}
        fields["Common.ChCfg.Src2Fmt"] = Format.FP16
    elif kind == TaskType.UNARY or task["PE.Cfg.SecSrc"] == SecondSource.NONE:
        fields["PE.Cfg.OpMode"] = PlanarOpMode.ADD
    else:
        fields["Common.ChCfg.Src2Fmt"] = Format.FP16
    return fields


class _Kernel:
    """The old kernel, and the new streams behind it."""

    def __init__(self, old: bytes) -> None:
        self._old, self._offsets = old, dict[bytes, int]()
        self._start = self._end = len(old) + -len(old) % LINE_BYTES

    def contents(self) -> bytes:
        return (
            b"".join([self._old.ljust(self._start, b"\0"), *self._offsets])
            if self._offsets
            else self._old
        )

    def repack(self, task: Descriptor, index: int) -> _Fields:
        """Adds the task's streams in today's packing, and gives the fields that point at them."""
        stored = task["Header.KernelBars.KBE0"] and task["Header.KernelBars.KBase0"] == KERNEL_BAR
        if not stored:
            _warn(index, "it writes its coefficients at run time, in a packing that has changed")
            return {}
        try:
            packed = repacked(self._old, task)
        except InputError:  # the task faulted then, so it has no old result to keep
            return {}
        fields: _Fields = {}
        for core, stream in enumerate(packed):
            if stream not in self._offsets:
                self._offsets[stream], self._end = self._end, self._end + len(stream)
            if self._end > MAX_MEMORY_BYTES:
                raise InputError(f"the migrated kernel passes {MAX_MEMORY_BYTES >> 20} MiB")
            fields[f"KernelDMASrc.CoeffDMAConfig[{core}].En"] = 1
            fields[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"] = self._offsets[stream]
            fields[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"] = len(stream)
        return fields
