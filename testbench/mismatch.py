"""The failure that monitors and the scoreboard raise."""

from .bench import Bench

__all__ = ["Mismatch", "failure"]


class Mismatch(AssertionError):
    """The design did something other than what a bench expected."""


def failure(bench: Bench, what: str) -> Mismatch:
    """Says what went wrong, in which cycle, and where to look at it."""
    vcd = bench.engine.vcd
    where = f"see {vcd.path}" if vcd else "no VCD was written (pytest --waves writes one)"
    return Mismatch(f"cycle {bench.cycle}: {what}; {where}")
