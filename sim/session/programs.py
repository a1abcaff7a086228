"""A session's programs, which share one copy of the weights on the device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...toolchain.compiler import compile_network
from ...toolchain.formats.program import Program
from ...toolchain.formats.split import one_job
from ...toolchain.network import Network
from ..runners.arrays import Arrays, shapes_of, suits
from ..runners.base import Runner
from ..runners.installed import Installed
from ..runners.memory import Region

__all__ = ["Programs"]

_KEPT = 4  # programs; a model that takes a new one for each step must not fill the memory
_SPARE_BYTES = 4 << 20  # for the constants that only a later program has


@dataclass(eq=False)
class _Entry:
    program: Program
    variant: object
    compiled_for: object  # the shapes of the inputs, as they were given
    installed: Installed | None = None

    def free(self) -> None:
        installed, self.installed = self.installed, None
        if installed:
            installed.free()


class Programs:
    """Each program's kernel starts with that of the one before, so the latest serves them all."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._entries: list[_Entry] = []  # the one used last comes last
        self._region: Region | None = None
        self._uploaded = 0

    def get(self, arrays: Arrays, read: Callable[[], Network], variant: object = None) -> Installed:
        """The program for inputs like `arrays`. If there is none yet, `read` gives its network."""
        for entry in self._entries:
            if entry.variant == variant and suits(entry.program.plan, arrays, entry.compiled_for):
                break
        else:
            entry = _Entry(self._compile(read()), variant, shapes_of(arrays))
        self._entries = [*(other for other in self._entries if other is not entry), entry]
        if len(self._entries) > _KEPT:
            self._entries.pop(0).free()
        kernel = self._upload(entry.program.kernel)
        entry.installed = entry.installed or Installed(self._runner, entry.program, kernel)
        return entry.installed

    def free(self) -> None:
        """Gives up the device's memory, and keeps what was compiled."""
        for entry in self._entries:
            entry.free()
        region, self._region = self._region, None
        if region:
            self._runner.free(region)

    def _compile(self, network: Network) -> Program:
        latest = self._entries[-1].program if self._entries else None
        program = one_job(compile_network(network, self._runner.config, share=latest), "a session")
        for entry in self._entries:
            if entry.program.kernel is not program.kernel:  # the host, too, keeps one copy
                entry.free()
                entry.program = replace(entry.program, kernel=program.kernel)
        return program

    def _upload(self, kernel: bytes) -> Region:
        if not self._region or self._region.size < len(kernel):
            self.free()
            self._uploaded, self._region = 0, Region(len(kernel) + _SPARE_BYTES)
        if self._uploaded < len(kernel):
            self._region.write(memoryview(kernel)[self._uploaded :], self._uploaded)
            self._uploaded = len(kernel)
        return self._region
