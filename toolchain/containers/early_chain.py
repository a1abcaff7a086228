"""A second chain of descriptors, for the library that reads the image too early.

anecc and the maintained libane put the image at 0x1000 in the file, but eiln's libane reads it
from 0x800. To that library everything lies 0x800 bytes further from BAR 0 and BAR 1, and the first
descriptor is whatever stands at 0x800. One file serves both if it has a copy of the chain that
allows for this: the first descriptor in the header's padding, and the others behind the kernel.
"""

from itertools import accumulate

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError
from ..formats.descriptor import Descriptor
from ..formats.program import KERNEL_BAR, Program

__all__ = ["SHIFT", "early_chain"]

SHIFT = 0x800  # also the size of the largest descriptor

# For each base address: the header's selector of its BAR, and the bit that enables that.
_TENSORS = {
    "TileDMASrc.BaseAddr.Addr": ("Header.Bars.RBase0", "Header.Bars.RBE0"),
    "TileDMASrc.Src2BaseAddr.Addr": ("Header.Bars.RBase1", "Header.Bars.RBE1"),
    "TileDMADst.BaseAddr.Addr": ("Header.Bars.WBase", "Header.Bars.WBE"),
}
_STREAMS = ("Header.KernelBars.KBase0", "Header.KernelBars.KBE0")


def early_chain(program: Program, end: int) -> tuple[bytes, bytes]:
    """What to put at 0x800 in the file, and what to append to an image of `end` bytes.

    The library misses the image's last 0x800 bytes, so appended descriptors are followed by as
    much padding. A damaged chain gets no copy.
    """
    try:
        tasks = [_shifted(task) for task in program.tasks()]
    except InputError:
        return b"", b""
    gap = -end % LINE_BYTES
    spans = [task.size + -task.size % LINE_BYTES for task in tasks[1:]]
    offsets = accumulate(spans, initial=SHIFT + end + gap)
    for task, following, offset in zip(tasks, tasks[1:], offsets, strict=False):
        task["Header.Size.NextSize"] = following.size // 4 - 1
        task["Header.NextPointer.NextPointer"] = offset
        task["Header.Bars.TBase"] = 0
        task["Header.Bars.TBE"] = 1
    rest = (task.encode().ljust(span, b"\0") for task, span in zip(tasks[1:], spans, strict=True))
    return tasks[0].encode(), b"".join([bytes(gap), *rest, bytes(SHIFT)]) if spans else b""


def _shifted(task: Descriptor) -> Descriptor:
    """Moves the addresses that point into the image."""
    bases = dict(_TENSORS)
    for stream in range(16):
        config = f"KernelDMASrc.CoeffDMAConfig[{stream}]"
        if task[f"{config}.En"] and not task[f"{config}.FromL2"]:
            bases[f"KernelDMASrc.CoeffBaseAddr[{stream}].Addr"] = _STREAMS
    for base, (selector, enabled) in bases.items():
        if task[enabled] and task[selector] in (0, KERNEL_BAR):
            task[base] += SHIFT
    return task
