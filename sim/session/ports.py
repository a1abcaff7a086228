"""The part that each input of an exported decoder plays."""

from collections.abc import Mapping

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.frontends import Arrays, OpenModel, Shapes
from ...toolchain.frontends.signature import Size
from ...toolchain.network import Network, Refusal
from .windows import find_pairs

__all__ = ["Ports"]


class Ports:
    """The `pairs` are found in the network, and the `mask` and the `positions` by their names.

    The caller gives the other inputs. The first of those holds the tokens, as [batch][token]...
    The `results` are the outputs that the caller gets, and `like_tokens` may have that form too.
    """

    def __init__(
        self, model: OpenModel, shapes: Shapes, mask: str | None, positions: str | None
    ) -> None:
        self.declared = {port.name: port for port in model.inputs}
        self._model, self._shapes = model, shapes
        self.optional = [port.name for port in model.optional_inputs]
        self.mask = next(iter(self._named(mask, "mask")), None)
        self.positions = self._named(positions, "pos")
        self.supplied = [name for name in (self.mask, *self.positions) if name]
        probe = self.read({name: self.least_shape(name) for name in self.declared})
        self.pairs = find_pairs(probe)
        self.pasts = [pair.past for pair in self.pairs]
        self.given = [name for name in self.declared if name not in self.pasts + self.supplied]
        if not self.pairs or not self.given or len(self.shape(self.given[0])) < 2:
            raise InputError(
                "a session needs a model with states, or one that takes [batch][token] and appends "
                "to past inputs that it returns; Model runs any other"
            )
        sizes = {name: value.shape for name, value, _ in probe.outputs}
        self.results = sizes.keys() - {pair.present for pair in self.pairs}
        tokens = tuple(self.least_shape(self.given[0])[1:2])
        self.like_tokens = {name for name in self.results if sizes[name][1:2] == tokens}

    def read(self, shapes: Shapes, inputs: Arrays | None = None) -> Network:
        network = self._model.network(shapes=shapes, inputs=inputs)
        if network.blockers:
            raise Refusal(network.blockers)
        return network

    @property
    def width(self) -> int | None:
        """The tokens in each run, unless the export leaves that open."""
        return self._fixed(self.given[0], 1) or (None if self.fixed_past is None else 1)

    @property
    def fixed_past(self) -> int | None:
        return self._fixed(self.pairs[0].past, self.pairs[0].axis)

    @property
    def fixed_capacity(self) -> int | None:
        return None if self.fixed_past is None else self.fixed_past + (self.width or 1)

    @property
    def has_positions(self) -> bool:
        """A `cache_position` counts rows of the cache too, which in a window are not positions."""
        return bool(self.positions) and all("cache" not in name for name in self.positions)

    @property
    def has_square_mask(self) -> bool:
        """Whether the mask has a row for each token, rather than one for all."""
        return self.mask is not None and len(self.shape(self.mask)) > 2

    def shape(self, name: str) -> tuple[Size, ...]:
        if (shape := self.declared[name].shape) is None:
            raise InputError(f"a session needs to know how many axes input {name!r} has")
        return shape

    def least_shape(self, name: str) -> list[int]:
        """For one token behind one other, and the sizes that the user has given."""
        sizes = [
            size if isinstance(size, int) else int(np.ravel(self._shapes.get(size or "", 1))[0])
            for size in self.shape(name)
        ]
        if name == self.mask and sizes and not self._fixed(name, -1):
            tokens = self.shape(next(iter(self.declared)))[1:2]
            sizes[-1] = 1 + next((count for count in tokens if isinstance(count, int)), 1)
        return np.ravel(self._shapes.get(name, sizes)).astype(int).tolist()

    def past_shapes(self, batch: int, tokens: int) -> dict[str, list[int]]:
        shapes = {name: self.least_shape(name) for name in self.pasts}
        for name, _, axis in self.pairs:
            shapes[name][0] = self._fixed(name, 0) or batch
            shapes[name][axis] = tokens
        return shapes

    def padded(self, pasts: Mapping[str, np.ndarray], tokens: int) -> dict[str, np.ndarray]:
        """With zeros in front, up to so many `tokens`."""
        padded = {}
        for name, _, axis in self.pairs:
            widths = [(0, 0)] * pasts[name].ndim
            widths[axis] = tokens - pasts[name].shape[axis], 0
            padded[name] = np.pad(pasts[name], widths)
        return padded

    def token_axis(self, name: str) -> int | None:
        """The axis of an input that counts the new tokens."""
        if name == self.mask:
            return -2 if self.has_square_mask else None
        if name in self.positions:
            return -1
        like_first = name in self.given and self.shape(name)[:2] == self.shape(self.given[0])[:2]
        return 1 if like_first else None

    def _fixed(self, name: str, axis: int) -> int | None:
        return size if isinstance(size := self.shape(name)[axis], int) else None

    def _named(self, name: str | None, part: str) -> list[str]:
        if name is not None and name not in self.declared:
            raise InputError(f"there is no input {name!r}; the inputs are {list(self.declared)}")
        found = [n for n in self.declared if part in n.lower() and "encoder" not in n.lower()]
        return found if name is None else [name]
