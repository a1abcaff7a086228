"""What each front end offers: a model that is parsed once, and read for any input shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .signature import Arrays, Shapes, Size

if TYPE_CHECKING:
    from ..network import Network
    from .weights import Stored

__all__ = ["Declaration", "OpenModel"]


class Declaration(NamedTuple):
    """An input or output as the file declares it. What the file leaves open is None."""

    name: str
    dtype: np.dtype | None
    shape: tuple[Size, ...] | None


class OpenModel(ABC):
    """The `optional_inputs` have a default, which a caller may replace by name."""

    inputs: Sequence[Declaration]
    optional_inputs: Sequence[Declaration] = ()
    outputs: Sequence[Declaration]
    states: Sequence[Declaration] = ()  # tensors that stay on the device between runs
    labels: Sequence[str | int] = ()  # of a classifier's scores
    images: Sequence[str] = ()  # the inputs that take [row][column][red, green, blue] from 0 to 255

    @abstractmethod
    def files(self) -> set[Path]:
        """The files that the model is read from."""

    def hold(self) -> None:  # noqa: B027, as some models are whole from the start
        """Takes the whole model into memory, so that no later edit of its source reaches it."""

    def weights(self, network: Network) -> Iterable[Stored]:
        """The constants that the model stores. By default they are those of its `network`."""
        from .weights import in_network

        return in_network(network)

    @abstractmethod
    def network(self, *, shapes: Shapes | None = None, inputs: Arrays | None = None) -> Network:
        """A new network. A node that cannot be read is noted there as a refusal.

        Symbolic dimensions come from `shapes` or from the sample `inputs`. An input that a node
        needs at compile time, such as the shape of a Reshape, is fixed at its value in `inputs`.
        """
