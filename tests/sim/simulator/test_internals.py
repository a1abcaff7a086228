"""Only the adapter may use Amaranth's private names."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ADAPTER = ROOT / "sim/simulator/design/internals.py"
NAMED_TUPLES = {"_replace", "_make", "_asdict", "_fields"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(source):
    """Those imported from Amaranth, and private attributes that the file itself does not define."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
    ours = (name.split(".") for name in imported)
    found = {part for parts in ours if parts[0] == "amaranth" for part in parts}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | NAMED_TUPLES
    own |= {node.attr for node in attributes if getattr(node.value, "id", "") in ("self", "cls")}
    if found:
        found |= {node.attr for node in attributes} - own
    return set(filter(is_private, found))


@pytest.mark.parametrize("folder", ["hdl", "sim", "testbench"])
def test_no_other_module_has_one(folder):
    sources = {path: path.read_text() for path in (ROOT / folder).rglob("*.py") if path != ADAPTER}
    found = {path: private_names(text) for path, text in sources.items() if "amaranth" in text}
    assert {path: names for path, names in found.items() if names} == {}


def test_the_search_finds_those_of_the_adapter():
    assert {"_nir", "_ast", "_PyEngineState", "_lhs_signals"} <= private_names(ADAPTER.read_text())
