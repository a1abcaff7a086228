"""Compiles a network into a program. `passes` lists the passes in their order."""

from ...hdl.config import Config
from ..analysis.notes import warn_of_notes
from ..formats.program import Program
from ..frontends import Arrays, ModelSource, Shapes, input_names, read_model
from ..network import Blocker, Network
from .passes import Compilation

__all__ = ["compile_model", "compile_network", "find_blockers", "input_names"]


def compile_model(
    model: ModelSource,
    *,
    shapes: Shapes | None = None,
    inputs: Arrays | None = None,
    config: Config | None = None,
) -> Program:
    """A program for an ONNX or Core ML model, or an InputError that names every blocker.

    Symbolic dimensions come from `shapes` or from the sample `inputs`. An input that a node needs
    at compile time, such as the shape of a Reshape, is fixed at its value in `inputs`.
    """
    return compile_network(read_model(model, shapes=shapes, inputs=inputs), config)


def compile_network(
    network: Network, config: Config | None = None, *, share: Program | None = None
) -> Program:
    """A program for `network`, or a `Refusal`. It warns of what `metadata["notes"]` lists.

    The program's kernel opens with that of `share`, and repeats none of its weights.
    """
    program, _ = Compilation(network, config or Config()).finish(share=share)
    warn_of_notes(program)
    return program


def find_blockers(network: Network, config: Config | None = None) -> list[Blocker]:
    """All that keeps `network` from compiling, with what its front end has found."""
    return Compilation(network, config or Config()).blockers
