"""Finds out how an exported decoder may be run, by trying it in FP32 on the host.

Padding the cache and cutting a step into blocks are right only if the graph cannot tell. One that
reads the cache's length or its first token can, and no port says so or says which value of the mask
hides. So a few tokens go through the model as it was written, and again as the session would send
them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.network import FP16_MAX, Network
from .cache import Cache, Habits, MaskValues
from .ports import Ports

__all__ = ["Trial"]

_PAST, _TOKENS, _BLOCK = 3, 5, 3  # which makes one whole block and one that is padded
_MOST_CAPACITY = 64
_TOLERANCE = 1e-4  # of an output's largest value; FP32 sums in another order stay far below it
_UNKNOWN = MaskValues(1, 1)  # for a mask whose meaning has not been found

Named = dict[str, np.ndarray]


class Trial:
    def __init__(self, ports: Ports, capacity: int) -> None:
        self._ports = ports
        self._random = np.random.default_rng(0)
        self._networks: dict[tuple[int, int], Network] = {}
        self._answers: dict[MaskValues | None, Named] = {}
        self._count = ports.width or _TOKENS
        self._length = _PAST if ports.fixed_past is None else min(_PAST, ports.fixed_past)
        least = _PAST + (ports.width + 1 if ports.width else 2 * _BLOCK)
        self._capacity = ports.fixed_capacity or max(min(capacity, _MOST_CAPACITY), least)
        self._given = {name: self._sample(name) for name in ports.given}
        batch = len(self._given[ports.given[0]])
        # The rows that an export of fixed shapes must hide hold noise here, and zeros in a session.
        self._rows = self._length if ports.fixed_past is None else ports.fixed_past
        shapes = ports.past_shapes(batch, self._rows)
        self._pasts = {name: self._noise(shape) for name, shape in shapes.items()}

    def find_habits(self) -> Habits:
        """The fastest way to run the model that gives the results of the plain one."""
        plain = Habits(self._find_mask_values(), self._find_per_token())
        can_hide = plain.mask is not None and self._ports.has_positions
        for windows in (True, False) if can_hide else (False,):
            for divides in True, False:
                habits = replace(plain, windows=windows, divides=divides)
                if (windows or self._ports.fixed_past is None) and self._agrees(habits):
                    return habits
        return plain

    def fill(self, habits: Habits, capacity: int, *, to_last_position: bool) -> None:
        """Takes the last step before the cache is full, so that a model's shorter table objects."""
        ports, count = self._ports, self._ports.width or 1
        if capacity < count:
            raise InputError(f"it takes its tokens {count} at a time")
        given = {n: x[:, :count] if ports.token_axis(n) else x for n, x in self._given.items()}
        cache = Cache(ports, replace(habits, mask=habits.mask or _UNKNOWN), capacity, _BLOCK)
        past = capacity - count
        length = past if to_last_position else 0
        inputs = cache.block(cache.tokens(given, length), length, past).inputs
        shapes = ports.past_shapes(len(given[ports.given[0]]), past)
        self._evaluate(inputs, {n: np.zeros(shape, np.float32) for n, shape in shapes.items()})

    def _find_mask_values(self) -> MaskValues | None:
        """The first of the usual pairs under which a hidden row of the cache changes nothing."""
        if not self._ports.mask or not self._length:
            return None
        row = self._rows - 1 - self._length // 2  # neither the first token nor the latest
        changed = {name: past.copy() for name, past in self._pasts.items()}
        for name, _, axis in self._ports.pairs:
            rows = np.moveaxis(changed[name], axis, 0)
            rows[row] = 4 * self._noise(rows[row].shape)
        for values in self._usual_masks(self._ports.mask):
            inputs = self._plain_inputs(values)
            inputs[self._ports.mask][..., row] = values.hidden
            first, second = (self._evaluate(inputs, pasts) for pasts in (self._pasts, changed))
            if _close(first, second):
                return values
        return None

    def _find_per_token(self) -> frozenset[str]:
        """An output's second axis counts the tokens if it follows them through two sizes."""
        network = self._network(self._plain_inputs(None), self._pasts)
        return frozenset(
            name
            for name, value, _ in network.outputs
            if value.shape[1:2] == (self._count,) and name in self._ports.like_tokens
        )

    def _agrees(self, habits: Habits) -> bool:
        ports = self._ports
        if habits.mask not in self._answers:
            inputs = self._plain_inputs(habits.mask)
            self._answers[habits.mask] = self._evaluate(inputs, self._pasts)
        expected, given = self._answers[habits.mask], self._given
        if habits.divides and ports.width and ports.width > 1:  # a step that must be filled up
            if not ports.results <= habits.per_token:
                return False
            expected = {name: array[:, :-1] for name, array in expected.items()}
            given = {n: x[:, :-1] if ports.token_axis(n) else x for n, x in given.items()}
        try:
            return _close(expected, self._as_session(habits, given))
        except InputError:  # the model does not take these shapes
            return False

    def _as_session(self, habits: Habits, given: Named) -> Named:
        cache = Cache(self._ports, habits, self._capacity, _BLOCK)
        if self._ports.mask and habits.mask is None:
            given = given | {self._ports.mask: self._plain_inputs(None)[self._ports.mask]}
        pairs, real = self._ports.pairs, range(self._rows - self._length, self._rows)
        pasts = {name: self._pasts[name].take(real, axis) for name, _, axis in pairs}
        blocks, outputs = list(cache.blocks(cache.tokens(given, self._length))), []
        for block in blocks:
            outputs.append(self._evaluate(block.inputs, self._ports.padded(pasts, block.past)))
            for name, present, axis in pairs:
                new = outputs[-1][present][:, : block.size - block.padding]
                pasts[name] = np.concatenate([pasts[name], np.moveaxis(new, 1, axis)], axis)
        presents = {
            present: np.moveaxis(pasts[name], axis, 1)[:, self._length :]
            for name, present, axis in pairs
        }
        return cache.joined(outputs, blocks) | presents

    def _plain_inputs(self, values: MaskValues | None) -> Named:
        """One job for all the tokens."""
        habits = Habits(values or _UNKNOWN, frozenset())
        cache = Cache(self._ports, habits, self._capacity, _BLOCK)
        return cache.block(cache.tokens(self._given, self._length), self._length, self._rows).inputs

    def _evaluate(self, inputs: Named, pasts: Named) -> Named:
        """The outputs. Of each present only the new rows are kept, as [batch][token]..."""
        network = self._network(inputs, pasts)
        values = network.evaluate(inputs | pasts)
        outputs = {name: values[value] for name, value, _ in network.outputs}
        count = inputs[self._ports.given[0]].shape[1]
        for _, present, axis in self._ports.pairs:
            outputs[present] = np.moveaxis(outputs[present], axis, 1)[:, -count:]
        return outputs

    def _network(self, inputs: Named, pasts: Named) -> Network:
        name, _, axis = self._ports.pairs[0]
        sizes = inputs[self._ports.given[0]].shape[1], pasts[name].shape[axis]
        if sizes not in self._networks or self._networks[sizes].fixed:
            shapes = {name: past.shape for name, past in pasts.items()}
            self._networks[sizes] = self._ports.read(shapes, inputs)
        return self._networks[sizes]

    def _usual_masks(self, name: str) -> Iterator[MaskValues]:
        dtype = self._ports.declared[name].dtype
        ones, added = MaskValues(1, 0), MaskValues(0.0, -FP16_MAX)
        if dtype is not None and dtype.kind == "f":
            yield from (added, ones) if self._ports.has_square_mask else (ones, added)
        else:
            yield ones
        yield MaskValues(0, 1)

    def _sample(self, name: str) -> np.ndarray:
        shape, dtype = self._ports.least_shape(name), self._ports.declared[name].dtype
        counts_tokens = self._ports.token_axis(name)
        if counts_tokens:
            shape[1] = self._count
        if dtype is None or dtype.kind == "f":
            return self._noise(shape)
        # Every table has rows 0 and 1, and ones leave an encoder's mask open.
        return (self._random.integers(0, 2, shape) if counts_tokens else np.ones(shape)).astype(
            dtype
        )

    def _noise(self, shape: list[int] | tuple[int, ...]) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32)


def _close(expected: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray]) -> bool:
    for name, array in expected.items():
        scale = float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))
        if array.shape != found[name].shape or not np.allclose(
            array, found[name], rtol=0, atol=_TOLERANCE * scale
        ):
            return False
    return True
