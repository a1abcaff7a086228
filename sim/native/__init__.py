"""A compiler from Amaranth netlists to C. docs/native.md walks through it."""

from collections.abc import Sequence

from amaranth.lib import wiring

from ..signals import Selection, select
from .emit import emit
from .lower import lower
from .netlist import Definition

__all__ = ["translate"]


def translate(component: wiring.Component, watch: Sequence[str] = ()) -> tuple[str, Selection]:
    """C source for the functions of sim/engines/model.h, and the signals that it makes visible."""
    top = Definition(component)
    selection = select(component, top.fragment, watch, reset=top.reset, inside=top.inside)
    unit = lower(top, selection.slots[len(top.ports) :])
    return emit(unit, selection.slots), selection
