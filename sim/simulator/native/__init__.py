"""A compiler from Amaranth netlists to C. docs/native.md walks through it."""

from typing import Any, NamedTuple

from amaranth.lib import wiring

from ..design.catalogue import Catalogue
from ..design.clocking import no_collection
from ..design.signals import Selection, select
from .describe import describe
from .emit import emit
from .lower import lower
from .netlist import Definition

__all__ = ["Translation", "translate"]


class Translation(NamedTuple):
    source: str  # C for the functions of sim/simulator/engines/model.h
    ports: Selection
    catalogue: Catalogue
    description: dict[str, Any]  # for an `Observer`


@no_collection()
def translate(component: wiring.Component) -> Translation:
    top = Definition(component)
    unit = lower(top)
    source, layout = emit(unit)
    return Translation(
        source,
        select(component, top.fragment, (), reset=top.reset),
        Catalogue.of_top(component, top.fragment, top.inside),
        describe(unit, layout),
    )
