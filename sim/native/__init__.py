"""A compiler from Amaranth netlists to C. docs/native.md walks through it."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from amaranth.lib import wiring

from ..harness.signals import Selection, select
from .emit import emit
from .lower import lower
from .netlist import Definition

__all__ = ["translate"]


@contextmanager
def _no_collection() -> Iterator[None]:
    """A netlist is millions of objects that all stay alive. Searching them doubles the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_no_collection()
def translate(component: wiring.Component, watch: Sequence[str] = ()) -> tuple[str, Selection]:
    """C source for the functions of sim/engines/model.h, and the signals that it makes visible."""
    top = Definition(component)
    selection = select(component, top.fragment, watch, reset=top.reset, inside=top.inside)
    unit = lower(top, selection.slots[len(top.ports) :])
    return emit(unit, selection.slots), selection
