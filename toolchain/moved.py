"""Keeps the module names of earlier releases importing after the modules have moved."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__all__ = ["keep_importing"]


class _Forwarder:
    """An import hook that answers for an old name with the module under its new one."""

    def __init__(self, new_names: Mapping[str, str]) -> None:
        self._new_names = new_names

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self._new_names else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._new_names[module.__name__])


def keep_importing(package: str, **folders: str) -> None:
    """Each keyword is a folder of `package`, and lists the modules that once lay beside it."""
    new_names = {
        f"{package}.{module}": f"{package}.{folder}.{module}"
        for folder, modules in folders.items()
        for module in modules.split()
    }
    sys.meta_path.append(_Forwarder(new_names))
