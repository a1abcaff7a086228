"""Small networks as PyTorch's two exporters and onnxruntime's quantiser wrote them."""

import os
from pathlib import Path

import numpy as np
import pytest

from anesim.sim import Model

CORPUS = os.environ.get("ANESIM_CORPUS") or Path(__file__).parents[4] / "shared" / "corpus"
FOLDER = Path(CORPUS).parent / "models"
TOLERANCES = {"unet_ts": 0.02, "llama2_kv_ts": 0.02, "llama2_kv_dynamo": 0.02, "cnn_qdq": 0.05}

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"no exported models in {FOLDER}")


@pytest.mark.parametrize("engine", ["reference", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TOLERANCES)
def test_an_export_runs_unedited(name, engine, run_onnxruntime):
    path, inputs = FOLDER / f"{name}.onnx", dict(np.load(FOLDER / f"{name}.inputs.npz"))
    with Model(path, engine) as model:
        outputs = model.predict(inputs)
    for got, exact in zip(outputs, run_onnxruntime(path, inputs), strict=True):
        np.testing.assert_allclose(got, exact, 0, TOLERANCES[name] * abs(exact).max(), strict=True)
