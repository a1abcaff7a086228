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


def attention(hide, extra="y = Identity(mixed)", past="p", mask="float"):
    """One head without weights. `hide` turns the mask into `bias`, and `extra` gives the output."""
    total, tokens = ("n", "t") if past == "p" else (past + 1, 1)
    return parse(f"""(float[1,{tokens},8] x, {mask}[1,{total}] mask, int64[1,{tokens}] positions,
            float[1,{past},8] past) => (float[1,{tokens},8] y, float[1,{total},8] present)
            <float one = {{1}}, float far = {{-10000}}, int64[1] first = {{0}}> {{
        present = Concat<axis=1>(past, x)
        keys = Transpose<perm=[0,2,1]>(present)
        scores = MatMul(x, keys)
        m = Cast<to=1>(mask)
        {hide}
        masked = Add(scores, bias)
        shares = Softmax(masked)
        mixed = MatMul(shares, present)
        {extra}
    }}""")


HIDES_WITH_0, HIDES_WITH_1 = "h = Sub(one, m) bias = Mul(h, far)", "bias = Mul(m, far)"
LENGTH = "n = Shape<start=1, end=2>(present) f = Cast<to=1>(n) y = Add(mixed, f)"
FIRST_TOKEN = "sink = Gather<axis=1>(present, first) y = Add(mixed, sink)"
MEAN = "mean = ReduceMean<axes=[1]>(present) y = Add(mixed, mean)"


@pytest.mark.parametrize(
    ("model", "visible", "windows"),
    [
        (attention(HIDES_WITH_0), 1, True),
        (attention(HIDES_WITH_1), 0, True),
        (attention(HIDES_WITH_1, mask="int64"), 0, True),
        (attention("bias = Identity(m)"), 0, True),
        (attention(HIDES_WITH_0, LENGTH), 1, False),
        (attention(HIDES_WITH_1, LENGTH), 0, False),
        (attention(HIDES_WITH_0, FIRST_TOKEN), 1, False),
    ],
    ids=["0 hides", "1 hides", "integer", "added", "length", "length, 1 hides", "first token"],
)
def test_any_graph_gives_what_onnxruntime_does_step_by_step(model, visible, windows, recwarn):
    """None of these is causal either, so a step may not be cut into blocks."""
    exact = onnxruntime.InferenceSession(model.SerializeToString())
    session, past = Session(model, "reference", capacity=8, block=2), X[:1, :0]
    assert any("compiled again" in str(w.message) for w in recwarn) != windows
    kind = np.int64 if "int64" in exact.get_inputs()[1].type else np.float32
    for start, end in ((0, 3), (3, 4), (4, 5)):
        x, mask = X[:1, start:end] / 2, np.full((1, end), visible, kind)
        inputs = {"x": x, "mask": mask, "positions": np.arange(start, end)[None], "past": past}
        expected, past = exact.run(None, inputs)
        assert_close(session.predict([x])[0], expected)


def test_a_mask_whose_meaning_is_unknown_is_not_guessed():
    with pytest.warns(UserWarning, match="compiled again"):
        session = Session(attention(HIDES_WITH_0, MEAN), "reference")
    with pytest.raises(InputError, match="no usual value of 'mask' hides a token"):
        session.predict([X[:1, :1]])
    (y,) = session.predict({"x": X[:1, :1], "mask": [[1]]})
    assert_close(y, 2 * X[:1, :1])


def test_an_export_of_fixed_shapes_that_reads_its_padding_is_refused():
    with pytest.raises(InputError, match="change with cache that its mask should hide"):
        Session(attention(HIDES_WITH_0, FIRST_TOKEN, past=7), "reference")


TABLE = "table = Constant<value=float[12,1] {0,0,0,0,0,0,0,0,0,0,0,0}>() "
BY_POSITION = TABLE + "row = Gather(table, positions) y = Add(mixed, row)"
BY_LENGTH = """n = Shape<start=1, end=2>(present) zeros = Slice(table, first, n)
    flat = Transpose(zeros) h = Sub(one, m) b = Mul(h, far) bias = Add(b, flat)"""


@pytest.mark.parametrize(
    ("model", "capacity", "message"),
    [
        (attention(HIDES_WITH_0), 10**9, "past this model's limit of 65536 tokens"),
        (attention(HIDES_WITH_0, BY_POSITION), 13, "cannot take a capacity of 13"),
        (attention(TABLE + BY_LENGTH), 13, "of 13"),
    ],
    ids=["huge", "gathered", "sliced"],
)
def test_a_capacity_that_cannot_be_filled_is_refused_at_once(model, capacity, message):
    assert Session(model, "reference", capacity=12).capacity == 12
    with pytest.raises(InputError, match=message):
        Session(model, "reference", capacity=capacity)


def test_a_model_without_a_cache_is_refused():
    with pytest.raises(InputError, match="Model runs any other"):
        Session(parse("(float[1,3] x) => (float[1,3] y) {y = Relu(x)}"), "reference")
