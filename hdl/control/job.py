"""What identifies a job."""

from typing import Any

from amaranth.lib import data
from amaranth.utils import exact_log2

from ..doc import Doc
from ..registers.host import HOST_FIELDS, QUEUES, SLOTS
from ..widths import DRAM_ADDRESS_BITS, TASK_INDEX_BITS, WORD_BITS

__all__ = ["NID_BITS", "PRIORITY_BITS", "WORD_INDEX_BITS", "WORD_SHIFT", "Launch", "Slot"]

NID_BITS: Any = HOST_FIELDS["TQ.NID1.NID"].width
PRIORITY_BITS: Any = HOST_FIELDS["TQ.Priority.Value"].width
WORD_INDEX_BITS: Any = HOST_FIELDS["TM.Info.LastWord"].width  # a word's place in its descriptor
WORD_SHIFT = exact_log2(WORD_BITS // 8)


class Slot(data.Struct):
    """One of the sixteen places where a job can wait, each with its own BARs."""

    queue: Doc(range(QUEUES), "one of the task queues")
    slot: Doc(range(SLOTS), "which of its two sets of BARs")


class Launch(data.Struct):
    """TM_ADDR and TM_INFO as they were at the doorbell."""

    address: Doc(DRAM_ADDRESS_BITS, "of the first descriptor")
    last_word: Doc(WORD_INDEX_BITS, "its words, less one")
    count: Doc(TASK_INDEX_BITS, "the job's descriptors")
