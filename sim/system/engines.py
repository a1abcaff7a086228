"""Opens an engine on the chip, or on any other design."""

import sys
from collections.abc import Iterable
from pathlib import Path

from amaranth.lib import wiring

from ... import hdl
from ...hdl.config import Config
from ...hdl.errors import InputError
from ..simulator import design as naming
from ..simulator.coverage.counts import chosen_folder
from ..simulator.design.catalogue import Catalogue
from ..simulator.engines import Engine, Factory, catalogue_of, simulate
from ..simulator.engines.cache import edited_since, source_digest

__all__ = ["list_signals", "open_engine"]

_SOURCES = tuple(Path(file).parent for file in (hdl.__file__, naming.__file__, __file__))


def open_engine(name: str, design: Config | Factory, *, watch: Iterable[str] = ()) -> Engine:
    """Starts a simulation on the named engine, or with "auto" on the fastest available.

    `design` is a function that makes a component, or a `Config` for the chip in its memory
    system. Ports are always visible, and so are the inner signals that match a glob in `watch`.
    """
    factory, key = _keyed(design)
    if (folder := chosen_folder()) and name in ("auto", "native"):
        from ..simulator.coverage.engine import CoveredEngine

        return CoveredEngine(factory, watch, key=key, folder=folder)
    return simulate(name, factory, watch=watch, key=key, sharing=isinstance(design, Config))


def list_signals(design: Config | Factory) -> Catalogue:
    """The signals and memories of a design, without building it. The cache keeps the chip's."""
    factory, key = _keyed(design)
    return catalogue_of(factory, key=key)


def _keyed(design: Config | Factory) -> tuple[Factory, str | None]:
    """The chip's key is its sources, unless those may differ from what this process imports."""
    if not isinstance(design, Config):
        return design, None
    digest = source_digest(*_SOURCES)
    key = None if _edited() else f"{digest} {design.structure()}"

    def make() -> wiring.Component:
        is_first = f"{__package__}.top" not in sys.modules
        from .top import System  # a cached start need not even import the chip

        if key and is_first and _edited():  # or the cache would keep it under the old sources' key
            raise InputError("the chip's source was edited while it was loading; run this again")
        return System(design)

    return make, key


def _edited() -> bool:
    return edited_since(hdl.IMPORTED_AT, *_SOURCES)
