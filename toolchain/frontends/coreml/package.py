"""The files of a package, and the function in them that runs by default."""

import json
import logging
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....hdl.errors import InputError
from ...formats.files import naming, read_file
from ..model import Declaration
from .tensors import declaration, decode

__all__ = ["Package"]

_MAX_MANIFEST_BYTES = 1 << 20
_MAX_SPECIFICATION_BYTES = 1 << 30
_MAX_WEIGHT_BYTES = 16 << 30
_CONVERT_AGAIN = "convert the original with ct.convert(..., convert_to='mlprogram')"
_OTHER_FORMATS = {
    ".mlmodel": "a legacy Core ML .mlmodel is not read, and coremltools cannot make a program of "
    f"it; {_CONVERT_AGAIN} and save an .mlpackage",
    ".mlmodelc": "a compiled Core ML .mlmodelc is not read; give the .mlpackage that it came from",
}


class Package:
    """`specification` is the protobuf `Model`, and `folder` holds its weights."""

    def __init__(self, specification: Any, folder: Path | None, sources: set[Path]) -> None:
        kind = specification.WhichOneof("Type")
        if kind != "mlProgram":
            raise InputError(f"it holds {f'a {kind}' if kind else 'no model'}; {_CONVERT_AGAIN}")
        self._folder, self._sources = folder, sources
        self._owner: Any = None  # an MLModel, whose files last only as long as it does
        self._constants: dict[tuple[str, int], np.ndarray] = {}
        self._weight_files: dict[Path, bytes] = {}
        described = specification.description
        name = described.defaultFunctionName or "main"
        if name not in specification.mlProgram.functions:
            raise InputError(f"its default function {name!r} is missing")
        self.function = specification.mlProgram.functions[name]
        self.description = next((f for f in described.functions if f.name == name), described)
        self.block = self.function.block_specializations[self.function.opset]
        self._types = {value.name: value.type for value in self.function.inputs}
        self._types |= {v.name: v.type for op in self.block.operations for v in op.outputs}

    @classmethod
    def open(cls, source: str | PathLike[str] | Any) -> Self:
        if not isinstance(source, str | PathLike):
            if not hasattr(source, "get_spec"):
                raise InputError(f"expected an MLModel, not {type(source).__name__}")
            folder = Path(source.weights_dir).parent if source.weights_dir else None
            package = cls(source.get_spec(), folder, set())
            package._owner = source
            return package
        path = Path(source)
        with naming(path):
            path.stat()
            if advice := _OTHER_FORMATS.get(path.suffix.lower()):
                raise InputError(advice)
            manifest = path / "Manifest.json"
            root = _root_model(manifest)
            with naming(root.relative_to(path)):
                specification = _parse(read_file(root, _MAX_SPECIFICATION_BYTES))
            return cls(specification, root.parent, {path, manifest, root})

    def files(self) -> set[Path]:
        return self._sources | self._weight_paths()

    def hold(self) -> None:
        for path in filter(Path.is_file, self._weight_paths()):
            with naming(path):
                self._weight_file(path)

    def declared(self, name: str) -> Declaration:
        if name not in self._types:
            raise InputError(f"no operation gives the output {name!r}")
        return declaration(name, self._types[name])

    def results(self) -> tuple[list[tuple[str, str]], list[str | int]]:
        """Each output's name with that of its value, and the labels if this is a classifier."""
        values: dict[str, str | None] = {name: name for name in self.block.outputs}
        labels: list[str | int] = []
        for operation in self.block.operations:
            if operation.type == "classify":
                try:
                    label, scores = (output.name for output in operation.outputs)
                    (argument,) = operation.inputs["probabilities"].arguments
                    (classes,) = operation.inputs["classes"].arguments
                except ValueError:
                    raise InputError("its classifier is malformed") from None
                values |= {label: None, scores: argument.name}
                entries = classes.value.immediateValue.list.values
                labels = [self.constant(entry).item() for entry in entries]
        order = dict.fromkeys([*(f.name for f in self.description.output), *values])
        return [(name, value) for name in order if (value := values.get(name))], labels

    def constant(self, value: Any) -> np.ndarray:
        """The array that a protobuf `Value` holds or points at. A file's arrays are read once."""
        if not value.HasField("blobFileValue"):
            return decode(value, None)
        place = value.blobFileValue.fileName, value.blobFileValue.offset
        if place not in self._constants:
            if self._folder is None:
                raise InputError("the model was loaded without its weights")
            path = _inside(self._folder, place[0].removeprefix("@model_path/"))
            with naming(path):
                self._constants[place] = decode(value, self._weight_file(path))
        return self._constants[place]

    def _weight_paths(self) -> set[Path]:
        return set(self._folder.glob("weights/*") if self._folder else ())

    def _weight_file(self, path: Path) -> bytes:
        if path not in self._weight_files:
            empty = path.is_file() and not path.stat().st_size  # as in a model without weights
            self._weight_files[path] = b"" if empty else read_file(path, _MAX_WEIGHT_BYTES)
        return self._weight_files[path]


def _root_model(manifest: Path) -> Path:
    if not manifest.parent.is_dir():
        raise InputError("an .mlpackage is a folder, and this is a file; if it is zipped, unzip it")
    with naming(manifest.name):
        try:
            entries = json.loads(read_file(manifest, _MAX_MANIFEST_BYTES))
            root = entries["itemInfoEntries"][entries["rootModelIdentifier"]]["path"]
            return _inside(manifest.parent / "Data", root)
        except InputError:
            raise
        except (LookupError, RecursionError, TypeError, ValueError):
            raise InputError("it is damaged, and names no root model") from None


def _inside(folder: Path, relative: str) -> Path:
    if Path(relative).is_absolute() or ".." in Path(relative).parts or "\0" in relative:
        raise InputError(f"{relative!r} lies outside the package")
    return folder / relative


def _parse(data: bytes) -> Any:
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # its import complains of each part that needs macOS
    try:
        from coremltools.proto.Model_pb2 import Model
        from google.protobuf.message import DecodeError
    except ImportError:
        raise InputError("Core ML needs an extra: pip install 'anesim[coreml]'") from None
    finally:
        logger.setLevel(level)
    try:
        return Model.FromString(data)
    except DecodeError:
        raise InputError("it is damaged, or no Core ML model") from None
