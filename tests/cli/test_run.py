import json
import pickle
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.testbench import Trace
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.containers import write_anec
from anesim.toolchain.formats.tensor import Tensor

WEIGHTS = np.arange(24).reshape(3, 8) - 8
X = np.arange(32).reshape(8, 4) - 12
ARTICLE = article_program(WEIGHTS)
SMALL = "--engine amaranth --set cores=4 --set lanes=8"


@pytest.fixture
def anesim(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds p.anec and x.npy."""
    monkeypatch.chdir(tmp_path)
    write_anec(ARTICLE, "p.anec")
    np.save("x.npy", X)

    def run(line):
        return main(shlex.split(line)), *capsys.readouterr()

    return run


def output():
    with np.load("y.npz") as arrays:
        return arrays["y"].squeeze()


def test_a_run_saves_outputs_and_a_report_and_names_its_engine(anesim):
    status, out, err = anesim("run p.anec -i x.npy -o y.npz --report r.json")
    assert (status, err) == (0, "")
    assert np.array_equal(output(), WEIGHTS @ X)
    assert "engine: native, 16 cores × 128 lanes" in out
    assert "unknown bits" not in out
    report = json.loads(Path("r.json").read_text())
    assert (report["engine"], report["macs"], report["dram_write_bytes"]) == ("native", 96, 768)
    assert report["sim_seconds"] > 0
    for name in ("cycles", "device_seconds", "macs", "dram_read_bytes", "dram_write_bytes"):
        assert report["tasks"][0][name] == report[name] > 0


@pytest.mark.parametrize(
    ("patch", "wanted"),
    [
        ("0:NE.MACCfg.NonlinearMode=1", np.maximum(WEIGHTS @ X, 0)),
        ("0:NE.MACCfg.NonlinearMode=relu", np.maximum(WEIGHTS @ X, 0)),
        ("0:0xc804=0x111c00", np.maximum(WEIGHTS @ X, 0)),
        ("0:NE.PostScale.PostScale=0x4000", 2 * WEIGHTS @ X),
        ("0:NE.PostScale.PostScale=2", 2 * WEIGHTS @ X),
        ("0:NE.PostScale.PostScale=-0.5", -0.5 * WEIGHTS @ X),
        ("0:NE.PostScale=0x4000", 2 * WEIGHTS @ X),
    ],
)
def test_a_patch_goes_by_name_or_address(anesim, patch, wanted):
    assert anesim(f"run p.anec -i x.npy -o y.npz --engine reference --patch {patch}")[0] == 0
    assert np.array_equal(output(), wanted)


def test_a_run_lists_what_it_assumed(anesim):
    _, out, _ = anesim("run p.anec -i x.npy --engine reference --patch 0:NE.AccBias.AccBias=1")
    assert "assumed: a bias enters the accumulator first, as a product with 1.0 (task 0)" in out


def test_named_inputs_bind_first_and_any_name_can_be_saved(anesim):
    spare, y = Tensor.planar("spare", 6, (1, 1, 1, 2)), replace(ARTICLE.outputs[0], name="file")
    write_anec(replace(ARTICLE, inputs=(*ARTICLE.inputs, spare), outputs=(y,)), "two.anec")
    np.save("a=b.npy", [1, 2])
    assert anesim("run two.anec -i a=b.npy -i x=x.npy -o out --engine reference")[0] == 0
    with np.load("out") as arrays:
        assert np.array_equal(arrays["file"].squeeze(), WEIGHTS @ X)


def test_random_inputs_follow_their_seed(anesim):
    lines = [anesim(f"run p.anec --engine reference --random {seed}")[1] for seed in (0, 0, 1)]
    first, same, other = (line.splitlines()[0] for line in lines)
    assert first == same != other


def test_conversion_warns_in_one_line(anesim):
    np.save("x.npy", np.asfortranarray(np.where(X == 0, np.nan, X * 3500.0).astype(">f8")))
    status, _, err = anesim("run p.anec -i x.npy --engine reference")
    assert (status, err) == (0, "anesim: warning: input 'x': 1 NaN, 1 became infinite in FP16\n")


def test_an_output_that_no_task_writes_gets_a_warning(anesim):
    tensors = {
        "inputs": [replace(ARTICLE.inputs[0], bar=5)],
        "outputs": [replace(ARTICLE.outputs[0], bar=4)],
    }
    write_anec(replace(ARTICLE, **tensors), "swapped.ane")
    status, _, err = anesim("run swapped.ane -i x.npy --engine reference")
    assert status == 0
    assert "output 'y' is on BAR 4, which no task writes" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--patch 0:Common.InDim.Win=0", "task 0: ZERO_DIMENSION at Common.InDim.Win"),
        ("--patch 0:0x40=1", "task 0: UNKNOWN_REGISTER at 0x40"),
        ("--max-cycles 50", "cycles"),
    ],
)
def test_a_job_that_fails_has_status_1_and_leaves_no_file(anesim, options, message):
    status, out, err = anesim(f"run p.anec -i x.npy -o y.npz {options}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not Path("y.npz").exists()


@pytest.fixture
def bad_files(anesim):
    Path("short.anec").write_bytes(Path("p.anec").read_bytes()[:-100])
    Path("h14.hwx").write_bytes(np.array([0xBEEFFACE, 0x80, 5, 2, 0, 0, 0, 0], "<u4").tobytes())
    Path("photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    Path("empty.hwx").touch()
    Path("bare.bin").write_bytes(ARTICLE.image)
    Path("raw.npy").write_bytes(pickle.dumps(X))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    Path("huge.npy").write_bytes(
        Path("x.npy").read_bytes().replace(b"4), }" + b" " * 12, b"4" * 13 + b"), }")
    )
    np.save("objects.npy", X.astype(object))
    np.save("complex.npy", X + 0j)
    np.save("turned.npy", X.T)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("short.anec --random 0", "short.anec: truncated"),
        ("photo.png --random 0", "photo.png: not a program"),
        ("h14.hwx --random 0", "another chip generation (H14)"),
        ("empty.hwx", "the file is empty"),
        ("absent.hwx", "absent.hwx: No such file"),
        ("'new\nline.hwx'", "new\\nline.hwx: No such file"),
        (".", "not a regular file"),
        ("bare.bin --random 0", "--layout"),
        ("p.anec", "input 'x' of shape (1, 8, 4, 1) is missing"),
        ("p.anec -i x.npy -i x.npy", "2 inputs given, but the program has 1"),
        ("p.anec -i z=x.npy", "there is no input 'z'"),
        ("p.anec -i turned.npy", "must have shape (1, 8, 4, 1), not (4, 8)"),
        ("p.anec -i complex.npy", "real numbers, not complex128"),
        ("p.anec -i objects.npy", "pickled"),
        ("p.anec -i raw.npy", "pickled"),
        ("p.anec -i short.npy", "short.npy: truncated"),
        ("p.anec -i huge.npy", "huge.npy: truncated"),
        ("p.anec -i empty.hwx", "not an .npy file"),
        ("p.anec -i absent.npy", "absent.npy: No such file"),
        ("p.anec -i x.npy --set speed=2", "unknown setting 'speed'"),
        ("p.anec -i x.npy --set lanes=4", "lanes must be from 8 to 256"),
        ("p.anec -i x.npy --engine vcs", "'vcs' is not one of"),
        ("p.anec --random -1", "--random"),
        ("p.anec -i x.npy --patch 1:Common.Cin.Cin=1", "there is no task 1"),
        ("p.anec -i x.npy --patch Common.Cin.Cin=1", "--patch takes TASK:"),
        ("p.anec -i x.npy --patch 0:Common.ConvCfg.Kw=32", "from 0 to 31"),
        ("p.anec -i x.npy --patch 0:Common.ChCfg.InFmt=fp8", "UINT8 or INT8 or FP16"),
        ("p.anec -i x.npy --patch 0:NE.PostScale.PostScale=1e9", "too large"),
        ("p.anec -i x.npy --trace irq", "give --vcd too"),
        ("p.anec -i x.npy --vcd w.vcd --window 9:3", "--window takes FIRST:LAST"),
        ("p.anec -i x.npy --vcd w.vcd --engine reference", "no cycles"),
        (f"p.anec -i x.npy --vcd w.vcd --trace nothing* {SMALL}", "no signal matches 'nothing*'"),
        ("absent.onnx --vcd w.vcd --trace irk", "no signal matches 'irk'"),  # before any loading
        ("p.anec -i x.npy --check", "needs an .onnx file"),
        ("p.anec -i x.npy --shape x=1,8", "--shape is for ONNX"),
        ("p.anec -i x.npy --shape x=-1", "such as x=1,3,224,224, not 'x=-1'"),
        ("p.anec -i x.npy --shape x=0", "--shape takes NAME=DIMS"),
        ("p.anec -i x.npy -o absent/y.npz", "its folder does not exist"),
        ("p.anec -i x=x.npy -o x.npy", "would be overwritten"),
        ("p.anec -i x.npy --frobnicate", "No such option"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(anesim, bad_files, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = anesim(f"run {line}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("anesim: error: ")
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_ctrl_c_leaves_a_readable_waveform(anesim):
    line = f"-m anesim.cli run p.anec -i x.npy --vcd w.vcd {SMALL} --set memory_latency=2000"
    vcd = Path("w.vcd")
    with subprocess.Popen([sys.executable, *line.split()], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(
            b"#1000" in draft.read_bytes() for draft in Path().glob(".anesim-*.tmp")
        ):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(b"anesim: error: interrupted\n")
    assert process.returncode == 130
    assert len((Trace(vcd)["irq"] == 0).when()) > 90
