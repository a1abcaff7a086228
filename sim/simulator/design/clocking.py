"""Gives a component the one clock domain that the engines and the exporter support."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from amaranth.hdl import ClockDomain, Fragment
from amaranth.lib import wiring

from ....hdl.errors import InputError

__all__ = ["elaborate", "no_collection"]


@contextmanager
def no_collection() -> Iterator[None]:
    """A design can be millions of objects that all stay. Searching them doubles the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def elaborate(component: wiring.Component, platform: Any) -> tuple[Fragment, ClockDomain]:
    """A component's fragment and its `sync` domain, which has a synchronous reset."""
    if not isinstance(component, wiring.Component):
        raise InputError(f"a design must be a wiring.Component; {type(component).__name__} is not")
    fragment = Fragment.get(component, platform)
    _refuse_own_domains(fragment)
    domain = ClockDomain("sync")
    fragment.add_domains(domain)
    return fragment, domain


def _refuse_own_domains(fragment: Fragment) -> None:
    for name in {*fragment.statements} - {"comb", "sync"} | {*fragment.domains}:
        raise InputError(f"a design may only use the `sync` domain that it is given, not {name!r}")
    for child, _, _ in fragment.subfragments:
        _refuse_own_domains(child)
