"""An exporter's KV cache: how a step divides into jobs, and what each of them is given."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.formats.host import HostPlan
from ...toolchain.frontends import OpenModel
from ...toolchain.frontends.signature import by_name
from ...toolchain.network import Network
from ..runners.arrays import Arrays
from .ports import Ports
from .windows import with_windows

__all__ = ["Block", "Cache", "Tokens"]

DEFAULT_CAPACITY = 256


class Tokens(NamedTuple):
    """A step's inputs, with its mask and positions. Its tokens are those from `start` to `end`."""

    arrays: dict[str, np.ndarray]
    start: int
    end: int


class Block(NamedTuple):
    """One job: `size` tokens behind `past` others, of which the last `padding` only fill it up."""

    inputs: dict[str, np.ndarray]
    size: int
    padding: int
    past: int


class Cache:
    def __init__(self, model: OpenModel, ports: Ports, capacity: int | None, block: int) -> None:
        self._model, self._ports, self.names = model, ports, ports.pasts
        past = ports.fixed_past
        self._width = ports.fixed_tokens or (None if past is None else 1)  # of every job
        exported = None if past is None else past + (self._width or 1)
        self.capacity = (exported or DEFAULT_CAPACITY) if capacity is None else capacity
        for name, count in (("capacity", self.capacity), ("block", block)):
            if not isinstance(count, int | np.integer) or count < 1:
                raise InputError(f"{name} must be a positive number of tokens, not {count!r}")
        if exported not in (None, self.capacity):
            raise InputError(f"the model was exported for a capacity of {exported} tokens")
        self._block = self._width or min(block, self.capacity)
        self._pads = True
        if not ports.can_hide_cache:
            lack = "the model has no mask and positions that could hide unused cache"
            remedy = "if it has, name them with mask= and positions="
            if exported:
                raise InputError(f"{lack}; {remedy}")
            warnings.warn(
                f"{lack}, so it is compiled again for each length; {remedy}", stacklevel=3
            )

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
        for name, default in self._defaults(length, length + count).items():
            rank = len(self._ports.shape(name))
            shape = (*(batch, *[1] * rank)[: rank - default.ndim], *default.shape)
            array = arrays.setdefault(name, np.broadcast_to(default, shape))
            if array.shape[-default.ndim :] != default.shape:
                raise InputError(f"input {name!r} must have shape {shape}, not {array.shape}")
        return Tokens(arrays, length, length + count)

    def block(self, tokens: Tokens, length: int) -> Block:
        """The job for the next of `tokens`. A last one is padded with copies of its last token."""
        ports, count = self._ports, min(self._block, tokens.end - length)
        size = self._size(count, length)
        count, past = min(count, size), self.capacity - size if ports.can_hide_cache else length
        chosen = length - tokens.start + np.minimum(np.arange(size), count - 1)
        inputs = {
            name: array if (axis := ports.token_axis(name)) is None else array.take(chosen, axis)
            for name, array in tokens.arrays.items()
        }
        if ports.mask:
            mask = inputs[ports.mask][..., : length + count]
            widths = [*[(0, 0)] * (mask.ndim - 1), (past - length, size - count)]
            inputs[ports.mask] = np.pad(mask, widths, constant_values=ports.mask_values[1])
        return Block(inputs, size, size - count, past)

    def network(self, block: Block) -> Network:
        shapes = self._ports.past_shapes(len(block.inputs[self._ports.given[0]]), block.past)
        network = self._model.network(shapes=shapes, inputs=block.inputs)
        return with_windows(network, self._ports.pairs, self.capacity, block.size)

    def answers_each_token(self, plan: HostPlan, block: Block) -> bool:
        """Padding would spoil an output that is only the last token's, and so is given up then."""
        self._pads = all(port.shape[1:2] == (block.size,) for port in plan.outputs)
        if not self._pads and self._width:
            raise InputError(f"the model takes its tokens {self._width} at a time")
        return self._pads

    def joined(
        self, outputs: Sequence[Mapping[str, np.ndarray]], blocks: Sequence[Block]
    ) -> dict[str, np.ndarray]:
        """Outputs of [batch][token]... cover the whole step. Others are those of its last job."""
        joined = dict(outputs[-1])
        for name in joined:
            parts = [(output[name], block) for output, block in zip(outputs, blocks, strict=True)]
            if all(part.shape[1:2] == (block.size,) for part, block in parts):
                kept = [part[:, : block.size - block.padding] for part, block in parts]
                joined[name] = np.concatenate(kept, axis=1)
        return joined

    def as_pasts(self, states: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        axes = {pair.past: pair.axis for pair in self._ports.pairs}
        return {name: np.moveaxis(state, -2, axes[name]) for name, state in states.items()}

    def from_pasts(self, pasts: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], int]:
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
        optional = [*ports.supplied, *(port.name for port in self._model.optional_inputs)]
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
            visible = np.arange(end) <= (places[:, None] if ports.has_square_mask else end)
            defaults[ports.mask] = np.where(visible, *ports.mask_values)
        return defaults

    def _size(self, count: int, length: int) -> int:
        """The tokens of a job for up to `count` real ones: a whole block, or else one."""
        if self._width or not self._ports.can_hide_cache:
            return self._width or count
        pads = count > 1 and self._pads and length + self._block <= self.capacity
        return self._block if count == self._block or pads else 1
