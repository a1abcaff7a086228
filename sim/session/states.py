"""The device memory behind a program's states."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.formats.host import State
from ..runners.arrays import Arrays
from ..runners.base import Runner, RunOptions
from ..runners.installed import Installed, Run
from ..runners.memory import Pointer, Region

__all__ = ["StateMemory", "fill"]


class StateMemory:
    """A region for the states behind each BAR.

    With a `capacity` they are windows, whose last axis but one counts tokens: the BAR moves on by
    one row for each token, so that the latest token always lies in the last row.
    """

    def __init__(self, runner: Runner, states: Sequence[State], capacity: int | None) -> None:
        self._runner, self.layout, self._slides = runner, states, capacity is not None
        ends = {
            s.bar: s.offset + s.shape[0] * s.strides[0] + self._distance(s, capacity or 0)
            for s in sorted(states, key=lambda state: state.offset)
        }
        self._regions = {bar: Region(end) for bar, end in ends.items()}

    def run(self, installed: Installed, inputs: Arrays, options: RunOptions, tokens: int) -> Run:
        """One job, after which the windows will hold so many `tokens`."""
        bars = {
            state.bar: Pointer(self._regions[state.bar], self._distance(state, tokens))
            for state in self.layout
        }
        return installed.run(installed.prepare(inputs), options, bars)

    def read(self, tokens: int) -> dict[str, np.ndarray]:
        """Of each window, only the rows that hold the `tokens`."""
        contents = {bar: region.read() for bar, region in self._regions.items()}
        return {s.name: self._view(s, contents[s.bar], tokens) for s in self.layout}

    def write(self, arrays: Mapping[str, np.ndarray], tokens: int) -> None:
        """The inverse of `read`. What `arrays` lack becomes zeros."""
        contents = {bar: bytearray(region.size) for bar, region in self._regions.items()}
        for state in (state for state in self.layout if state.name in arrays):
            fill(state.name, self._view(state, contents[state.bar], tokens), arrays[state.name])
        for bar, region in self._regions.items():
            region.write(contents[bar])

    def free(self) -> None:
        for region in self._regions.values():
            self._runner.free(region)

    def _distance(self, state: State, tokens: int) -> int:
        return tokens * state.strides[-2] if self._slides else 0

    def _view(self, state: State, contents: bytearray, tokens: int) -> np.ndarray:
        offset = state.offset + self._distance(state, tokens)
        view: np.ndarray = np.ndarray(state.shape, "<f2", contents, offset, state.strides)
        return view[..., state.shape[-2] - tokens :, :] if self._slides else view


def fill(name: str, state: np.ndarray, array: np.ndarray) -> None:
    if state.shape != array.shape:
        raise InputError(
            f"these inputs need a state {name!r} of shape {state.shape}, and the session holds one "
            f"of {array.shape}; reset it first"
        )
    state[...] = array
