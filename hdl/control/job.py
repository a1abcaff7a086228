"""What identifies a job."""

from amaranth.lib import data

__all__ = ["Launch", "Slot"]


class Slot(data.Struct):
    """One of the sixteen places where a job can wait, each with its own BARs."""

    queue: 3
    slot: 1


class Launch(data.Struct):
    """TM_ADDR and TM_INFO as they were at the doorbell."""

    address: 32
    last_word: 9
    count: 16
