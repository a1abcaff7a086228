"""What a program, a legacy network and a pipeline have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ...network import Value
from ..model import Declaration
from .features import Feature, described
from .reading import Reading

__all__ = ["Stage", "Values"]

Values = Mapping[str, Value | None]  # None behind a blocker


class Stage(ABC):
    """A model that stands alone or in a pipeline. `description` is its `ModelDescription`."""

    description: Any
    outputs: Sequence[Declaration]
    states: Sequence[Declaration] = ()
    labels: Sequence[str | int] = ()
    computes_in_fp32 = False

    def features(self) -> list[Feature]:
        """The inputs, as a caller gives them."""
        return [Feature(described(each), each.type) for each in self.description.input]

    @abstractmethod
    def read(self, reading: Reading, inputs: Values) -> Values:
        """Builds the nodes, and returns each of `outputs` by name."""
