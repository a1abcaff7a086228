"""The rules of who may import whom, which docs/architecture.md draws."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
FOLDERS = ["hdl", "toolchain", "sim", "testbench", "cli"]
# These describe any design, or any file, and say nothing of the Neural Engine.
GENERAL = [
    "anesim.hdl.doc",
    "anesim.hdl.errors",
    "anesim.hdl.fp16",
    "anesim.hdl.replicate",
    "anesim.hdl.sram",
    "anesim.toolchain.formats.files",
]


def imports_of(path):
    """Every name that a file imports, in full, even inside a function."""
    package = ".".join(["anesim", *path.relative_to(CHECKOUT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def name_of(path):
    parts = path.relative_to(CHECKOUT).with_suffix("").parts
    return ".".join(["anesim", *parts]).removesuffix(".__init__")


@pytest.fixture(scope="module")
def imports():
    paths = [path for folder in [*FOLDERS, "tools"] for path in (CHECKOUT / folder).rglob("*.py")]
    return {name_of(path): set(imports_of(path)) for path in paths}


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def imported_by(imports, package):
    """The pairs of a module of the package and a name that it imports."""
    found = [(m, name) for m, names in imports.items() if within(m, package) for name in names]
    assert found, f"{package} is gone"
    return found


@pytest.mark.parametrize("position", range(len(FOLDERS) - 1), ids=FOLDERS[:-1])
def test_a_folder_imports_only_from_those_before_it(imports, position):
    later = [f"anesim.{folder}" for folder in FOLDERS[position + 1 :]]
    pairs = imported_by(imports, f"anesim.{FOLDERS[position]}")
    assert [pair for pair in pairs if within(pair[1], *later)] == []


def test_the_simulator_knows_nothing_of_the_chip(imports):
    simulator = "anesim.sim.simulator"
    ours = [pair for pair in imported_by(imports, simulator) if within(pair[1], "anesim")]
    assert [pair for pair in ours if not within(pair[1], simulator, *GENERAL)] == []


@pytest.mark.parametrize("module", GENERAL)
def test_what_the_simulator_borrows_knows_nothing_of_it_either(imports, module):
    ours = [name for name in imports[module] if within(name, "anesim")]
    assert [name for name in ours if not within(name, *GENERAL, "anesim.hdl.logic")] == []


def test_one_adapter_holds_amaranths_private_names(imports):
    users = {
        module
        for module, name in imported_by(imports, "anesim")
        if within(name, "amaranth") and "._" in name
    }
    assert users == {"anesim.sim.simulator.design.internals"}


def test_the_arithmetic_imports_no_engine(imports):
    engines = "anesim.hdl.core", "anesim.hdl.neural", "anesim.hdl.planar"
    pairs = imported_by(imports, "anesim.hdl.arith")
    assert [pair for pair in pairs if within(pair[1], *engines)] == []


def modules_of(imports, names):
    """The modules of ours that the names come from."""
    found = {name if name in imports else name.rpartition(".")[0] for name in names}
    return found & set(imports)


@pytest.mark.parametrize("package", ["cli.experiments", "cli.sweeps", "sim.page"])
def test_logic_that_is_no_command_needs_no_click(imports, package):
    reached, todo = set(), {name for _, name in imported_by(imports, f"anesim.{package}")}
    while todo:
        reached |= todo
        todo = {name for module in modules_of(imports, todo) for name in imports[module]} - reached
    assert [name for name in reached if within(name, "click")] == []


def test_the_commands_import_each_other_in_no_circle(imports):
    modules = [module for module in imports if module.rpartition(".")[0] == "anesim.cli"]
    graph = {module: modules_of(imports, imports[module]) for module in modules}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises on a circle
    assert order.index("anesim.cli.commands") < order.index("anesim.cli.main")
