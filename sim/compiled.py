"""A program, together with what its results can be held to."""

from collections.abc import Sequence
from os import PathLike
from typing import NamedTuple, Self

from ..hdl.config import Config
from ..toolchain.analysis.notes import warn_of_notes
from ..toolchain.containers import load_program
from ..toolchain.formats.program import Program
from ..toolchain.frontends import Arrays, OpenModel, Shapes
from ..toolchain.network import Network

__all__ = ["Compiled"]


class Compiled(NamedTuple):
    program: Program
    network: Network | None = None  # as the model was written, ahead of any pass of the compiler
    labels: Sequence[str | int] = ()  # of a classifier's scores

    @classmethod
    def of(cls, model: OpenModel, config: Config, shapes: Shapes | None, samples: Arrays) -> Self:
        from ..toolchain.compiler import compile_network  # a program starts sooner without it

        network = model.network(shapes=shapes, inputs=samples)
        return cls(compile_network(network, config), network, model.labels)

    @classmethod
    def load(cls, path: str | PathLike[str], layout: str | PathLike[str] | None = None) -> Self:
        """A saved program has no network. What its compiler warned of is said again."""
        program = load_program(path, layout=layout)
        warn_of_notes(program)
        return cls(program)
