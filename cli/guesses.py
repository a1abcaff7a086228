"""Reads a model whose input shapes are open, by trying usual sizes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ..hdl.errors import InputError
from ..toolchain.frontends import Declaration, OpenModel
from ..toolchain.frontends.signature import OpenShape, Size, bound_symbols
from ..toolchain.network import Network

__all__ = ["Sizes", "read_with_guesses"]

_IMAGE_SIDE, _TOKENS, _SAMPLES = 224, 16, 16_000

Sizes = dict[str, tuple[int, ...]]


def _guesses(ports: Sequence[Declaration], symbols: Mapping[str, int]) -> Iterator[Sizes]:
    """Shapes worth trying for inputs that are open: a batch of 1, and usual sizes on other axes.

    A decoder's mask must cover its cache and its new tokens, which an empty cache makes true.
    """

    def size(shape: Sequence[Size], axis: int, length: int, cached: int) -> int:
        if isinstance(declared := shape[axis], int):
            return declared
        if declared is not None and declared in symbols:
            return symbols[declared]
        if (axis == 0 and len(shape) > 1) or declared in batches:
            return 1
        if len(shape) != 4:
            return length
        is_image = sum(not isinstance(side, int) for side in shape[1:]) > 1
        return _IMAGE_SIDE if is_image else cached

    shapes = {port.name: port.shape for port in ports if port.shape is not None}
    batches = {shape[0] for shape in shapes.values() if shape[1:] and shape[0] is not None}
    for lengths in ((_TOKENS, _TOKENS), (_TOKENS, 0), (1, 0), (_SAMPLES, _IMAGE_SIDE)):
        yield {
            name: tuple(size(shape, axis, *lengths) for axis in range(len(shape)))
            for name, shape in shapes.items()
            if not all(isinstance(side, int) for side in shape)
        }


def read_with_guesses(
    model: OpenModel, shapes: Sizes, inputs: Mapping[str, np.ndarray]
) -> tuple[Network, list[str]]:
    """The network, and the inputs whose shapes had to be guessed."""
    try:
        return model.network(shapes=shapes, inputs=inputs), []
    except OpenShape as error:
        complaint: InputError = error
    given = {name: array.shape for name, array in inputs.items()} | shapes
    symbols = bound_symbols({port.name: port.shape for port in model.inputs}, given)
    tried: list[tuple[Network, list[str]]] = []
    for guess in _guesses([port for port in model.inputs if port.name not in given], symbols):
        with suppress(InputError):
            tried.append((model.network(shapes=shapes | guess, inputs=inputs), list(guess)))
            if not tried[-1][0].blockers:
                break
    if not tried:
        raise complaint
    return min(tried, key=lambda attempt: len(attempt[0].blockers))
