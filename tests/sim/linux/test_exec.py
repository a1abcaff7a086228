import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from vcdvcd import VCDVCD

from anesim.cli.main import main
from anesim.hdl.config import PROFILES
from anesim.sim import Model
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.containers import write_anec

SCENARIO = [sys.executable, str(Path(__file__).with_name("scenarios.py"))]
DOUBLE = build_program((2, 1, 1), [Conv(2 * np.eye(2))])


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_anec(DOUBLE, "double.anec")
    two = build_program((2, 1, 1), [Conv(np.eye(2))] * 2)
    write_anec(two.patched(1, "Common.InDim.Hin", 0), "faulty.anec")
    loop = build_program((64, 64, 64), [Conv(np.eye(64))]).patched(0, "Header.Bars.TBE", 1)
    write_anec(loop.patched(0, "Header.Size.NextSize", loop.first_size // 4 - 1), "loop.anec")


def run(scenario, *options):
    return main(["exec", *options, "--", *SCENARIO, scenario])


def alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("scenario", ["spellings", "threads_and_forks"])
def test_clients_of_all_habits(scenario, capfd):
    assert (run(scenario), capfd.readouterr().err) == (0, "")


def test_bad_requests_give_einval_and_say_why(capfd):
    assert run("bad_requests") == 0
    assert "anesim: error: SUBMIT: handles[1] must be 0" in capfd.readouterr().err


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_a_fault_is_printed_and_the_next_job_runs(engine, capfd):
    assert run("faults", "--engine", engine, "--report", "r.json") == 0
    first, second = capfd.readouterr().err.splitlines()
    assert first.startswith("anesim: error: SUBMIT: job 0: task 1: ZERO_DIMENSION at Common.InDim")
    assert "job 1: task 0: BUS_ERROR" in second
    report = json.loads(Path("r.json").read_text())
    assert [bool(job["error"]) for job in report["jobs"]] == [True, True, False]
    assert (report["engine"], len(report["tasks"])) == (engine, 1)


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_a_task_may_read_past_its_source_into_the_next_buffer(engine):
    write_anec(DOUBLE.patched(0, "TileDMASrc.BaseAddr", 0x4000 + 4096), "past.anec")
    assert run("past_the_source", "--engine", engine) == 0


def test_idle_connections_and_many_openings_lose_no_job():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert run("idle_connections", "--engine", "reference", "--report", "r.json") == 0
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(json.loads(Path("r.json").read_text())["jobs"]) == 1


def test_it_needs_no_memfd_create_in_python(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert run("crash", "--engine", "reference") == 128 + signal.SIGSEGV


@pytest.mark.slow
def test_a_thousand_submits_leak_nothing():
    assert run("a_thousand_submits") == 0


def test_the_report_has_the_counts_of_a_run_under_its_profile(clients):
    twice = "for n in 1 2; do printf abcd | $0 double.anec 0x1000 > y; done"
    options = "--profile", "m1", "--report", "r.json"
    assert main(["exec", *options, "sh", "-c", twice, *clients["c"]]) == 0
    with Model(DOUBLE, "native", PROFILES["m1"]) as model:
        expected = model.run([np.frombuffer(b"abcd", np.float16)]).report
    report = json.loads(Path("r.json").read_text())
    first, second = report["jobs"]
    assert (report["profile"], first["cycles"]) == ("m1", expected.cycles)
    assert report["cycles"] == first["cycles"] + second["cycles"]
    assert (report["macs"], second["first_task"]) == (2 * expected.macs, 1)


@pytest.mark.parametrize("image_offset", ["0x800", "0x1000"])
@pytest.mark.parametrize("x", [[30000, 1], [np.inf, 1]], ids=["overflow", "infinity"])
def test_the_report_lists_the_assumptions_of_a_run(clients, image_offset, x):
    weights = np.eye(2) * (2 if np.isfinite(x[0]) else 0.25)
    program = build_program((2, 1, 1), [Conv(weights), Affine(0.5)])
    write_anec(program, "p.anec")
    np.array(x, np.float16).tofile("x")
    options = "--engine", "reference", "--report", "r.json"
    once = f"$0 p.anec {image_offset} < x > y"
    assert main(["exec", *options, "sh", "-c", once, *clients["c"]]) == 0
    expected = Model(program, "reference").run([np.array(x)]).report.as_json()["assumptions"]
    assert "infinity counts as" in str(expected)
    assert json.loads(Path("r.json").read_text())["assumptions"] == expected


@pytest.mark.slow
def test_the_waveform_is_whole_although_the_client_crashes():
    assert run("crash", "--vcd", "w.vcd") == 128 + signal.SIGSEGV
    waves = VCDVCD("w.vcd")
    [irq] = (name for name in waves.signals if name.endswith(".irq"))
    assert [value for _, value in waves[irq].tv] == ["0", "1", "0"]


def test_a_job_out_of_cycles_times_out(capfd):
    assert run("endless_job", "--max-cycles", "3000") == 1
    assert re.search(r"job 0: .* 3000 cycles.*TimeoutError", capfd.readouterr().err, re.S)


def test_status_arguments_and_environment_pass_through(monkeypatch, capfd):
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    script = 'echo "$1" "${LD_PRELOAD#*:}"; exit 7'
    options = "--engine", "reference", "--report", "r.json"
    assert main(["exec", *options, "sh", "-c", script, "sh", "--engine $HOME;"]) == 7
    assert capfd.readouterr() == ("--engine $HOME; libm.so.6\n", "")
    assert json.loads(Path("r.json").read_text())["jobs"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Missing argument"),
        (["./absent"], "cannot run ./absent: not found"),
        (["./double.anec"], "not executable"),
        (["--report", "absent/r.json", "true"], "its folder does not exist"),
        (["--report", "double.anec", "true", "double.anec"], "would be overwritten"),
        (["--engine", "reference", "--vcd", "w.vcd", "true"], "no cycles to trace"),
        (["--trace", "irq", "true"], "give --vcd too"),
    ],
)
def test_bad_usage_gets_one_line(arguments, message, capfd):
    assert main(["exec", *arguments]) == 2
    assert re.fullmatch(f"anesim: error: .*{message}.*\n", capfd.readouterr().err)


def test_other_systems_are_told_so(monkeypatch, capfd):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert main(["exec", "true"]) == 2
    assert "only on Linux, and this system is darwin" in capfd.readouterr().err


def test_an_orphan_is_served_for_a_while_and_then_killed(capfd):
    assert run("orphan") == 0
    output, errors = capfd.readouterr()
    process, served = output.split()
    assert served == "True" and not alive(process)
    assert "killing what the command left running" in errors


@pytest.fixture
def busy(tmp_path):
    """`anesim exec` in a process of its own, and the id of its client, whose job never ends."""
    (temporary := tmp_path / ("long" * 30)).mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "anesim.cli", "exec", *SCENARIO, "endless_job"],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as server:
        try:
            client = int(server.stdout.readline())
            time.sleep(0.2)
            yield server, client
        finally:
            server.kill()
    assert not list(temporary.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("client", signal.SIGKILL, 128 + signal.SIGKILL),
        ("server", signal.SIGTERM, 128 + signal.SIGTERM),
        ("server", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_a_kill_during_a_job_leaves_nothing_behind(victim, number, status, busy):
    server, client = busy
    os.kill(client if victim == "client" else server.pid, number)
    assert server.wait(timeout=20) == status
    deadline = time.monotonic() + 10
    while alive(client):
        assert time.monotonic() < deadline


def test_the_socket_is_its_owner_s_alone_and_in_no_folder():
    script = 'stat -L -c "%F %a %h" "$ANESIM_DEVICE" > found; echo "$ANESIM_DEVICE" >> found'
    assert main(["exec", "--engine", "reference", "sh", "-c", script]) == 0
    assert re.fullmatch(rf"socket 600 0\n/proc/{os.getpid()}/fd/\d+\n", Path("found").read_text())
