"""The rule that cuts a transfer into AXI bursts."""

from amaranth.hdl import Module, Value

from ..config import LINE_BYTES
from ..logic import minimum, named

__all__ = ["longest_burst"]

_PAGE_LINES = 4096 // LINE_BYTES


def longest_burst(m: Module, line: Value, *, burst: Value, in_flight: Value) -> Value:
    """How many lines from `line` may go in one burst, which never crosses 4 KiB."""
    longest = named(m, "longest_burst", minimum(burst, in_flight)[: len(burst)], "by the tuning")
    to_page_end = (_PAGE_LINES - (line & _PAGE_LINES - 1)).as_unsigned()
    to_page_end = named(m, "to_page_end", to_page_end, "lines before the next 4 KiB boundary")
    return minimum(longest, to_page_end)[: len(burst)]
