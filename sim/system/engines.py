"""Opens an engine on the chip, or on any other design."""

from collections.abc import Iterable
from pathlib import Path

from amaranth.lib import wiring

from ... import hdl
from ...hdl.config import Config
from ..simulator import design as naming
from ..simulator.coverage.counts import chosen_folder
from ..simulator.design.catalogue import Catalogue
from ..simulator.engines import Engine, Factory, catalogue_of, simulate
from ..simulator.engines.cache import edited_since_start, source_digest

__all__ = ["list_signals", "open_engine"]

_SOURCES = tuple(Path(file).parent for file in (hdl.__file__, naming.__file__, __file__))


def open_engine(name: str, design: Config | Factory, *, watch: Iterable[str] = ()) -> Engine:
    """Starts a simulation on the named engine, or with "auto" on the fastest available.

    `design` is a function that makes a component, or a `Config` for the chip in its memory
    system. Ports are always visible, and so are the inner signals that match a glob in `watch`.
    """
    if (folder := chosen_folder()) and name in ("auto", "native"):
        from ..simulator.coverage.engine import CoveredEngine

        factory, key = (
            (_system(design), _key(design)) if isinstance(design, Config) else (design, None)
        )
        return CoveredEngine(factory, watch, key=key, folder=folder)
    if isinstance(design, Config):
        return simulate(name, _system(design), watch=watch, key=_key(design), sharing=True)
    return simulate(name, design, watch=watch)


def list_signals(design: Config | Factory) -> Catalogue:
    """The signals and memories of a design, without building it. The cache keeps the chip's."""
    if isinstance(design, Config):
        return catalogue_of(_system(design), key=_key(design))
    return catalogue_of(design)


def _key(config: Config) -> str | None:
    """What the chip is built from, unless that may differ from what this process has imported."""
    if edited_since_start(*_SOURCES):
        return None
    return f"{source_digest(*_SOURCES)} {config.structure()}"


def _system(config: Config) -> Factory:
    def make() -> wiring.Component:
        from .top import System  # a cached start need not even import the chip

        return System(config)

    return make
