"""The files of a model: an `.mlpackage`, an `.mlmodel`, or those behind an `MLModel`."""

import json
import logging
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....hdl.errors import InputError
from ...formats.files import naming, read_file
from .tensors import decode

__all__ = ["NETWORKS", "Package"]

NETWORKS = (
    "neuralNetwork",
    "neuralNetworkClassifier",
    "neuralNetworkRegressor",
)  # the legacy kinds
_MAX_MANIFEST_BYTES = 1 << 20
_MAX_SPECIFICATION_BYTES = 1 << 30
_MAX_WEIGHT_BYTES = 16 << 30


class Package:
    """`specification` is the protobuf `Model`, and `folder` holds its weights."""

    def __init__(self, specification: Any, folder: Path | None, sources: set[Path]) -> None:
        self.specification = specification
        self.function_name: str | None = None  # if it is not to be the default one
        self._folder, self._sources = folder, sources
        self._owner: Any = None  # an MLModel, whose files last only as long as it does
        self._constants: dict[tuple[str, int], np.ndarray] = {}
        self._weight_files: dict[Path, bytes] = {}

    @classmethod
    def open(cls, source: str | PathLike[str] | Any) -> Self:
        if not isinstance(source, str | PathLike):
            if not hasattr(source, "get_spec"):
                raise InputError(f"expected an MLModel, not {type(source).__name__}")
            folder = Path(source.weights_dir).parent if source.weights_dir else None
            package = cls(source.get_spec(), folder, set())
            package._owner, package.function_name = source, source.function_name
            return package
        path = Path(source)
        with naming(path):
            path.stat()
            if path.suffix.lower() == ".mlmodelc":
                raise InputError(
                    "a compiled Core ML .mlmodelc is not read; give the .mlpackage or the .mlmodel "
                    "that it came from"
                )
            if path.suffix.lower() == ".mlmodel":  # it may be the root of a package
                return cls(_parse(read_file(path, _MAX_SPECIFICATION_BYTES)), path.parent, {path})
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
        legacy = self.specification.WhichOneof("Type") in NETWORKS
        return set(self._folder.glob("weights/*") if self._folder and not legacy else ())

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
    if data.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer; run `git lfs pull`")
    try:
        return Model.FromString(data)
    except DecodeError:
        raise InputError("it is damaged, or no Core ML model") from None
