"""Which tasks meet an infinity or a NaN that was there before the job began."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...hdl.registers import FIELDS, Format
from ..formats.descriptor import Descriptor
from ..formats.program import Program
from .assumptions import from_l2, has_table
from .traffic import is_neural, streams, traffic

__all__ = ["in_constants", "infinite_inputs"]

_EXPONENT = 0x7C00
_TABLE_BYTES = 128  # a table's limits are often infinite, and take no part in arithmetic
_SETTINGS = [field.path for field in FIELDS.values() if field.floating and field.width == 16]


def infinite_inputs(program: Program, buffers: Mapping[int, np.ndarray]) -> set[int]:
    """The BARs of the inputs that are not finite."""
    return {
        tensor.bar
        for tensor in program.inputs
        if tensor.bar in buffers and not np.isfinite(tensor.view(buffers[tensor.bar])).all()
    }


def in_constants(program: Program, task: Descriptor) -> bool:
    """Whether one is among the task's settings, constant sources, or plain FP16 coefficients."""
    block = "NE." if is_neural(task) else "PE."
    if any(task[path] & _EXPONENT == _EXPONENT for path in _SETTINGS if path.startswith(block)):
        return True
    for bar, start, end in _fp16_ranges(task):
        data = memoryview(program.constants_at(bar) or b"")[start:end]
        if (np.frombuffer(data, "<u2", len(data) // 2) & _EXPONENT == _EXPONENT).any():
            return True
    return False


def _fp16_ranges(task: Descriptor) -> Iterator[tuple[int, int, int]]:
    for bar, accesses in traffic([task]).read.items():
        yield from ((bar, a.start, a.end) for a in accesses if a.dtype == "float16")
    coded = task["NE.KernelCfg.SparseFmt"] or task["NE.KernelCfg.PalettizedEn"]
    plain = task["NE.MACCfg.KernelMode"] or (
        task["NE.KernelCfg.KernelFmt"] == Format.FP16 and not coded
    )
    for core in streams(task) if plain and not from_l2(task) else ():
        start = task[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"]
        end = start + task[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"]
        yield task["Header.KernelBars.KBase0"], start + _TABLE_BYTES * has_table(task), end
