import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.hdl import Config
from anesim.sim import Model
from anesim.sim.page import Recorder, run_page

CHECKOUT = Path(__file__).parents[3]

HOSTILE = '</script><img src=x onerror="document.title=1"><!--{{page.css}}&amp;#é'
LONG = "/encoder/" + "".join(f"stage.{n}/" for n in range(20)) + "x" * 80 + "/Conv"
TWINS = 12


@pytest.fixture(scope="session")
def tour(tmp_path_factory):
    """The folder with the tour's models."""
    pytest.importorskip("onnx", reason="needs the onnx extra")
    folder = tmp_path_factory.mktemp("tour")
    runpy.run_path(str(CHECKOUT / "examples" / "tour_files.py"))["write_files"](folder)
    return folder


@pytest.fixture(scope="session")
def overflow(tour):
    """The page of 33 terms of 1000. The waveform and the report lie beside it."""
    files = {
        "-i": "thousands.npy",
        "--html": "sum.html",
        "--vcd": "sum.vcd",
        "--report": "sum.json",
    }
    options = [str(part) for flag, name in files.items() for part in (flag, tour / name)]
    assert main(["run", str(tour / "sum.onnx"), "--check", *options]) == 0
    return tour / "sum.html"


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A function that runs a model or a program, and gives the path of its page and the run."""

    def record(source, x, config=None, *, title="test", **options):
        with Model(source, "native", config) as model:
            recorder = Recorder(model.program, model.config)
            run = model.run([x], observer=recorder, **options)
        path = tmp_path_factory.mktemp("page") / "page.html"
        run_page(run.report, recorder, title=title).write(path)
        return path, run

    return record


@pytest.fixture(scope="session")
def network(recorded):
    """What makes a large model's page hard, in a small one that was checked.

    It has awkward names, more rows than fit, layers whose dots coincide, weights that arrive early
    from a slow memory, a layer of several tasks, and one on the host between two jobs.
    """
    onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
    twins = (f"[twin{n}] t{n + 1} = Conv(u{n}, w) u{n + 1} = Relu(t{n + 1})" for n in range(TWINS))
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,16,16,16] x) => (float[1,16,2,2] y) {{
            a = Conv<pads = [2, 2, 2, 2]>(x, wide)
            b = Relu(a)
            c = Conv<strides = [8, 8]>(b, heavy)
            u0 = Relu(c)
            {" ".join(twins)}
            [soft] d = Softmax<axis = 1>(u{TWINS})
            [bend] e = Atan(d)
            [last] y = Conv(e, w)
        }}"""
    )
    model.graph.node[0].name, model.graph.node[2].name = HOSTILE, LONG
    random = np.random.default_rng(0).standard_normal
    weights = {"wide": random((16, 16, 5, 5)) / 20, "heavy": random((16, 16, 3, 3)) / 12}
    for name, array in (weights | {"w": np.eye(16)[..., None, None] + 0.01}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    x, config = random((1, 16, 16, 16)), Config(memory_gbps=16, memory_latency=20)
    page, run = recorded(model, x, config, title="<b>.onnx", check=True)
    return SimpleNamespace(page=page, run=run, report=run.report, hostile=HOSTILE, long=LONG)


@pytest.fixture(scope="session")
def data_of():
    """A function that gives the data inside a page."""

    def read(page):
        return json.loads(
            re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1]
        )

    return read
