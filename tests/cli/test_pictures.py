"""`-i` with pictures and numbers."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from anesim.cli.main import main

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(model, *inputs):
        if not model.endswith(".mlpackage"):
            header = '<ir_version: 8, opset_import: ["": 17]> g '
            onnx.save(onnx.parser.parse_model(header + model), model := "m.onnx")
        given = [word for each in inputs for word in ("-i", each)]
        status = main(["run", model, *given, "-o", "y.npz", "--engine", "reference"])
        return status or next(iter(np.load("y.npz").values()))

    return run


def copying(shape):
    return f"(float{shape} x) => (float{shape} y) {{ y = Relu(x) }}"


def test_a_tensor_gets_the_pixels_in_its_own_layout(run, capsys):
    Image.fromarray(PIXELS).convert("RGBA").save("p.png")
    assert np.array_equal(run(copying("[1, 3, h, w]"), "p.png")[0], PIXELS.transpose(2, 0, 1))
    assert np.array_equal(run(copying("[n, 4, 6, 3]"), "x=p.png")[0], PIXELS)
    assert "no normalisation" in capsys.readouterr().err
    assert run(copying("[1, 1, 2, 2]"), "p.png").shape == (1, 1, 2, 2)
    assert "resized from 6×4 to 2×2" in capsys.readouterr().err


def test_a_picture_is_read_as_a_viewer_shows_it(run):
    exif = Image.Exif()
    exif[0x112] = 6  # the camera was turned
    Image.fromarray(PIXELS).save("p.jpg", exif=exif)
    assert run(copying("[1, 3, h, w]"), "p.jpg").shape == (1, 3, 6, 4)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    assert np.array_equal(run(copying("[4, 6]"), "deep.png"), PIXELS[..., 0])


def test_a_flat_input_gets_the_rows_one_after_another(run):
    Image.fromarray(PIXELS[..., 0]).save("p.png")
    assert np.array_equal(run(copying("[1, 24]"), "p.png"), PIXELS[..., 0].reshape(1, 24))


def test_a_bad_picture_is_refused(run, capsys):
    Image.fromarray(PIXELS).save("p.png")
    assert run(copying("[72]"), "p.png") == 2 and "takes no picture" in capsys.readouterr().err
    Path("cut.png").write_bytes(Path("p.png").read_bytes()[:60])
    assert run(copying("[4, 6]"), "cut.png") == 2 and "truncated" in capsys.readouterr().err


def test_a_number_goes_to_a_scalar(run):
    graph = """(float a, int64[1] n, bool c) => (float[1] y) {
        b = Cast<to = 1>(n) p = Mul(a, b) y = Where(c, p, a)
    }"""
    assert run(graph, "n=-3", "2.5e-1", "c=true") == [-0.75]
    assert run(graph, "n=0.5", "1", "c=true") == 2


@pytest.mark.slow
def test_a_classifier_takes_a_picture_and_shows_its_top_labels(run, capsys):
    with warnings.catch_warnings(action="ignore"):
        ct = pytest.importorskip("coremltools", reason="needs the coreml extra")
        mb, weights = ct.converters.mil.Builder, np.eye(6, 3, dtype="f4") + np.eye(6, 3, -3) / 8

        @mb.program(input_specs=[mb.TensorSpec((1, 3, 2, 2))])
        def program(x):
            return mb.linear(x=mb.reduce_mean(x=x, axes=[2, 3]), weight=np.float32(weights))

        image = ct.ImageType("x", (1, 3, 2, 2), color_layout=ct.colorlayout.BGR)
        labels = ct.ClassifierConfig(["blue", "green", "red", "b", "g", "r"])
        options = {"inputs": [image], "classifier_config": labels, "skip_model_load": True}
        ct.convert(program, convert_to="mlprogram", **options).save("c.mlpackage")
    Image.new("RGB", (2, 2), (200, 80, 40)).save("p.png")
    run("c.mlpackage", "p.png")
    out, err = capsys.readouterr()
    assert "top labels: red 200; green 80; blue 40; r 25; g 10\n" in out and "warning" not in err
