"""An exporter's KV cache: how a step divides into jobs, and what each of them is given."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.analysis.accuracy import Accuracy, measure
from ...toolchain.frontends.signature import by_name
from ...toolchain.network import Builder, Network
from ..runners.arrays import Arrays
from .ports import Ports
from .windows import with_windows

__all__ = ["Block", "Cache", "Habits", "MaskValues", "Tokens"]

Named = Mapping[str, np.ndarray]


class MaskValues(NamedTuple):
    visible: float
    hidden: float


@dataclass(frozen=True)
class Habits:
    """What a model allows, as a trial has shown."""

    mask: MaskValues | None
    per_token: frozenset[str]  # the outputs of [batch][token]...
    windows: bool = False  # the cache may be padded to its capacity
    divides: bool = False  # a step may be cut into blocks, and a block filled up


class Tokens(NamedTuple):
    """A step's inputs, with its mask and positions. Its tokens are those from `start` to `end`."""

    arrays: dict[str, np.ndarray]
    start: int
    end: int
    whole: bool  # it may not be divided


class Block(NamedTuple):
    """One job: `size` tokens behind `past` others, of which the last `padding` only fill it up."""

    inputs: dict[str, np.ndarray]
    size: int
    padding: int
    past: int


class Cache:
    def __init__(self, ports: Ports, habits: Habits, capacity: int, block: int) -> None:
        self._ports, self._habits, self.names = ports, habits, ports.pasts
        self.capacity, self._width = capacity, ports.width
        self._block = self._width or min(block, capacity)
        # Padding would spoil an output that is only the last token's.
        self._pads = habits.divides and ports.results <= habits.per_token

    def tokens(self, inputs: Arrays, length: int) -> Tokens:
        """Checks the inputs of a step behind `length` tokens, and adds those that they lack."""
        arrays = self._by_name(inputs)
        batch, count = arrays[self._ports.given[0]].shape[:2]
        if not count:
            raise InputError("a step needs at least one token")
        if length + count + -count % (self._width or 1) > self.capacity:
            raise InputError(
                f"the cache is full: it holds {length} of {self.capacity} tokens, and the step "
                f"brings {count}; reset the session, or start one of a larger capacity"
            )
        for name in self._ports.given:
            if self._ports.token_axis(name) and arrays[name].shape[1] != count:
                raise InputError(f"input {name!r} has {arrays[name].shape[1]} tokens, not {count}")
        if count % (self._width or 1) and not self._pads:
            raise InputError(f"the model takes its tokens {self._width} at a time")
        for name, default in self._defaults(length, length + count).items():
            rank = len(self._ports.shape(name))
            shape = (*(batch, *[1] * rank)[: rank - default.ndim], *default.shape)
            if name == self._ports.mask and not self._habits.mask and name not in arrays:
                raise InputError(
                    f"no usual value of {name!r} hides a token, so give it in each step, "
                    f"with the shape {shape}"
                )
            array = arrays.setdefault(name, np.broadcast_to(default, shape))
            if array.shape[-default.ndim :] != default.shape:
                raise InputError(f"input {name!r} must have shape {shape}, not {array.shape}")
        whole = not self._habits.divides or self._looks_ahead(arrays, length)
        return Tokens(arrays, length, length + count, whole)

    def blocks(self, tokens: Tokens) -> Iterator[Block]:
        length = tokens.start
        while length < tokens.end:
            yield (block := self.block(tokens, length))
            length += block.size - block.padding

    def block(self, tokens: Tokens, length: int, past: int | None = None) -> Block:
        """The job for the next of `tokens`. A last one is padded with copies of its last token."""
        ports, size = self._ports, self._size(tokens, length)
        count = min(size, tokens.end - length)
        if past is None:
            past = self.capacity - size if self._habits.windows else length
        chosen = length - tokens.start + np.minimum(np.arange(size), count - 1)
        inputs = {
            name: array if (axis := ports.token_axis(name)) is None else array.take(chosen, axis)
            for name, array in tokens.arrays.items()
        }
        if ports.mask:
            mask = inputs[ports.mask][..., : length + count]
            widths = [*[(0, 0)] * (mask.ndim - 1), (past - length, size - count)]
            hidden = self._habits.mask.hidden if self._habits.mask else 0
            inputs[ports.mask] = np.pad(mask, widths, constant_values=hidden)
        return Block(inputs, size, size - count, past)

    def network(self, block: Block) -> Network:
        shapes = self._ports.past_shapes(len(block.inputs[self._ports.given[0]]), block.past)
        network = self._ports.read(shapes, block.inputs)
        return with_windows(network, self._ports.pairs, self.capacity, block.size)

    def accuracy(self, tokens: Tokens, length: int, states: Named, outputs: Named) -> Accuracy:
        """Holds the `outputs` of the job behind `length` tokens to the model with no window."""
        ports = self._ports
        block = self.block(tokens, length, ports.fixed_past or length)
        shapes = ports.past_shapes(len(block.inputs[ports.given[0]]), block.past)
        pasts = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        if length:
            pasts = ports.padded(self.as_pasts(states), block.past)
        b, outputs = Builder(), dict(outputs)
        b.network = network = ports.read(shapes, block.inputs)
        written, network.outputs = network.outputs, []
        for name, value, dtype in (output for output in written if output.name in ports.results):
            if name in self._habits.per_token and not (real := self._real(block)).all():
                real = real.reshape(*real.shape, *[1] * (value.rank - 2))
                with b.source(name, "Where"):
                    value = b.select(real, value, np.zeros((), value.dtype))
                outputs[name] = np.where(real, outputs[name], 0)
            b.output(name, value, dtype)
        return measure(network, block.inputs | pasts, outputs)

    def joined(self, outputs: Sequence[Named], blocks: Sequence[Block]) -> dict[str, np.ndarray]:
        """Outputs of [batch][token]... cover the whole step. Others are those of its last job."""
        joined = dict(outputs[-1])
        for name in self._habits.per_token:
            parts = zip(outputs, blocks, strict=True)
            kept = [part[name][:, : block.size - block.padding] for part, block in parts]
            joined[name] = np.concatenate(kept, axis=1)
        return joined

    def as_pasts(self, states: Named) -> dict[str, np.ndarray]:
        axes = {pair.past: pair.axis for pair in self._ports.pairs}
        return {name: np.moveaxis(state, -2, axes[name]) for name, state in states.items()}

    def from_pasts(self, pasts: Named) -> tuple[dict[str, np.ndarray], int]:
        """The states for a whole cache in the exporter's layout, and its length."""
        states = {}
        for name, _, axis in self._ports.pairs:
            sizes = self._ports.shape(name)
            if name not in pasts or pasts[name].ndim != len(sizes):
                raise InputError(f"the cache needs {name!r}, with {len(sizes)} axes")
            for at, (size, given) in enumerate(zip(sizes, pasts[name].shape, strict=True)):
                if at != axis and isinstance(size, int) and size != given:
                    raise InputError(f"axis {at} of {name!r} must have size {size}, not {given}")
            states[name] = np.moveaxis(pasts[name], axis, -2)
        length, *others = {state.shape[-2] for state in states.values()}
        if others or length > self.capacity:
            raise InputError(f"the cache's parts must have one length of at most {self.capacity}")
        return states, length

    def _by_name(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """Leading axes of size 1 may have been left out."""
        ports = self._ports
        for name in set(self.names).intersection(inputs if isinstance(inputs, dict) else ()):
            raise InputError(
                f"the session keeps {name!r} itself; give `reset` a cache to start from"
            )
        optional = [*ports.supplied, *ports.optional]
        arrays = by_name(inputs, ports.given, optional)
        for name in ports.given:
            if name not in arrays:
                raise InputError(f"input {name!r} is missing")
        for name in arrays.keys() & ports.declared.keys():
            arrays[name] = np.array(arrays[name], ndmin=len(ports.shape(name)))
        return arrays

    def _defaults(self, start: int, end: int) -> dict[str, np.ndarray]:
        """The positions of these tokens, and a mask that shows each of them all those before."""
        ports, places = self._ports, np.arange(start, end)
        defaults = dict.fromkeys(ports.positions, places)
        if ports.mask:
            shown, hidden = self._habits.mask or (1, 0)
            visible = np.arange(end) <= (places[:, None] if ports.has_square_mask else end)
            defaults[ports.mask] = np.where(visible, shown, hidden)
        return defaults

    def _shown(self, mask: np.ndarray) -> np.ndarray:
        assert self._habits.mask
        hidden = self._habits.mask.hidden
        return mask > hidden / 8 if hidden < 0 else mask != hidden

    def _real(self, block: Block) -> np.ndarray:
        """As [batch][token], those that are not padding, ours or the caller's."""
        if not (self._ports.mask and self._habits.mask):
            return np.arange(block.size)[None] < block.size - block.padding
        shown = self._shown(block.inputs[self._ports.mask][..., -block.size :])
        if self._ports.has_square_mask:
            shown = shown.diagonal(axis1=-2, axis2=-1)
        return np.asarray(shown.reshape(len(shown), -1, block.size).any(1))

    def _looks_ahead(self, arrays: Named, length: int) -> bool:
        """Whether the caller's own mask shows a token one that comes after it."""
        if not (self._ports.mask and self._ports.has_square_mask):
            return False
        new = arrays[self._ports.mask][..., length:]
        return not self._habits.mask or bool(np.triu(self._shown(new), 1).any())

    def _size(self, tokens: Tokens, length: int) -> int:
        """The tokens of the next job: a whole block, or else one, so that two programs serve."""
        left = tokens.end - length
        if self._width or tokens.whole:
            return self._width or left
        if left >= self._block or not self._habits.windows:
            return min(left, self._block)
        pads = left > 1 and self._pads and length + self._block <= self.capacity
        return self._block if pads else 1
