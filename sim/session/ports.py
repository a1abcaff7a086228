"""The part that each input of an exported decoder plays."""

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.frontends import OpenModel, Shapes
from ...toolchain.frontends.signature import Size
from ...toolchain.network import FP16_MAX, Refusal
from .windows import find_pairs

__all__ = ["Ports"]


class Ports:
    """The `pairs` are found in the network, and the `mask` and the `positions` by their names.

    The caller gives the other inputs. The first of those holds the tokens, as [batch][token]...
    """

    def __init__(
        self, model: OpenModel, shapes: Shapes, mask: str | None, positions: str | None
    ) -> None:
        self.declared = {port.name: port for port in model.inputs}
        self._shapes = shapes
        self.mask = next(iter(self._named(mask, "mask")), None)
        self.positions = self._named(positions, "pos")
        self.supplied = [name for name in (self.mask, *self.positions) if name]
        probe = model.network(shapes={name: self.least_shape(name) for name in self.declared})
        if probe.blockers:
            raise Refusal(probe.blockers)
        self.pairs = find_pairs(probe)
        self.pasts = [pair.past for pair in self.pairs]
        self.given = [name for name in self.declared if name not in self.pasts + self.supplied]
        if not self.pairs or not self.given or len(self.shape(self.given[0])) < 2:
            raise InputError(
                "a session needs a model with states, or one that takes [batch][token] and appends "
                "to past inputs that it returns; Model runs any other"
            )

    @property
    def fixed_tokens(self) -> int | None:
        """The tokens in each run, unless the export leaves that open."""
        return self._fixed(self.given[0], 1)

    @property
    def fixed_past(self) -> int | None:
        return self._fixed(self.pairs[0].past, self.pairs[0].axis)

    @property
    def can_hide_cache(self) -> bool:
        """A `cache_position` counts rows of the cache too, which in a window are not positions."""
        return bool(self.mask and self.positions) and all("cache" not in n for n in self.positions)

    @property
    def has_square_mask(self) -> bool:
        """Whether the mask has a row for each token, rather than one for all."""
        return self.mask is not None and len(self.shape(self.mask)) > 2

    @property
    def mask_values(self) -> tuple[float, float]:
        """For what is visible and what is hidden. A square mask of floats adds to the scores."""
        dtype = self.declared[self.mask or ""].dtype
        additive = self.has_square_mask and dtype is not None and dtype.kind == "f"
        return (0.0, -FP16_MAX) if additive else (1, 0)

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
