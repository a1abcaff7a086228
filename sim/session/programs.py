"""A session's programs, which share one copy of the weights on the device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...toolchain.compiler import compile_network
from ...toolchain.formats.program import Program
from ...toolchain.formats.split import AnyProgram
from ...toolchain.network import Network
from ..runners.arrays import Arrays, shapes_of, suits
from ..runners.base import Runner
from ..runners.installed import Installed
from ..runners.memory import Region
from .host_states import with_states_as_ports

__all__ = ["Programs"]

_KEPT = 4  # programs; a model that takes a new one for each step must not fill the memory
_SPARE_BYTES = 4 << 20  # for the constants that only a later program has


@dataclass(eq=False)
class _Entry:
    program: AnyProgram
    variant: object
    compiled_for: object  # the shapes of the inputs, as they were given
    installed: Installed | None = None

    def free(self) -> None:
        installed, self.installed = self.installed, None
        if installed:
            installed.free()


class Programs:
    """Each program's kernel starts with that of the one before, so the latest serves them all.

    Once a program cannot keep its states on the device, the host keeps them for good, and
    `hosted_states` is their number. From then on each program has weights of its own.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._entries: list[_Entry] = []  # the one used last comes last
        self._region: Region | None = None
        self._uploaded = self.hosted_states = 0

    def get(self, arrays: Arrays, read: Callable[[], Network], variant: object = None) -> Installed:
        """The program for inputs like `arrays`. If there is none yet, `read` gives its network."""
        for entry in self._entries:
            plan = entry.program.plan
            plan = replace(plan, inputs=plan.inputs[: len(plan.inputs) - self.hosted_states])
            if entry.variant == variant and suits(plan, arrays, entry.compiled_for):
                break
        else:
            entry = _Entry(self._compile(read()), variant, shapes_of(arrays))
        self._entries = [*(other for other in self._entries if other is not entry), entry]
        if len(self._entries) > _KEPT:
            self._entries.pop(0).free()
        kernel = None if self.hosted_states else self._upload(entry.program.jobs[0].kernel)
        entry.installed = entry.installed or Installed(self._runner, entry.program, kernel)
        return entry.installed

    def free(self) -> None:
        """Gives up the device's memory, and keeps what was compiled."""
        for entry in self._entries:
            entry.free()
        region, self._region = self._region, None
        if region:
            self._runner.free(region)

    def _compile(self, network: Network) -> AnyProgram:
        if not self.hosted_states:
            latest = self._entries[-1].program.jobs[0] if self._entries else None
            program = compile_network(network, self._runner.config, share=latest)
            if isinstance(program, Program) and program.plan.states:
                self._share(program.kernel)
                return program
            self.free()
            self._entries, self.hosted_states = [], len(network.states)
        return compile_network(with_states_as_ports(network), self._runner.config)

    def _share(self, kernel: bytes) -> None:
        for entry in self._entries:
            if entry.program.jobs[0].kernel is not kernel:  # the host, too, keeps one copy
                entry.free()
                entry.program = replace(entry.program.jobs[0], kernel=kernel)

    def _upload(self, kernel: bytes) -> Region:
        if not self._region or self._region.size < len(kernel):
            self.free()
            self._uploaded, self._region = 0, Region(len(kernel) + _SPARE_BYTES)
        if self._uploaded < len(kernel):
            self._region.write(memoryview(kernel)[self._uploaded :], self._uploaded)
            self._uploaded = len(kernel)
        return self._region
