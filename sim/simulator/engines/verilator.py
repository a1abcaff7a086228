"""The engine that runs the exported Verilog, compiled by Verilator."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from ..verilog.hierarchy import Hierarchy
from ..verilog.writer import ASSERTIONS
from .base import Factory
from .cache import cached, source_digest
from .compiled import RUNNER, THIS_MACHINE, CompiledEngine, manifest, run_tool

__all__ = ["VERILATOR_FLAGS", "VerilatorEngine"]

VERILATOR_FLAGS = ("-O3", "--x-assign", "0", "--x-initial", "0", "--assert", "--no-timing")
_COMPILER_FLAGS = ("-fPIC", "-fno-semantic-interposition", *THIS_MACHINE)
_MAKE_FLAGS = (
    *("CXX=c++", "LINK=c++"),  # conda-forge's needs a newer C++ library than Python loads
    *("OPT_FAST=-O2", "OPT_SLOW=-O0"),
    *("VM_GLOBAL_FAST=", "VM_GLOBAL_SLOW="),  # the runtime comes from the cache
)

# Verilator compiles every copy of a module anew, unless it is a block of a hierarchical build.
# That has a fixed cost, which is repaid from about this many copies in all.
_HIERARCHICAL_COPIES = 100

_HERE = Path(__file__).parent
_MODEL = _HERE / "verilator_model.cpp"
_RUNTIME = _HERE / "verilator_runtime.cpp"
_C_SOURCES = source_digest(_MODEL, _RUNTIME, RUNNER, _HERE / "model.h")
_SOURCES = source_digest(Path(__file__)) + _C_SOURCES
_EXPORTER = source_digest(_HERE.parent / "verilog")


class VerilatorEngine(CompiledEngine):
    name = "verilator"
    threads = 1  # the benchmarks also try more

    @classmethod
    def available(cls) -> bool:
        return (
            all(map(shutil.which, ["verilator", "make", "c++"])) and _version().split(".")[0] >= "5"
        )

    @classmethod
    def recipe(cls) -> list[str]:
        return [_version(), _compiler(), _SOURCES, _EXPORTER, str(cls.threads)]

    @classmethod
    def fetch(cls, factory: Factory, watch: list[str], key: str | None) -> Path:
        if key is None:
            hierarchy = Hierarchy(factory(), exposed=True)
            key = manifest(hierarchy.expose(watch)) + _verilog(hierarchy)
        return cached(cls.cache_key(key, *watch), lambda folder: cls._build(factory, watch, folder))

    @classmethod
    def _build(cls, factory: Factory, watch: list[str], folder: Path) -> None:
        hierarchy = Hierarchy(factory(), exposed=True)
        selection = hierarchy.expose(watch)
        verilog = _verilog(hierarchy)
        blocks = {
            unit.name
            for array, unit in hierarchy.units.items()
            if unit.units and array.count * _copies(unit) >= _HIERARCHICAL_COPIES
        }
        files = {
            "top.v": verilog,
            "top.vlt": "`verilator_config\n"
            + "".join(f'hier_block -module "{name}"\n' for name in sorted(blocks)),
            "slots.inc": "".join(
                f"{'INPUT' if slot.writable else 'OUTPUT'}({number})\n"
                for number, slot in enumerate(selection.slots)
                if len(slot.signal)
            ),
        }
        # An edit that leaves the Verilog as it was, such as a comment, costs no compilation.
        options = [*["--hierarchical"] * bool(blocks), "--threads", str(cls.threads)]
        options += ["-CFLAGS", f"-DANESIM_THREADS={cls.threads}"]
        key = [_version(), _compiler(), _SOURCES, *options, *files.values()]
        built = cached(key, lambda folder: _compile(files, options, folder / "model.so"))
        shutil.copy(built / "model.so", folder)
        (folder / "signals.json").write_text(manifest(selection))


def _verilog(hierarchy: Hierarchy) -> str:
    return "\n".join([f"`define {ASSERTIONS}", *hierarchy.modules("top").values()])


def _copies(unit: Hierarchy) -> int:
    return 1 + sum(array.count * _copies(inner) for array, inner in unit.units.items())


def _compile(files: dict[str, str], options: list[str], library: Path) -> None:
    runtime = cached([_version(), _compiler(), _C_SOURCES], _compile_runtime) / "runtime.o"
    # Verilator's makefiles refuse paths with spaces, which a home folder may have.
    with tempfile.TemporaryDirectory(prefix="anesim-") as scratch:
        folder = Path(scratch)
        for name, text in files.items():
            (folder / name).write_text(text)
        for source in _MODEL, _HERE / "model.h", runtime:
            shutil.copy(source, folder)
        # Not `--build -j`, which translates each block twice at once, into the same files.
        _run(
            *("verilator", "--cc", "--exe", "--top-module", "top"),
            *("-Wno-fatal", "-Wno-lint", "-Wno-style", *VERILATOR_FLAGS),
            *options,
            *("-CFLAGS", " ".join(_COMPILER_FLAGS)),
            *("-LDFLAGS", f"-shared {folder / runtime.name}", "-o", library.name),
            *("top.vlt", "top.v", str(folder / _MODEL.name)),
            folder=folder,
        )
        jobs = f"-j{os.cpu_count() or 1}"
        _run("make", jobs, "-f", "Vtop.mk", *_MAKE_FLAGS, folder=folder / "obj_dir")
        shutil.copy(folder / "obj_dir" / library.name, library)


def _compile_runtime(folder: Path) -> None:
    include = Path(_run("verilator", "--getenv", "VERILATOR_ROOT").strip(), "include")
    _run(
        *(
            "c++",
            "-std=gnu++17",
            "-O2",
            *_COMPILER_FLAGS,
            f"-I{include}",
            f"-I{include / 'vltstd'}",
        ),
        *("-c", str(_RUNTIME.absolute()), "-o", "runtime.o"),
        folder=folder,
    )


def _run(*command: str, folder: Path | None = None) -> str:
    return run_tool(f"Verilator's build ({command[0]})", *command, folder=folder)


@cache
def _version() -> str:
    result = subprocess.run(["verilator", "--version"], capture_output=True, text=True)
    found = re.match(r"Verilator (\d.*)", result.stdout)
    return found[1] if found else "0"


@cache
def _compiler() -> str:
    """Its version and the processor's features, for a cache that several machines share."""
    macros = _run("c++", *_COMPILER_FLAGS, "-dM", "-E", "-x", "c++", os.devnull)
    return "".join(sorted(macros.splitlines()))
