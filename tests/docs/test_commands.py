"""Every command of the manual, run from the top of its page to the bottom as in a fresh clone.

A command that takes over a minute says "minutes" in its comment, and is left out.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest

from anesim.cli.main import main

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(sh|python)\n(.*?)```", re.DOTALL)
# Blocks that a test of their own runs, by words that they contain.
RUN_ELSEWHERE = [
    "dask scheduler",  # tests/cli/test_sweep.py
    "article_on_icarus.py",  # tests/examples/test_integration.py
    "verilator --lint-only",  # likewise
]
# Their Python needs a patch, pytest or a whole decoder, and has tests of its own.
PYTHON_ELSEWHERE = "extending.md", "testbench.md", "decoding.md"
PAGES = [
    page.name
    for page in sorted(CHECKOUT.glob("docs/*.md"))
    if page.name != "tour.md" and BLOCK.search(page.read_text("utf-8"))
]


def run_command(words):
    match words:
        case ["anesim", *arguments]:
            assert main(arguments) == 0, words
        case ["python", *arguments]:
            subprocess.run([sys.executable, *arguments], check=True)
        case ["pytest", *arguments]:
            subprocess.run([sys.executable, "-m", "pytest", *arguments], check=True)
        case ["make", "demo"]:  # tests/cli runs it on the slow default engine
            assert main(["demo", "--engine", "native", "--lanes", "128"]) == 0
        # The others set up the environment that this test runs in, or need a network or a window.
        case [".", ".venv/bin/activate"] | ["git", *_]:
            pass
        case ["pip", "install", *wanted]:
            described = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
            for extras in re.findall(r"\[(.*?)\]", " ".join(wanted)):
                assert set(extras.split(",")) <= set(described["optional-dependencies"])
        case ["gtkwave", *paths]:
            assert all(Path(path).is_file() for path in paths), words
        case _:
            pytest.fail(f"no way to run {words}")


def follow(text, *, python=True):
    done = []
    for name, language, code in BLOCK.findall(text):
        if name:
            Path(name).write_text(code, encoding="utf-8")
        elif language == "python":
            if python:
                exec(code, {})
        elif not any(words in code for words in RUN_ELSEWHERE):
            for line in code.replace("\\\n", "").splitlines():
                words = shlex.split(line, comments=True)
                if words and words not in done and not re.search(r"#.*\bminutes\b", line):
                    run_command(words)
                    done.append(words)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in "examples", "waves":
        made = shutil.ignore_patterns("*.vcd", "*.html")
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=made)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT), prepend=os.pathsep)  # for tools/


def test_the_readme_and_the_tour(clone, capsys):
    text = "".join((CHECKOUT / name).read_text("utf-8") for name in ("README.md", "docs/tour.md"))
    follow(text)

    assert all(Path(page).is_file() for page in re.findall(r"(?:build|waves)/\w+\.html", text))
    printed = capsys.readouterr().out
    cycle = re.search(r"overflow in cycle (\d+) after 32000\.0\n", printed)[1]
    assert f"The trigger held in cycle {cycle}." in printed
    assert f'"overflow":{cycle},' in Path("build/sum.html").read_text("utf-8")


def save_package():
    with warnings.catch_warnings(action="ignore"):
        ct = pytest.importorskip("coremltools", reason="needs the coreml extra")
        mb = ct.converters.mil.Builder
        program = mb.program(input_specs=[mb.TensorSpec((1, 8, 4, 4))])(lambda x: mb.tanh(x=x))
        ct.convert(program, skip_model_load=True).save("model.mlpackage")


def bring_files(text, request):
    """The files that a page takes for the reader's own."""
    runpy.run_path("examples/tour_files.py")["write_files"](Path("build"))
    shutil.copy("build/cnn.onnx", "model.onnx")
    image = np.random.default_rng(0).standard_normal((1, 3, 64, 64))
    np.savez("inputs.npz", image=image)
    np.save("photo.npy", image)
    np.save("x.npy", np.linspace(-4, 4, 77))
    if "model.mlpackage" in text:
        save_package()
    if "sigmoid.hwx" in text:
        corpus = request.getfixturevalue("corpus")
        shutil.copy(corpus.folder / "files/tinygrad/sigmoid_77.hwx", "sigmoid.hwx")
    if "./my_program" in text:
        subprocess.run(["cc", "-o", "client", CHECKOUT / "tests/sim/linux/client.c"], check=True)
        Path("my_program").write_text('#!/bin/sh\nexec ./client "$1" 4096 </dev/zero >/dev/null\n')
        Path("my_program").chmod(0o755)


@pytest.mark.parametrize("page", PAGES)
def test_a_page(page, clone, request):
    text = (CHECKOUT / "docs" / page).read_text("utf-8")
    bring_files(text, request)
    follow(text, python=page not in PYTHON_ELSEWHERE)
