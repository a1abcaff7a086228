"""Each patch of docs/extending.md applies to a copy of the source, and its script then passes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/extending.md").read_text("utf-8")
CHANGES = {
    title: (patch, script)
    for title, patch, script in re.findall(
        r"^## (An? [\w ]+)\n.*?```diff\n(.*?)```.*?```python\n(.*?)```", PAGE, re.DOTALL | re.M
    )
}


def git_apply(patch, folder, *options):
    subprocess.run(["git", "apply", *options], input=patch, text=True, cwd=folder, check=True)


@pytest.fixture(scope="module")
def run_patched(tmp_path_factory):
    """The three patches share one copy, and so one build."""
    root = tmp_path_factory.mktemp("patched")
    for folder in "hdl", "toolchain", "sim", "testbench", "cli":
        shutil.copytree(CHECKOUT / folder, root / "anesim" / folder)
    for patch, _ in CHANGES.values():
        git_apply(patch, root / "anesim")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(root)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_patches_apply_and_the_counter_takes_one_file():
    assert list(CHANGES) == ["A counter", "An activation mode", "An operator"]
    for patch, _ in CHANGES.values():
        git_apply(patch, CHECKOUT, "--check")
    assert CHANGES["A counter"][0].count("+++ ") == 1


@pytest.mark.slow
@pytest.mark.parametrize("title", CHANGES)
def test_the_script_passes_with_its_patch(run_patched, title):
    run_patched("-c", CHANGES[title][1])


@pytest.mark.slow
def test_the_counter_gets_a_register_and_a_column(run_patched):
    script = """
from anesim.cli.sweeps.job import OUTCOME_COLUMNS
from anesim.hdl.register_map import MAPPED_REGISTERS
print(hex(MAPPED_REGISTERS["Counters.PaddingSlots[0]"]), "padding_slots" in OUTCOME_COLUMNS)
"""
    assert run_patched("-c", script) == "0x80350 True\n"
