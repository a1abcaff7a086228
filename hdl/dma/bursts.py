"""The rule that cuts a transfer into AXI bursts."""

from amaranth.hdl import Module, Value

from ..config import LINE_BYTES
from ..logic import minimum, named

__all__ = ["burst_length"]

_PAGE_LINES = 4096 // LINE_BYTES


def burst_length(m: Module, line: Value, wanted: Value, *, burst: Value, in_flight: Value) -> Value:
    """How many of the `wanted` lines from `line` go in one burst, which never crosses 4 KiB."""
    longest = named(m, "longest_burst", minimum(burst, in_flight)[: len(burst)])
    to_page_end = named(m, "to_page_end", (_PAGE_LINES - (line & _PAGE_LINES - 1)).as_unsigned())
    allowed = named(m, "allowed_burst", minimum(longest, to_page_end)[: len(burst)])
    return named(m, "burst_length", minimum(wanted, allowed)[: len(burst)])
