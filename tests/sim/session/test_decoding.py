"""A narrow Llama, decoded step by step, against one pass of plain NumPy over all its tokens."""

from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import JobTimeout, Session
from anesim.sim.session import programs
from anesim.sim.session.states import StateMemory
from anesim.sim.simulator.engines.store import ByteStore
from anesim.toolchain.llama import FORMS, Dimensions, seeded
from anesim.toolchain.network import Weights

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NARROW = Dimensions(layers=1, width=128, hidden=96, heads=4, kv_heads=2, vocabulary=80)
MODEL = seeded(NARROW)
TOKENS = np.random.default_rng(0).integers(0, NARROW.vocabulary, 16)


def exact_logits(model, tokens):
    size, count = model.dimensions, len(tokens)
    weights = {
        name: w.dense() if isinstance(w, Weights) else w.astype(float)
        for name, w in model.tensors.items()
    }
    half = size.head_width // 2
    turns = np.exp(1j * np.outer(range(count), size.rope_base ** -(np.arange(half) / half)))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(1, keepdims=True) + size.epsilon) * weights[name]

    def heads(x, name, rotated=True):
        x = (x @ weights[name].T).reshape(count, -1, 2 * half).swapaxes(0, 1)
        x = x.repeat(size.heads // len(x), 0)
        pairs = (x[..., :half] + 1j * x[..., half:]) * (turns if rotated else 1)
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = weights["embed_tokens"][tokens]
    for at in (f"layers.{index}." for index in range(size.layers)):
        y = norm(x, at + "input_layernorm")
        q, k, v = (heads(y, f"{at}self_attn.{part}_proj", part != "v") for part in "qkv")
        shares = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(2 * half)))
        mixed = (shares / shares.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + mixed @ weights[at + "self_attn.o_proj"].T
        y = norm(x, at + "post_attention_layernorm")
        gate, up = (y @ weights[f"{at}mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + gate / (1 + np.exp(-gate)) * up @ weights[at + "mlp.down_proj"].T
    return norm(x, "norm") @ weights["lm_head"].T


def decode(session, *counts):
    """The logits of as many further tokens, in steps of these sizes."""
    steps = (session.predict([TOKENS[session.length :][:count]])[0][0] for count in counts)
    return np.concatenate(list(steps))


def assert_close(logits, exact):
    cosines = np.vecdot(logits, exact) / np.linalg.norm(exact, axis=1)
    assert (cosines / np.linalg.norm(logits.astype(float), axis=1)).min() > 0.9999


@pytest.mark.parametrize(
    ("engine", "form"),
    [("reference", "fp16"), *(pytest.param("native", f, marks=pytest.mark.slow) for f in FORMS)],
)
def test_a_prompt_and_single_tokens_give_the_logits_of_one_pass(engine, form):
    model = seeded(replace(NARROW, layers=2), form)
    with Session(model, engine, capacity=16, block=4) as session:
        assert_close(decode(session, 7, 1, 1, 4, 3), exact_logits(model, TOKENS))
        assert (session.length, session.capacity) == (16, 16)


def test_two_programs_serve_every_step_from_one_copy_of_the_weights(monkeypatch):
    compiled, compile_network = [], programs.compile_network

    def spy(*arguments, **options):
        compiled.append(compile_network(*arguments, **options))
        return compiled[-1]

    monkeypatch.setattr(programs, "compile_network", spy)
    session = Session(MODEL, "reference", capacity=16, block=4)
    prompt = session.run([TOKENS[:6]]).report
    decode(session, 1, 1, 3, 1)
    single, block = compiled
    assert [task.index for task in prompt.tasks] == list(range(2 * block.task_count))
    assert prompt.macs == sum(task.macs for task in prompt.tasks)
    assert block.kernel.startswith(single.kernel)
    assert len(block.kernel) < 1.1 * len(single.kernel)


def test_each_step_is_compared_with_fp32(monkeypatch):
    session = Session(MODEL, "reference", capacity=16, block=4)
    for count in 6, 1:
        report = session.run([TOKENS[session.length :][:count]]).report
        assert report.verdict == "done" and 0 < report.error < 0.02
    monkeypatch.setattr(StateMemory, "_distance", lambda *_: 0)  # the window stands still
    session.reset()
    with pytest.warns(UserWarning, match="wrong: the outputs' error against FP32 is"):
        decode(session, 4, 1)


def test_a_full_cache_is_refused_and_loses_nothing():
    session = Session(MODEL, "reference", capacity=4)
    decode(session, 3)
    with pytest.raises(
        InputError, match="cache is full: it holds 3 of 4 tokens, and the step brings 2"
    ):
        decode(session, 2)
    assert_close(decode(session, 1), exact_logits(MODEL, TOKENS[:4])[3:])
    session.reset()
    assert_close(decode(session, 1), exact_logits(MODEL, TOKENS[:1]))


def test_a_cache_carries_over_to_a_session_of_another_capacity():
    small, large = (Session(MODEL, "reference", capacity=capacity) for capacity in (3, 9))
    decode(small, 3)
    assert small.states["past.0.key"].shape == (1, 2, 3, 32)
    large.reset(small.states)
    with pytest.raises(InputError, match=r"axis 1 of 'past\.0\.key' must have size 2, not 1"):
        large.reset({name: state[:, :1] for name, state in small.states.items()})
    assert_close(decode(large, 1), exact_logits(MODEL, TOKENS[:4])[3:])


def test_a_mask_and_positions_of_the_callers_own_are_followed():
    session = Session(MODEL, "reference", capacity=8, block=4)
    padded = {"input_ids": [0, 0, *TOKENS[:3]], "position_ids": [0, 0, 0, 1, 2]}
    (logits,) = session.predict({**padded, "attention_mask": [0, 0, 1, 1, 1]})
    assert_close(logits[0, 2:], exact_logits(MODEL, TOKENS[:3]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "'input_ids' is missing"),
        ([[]], "at least one token"),
        ([[80]], "index 80 is outside"),
        ([[0.5]], "cannot hold 0.5"),
        ([[[[1]]]], "must have shape"),
        ({"input_ids": [1], "attention_mask": [1, 1]}, r"must have shape \(1, 1\), not \(1, 2\)"),
        ({"input_ids": [1], "past.0.key": []}, "keeps 'past.0.key' itself"),
    ],
)
def test_bad_inputs_are_refused(inputs, message):
    session = Session(MODEL, "reference", capacity=2)
    with pytest.raises(InputError, match=message):
        session.predict(inputs)
    assert session.length == 0


@pytest.mark.parametrize("options", [{"capacity": 0}, {"block": 1.5}, {"mask": "typo"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=r"positive number of tokens|no input 'typo'"):
        Session(MODEL, "reference", **options)


@pytest.mark.slow
def test_the_rtl_repeats_a_step_that_timed_out_or_was_interrupted():
    expected = decode(Session(MODEL, "reference", capacity=16, block=4), 1, 6, 1)
    calls = []

    def interrupt_the_second_job(cycles, total):
        if calls and cycles < calls[-1]:
            raise KeyboardInterrupt
        calls.append(cycles)

    with Session(MODEL, "native", capacity=16, block=4) as session:
        first = session.run([TOKENS[:1]])
        with pytest.raises(JobTimeout):
            session.run([TOKENS[9:10]], max_cycles=first.report.cycles * 3 // 4)
        with pytest.raises(KeyboardInterrupt):
            session.run([TOKENS[9:15]], progress=interrupt_the_second_job)
        assert session.length == 1
        assert np.array_equal(decode(session, 6, 1), expected[1:])


@pytest.mark.slow
def test_a_step_uploads_no_weights_and_its_traffic_grows_only_by_the_cache(monkeypatch):
    written, write, reports = [], ByteStore.write, []

    def spy(store, address, data):
        written.append(memoryview(data).nbytes)
        write(store, address, data)

    monkeypatch.setattr(ByteStore, "write", spy)
    for capacity in (32, 288):
        with Session(MODEL, "native", capacity=capacity) as session:
            first = session.run([[1]]).report
            written.clear()
            reports.append(session.run([[2]]).report)
        assert max(written) < first.kernel_bytes / 2
        assert reports[-1].cycles == first.cycles
    small, large = (report.dram_read_bytes + report.dram_write_bytes for report in reports)
    cache = 256 * NARROW.layers * 2 * NARROW.kv_heads * NARROW.head_width * 2
    assert cache <= large - small < 1.25 * cache
