"""Files that users mistake for a model that anesim reads."""

from os import PathLike
from pathlib import Path

from ...hdl.errors import InputError
from .files import naming

__all__ = ["refuse_strangers"]

_PYTORCH = (".pt", ".pth", ".pt2", ".ckpt", ".bin")


def refuse_strangers(path: str | PathLike[str]) -> None:
    """Says what such a file is and what to do with it, whatever its name."""
    with naming(path):
        if not Path(path).is_file():
            return
        with open(path, "rb") as file:
            head = file.read(8)
        if head[4:] == b"TFL3":
            raise InputError("a TensorFlow Lite model is not read; convert it to ONNX or Core ML")
        if head.startswith(b"PK\3\4"):
            if Path(path).suffix.lower() in _PYTORCH:
                raise InputError(
                    "a PyTorch checkpoint is not read; export it to ONNX, or give Model the module"
                )
            raise InputError("this is a zip archive; unzip it, and give the model inside")
