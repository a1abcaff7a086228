"""Descriptors in a row: laying them out with links, and following the links again."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ...hdl.errors import InputError
from .descriptor import Descriptor

__all__ = ["MAX_TASKS", "lay_out", "link", "walk"]

MAX_TASKS = 0xFFFF  # TM_INFO counts descriptors in 16 bits
_ALIGNMENT = 0x100


def link(tasks: Sequence[Descriptor]) -> bytes:
    """Number the tasks from 0 and chain them, as Apple's compiler does, in copies."""
    if not 1 <= len(tasks) <= MAX_TASKS:
        raise InputError(f"a program has from 1 to {MAX_TASKS} tasks, not {len(tasks)}")
    numbered = [task.copy() for task in tasks]
    for index, task in enumerate(numbered):
        task["Header.Id.TID"] = index
        task["Header.Id.LNID"] = index > 0
        task["Header.Id.EON"] = index == len(tasks) - 1
    return lay_out(numbered)


def lay_out(tasks: Sequence[Descriptor]) -> bytes:
    """Place the tasks one after another and point each at the next, which changes their links."""
    area = bytearray()
    for task, following in pairwise(tasks):
        padded = task.size + -task.size % _ALIGNMENT
        task["Header.Size.NextSize"] = following.size // 4 - 1
        task["Header.NextPointer.NextPointer"] = len(area) + padded
        task["Header.Bars.TBase"] = 0
        task["Header.Bars.TBE"] = 1
        area += task.encode().ljust(padded, b"\0")
    return bytes(area + tasks[-1].encode())


def walk(area: bytes, first_size: int, count: int) -> Iterator[tuple[int, Descriptor]]:
    """The offset and descriptor of each task, found as the task manager finds them.

    A descriptor without a link is followed directly by one of the same size.
    """
    offset, size, budget = 0, first_size, len(area)
    for index in range(count):
        if offset + size > len(area):
            raise InputError(
                f"task {index} ends at byte {offset + size}, but the descriptors end at {len(area)}"
            )
        budget -= size
        if budget < 0:
            raise InputError(f"the chain of descriptors loops or overlaps itself by task {index}")
        task = Descriptor.decode(area[offset : offset + size])
        yield offset, task
        if not task["Header.Bars.TBE"]:
            offset += size
        elif index + 1 < count:
            if bar := task["Header.Bars.TBase"]:
                raise InputError(f"task {index} links to BAR {bar}, which holds no descriptors")
            offset = task["Header.NextPointer.NextPointer"]
            size = 4 * (task["Header.Size.NextSize"] + 1)
