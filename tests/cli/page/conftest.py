import json
import re
import runpy
from pathlib import Path

import pytest

from anesim.cli.main import main

CHECKOUT = Path(__file__).parents[3]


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
def data_of():
    """A function that gives the data inside a page."""

    def read(page):
        return json.loads(
            re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1]
        )

    return read
