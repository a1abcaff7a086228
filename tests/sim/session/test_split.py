"""Sessions on models that the chip and the host share."""

import numpy as np
import pytest
from onnx.parser import parse_model

from anesim.sim import Session

X = np.random.default_rng(0).standard_normal((1, 7, 8)).astype(np.float16).astype(np.float32)
DECODER = """<ir_version: 8, opset_import: ["": 17]>
    g (float[1,t,8] x, float[1,p,8] past) => (float[1,t,8] y, float[1,n,8] present) {
    squashed = Relu(x)
    new = Atan(squashed)
    present = Concat<axis=1>(past, new)
    total = ReduceMean<axes=[1]>(present)
    y = Add(x, total)
}"""

pytestmark = pytest.mark.filterwarnings("ignore:.*compiled again for each length")


def test_the_host_keeps_the_cache_of_a_model_of_several_jobs():
    cached = np.arctan(np.maximum(X, 0))
    with Session(parse_model(DECODER), "reference", capacity=7) as session:
        for start, end in ((0, 3), (3, 4), (4, 7)):
            if start == 4:
                session.reset(session.states)
            run = session.run([X[:, start:end]])
            assert list(run.outputs) == ["y"] and run.report.verdict == "done"
            assert run.report.jobs == 2
            wanted = X[:, start:end] + cached[:, :end].mean(1, keepdims=True)
            np.testing.assert_allclose(run.outputs["y"], wanted, atol=5e-3)
        np.testing.assert_allclose(session.states["past"], cached, atol=1e-3)
