"""States that the host keeps, because it reads them or because several jobs share the model.

They become the last inputs and outputs of the program, and so are copied at every step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...toolchain.formats.host import Port
from ...toolchain.frontends.signature import by_name
from ...toolchain.network import Network, Terminal
from ..runners.arrays import Arrays
from ..runners.base import RunOptions
from ..runners.installed import Installed, Run
from .states import fill

__all__ = ["HostStates", "with_states_as_ports"]

_NEXT = "@next"


def with_states_as_ports(network: Network) -> Network:
    inputs = [Terminal(name, before, "float16") for name, before, _ in network.states]
    outputs = [Terminal(name + _NEXT, after, "float16") for name, _, after in network.states]
    return replace(
        network, inputs=network.inputs + inputs, outputs=network.outputs + outputs, states=[]
    )


class HostStates:
    """As `StateMemory`, for the states that come in by these `ports`."""

    def __init__(self, ports: Sequence[Port], capacity: int | None) -> None:
        self.layout, self._slides = ports, capacity is not None
        self._arrays = {port.name: np.zeros(port.shape, np.float16) for port in ports}
        for name, array in self._arrays.items() if self._slides else ():
            self._arrays[name] = np.concatenate([array, array], axis=-2)  # room to slide

    def run(self, installed: Installed, inputs: Arrays, options: RunOptions, tokens: int) -> Run:
        names = [port.name for port in installed.program.plan.inputs[: -len(self.layout)]]
        windows = self._windows(tokens)
        run = installed.run(installed.prepare(by_name(inputs, names) | windows), options)
        for name, window in windows.items():
            window[...] = run.outputs.pop(name + _NEXT)
        return run

    def read(self, tokens: int) -> dict[str, np.ndarray]:
        return {name: rows.copy() for name, rows in self._filled(tokens).items()}

    def write(self, arrays: Mapping[str, np.ndarray], tokens: int) -> None:
        """Only a new one, which is zeros, is written."""
        for name, rows in self._filled(tokens).items():
            if name in arrays:
                fill(name, rows, arrays[name])

    def free(self) -> None:
        """It takes none of the device's memory."""

    def _windows(self, tokens: int) -> dict[str, np.ndarray]:
        if not self._slides:
            return self._arrays
        return {n: a[..., tokens : tokens + a.shape[-2] // 2, :] for n, a in self._arrays.items()}

    def _filled(self, tokens: int) -> dict[str, np.ndarray]:
        windows = self._windows(tokens)
        if not self._slides:
            return windows
        return {name: rows[..., rows.shape[-2] - tokens :, :] for name, rows in windows.items()}
