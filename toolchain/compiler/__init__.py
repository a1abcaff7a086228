"""Compiles ONNX models, in five passes: `importer`, `fuse`, `lower`, `allocate` and `emit`."""

from ...hdl.config import Config
from ..formats.program import Program
from .allocate import allocate
from .emit import emit
from .fuse import fuse
from .importer import import_model
from .lower import lower
from .onnx_library import ModelSource, input_names, load_model
from .signature import Arrays, Shapes

__all__ = ["compile_model", "input_names"]


def compile_model(
    model: ModelSource,
    *,
    shapes: Shapes | None = None,
    inputs: Arrays | None = None,
    config: Config | None = None,
) -> Program:
    """A program for the ONNX file or `ModelProto`, or an InputError that names each bad node.

    Symbolic dimensions come from `shapes` or from the sample `inputs`. An input that a node needs
    at compile time, such as the shape of a Reshape, is fixed at its value in `inputs`.
    """
    graph = import_model(load_model(model), shapes or {}, {} if inputs is None else inputs)
    fuse(graph)
    schedule = lower(graph, config or Config())
    return emit(schedule, allocate(schedule))
