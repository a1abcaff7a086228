"""Ctrl-C ends the command with one line, wherever it strikes."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, time
def ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            {strike}
class Doomed:
    __del__ = ctrl_c
def disguised():
    try:
        ctrl_c()
    except KeyboardInterrupt:
        raise ImportError("failed to import")
sys.meta_path.insert(0, Finder())
from anesim.cli.main import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("module", "strike"),
    [
        ("click", "ctrl_c()"),
        ("numpy", "disguised()"),
        ("numpy", "Doomed(); time.sleep(5)"),
        ("anesim.sim.simulator.native", "import amaranth; half = amaranth.Module(); ctrl_c()"),
    ],
)
def test_one_line(module, strike, tmp_path, monkeypatch):
    monkeypatch.setenv("ANESIM_CACHE", str(tmp_path))
    script = SCRIPT.format(module=module, strike=strike)
    result = subprocess.run(
        [sys.executable, "-c", script, "demo", "--engine", "native"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    )
    assert (result.returncode, result.stderr) == (130, "anesim: error: interrupted\n")
