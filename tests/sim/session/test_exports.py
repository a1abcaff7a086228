"""Caches as ONNX exporters write them, against onnxruntime."""

from pathlib import Path

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Session

onnxruntime = pytest.importorskip("onnxruntime")
parser = pytest.importorskip("onnx.parser", reason="needs the onnx extra")

MODELS = Path(__file__).resolve().parents[4] / "shared" / "models"
X = np.random.default_rng(0).standard_normal((2, 5, 8)).astype(np.float16).astype(np.float32)


def parse(graph):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')


def assert_close(ours, exact):
    assert ours.shape == exact.shape
    assert np.abs(ours - exact).max() < 0.02 * np.abs(exact).max()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama2_kv_ts", "llama2_kv_dynamo"])
def test_an_export_of_fixed_shapes_decodes_up_to_its_capacity(name):
    if not (path := MODELS / f"{name}.onnx").is_file():
        pytest.skip(f"there is no {path}")
    exact, session = onnxruntime.InferenceSession(path), Session(path, "reference")
    names, tokens = [port.name for port in exact.get_inputs()], [5, 77, 262]
    (logits,) = session.predict([tokens])

    pasts = [np.zeros((1, 1, 8, 16), np.float32)] * 4
    for position, token in enumerate(tokens):
        mask = (np.arange(9)[None] >= 8 - position).astype(np.int64)
        inputs = [[[token]], mask, [[position]], *pasts]
        expected, *presents = exact.run(None, dict(zip(names, inputs, strict=True)))
        pasts = [present[:, :, 1:] for present in presents]
        assert_close(logits[:, position], expected[:, 0])
    assert_close(session.states[names[-1]], pasts[-1][:, :, -3:])
    with pytest.raises(InputError, match="holds 3 of 9 tokens"):
        session.predict([[1] * 7])


def test_without_a_mask_each_length_is_compiled_and_the_tokens_may_lie_last():
    model = parse("""(float[b,t,8] x, float[b,8,p] past) => (float[b,t,8] y, float[b,8,n] present) {
        new = Transpose<perm=[0,2,1]>(x)
        present = Concat<axis=2>(past, new)
        mean = ReduceMean<axes=[2]>(present)
        row = Transpose<perm=[0,2,1]>(mean)
        y = Add(x, row)
    }""")
    with pytest.warns(UserWarning, match="compiled again for each length"):
        session = Session(model, "reference", capacity=5)
    for start, end in ((0, 3), (3, 4), (4, 5)):
        (y,) = session.predict([X[:, start:end]])
        assert_close(y, X[:, start:end] + X[:, :end].mean(1, keepdims=True))
    assert np.array_equal(session.states["past"], X.swapaxes(1, 2))


def test_an_output_of_the_last_token_alone_is_never_that_of_padding():
    model = parse("""(float[1,t,8] x, float[1,n] mask, int64[1,t] positions, float[1,p,8] past)
            => (float[1,8] last, float[1,8] total, float[1,n,8] present) {
        present = Concat<axis=1>(past, x)
        end = Constant<value_int=-1>()
        last = Gather<axis=1>(x, end)
        sums = MatMul(mask, present)
        total = Gather<axis=1>(sums, end)
    }""")
    last, total = Session(model, "reference", capacity=8, block=3).predict([X[:1]])
    assert np.array_equal(last, X[:1, -1])
    assert_close(total, X[:1].sum(1))


def test_a_model_without_a_cache_is_refused():
    with pytest.raises(InputError, match="Model runs any other"):
        Session(parse("(float[1,3] x) => (float[1,3] y) {y = Relu(x)}"), "reference")
