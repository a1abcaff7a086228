"""The device memory behind a program's states."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.formats.host import State
from ...toolchain.formats.program import Program
from ..runners.base import Runner
from ..runners.memory import Bars, Pointer, Region

__all__ = ["StateMemory"]


class StateMemory:
    """A region for the states behind each BAR.

    With a `capacity` they are windows, whose last axis but one counts tokens: the BAR moves on by
    one row for each token, so that the latest token always lies in the last row.
    """

    def __init__(self, runner: Runner, states: Sequence[State], capacity: int | None) -> None:
        self._runner, self._states, self._slides = runner, states, capacity is not None
        ends = {
            s.bar: s.offset + s.shape[0] * s.strides[0] + self._distance(s, capacity or 0)
            for s in sorted(states, key=lambda state: state.offset)
        }
        self._regions = {bar: Region(end) for bar, end in ends.items()}

    def suits(self, program: Program) -> bool:
        return program.plan.states == self._states

    def bars(self, program: Program, tokens: int) -> Bars:
        """For a job of `program` after which the windows will hold so many `tokens`."""
        regions = {state.name: self._regions[state.bar] for state in self._states}
        return {
            state.bar: Pointer(regions[state.name], self._distance(state, tokens))
            for state in program.plan.states
        }

    def read(self, tokens: int) -> dict[str, np.ndarray]:
        """Of each window, only the rows that hold the `tokens`."""
        contents = {bar: region.read() for bar, region in self._regions.items()}
        return {s.name: self._view(s, contents[s.bar], tokens) for s in self._states}

    def write(self, arrays: Mapping[str, np.ndarray], tokens: int) -> None:
        """The inverse of `read`. What `arrays` lack becomes zeros."""
        contents = {bar: bytearray(region.size) for bar, region in self._regions.items()}
        for state in (state for state in self._states if state.name in arrays):
            view, array = self._view(state, contents[state.bar], tokens), arrays[state.name]
            if view.shape != array.shape:
                raise InputError(
                    f"these inputs need a state {state.name!r} of shape {view.shape}, and the "
                    f"session holds one of {array.shape}; reset it first"
                )
            view[...] = array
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
