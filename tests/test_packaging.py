"""A wheel holds every file that the installed package reads."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
FOLDERS = ("hdl", "toolchain", "sim", "testbench", "cli")


@pytest.mark.slow
def test_the_wheel_has_every_source_file(tmp_path):
    for folder in FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=ignore)
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(CHECKOUT / name, tmp_path)
    files = (path for folder in FOLDERS for path in (tmp_path / folder).rglob("*.*"))
    sources = {f"anesim/{path.relative_to(tmp_path)}" for path in files}

    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("anesim/")} == sources
