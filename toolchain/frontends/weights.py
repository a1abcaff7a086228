"""A model's weights as it stores them. Single numbers, shapes and masks are no weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..network import Network, Weights
from ..network.folding import distinct

__all__ = ["Stored", "Totals", "in_network", "totals_by_form"]


class Stored(NamedTuple):
    form: str  # a type, or the `form` of `Weights`
    elements: int
    bytes: int


class Totals(NamedTuple):
    tensors: int
    elements: int
    bytes: int


def in_network(network: Network) -> Iterator[Stored]:
    for value in network.constants():
        if isinstance(weights := value.stored, Weights):
            yield Stored(weights.form, value.size, weights.stored_bytes)
        else:
            array = distinct(value.data)
            yield Stored(array.dtype.name, array.size, array.nbytes)


def totals_by_form(tensors: Iterable[Stored]) -> dict[str, Totals]:
    forms = defaultdict(list)
    for form, elements, size in tensors:
        if elements > 1 and form not in ("bool", "int64"):
            forms[form].append((1, elements, size))
    return {form: Totals(*map(sum, zip(*forms[form], strict=True))) for form in sorted(forms)}
