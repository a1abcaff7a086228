"""A program, together with what its results can be held to."""

from collections.abc import Sequence
from os import PathLike
from typing import NamedTuple, Self

from ..hdl.config import Config
from ..toolchain.analysis.notes import warn_of_notes
from ..toolchain.containers import load_program
from ..toolchain.formats.host import layer_places_in
from ..toolchain.formats.split import AnyProgram
from ..toolchain.frontends import Arrays, OpenModel, Shapes
from ..toolchain.network import Network, Origin

__all__ = ["Compiled"]


class Compiled(NamedTuple):
    program: AnyProgram
    network: Network | None = None  # as the model was written, ahead of any pass of the compiler
    labels: Sequence[str | int] = ()  # of a classifier's scores

    @classmethod
    def of(
        cls,
        model: OpenModel,
        config: Config,
        shapes: Shapes | None,
        samples: Arrays,
        placement: str = "chip",
    ) -> Self:
        from ..toolchain.compiler import compile_network  # a program starts sooner without it

        network = model.network(shapes=shapes, inputs=samples)
        program = compile_network(network, config, placement=placement)
        if placement != "chip":  # so that the check places its layers alike
            hosted = (place for place in layer_places_in(program.metadata) if place.on == "host")
            network.on_host |= {Origin(place.layer, place.operator): place.why for place in hosted}
        return cls(program, network, model.labels)

    @classmethod
    def load(cls, path: str | PathLike[str], layout: str | PathLike[str] | None = None) -> Self:
        """A saved program has no network. What its compiler warned of is said again."""
        program = load_program(path, layout=layout)
        warn_of_notes(program)
        return cls(program)
