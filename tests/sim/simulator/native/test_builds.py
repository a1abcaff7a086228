"""Real builds of the native engine, in processes that compete and that are interrupted."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.sim.runners.tap import TAPPED_SIGNALS
from anesim.sim.simulator.design.globs import match
from anesim.sim.system.engines import list_signals, open_engine
from anesim.sim.system.story import DEFAULT_TRACE
from anesim.toolchain.builder import Conv, build_program

COUNTER = """
import sys
from amaranth.hdl import Module
from amaranth.lib import wiring
from anesim.sim.system.engines import open_engine

class Counter(wiring.Component):
    count: wiring.Out(32)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.count.eq(self.count + int(sys.argv[1]))
        return m

engine = open_engine("native", Counter)
engine.step(5)
print(engine.get("count"), flush=True)
engine.step(int(sys.argv[2]))
"""

# Notes each build. While a file named `hang` exists, it stops with half of a library written.
COMPILER = """
case "$*" in *-shared*)
    echo build >> builds
    if [ -e hang ]; then
        while [ "$1" != -o ]; do shift; done
        echo half > "$2"
        echo stuck > hang
        exec sleep 600
    fi
esac
exec cc "$@"
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "compiler").write_text(f"#!/bin/sh{COMPILER}")
    (tmp_path / "compiler").chmod(0o755)
    settings = {"ANESIM_CACHE": str(tmp_path / "a cache"), "CC": "./compiler"}
    return lambda increment=1, cycles=0: subprocess.Popen(
        [sys.executable, "-c", COUNTER, str(increment), str(cycles)],
        cwd=tmp_path,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    )


def printed(process):
    return process.communicate(timeout=120)[0].strip()


def test_concurrent_processes_share_one_build_and_an_edit_gets_its_own(start, tmp_path):
    processes = [start(1), start(1), start(1), start(2)]
    assert [printed(process) for process in processes] == ["5", "5", "5", "10"]
    assert (tmp_path / "builds").read_text().split() == ["build"] * 2


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_behind(start, tmp_path, interruption):
    os.mkfifo(hang := tmp_path / "hang")
    process = start()
    assert hang.read_text() == "stuck\n"
    os.killpg(process.pid, interruption)
    assert printed(process) == ""
    hang.unlink()
    assert printed(start()) == "5"
    assert not list((tmp_path / "a cache").glob("*.partial*"))


def test_ctrl_c_stops_an_untraced_run(start):
    process = start(cycles=10**15)
    assert process.stdout.readline() == "5\n"
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]


def test_a_cached_start_does_not_import_the_chip_or_the_compiler():
    open_engine("native", Config()).close()
    script = """
import sys
from anesim.hdl.config import Config
from anesim.sim.system.engines import open_engine
open_engine("native", Config()).step()
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "anesim.sim.simulator.engines.native" in modules
    assert not {"anesim.sim.system.top", "anesim.sim.simulator.native"} & set(modules)


def test_a_run_leaves_the_hosts_arithmetic_sound():
    """On x86 both use the x87 registers, which a model's use of MMX would spoil."""
    with Model(build_program((16, 1, 8), [Conv(np.ones((16, 16)))]), "native") as model:
        model.run([np.ones((1, 16, 1, 8), np.float16)])
    assert np.longdouble(3) * 2 == 6
    assert np.polyfit([1, 2, 3], [2, 4, 6], 1)[0] == pytest.approx(2)


def test_a_damaged_build_heals(start, tmp_path):
    assert printed(start()) == "5"
    [library] = (tmp_path / "a cache").glob("*/model.so")
    library.write_bytes(library.read_bytes()[:5000])
    assert printed(start()) == "5"
    library.with_name("signals.json").write_text("")
    assert printed(start()) == "5"


def test_one_build_serves_every_watch_list(monkeypatch):
    open_engine("native", Config()).close()
    monkeypatch.setattr(
        "anesim.sim.simulator.engines.cache._fill", lambda *_: pytest.fail("a second build")
    )
    for watch in DEFAULT_TRACE, TAPPED_SIGNALS, ["*.core15.lanes.lane127.*"]:
        with open_engine("native", Config(), watch=watch) as engine:
            assert match(engine.probes, watch)
    with pytest.raises(InputError, match=r"did you mean 'chip\.control\.manager\.state'"):
        list_signals(Config()).watched(["chip.control.manger.state"])
