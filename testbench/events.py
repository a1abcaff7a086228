"""The counters that the RTL and the reference model both keep, in a form that can be compared."""

from collections.abc import Sequence

from ..hdl.registers import Placement
from ..toolchain.formats.program import Program

__all__ = ["event_counts"]

_EVENTS = ("macs", "saturated", "vanished", "overflowed")


def event_counts(program: Program, counters: Sequence[object]) -> dict[int, dict[str, int]]:
    """The counts by name, for each position in the program.

    The halves of a chained pair run at the same time, so both count under the first.
    """
    counts: dict[int, dict[str, int]] = {}
    second_half = False
    for position, (task, own) in enumerate(zip(program.tasks(), counters, strict=True)):
        total = counts.setdefault(position - second_half, {})
        second_half = task["L2.ResultCfg.ResultType"] == Placement.CHAINED
        for event in _EVENTS:
            total[event] = total.get(event, 0) + getattr(own, event)
    return counts
