"""The engine that runs C generated from the design's netlist."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from amaranth.lib import wiring

from ...hdl.errors import InputError
from ..harness.signals import Selection
from .cache import source_digest
from .compiled import RUNNER, THIS_MACHINE, CompiledEngine

__all__ = ["NATIVE_FLAGS", "NativeEngine"]

NATIVE_FLAGS = ("-std=gnu11", "-O1", "-fstrict-aliasing", "-w")

_SOURCES = source_digest(Path(__file__), Path(__file__).parent.parent / "native")


class NativeEngine(CompiledEngine):
    """Compiles with the command in the environment variable `CC`, or else with `cc`."""

    name = "native"

    @classmethod
    def available(cls) -> bool:
        return shutil.which(_command()[0]) is not None

    @classmethod
    def recipe(cls) -> list[str]:
        # The predefined macros tell the compiler's version and this machine's instruction set.
        return [_SOURCES, *_command(), _compile("-dM", "-E", "-x", "c", os.devnull)]

    @classmethod
    def build(cls, component: wiring.Component, watch: Sequence[str], library: Path) -> Selection:
        from ..native import translate  # a cached start does not need the compiler

        text, selection = translate(component, watch)
        source = library.with_suffix(".c")
        source.write_text(text)
        _compile("-shared", "-fPIC", "-I", RUNNER.parent, "-o", library, source, RUNNER)
        return selection


def _command() -> list[str]:
    """Flags in `CC` come last, so that they win."""
    try:
        program, *flags = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise InputError(f"CC is not a command: {error}") from None
    return [program, *NATIVE_FLAGS, *THIS_MACHINE, *flags]


def _compile(*arguments: str | Path) -> str:
    command = _command()
    result = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
        reason = next((line for line in lines if "error" in line), lines[0])
        raise InputError(f"the C compiler ({command[0]}) failed: {reason}")
    return result.stdout
