"""Compiles a network into a program. `placement` cuts it into jobs, and `passes` compile each."""

from ...hdl.config import Config
from ..analysis.notes import warn_of_notes
from ..formats.program import Program
from ..formats.split import AnyProgram
from ..frontends import Arrays, ModelSource, Shapes, read_model
from ..network import Network, Refusal
from .placement import Placed

__all__ = ["compile_model", "compile_network"]


def compile_model(
    model: ModelSource,
    *,
    shapes: Shapes | None = None,
    inputs: Arrays | None = None,
    config: Config | None = None,
    placement: str = "chip",
) -> AnyProgram:
    """A program for an ONNX or Core ML model, or an InputError that names every blocker.

    Symbolic dimensions come from `shapes` or from the sample `inputs`. An input that a node needs
    at compile time, such as the shape of a Reshape, is fixed at its value in `inputs`. A layer runs
    on the host where the chip cannot be right, or with the `placement` "apple" where a Mac's would.
    """
    network = read_model(model, shapes=shapes, inputs=inputs)
    return compile_network(network, config, placement=placement)


def compile_network(
    network: Network,
    config: Config | None = None,
    *,
    placement: str = "chip",
    share: Program | None = None,
) -> AnyProgram:
    """A program for `network`, or a `Refusal`. It warns of what `metadata["notes"]` lists.

    The kernel of a lone job opens with that of `share`, and repeats none of its weights.
    """
    if network.blockers:
        raise Refusal(network.blockers)
    program = Placed(network, config or Config(), placement).program(share)
    warn_of_notes(program)
    return program
