"""The failure that monitors and the scoreboard raise."""

from .bench import Bench

__all__ = ["Mismatch", "failure"]


class Mismatch(AssertionError):
    """The design did something other than what a bench expected."""


def failure(bench: Bench, what: str) -> Mismatch:
    """Says what went wrong, in which cycle, and where to look at it."""
    path = bench.engine.vcd.path if bench.engine.vcd else bench.waves_on_failure
    where = f"see {path}" if path else "no waveform was written (`engine.trace` writes one)"
    return Mismatch(f"cycle {bench.cycle}: {what}; {where}")
