"""The chip. These are the names for users' own designs and benches; the rest may move."""

import time
from importlib import import_module
from typing import Any

IMPORTED_AT = time.time()  # a later edit of the RTL may not be in this process

_HOMES = {
    "Chip": "chip",
    "Config": "config",
    "ControlDma": "control.dma",
    "Core": "core.core",
    "InputError": "errors",
    "Lut": "arith.lut",
    "MacLane": "core.lane",
    "PROFILES": "config",
    "PacketParser": "control.parser",
    "PlanarAlu": "arith.planar_alu",
    "PostProcessor": "arith.postprocess",
    "WordCounter": "control.word_counter",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Imports on demand, so that a run from a cached build need not load the RTL."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
