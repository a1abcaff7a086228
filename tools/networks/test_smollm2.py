"""SmolLM2-135M and an export of 30 layers on the RTL, against `transformers` in FP32."""

import functools
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from anesim.hdl.config import PROFILES
from anesim.sim import Session
from anesim.toolchain.llama import FORMS, SMOLLM2, part_of
from anesim.toolchain.network import Weights

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "smollm2.py"))
M1 = PROFILES["m1"]
STEPS = 8


def in_fp32(llama):
    """The published model, with the matrices rounded as those of `llama` are."""
    model = transformers.LlamaForCausalLM.from_pretrained(EXAMPLE["REPOSITORY"], dtype="float32")
    for name, weights in llama.tensors.items():
        if isinstance(weights, Weights):
            module = model.lm_head if name == "lm_head" else model.model.get_submodule(name)
            module.weight = torch.nn.Parameter(torch.from_numpy(weights.dense()))
    return model.eval()


def cosine(a, b):
    a, b = (np.ravel(x).astype(float) for x in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("form", FORMS)
def test_each_steps_logits_are_those_of_fp32(form):
    llama = EXAMPLE["load"](form)
    exact, tokenizer = (
        in_fp32(llama),
        transformers.AutoTokenizer.from_pretrained(EXAMPLE["REPOSITORY"]),
    )
    text = tokenizer.encode(EXAMPLE["CHAT"].format("Why is the sky blue?"))
    with Session(llama, "auto", M1, capacity=32) as session, torch.no_grad():
        for _ in range(STEPS):
            logits = session.predict([text[session.length :]])[0][0, -1]
            expected = exact(torch.tensor([text])).logits[0, -1].numpy()
            second, best = np.sort(expected)[-2:]
            print(f"{form}: {tokenizer.decode(logits.argmax())!r} {cosine(logits, expected):.6f}")
            assert cosine(logits, expected) >= 0.999
            assert logits.argmax() == expected.argmax() or best - second < 0.1
            text.append(int(expected.argmax()))


@functools.cache
def step_behind_128_tokens(form):
    llama, shape = EXAMPLE["load"](form), (1, SMOLLM2.kv_heads, 128, SMOLLM2.head_width)
    cache = np.random.default_rng(0).standard_normal(shape)
    with Session(llama, "auto", M1, capacity=160) as session:
        session.reset({port.name: cache for port in llama.inputs[3:]})
        return session.run([[1]]).report


def test_a_step_takes_little_more_than_its_weights_alone():
    """Those are taken at the best rate that a layer reaches, which is the output head's."""
    report = step_behind_128_tokens("fp16")
    head = report.by_layer()["lm_head"]
    weights = sum(np.prod(shape) for name, shape in SMOLLM2.shapes() if part_of(name) == "weights")
    alone = head.cycles * weights / (SMOLLM2.vocabulary * SMOLLM2.width)
    print(f"{report.cycles:,} cycles, {report.cycles / alone:.3f} times the weights'")
    assert report.cycles <= 1.2 * alone


def test_int8_is_much_faster():
    fp16, int8 = (step_behind_128_tokens(form).cycles for form in ("fp16", "int8"))
    print(f"{int8:,} cycles, {fp16 / int8:.3f} times as fast")
    assert fp16 >= 1.6 * int8


class WithCacheAsPorts(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *pasts):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(pasts[::2], pasts[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.model(ids, mask, positions, cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_an_export_of_30_layers_runs_by_command_and_in_a_session(tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 30}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    model = transformers.LlamaForCausalLM(config).eval()
    inputs = {
        "input_ids": torch.tensor([[7, 8]]),
        "attention_mask": torch.ones(1, 7, dtype=torch.int64),
        "position_ids": torch.tensor([[5, 6]]),
    }
    axes = {name: {1: "all" if "mask" in name else "new"} for name in inputs}
    for name in (f"past.{index}" for index in range(60)):
        inputs[name], axes[name] = torch.randn(1, 1, 5, 32), {2: "past"}
    path, module, arguments = tmp_path / "llama.onnx", WithCacheAsPorts(model), (*inputs.values(),)
    torch.onnx.export(
        module, arguments, path, input_names=[*inputs], dynamic_axes=axes, dynamo=False
    )

    np.savez(tmp_path / "in.npz", **inputs)
    command = [sys.executable, "-m", "anesim.cli", "run", path, "-i", "in.npz", "-o", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with torch.no_grad():
        for ours, exact in zip(
            np.load(tmp_path / "out.npz").values(), module(*arguments), strict=True
        ):
            assert cosine(ours, exact.numpy()) > 0.999
        expected = model(torch.arange(7)[None]).logits.numpy()
    with Session(path, capacity=8, block=4) as session:
        steps = [session.predict([tokens])[0] for tokens in (range(6), [6])]
    assert cosine(np.concatenate(steps, 1), expected) > 0.999
