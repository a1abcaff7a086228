"""Writes interface.json: names, signatures, flags and keys. Run it under release 0.1 (8970bb4)."""

import inspect
import json
from enum import Enum
from importlib import import_module
from pathlib import Path

import numpy as np

MODULES = """
    hdl hdl.config hdl.errors hdl.registers
    toolchain.article toolchain.assembler toolchain.builder toolchain.compiler toolchain.containers
    toolchain.descriptor toolchain.disasm toolchain.host toolchain.kernel toolchain.networks
    toolchain.program toolchain.tables toolchain.tasks toolchain.tensor
    sim sim.driver sim.engines sim.errors sim.model sim.reference sim.reference.fp16
    sim.reference.mac sim.reference.planar sim.reference.post sim.reference.table sim.verilog
    testbench testbench.corpus testbench.silicon
"""
COMMANDS = "demo run compile disasm verilog silicon experiment sweep"


def signature(function):
    """Each parameter as it would be written, with `=` if it has a default."""
    parameters = inspect.signature(function).parameters.values()
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": ":"}
    return " ".join(
        marks.get(p.kind.name, "") + p.name + "=" * (p.default is not p.empty) for p in parameters
    )


def describe(name, value):
    """The signature of a function, or of a class and its members. Other values have none."""
    if inspect.isclass(value) and issubclass(value, Enum):
        return dict.fromkeys((name, *(f"{name}.{member}" for member in value.__members__)))
    if not inspect.isclass(value):
        return {name: signature(value) if inspect.isfunction(value) else None}
    own = [base for base in value.__mro__ if base.__module__.startswith("anesim")]
    members = {member for base in own for member in vars(base) if not member.startswith("_")}
    constructor = any("__init__" in vars(base) for base in own) and not inspect.isabstract(value)
    found = {name: signature(value) if constructor else None}
    for member in sorted(members):
        attribute = getattr(value, member)
        is_method = inspect.isfunction(attribute) or inspect.ismethod(attribute)
        found[f"{name}.{member}"] = signature(attribute) if is_method else None
    return found


def names():
    found, seen = {}, set()
    for path in MODULES.split():
        module = import_module(f"anesim.{path}")
        for name in module.__all__:
            value = getattr(module, name)
            entries = {name: None} if id(value) in seen else describe(name, value)
            found.setdefault(path, {}).update(entries)
            seen.add(id(value))
    return found


def flags(command):
    parameters = import_module(f"anesim.cli.{command}").command.params
    return " ".join(flag for p in parameters for flag in p.opts if flag.startswith("-"))


def keys(value, prefix=""):
    if isinstance(value, list):
        return sorted({key for item in value for key in keys(item, prefix)})
    items = value.items() if isinstance(value, dict) else ()
    return [path for key, item in items for path in (prefix + key, *keys(item, f"{prefix}{key}."))]


def report_keys():
    from anesim.sim import Model
    from anesim.toolchain.builder import Conv, build_program

    with Model(build_program((1, 1, 1), [Conv(np.ones((1, 1)), np.ones(1))]), "native") as model:
        return keys(model.run([[1]]).report.as_json())


if __name__ == "__main__":
    from anesim.hdl.registers import FIELDS

    interface = {
        "names": names(),
        "flags": {command: flags(command) for command in COMMANDS.split()},
        "report": " ".join(report_keys()),
        "fields": " ".join(path for path in FIELDS if "[" not in path or "[0]" in path),
    }
    Path(__file__).with_name("interface.json").write_text(json.dumps(interface, indent=1) + "\n")
