import csv
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from matplotlib.image import imread

from anesim.cli.experiments import EXPERIMENTS, accumulator, impulse, sum_width, tanh
from anesim.cli.experiments.lab import Lab
from anesim.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("engine", ["reference", pytest.param("native", marks=pytest.mark.slow)])
def test_the_articles_numeric_probes_come_out_exactly(engine):
    lab = Lab(engine)
    sums = [row.simulated for row in accumulator.measure(lab).findings]
    assert sums == [32752, np.inf, -32768, -np.inf]
    results = tanh.measure(lab)
    assert results["knots that give their entry"].simulated == 32
    assert 0.001 < results["largest error"].simulated < 0.0017
    x, _, y = impulse.measure(lab).series("output")
    assert np.array_equal(y, np.maximum(0, 1 - 8 * np.abs(x - 1)))


@pytest.mark.slow
def test_each_side_of_the_accumulator_mends_its_own_error(tmp_path):
    model = tmp_path / "square.onnx"
    text = """<ir_version: 8, opset_import: ["": 17]>
        square (float[1, 8] x) => (float[1, 8] y) { y = Mul(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), model)
    results = sum_width.measure(Lab(model=model))

    def errors(case):
        forms = "Q16.16", "Q24.16", "Q16.24"
        return [round(results[f"error of {case} in {form}"].simulated, 2) for form in forms]

    assert errors("33 × 1000") == [100, 0.02, 100]
    assert errors("even attention") == [100, 100, 2.34]
    assert 0 < max(errors("square")) < 0.1


@pytest.mark.slow
def test_the_command_writes_a_plot_and_a_table(tmp_path, capsys):
    folder = tmp_path / "new" / "folder"
    assert main(["experiment", "littles-law", "-o", str(folder)]) == 0
    assert "at twice the latency" in capsys.readouterr().out
    assert imread(folder / "littles-law.png").std() > 0.1
    with open(folder / "littles-law.csv", encoding="utf-8", newline="") as file:
        points = [row for row in csv.DictReader(file) if row["at"]]
    assert {row["quantity"] for row in points} == {"KernelDMA", "TileDMA"}
    assert all(0.9 < float(row["simulated"]) / float(row["published"]) < 1 for row in points)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_exists_and_the_manual_shows_its_plot(name):
    module = import_module(f"anesim.cli.experiments.{name.replace('-', '_')}")
    assert {"measure", "draw"} <= set(module.__all__)
    page = "predictions.md" if name == "latencies" else "experiments.md"
    assert f"(images/{name}.png)" in (DOCS / page).read_text("utf-8")
    assert (DOCS / "images" / f"{name}.png").is_file()


def test_a_bad_name_or_folder_is_refused_at_once(tmp_path, capsys):
    (tmp_path / "what-if.png").mkdir()
    (tmp_path / "file").touch()
    for words, message in (
        (["warp"], "'warp' is not one of 'accumulator'"),
        (["all", "-o", str(tmp_path / "file")], "File exists"),
        (["all", "-o", str(tmp_path)], "what-if.png: is a folder"),
    ):
        assert main(["experiment", *words]) == 2
        output = capsys.readouterr()
        assert not output.out and message in output.err and output.err.count("\n") == 1


def test_without_matplotlib_it_names_the_extra(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None\n"
    code += "from anesim.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "experiment", "tanh"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "anesim[plot]" in result.stderr
