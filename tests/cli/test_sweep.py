import csv
import multiprocessing
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from distributed import LocalCluster

from anesim.cli.main import main
from anesim.cli.sweeps import Sweep
from anesim.cli.sweeps.job import Job
from anesim.cli.sweeps.table import SweepTable
from anesim.cli.sweeps.workers import on_processes
from anesim.hdl.config import Config
from anesim.hdl.counters import declared
from anesim.sim import Model
from anesim.toolchain.builder import Conv, build_program
from anesim.toolchain.containers import write_anec
from tests.onnx_graphs import GraphBuilder

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((32, 64), np.float32) / 8
X = RANDOM.standard_normal((1, 64, 4, 32)).astype(np.float16)
PROGRAM = build_program(X.shape, [Conv(WEIGHTS)])
ONE_FAILS = "l2_bytes=4096,2097152"  # the program needs more L2 than the first


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_anec(PROGRAM, "p.anec")
    np.save("x.npy", X)


def arguments(*more, program="p.anec", engine="reference"):
    return ["sweep", program, "-i", "x.npy", "--engine", engine, *more]


def table():
    with open("sweep.csv", newline="") as file:
        return list(csv.DictReader(file))


def column(*names):
    return [" ".join(row[name] for name in names) for row in table()]


def test_each_combination_gets_a_row_and_a_failed_point_loses_no_other(capsys):
    assert main(arguments("--set", ONE_FAILS, "--set", "lanes=16,8,8")) == 1
    assert column("lanes", "l2_bytes", "status") == [
        "8 4096 failed",
        "8 2097152 ok",
        "16 4096 failed",
        "16 2097152 ok",
    ]
    assert column("macs") == ["", str(WEIGHTS.size * 4 * 32)] * 2
    assert "more L2" in table()[0]["error"]
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith(
        "anesim: error: 2 of 4 points failed, the first at l2_bytes=4096 lanes=16"
    )


def test_a_second_sweep_keeps_the_finished_rows_and_retries_the_failed(tmp_path, capsys):
    main(arguments("--set", ONE_FAILS))
    path = tmp_path / "sweep.csv"
    # As a spreadsheet saves it, and with a mark that a second run of the point would erase.
    text = path.read_text().replace(",reference,", ",kept,").replace("False", "FALSE")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    capsys.readouterr()
    assert main(arguments("--set", ONE_FAILS)) == 1
    progress = capsys.readouterr().err.splitlines()
    assert progress[:2] == [
        "anesim: 1 of 2 points are done already",
        "anesim: 2/2 l2_bytes=4096: failed",
    ]
    assert main(arguments("--set", "lanes=8")) == 0
    assert column("lanes", "status", "engine") == ["8 ok reference", "128 failed ", "128 ok kept"]


def test_a_spreadsheet_may_reorder_add_columns_and_use_decimal_commas():
    assert main(arguments("--set", "memory_gbps=34.5")) == 0
    (before,) = table()
    cells = {name.upper(): text.replace(".", ",") for name, text in reversed(before.items())}
    cells |= {"My note": "slow, but -1.5", "": ""}
    with open("sweep.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([cells, cells.values(), [""] * len(cells)])
    assert main(arguments("--set", "memory_gbps=34.5,68")) == 0
    kept, new = table()
    assert kept == before | {"My note": "slow, but -1.5"}
    assert (new["memory_gbps"], new["status"], new["My note"]) == ("68.0", "ok", "")


@pytest.mark.parametrize("version", ["version1", "version2"])
def test_a_table_from_a_release_keeps_its_rows_and_marks_them(version, capsys):
    shutil.copy(Path(__file__).parents[1] / "released" / version / "sweep.csv", "sweep.csv")
    before = table()
    for _ in range(2):
        assert main(arguments("--set", "memory_latency=140", engine="native")) == 0
        assert "keeping 2 rows from another anesim" in capsys.readouterr().err
        *older, new = table()
        kept = [name for name in before[0] if name != "release"]
        assert [[row[n] for n in kept] for row in older] == [[r[n] for n in kept] for r in before]
        assert column("release", "memory_latency") == ["older 140", "older 280", "current 140"]
        assert float(new["energy_joules"]) > 0


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_it_resumes_after_an_interruption(stop, capsys):
    words = arguments("--set", "memory_latency=10,20,30", "-j", "1")
    command = [sys.executable, "-m", "anesim.cli", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "anesim: 1/3 memory_latency=10: ok\n"
        process.send_signal(stop)
        rest = process.stderr.read()
    if stop == signal.SIGINT:
        assert (process.returncode, rest.strip()) == (130, "anesim: error: interrupted")
    before = table()
    assert 1 <= len(before) < 3
    assert main(words) == 0
    assert f"{len(before)} of 3 points are done" in capsys.readouterr().err
    assert table()[: len(before)] == before
    assert column("status") == ["ok"] * 3


def test_from_python_a_model_gets_a_verdict_and_a_column_for_each_counter():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,33] x, float[33,1] w) => (float[1,1] y)'
        " {y = MatMul(x, w)}"
    )
    inputs = [np.full((1, 33), 1000), np.ones((33, 1))]
    sweep = Sweep(model, inputs, ["lanes=32"], "sweep.csv", engine="reference")
    ((config, row),) = sweep.run()
    assert (config.lanes, row["verdict"], sweep.unfinished) == (32, "wrong", [])
    assert {counter.key for counter in declared()} <= set(table()[0])


def test_two_sweeps_into_one_table_keep_each_other_s_rows():
    first, second = (SweepTable(Path("sweep.csv"), "job", "sources") for _ in range(2))
    first.record(Config(lanes=8), {"status": "ok"})
    second.record(Config(lanes=16), {"status": "ok"})
    first.record(Config(lanes=32), {"status": "ok"})
    second.record(Config(lanes=32), {"status": "failed"})
    assert column("lanes", "status") == ["8 ok", "16 ok", "32 ok"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_sweep(stop):
    write_anec(build_program((64, 64, 64), [Conv(np.eye(64))] * 200), "long.anec")
    words = "sweep", "long.anec", "--random", "0", "--engine", "amaranth", "--set", "lanes=128"
    with subprocess.Popen([sys.executable, "-m", "anesim.cli", *words]) as process:
        sweep = psutil.Process(process.pid)
        while sum(child.cpu_times().user for child in sweep.children()) < 1:
            time.sleep(0.05)
        workers = sweep.children()
        process.send_signal(stop)
    assert process.returncode == (143 if stop == signal.SIGTERM else -stop)
    _, left = psutil.wait_procs(workers, timeout=10)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)


@pytest.mark.slow
def test_the_manuals_cluster_listens_on_loopback_and_admits_only_its_key():
    page = (Path(__file__).parents[2] / "docs" / "sweep.md").read_text()
    recipe = page.partition("## On a cluster")[2].split("```")[1].removeprefix("sh\n")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    recipe = recipe.replace("8786", str(port)).replace("model.onnx", "p.anec --engine reference")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with subprocess.Popen(
        ["sh", "-ec", f"{recipe}echo swept; sleep 600"],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            assert "swept\n" in shell.stdout
            cluster = psutil.Process(shell.pid).children(recursive=True)
            links = [link for process in cluster for link in process.net_connections()]
            assert {link.laddr.ip for link in links if link.status == "LISTEN"} == {"127.0.0.1"}
            stranger = ssl.create_default_context(cafile="cluster/cert.pem")
            with (
                pytest.raises(OSError, match=r"(?i)certificate|EOF|reset"),
                socket.create_connection(("127.0.0.1", port), timeout=20) as plain,
                stranger.wrap_socket(plain, server_hostname="anesim") as link,
            ):
                if not link.recv(1):
                    raise ConnectionResetError("reset")
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
    assert column("status") == ["ok", "ok"]


class _Fatal(Job):
    """Unpickles as a call that ends the worker, as a crash in a compiled engine would."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_worker_that_dies_fails_its_point_and_the_next_still_runs():
    job = _Fatal(program=PROGRAM, inputs={}, shapes={}, engine="reference", max_cycles=None)
    with closing(on_processes(job, [Config(), Config(lanes=8)], 1)) as outcomes:
        errors = [outcome["error"] for _, outcome in outcomes]
    assert errors == ["the worker died, with exit status -9"] * 2
    assert not multiprocessing.active_children()


def test_a_worker_with_other_sources_refuses_the_point():
    job = Job(program=PROGRAM, inputs={"x": X}, shapes={}, engine="reference", max_cycles=None)
    assert job.run(Config())["status"] == "ok"
    assert "anesim is not the one" in replace(job, sources="other").run(Config())["error"]


def test_onnx_is_compiled_for_each_point():
    graph = GraphBuilder()
    y = graph.node("Conv", "y", graph.input("x", *X.shape), WEIGHTS[:, :, None, None])
    onnx.save(graph.model("conv", {y: [1, 32, 4, 32]}), "p.onnx")
    assert main(arguments("--set", "cores=2,16", program="p.onnx")) == 0
    assert len(set(column("outputs_hash"))) == 1


@pytest.mark.slow
def test_a_cluster_gives_the_same_table_and_survives_a_failed_point(tmp_path):
    words = arguments("--set", ONE_FAILS)
    main(words)
    local = column("cores", "status", "macs", "outputs_hash", "error", "point_hash")
    (tmp_path / "sweep.csv").unlink()
    with loopback_cluster() as cluster:
        assert main([*words, "--scheduler", cluster.scheduler_address]) == 1
    assert column("cores", "status", "macs", "outputs_hash", "error", "point_hash") == local


def loopback_cluster(workers=1):
    return LocalCluster(
        n_workers=workers, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )


@pytest.mark.slow
def test_it_says_when_it_waits_for_a_worker_and_when_the_scheduler_is_lost():
    with loopback_cluster(workers=0) as cluster:
        words = arguments("--set", "lanes=8", "--scheduler", cluster.scheduler_address)
        command = [sys.executable, "-m", "anesim.cli", *words]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert "no worker yet" in process.stderr.readline()
            while not cluster.scheduler.tasks and process.poll() is None:
                time.sleep(0.05)
            cluster.close()
            lines = process.stderr.readlines()
    assert process.returncode == 1
    assert all(line.startswith("anesim: ") for line in lines)


@pytest.mark.slow
def test_cycles_are_those_of_a_single_run_even_from_threads_of_one_worker():
    words = arguments(
        "--set", "memory_latency=100,200,2000", "--max-cycles", "6000", engine="native"
    )
    with loopback_cluster() as cluster:
        assert main([*words, "--scheduler", cluster.scheduler_address]) == 1
    assert column("status") == ["ok", "ok", "failed"]
    assert main([*words, "--max-cycles", "100000"]) == 0
    for row in table():
        with Model(PROGRAM, "native", Config(memory_latency=int(row["memory_latency"]))) as model:
            assert int(row["cycles"]) == model.run([X]).report.cycles
        assert sum(int(row[name]) for name in row if name.endswith("_cycles")) == int(row["cycles"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Missing option '--set'"),
        (["--set", "lanes"], "--set takes KEY=V1,V2"),
        (["--set", "lanes=8,"], "lanes must be a whole number, not ''"),
        (["--set", "lanes=8,24"], "lanes must be a power of two, not 24"),
        (["--set", "memory_gbps=nan"], "memory_gbps must be from 1 to 1000"),
        (["--set", "speed=1"], "unknown setting 'speed'"),
        (["--set", "lanes=8", "--set", "lanes=16"], "gives 'lanes' twice"),
        (["--set", "lanes=" + "8," * 4096 + "8"], "4097 points, and the limit is 4096"),
        (["--set", "lanes=8", "-o", "p.anec"], "not a CSV file in UTF-8"),
        (["--set", "lanes=8", "-o", "."], "is a folder"),
        (["--set", "lanes=8", "-o", "no/t.csv"], "its folder does not exist"),
        (["--set", "lanes=8", "--scheduler", ""], "--scheduler takes an address"),
        (["--set", "lanes=8", "--scheduler", "pigeon://127.0.0.1"], "no Dask scheduler at"),
    ],
)
def test_bad_input_is_refused_in_one_line_before_anything_is_written(
    words, message, tmp_path, capsys
):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(arguments(*words)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_table_of_another_job_or_a_damaged_one_is_left_alone(tmp_path, capsys):
    words, path = arguments("--set", "lanes=8"), tmp_path / "sweep.csv"
    assert main(words) == 0
    text = path.read_text()

    def refused(message):
        assert main(words) == 2
        assert message in capsys.readouterr().err

    np.save("x.npy", -X)
    refused("it is of another job or anesim")
    np.save("x.npy", X)
    write_anec(build_program(X.shape, [Conv(-WEIGHTS)]), "p.anec")
    refused("it is of another job or anesim")
    assert path.read_text() == text
    write_anec(PROGRAM, "p.anec")
    for old, new, message in (
        (text[-40:], "", "cells, not"),
        ("cores,", "Results\ncores,", "its first line lacks a sweep's column 'cores'"),
        (",2.686,", ",2.69,", "line 2: its settings were edited"),
        (",65536,", ',"65,536",', "line 2: kmem_bytes must be a whole number, not '65,536'"),
        (",262144,", ",2.62E+05,", "line 2: macs must be a plain number, not '2.62E+05'"),
        (",ok,", ",fine,", "line 2: status must be ok or failed"),
        ("\n", ",cycles\n", "the column 'cycles' twice"),
    ):
        path.write_text(text.replace(old, new))
        refused(message)
