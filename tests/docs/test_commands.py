"""The README and then the tour, run from top to bottom as in a fresh clone."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from anesim.cli.main import main

CHECKOUT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(sh|python)\n(.*?)```", re.DOTALL)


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
        # The others set up the environment that this test runs in, or open a window.
        case ["make", "test"] | [".", ".venv/bin/activate"]:
            pass
        case ["pip", "install", "-e", project, "pytest"]:
            described = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
            assert set(re.findall(r"\w+", project)) <= set(described["optional-dependencies"])
        case ["gtkwave", *paths]:
            assert all(Path(path).is_file() for path in paths), words
        case _:
            pytest.fail(f"no way to run {words}")


@pytest.mark.slow
def test_the_readme_and_the_tour(tmp_path, monkeypatch, capsys):
    for folder in "examples", "waves":
        made = shutil.ignore_patterns("*.vcd", "*.html")
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=made)
    monkeypatch.chdir(tmp_path)
    text = "".join((CHECKOUT / name).read_text("utf-8") for name in ("README.md", "docs/tour.md"))
    done = []
    for name, language, code in BLOCK.findall(text):
        if name:
            Path(name).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, {})
        else:
            lines = code.replace("\\\n", "").splitlines()
            for words in (shlex.split(line, comments=True) for line in lines):
                if words not in done:
                    run_command(words)
                    done.append(words)

    assert all(Path(page).is_file() for page in re.findall(r"(?:build|waves)/\w+\.html", text))
    printed = capsys.readouterr().out
    cycle = re.search(r"overflow in cycle (\d+) after 32000\.0\n", printed)[1]
    assert f"The trigger held in cycle {cycle}." in printed
    assert f'"overflow":{cycle},' in Path("build/sum.html").read_text("utf-8")
