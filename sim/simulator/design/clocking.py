"""Gives a component the one clock domain that the engines and the exporter support."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from amaranth.hdl import ClockDomain, ClockSignal, Fragment, ResetSignal, Signal, Value
from amaranth.lib import wiring

from ....hdl.errors import InputError
from .internals import Assign, Switch, assigned

__all__ = ["Clock", "elaborate", "no_collection"]


class Clock(NamedTuple):
    """The two inputs that whoever runs a design must drive."""

    clk: Signal
    rst: Signal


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


def elaborate(component: wiring.Component, platform: Any) -> tuple[Fragment, Clock]:
    """A component's fragment, and the clock and synchronous reset of its `sync` domain.

    A design may declare that domain itself. If it wires the clock to a port, the port is cut off,
    since the engine is the clock. If it drives the reset, the engine's reset acts as well.
    """
    if not isinstance(component, wiring.Component):
        raise InputError(f"a design must be a wiring.Component; {type(component).__name__} is not")
    fragment = Fragment.get(component, platform)
    modules = list(_modules(fragment))
    if (domain := _take_declared_domain(modules)) is None:
        fragment.add_domains(domain := ClockDomain("sync"))
        return fragment, Clock(domain.clk, domain.rst)

    fragment.add_domains(domain)
    reset = Signal(name="rst") if domain.rst is None else domain.rst
    for module in modules:
        for statement in list(module.statements.get("comb", ())):
            if _drives(statement, domain.clk, ClockSignal):
                _require_plain_clock(statement, component)
                module.statements["comb"].remove(statement)
        for name, statements in list(module.statements.items()):
            if _drives(statements, domain.rst, ResetSignal):
                reset = Signal(name="rst")
                module.add_statements(name, Switch(reset, [(1, domain.rst.eq(1), None)]))
    return fragment, Clock(domain.clk, reset)


def _modules(fragment: Fragment) -> Iterator[Fragment]:
    yield fragment
    for child, _, _ in fragment.subfragments:
        yield from _modules(child)


def _take_declared_domain(modules: list[Fragment]) -> ClockDomain | None:
    for module in modules:
        for name in {*module.statements, *module.domains} - {"comb", "sync"}:
            raise InputError(f"a design may have one clock domain, named `sync`, not {name!r}")
    if not (owners := [module for module in modules if module.domains]):
        return None
    domain = owners[0].domains.pop("sync")
    if len(owners) > 1 or (domain.local and owners[0] is not modules[0]):
        raise InputError("a design may have one clock domain, but a submodule has its own `sync`")
    if domain.clk_edge != "pos" or domain.async_reset:
        raise InputError("the `sync` domain must use the rising edge and a synchronous reset")
    return domain


def _drives(statements: Any, signal: Signal | None, alias: type[Value]) -> bool:
    return any(each is signal or isinstance(each, alias) for each in assigned(statements))


def _require_plain_clock(statement: Any, component: wiring.Component) -> None:
    members = component.signature.flatten(component)
    inputs = [port for _, member, port in members if member.flow == wiring.In]
    if not isinstance(statement, Assign) or not any(statement.rhs is port for port in inputs):
        raise InputError("the `sync` domain's clock may be wired to an input, but not be computed")
