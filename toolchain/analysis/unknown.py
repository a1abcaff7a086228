"""The bits that a task sets and uses, that we ignore, and that Apple's known programs never set.

On silicon such a bit may switch on anything, so a result that ignores it is suspect.
"""

import re
from collections.abc import Iterator

from ...hdl.registers import FIELDS, REGISTERS, Evidence, Field
from ..formats.descriptor import Descriptor
from .traffic import has_second_source, is_neural, sources_by_dma, streams, writes_by_dma

__all__ = ["unknown_bits"]

# Set in programs of Apple's that give the right answer although we ignore them.
_USUAL = {
    "Common.DepthCfg": 0x2041,
    "TileDMASrc.Extra": 0x100,
    "TileDMADst.DMAConfig": 0x3CC0000,
}
_USUAL_IN_NEURAL = _USUAL | {"Common.Cfg": 0x800000, "NE.KernelCfg": 0x10000, "NE.MACCfg": 0x140000}
_USUAL_IN_PLANAR = _USUAL | {"Common.PatchCfg": 0xFF}
# Clear in every known program. Only their names are known, and those are not the names of hints.
_ONLY_NAMED = re.compile(
    r"TDSkip|KBE[123]|GroupKernelReuse|Shift|Offset|(DMA)?(OffsetCh|CmpVec)|CmpVecFill"
)
_NAMES = {address: name for name, address in REGISTERS.items()}


def _explained(field: Field) -> int:
    only_named = field.evidence is Evidence.NAMED and _ONLY_NAMED.fullmatch(field.name)
    if only_named or field.evidence is Evidence.UNKNOWN:
        return 0
    dropped = field.aligned and field.evidence is Evidence.SILICON  # as the silicon was seen to
    return field.mask | (field.step - 1) * dropped


_EXPLAINED = dict.fromkeys(_NAMES, 0)
for _field in FIELDS.values():
    _EXPLAINED[_field.address] |= _explained(_field)


def unknown_bits(task: Descriptor) -> Iterator[tuple[str, int]]:
    """Each register that has such bits, and those bits."""
    usual = _USUAL_IN_NEURAL if is_neural(task) else _USUAL_IN_PLANAR
    for address, word in task.registers().items():
        name = _NAMES.get(address, f"{address:#x}")
        if (mask := word & ~_EXPLAINED.get(address, 0) & ~usual.get(name, 0)) and _uses(task, name):
            yield name, mask


def _uses(task: Descriptor, register: str) -> bool:
    block, _, name = register.partition(".")
    if stream := re.fullmatch(r"Coeff\w+\[(\d+)\]", name):
        return int(stream[1]) in streams(task)
    if name.startswith("Src2") and not has_second_source(task):
        return False
    match block:
        case "NE":
            return is_neural(task)
        case "PE":
            return not is_neural(task)
        case "KernelDMASrc":
            return bool(streams(task))
        case "TileDMASrc":
            return any(sources_by_dma(task))
        case "TileDMADst":
            return writes_by_dma(task)
    return True
