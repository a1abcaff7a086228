"""Writes a change to a model's network back into the model's own file.

`splices` finds the tensors of the file that are now computed otherwise, and each format's editor
puts their new nodes in. All other nodes stay as they are. No editor is imported until it is needed.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol

from ...hdl.errors import InputError
from .splices import Change, Splice, TensorShapes, Unwritable, splices

__all__ = ["Change", "Editor", "Unwritable", "open_editor", "splices"]

_BY_SUFFIX = {".onnx": "onnx", ".mlpackage": "coreml"}


class Editor(Protocol):
    """A model file in memory."""

    def tensors(self) -> TensorShapes: ...

    def apply(self, edits: Sequence[Splice]) -> None:
        """Raises `Unwritable`, and is then of no further use, if the format lacks an operator."""

    def save(self, path: Path) -> None:
        """Writes all or nothing."""


def open_editor(path: Path) -> Editor:
    if path.suffix.lower() not in _BY_SUFFIX:
        raise InputError(f"{path}: only an .onnx file or an .mlpackage can be rewritten")
    return import_module(f".{_BY_SUFFIX[path.suffix.lower()]}", __package__).open_editor(path)
