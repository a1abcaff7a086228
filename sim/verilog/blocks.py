"""The chip's blocks by name, so that any one of them can be exported alone."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module

from amaranth.lib import wiring

from ... import hdl
from ...hdl.config import Config
from ..simulator.verilog.names import snake_case

__all__ = ["blocks"]


def blocks(config: Config) -> dict[str, Callable[[], wiring.Component]]:
    """A function that makes each public component of `anesim.hdl` that a `Config` determines.

    That leaves out the generic parts, such as queues and SRAMs, which only a user can size.
    """
    given = {"config": config, "width": config.beat_elements, "short_paths": config.short_paths}
    found = {}
    for entry in pkgutil.walk_packages(hdl.__path__, f"{hdl.__name__}."):
        module = import_module(entry.name)
        for name in getattr(module, "__all__", ()):
            kind = getattr(module, name)
            if not (inspect.isclass(kind) and issubclass(kind, wiring.Component)):
                continue
            # Not the class's signature, which early Python 3.11 takes from an inherited `__new__`.
            parameters = inspect.signature(partial(kind.__init__, None)).parameters
            if all(
                key in given or each.default is not each.empty for key, each in parameters.items()
            ):
                arguments = {key: given[key] for key in parameters if key in given}
                found[snake_case(name)] = partial(kind, **arguments)
    return dict(sorted(found.items()))
