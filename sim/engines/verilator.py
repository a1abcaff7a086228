"""The engine that runs the exported Verilog, compiled by Verilator."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from amaranth.lib import wiring

from ..signals import Selection
from ..verilog.export import to_verilog
from ..verilog.hierarchy import Hierarchy
from .cache import cached, source_digest
from .compiled import RUNNER, CompiledEngine

__all__ = ["VERILATOR_FLAGS", "VerilatorEngine"]

VERILATOR_FLAGS = ("-O3", "--x-assign", "0", "--x-initial", "0", "--assert", "--no-timing")
_COMPILER_FLAGS = "-fPIC -march=native"
# Hands the design's output and its failed assertions to verilator_model.cpp.
_HOOKS = """-DVL_USER_STOP -DVL_PRINTF=anesim_printf '-DVL_VERILATED_INCLUDE="hooks.h"'"""
# The system's compiler, because Python loads the system's C++ library; conda-forge brings its own.
_MAKE_FLAGS = "CXX=c++ LINK=c++ OPT_FAST=-O2 OPT_SLOW=-O0 OPT_GLOBAL=-O1"

# Verilator compiles every copy of a module anew, unless it is a block of a hierarchical build.
# That has a fixed cost, which is repaid from about this many copies in all.
_HIERARCHICAL_COPIES = 100

_HERE = Path(__file__).parent
_MODEL = _HERE / "verilator_model.cpp"
_SOURCES = source_digest(Path(__file__), _MODEL, RUNNER, _HERE / "model.h")
_EXPORTER = source_digest(_HERE.parent / "verilog")


class VerilatorEngine(CompiledEngine):
    name = "verilator"

    @classmethod
    def available(cls) -> bool:
        return (
            all(map(shutil.which, ["verilator", "make", "c++"])) and _version().split(".")[0] >= "5"
        )

    @classmethod
    def recipe(cls) -> list[str]:
        return [_version(), _compiler(), _SOURCES, _EXPORTER]

    @classmethod
    def build(cls, component: wiring.Component, watch: Sequence[str], library: Path) -> Selection:
        hierarchy = Hierarchy(component)
        selection = hierarchy.expose(watch)
        verilog = to_verilog(hierarchy.rtlil("top", checks=True))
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
        key = [_version(), _compiler(), _SOURCES, *files.values()]
        folder = cached(key, lambda folder: _compile(files, bool(blocks), folder / library.name))
        shutil.copy(folder / library.name, library)
        return selection


def _copies(unit: Hierarchy) -> int:
    return 1 + sum(array.count * _copies(inner) for array, inner in unit.units.items())


def _compile(files: dict[str, str], hierarchical: bool, library: Path) -> None:
    # Verilator's makefiles refuse paths with spaces, which a home folder may have.
    with tempfile.TemporaryDirectory(prefix="anesim-") as scratch:
        folder = Path(scratch)
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "hooks.h").write_text('extern "C" int anesim_printf(const char *, ...);\n')
        for source in _MODEL, _HERE / "model.h":
            shutil.copy(source, folder)
        (folder / "runner.cpp").write_text(f'extern "C" {{\n#include "{RUNNER.name}"\n}}\n')
        shutil.copy(RUNNER, folder)
        command = [
            *("verilator", "--cc", "--exe", "--build", "-j", str(os.cpu_count() or 1)),
            *("--top-module", "top", "-Wno-fatal", "-Wno-lint", "-Wno-style", *VERILATOR_FLAGS),
            *(["--hierarchical"] if hierarchical else []),
            *("-MAKEFLAGS", _MAKE_FLAGS, "-LDFLAGS", "-shared", "-o", library.name),
            *("top.vlt", "top.v", str(folder / _MODEL.name), str(folder / "runner.cpp")),
        ]
        # The flags go through the environment, which reaches the blocks' builds with its quotes.
        flags = {"CXXFLAGS": _COMPILER_FLAGS, "CPPFLAGS": f"{_HOOKS} -I{folder}", "MAKEFLAGS": ""}
        result = subprocess.run(
            command, cwd=folder, env=os.environ | flags, capture_output=True, text=True
        )
        if result.returncode:
            raise RuntimeError(f"Verilator failed to build the design:\n{result.stderr[-4000:]}")
        shutil.copy(folder / "obj_dir" / library.name, library)


@cache
def _version() -> str:
    result = subprocess.run(["verilator", "--version"], capture_output=True, text=True)
    found = re.match(r"Verilator (\d.*)", result.stdout)
    return found[1] if found else "0"


@cache
def _compiler() -> str:
    """Its version and the processor's features, for a cache that several machines share."""
    command = ["c++", *_COMPILER_FLAGS.split(), "-dM", "-E", "-x", "c++", os.devnull]
    return " ".join(sorted(subprocess.run(command, capture_output=True, text=True).stdout.split()))
