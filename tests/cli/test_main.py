import json
import subprocess
import sys

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.testbench import Trace
from anesim.toolchain.assembly.article import article_descriptor


def in_new_process(*arguments, without):
    """Runs the command where the packages in `without` cannot be imported."""
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({without!r}))\n"
        "from anesim.cli.main import main; sys.exit(main())"
    )
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_help_needs_no_heavy_import_and_every_command_that_it_lists_exists():
    result = in_new_process("--help", without=["amaranth", "numpy", "rich"])
    assert result.returncode == 0
    names = [
        line.split()[0]
        for line in result.stdout.partition("Commands:\n")[2].splitlines()
        if line[2] != " "
    ]
    assert {"demo", "run", "disasm"} <= set(names)
    assert all(main([name, "--help"]) == 0 for name in names)


def test_an_unknown_command_is_a_usage_error(capsys):
    assert main(["fly"]) == 2
    assert capsys.readouterr().err == "anesim: error: No such command 'fly'.\n"


def test_disasm_prints_text_or_json(tmp_path, capsys):
    (path := tmp_path / "task.bin").write_bytes(article_descriptor().encode())
    assert main(["disasm", str(path)]) == 0
    assert "Win=1 Hin=4" in capsys.readouterr().out
    assert main(["disasm", str(path), "--json"]) == 0
    (task,) = json.loads(capsys.readouterr().out)["tasks"]
    assert task["packets"][1]["writes"][0]["fields"] == {"Win": 1, "Hin": 4}


def test_a_compiled_program_gives_the_same_results_without_onnx(tmp_path, monkeypatch):
    parser = pytest.importorskip("onnx.parser", reason="needs the onnx extra")
    model = parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (int64[n] ids, float[n,2] x) => (float[n,2] total, float[2,n] turned)
        <float[3,2] table = {1, 2, 3, 4, 5, 6}> {
            rows = Gather(table, ids)
            total = Add(rows, x)
            squashed = Tanh(total)
            turned = Transpose(squashed)
        }"""
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.save("ids.npy", [2, 0, 1, 2])
    options = ["-i", "ids.npy", "--random", "3", "--engine", "reference", "-o"]
    assert main(["run", "m.onnx", *options, "direct.npz"]) == 0
    assert main(["compile", "m.onnx", "--shape", "ids=4", "-o", "m.anec"]) == 0
    assert in_new_process("run", "m.anec", *options, "later.npz", without=["onnx"]).returncode == 0
    with np.load("direct.npz") as direct, np.load("later.npz") as later:
        assert [(name, later[name].shape) for name in later] == [
            ("total", (4, 2)),
            ("turned", (2, 4)),
        ]
        assert all(direct[name].tobytes() == later[name].tobytes() for name in direct)

    refused = in_new_process("run", "m.onnx", *options, "never.npz", without=["onnx"])
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "anesim[onnx]" in refused.stderr


@pytest.mark.slow
def test_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "amaranth, on the RTL of 16 cores × 8 lanes" in out
    assert out.endswith("The chip's result equals NumPy's.\n")
    assert len(Trace("waves/demo.vcd")["irq"].rises()) == 1


def test_windows_is_pointed_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr("sys.platform", "win32")
    assert main(["--help"]) == 2
    assert "use WSL" in capsys.readouterr().err
