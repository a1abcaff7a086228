"""Whole networks, exported from PyTorch to both formats and run on the RTL.

ResNet-50 (`microsoft/resnet-50`), DINOv2 (`facebook/dinov2-small`) and MiniLM
(`Xenova/all-MiniLM-L6-v2`) come from the Hugging Face hub. MobileNetV2 has random weights.
"""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

from anesim.sim import Model
from tools.networks.coreml_export import export

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))
MINILM = "Xenova/all-MiniLM-L6-v2"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of PyTorch's exporters


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


class DecodingStep(FirstOutput):
    """Three new tokens behind a cache, which is an input and an output."""

    def forward(self, tokens, mask, positions, keys, values):
        past = transformers.DynamicCache()
        past.update(keys, values, 0)
        logits = self.model(tokens, mask, positions, past).logits
        return logits, past.layers[0].keys, past.layers[0].values


def photographs(*names):
    return torch.from_numpy(np.concatenate([EXAMPLE["photograph"](name) for name in names]))


def mobilenet():
    """Its batch norms learn their statistics from photographs, which keeps the layers in range."""
    model = transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000)
    )
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.bias.data.fill_(1)  # at 0, a random network magnifies each rounding error
    with torch.no_grad():
        model.train()(photographs(*EXAMPLE["PHOTOGRAPHS"]))
    return model


def dinov2():
    """With its position table cut to 224 × 224 beforehand, as Core ML has no bicubic resize."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    embeddings = model.embeddings
    table = embeddings.interpolate_pos_encoding(torch.zeros(1, 257, 384), 224, 224).detach()
    embeddings.interpolate_pos_encoding = lambda *_: table
    return model


IMAGE_MODELS = {
    "resnet50": lambda: transformers.ResNetForImageClassification.from_pretrained(
        "microsoft/resnet-50"
    ),
    "dinov2": dinov2,
    "mobilenet_v2": mobilenet,
}


@cache
def image_model(name):
    torch.manual_seed(0)
    return FirstOutput(IMAGE_MODELS[name]()).eval()


def lowest_cosine(a, b):
    """Of the mean-centred rows: logits, or the state of each token."""
    a, b = (x - x.mean(axis=-1, keepdims=True) for x in (a.astype(float), b))
    return ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


def in_onnxruntime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit sums may saturate
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return session.run(
        None, inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=True))
    )


def on_the_rtl(path, inputs, agreement=0.01):
    """The verdict's error must be the one against onnxruntime, to within `agreement` of it."""
    with Model(path, "native") as model:
        run = model.run(inputs)
    print(f"\n{path.name}: {run.report.cycles:,} cycles", end=" ")
    if path.suffix == ".onnx":
        pairs = zip(run.outputs.values(), in_onnxruntime(path, inputs), strict=True)
        error = max(np.linalg.norm(got - exact) / np.linalg.norm(exact) for got, exact in pairs)
        print(f"error {run.report.error:.3%}, against onnxruntime {error:.3%}", end=" ")
        assert run.report.error == pytest.approx(error, rel=agreement)
    return list(run.outputs.values())


@pytest.mark.parametrize("suffix", [".onnx", ".mlpackage"])
@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_an_image_model(name, suffix, tmp_path):
    model, image, path = image_model(name), photographs("chelsea"), tmp_path / f"{name}{suffix}"
    if suffix == ".onnx":
        torch.onnx.export(model, (image,), path, input_names=["image"], dynamo=False)
    else:
        export(model, {"image": image}, path)
    with torch.no_grad():
        exact = model(image).numpy()
    (y,) = on_the_rtl(path, [image.numpy()])
    print(f"cosine {lowest_cosine(y, exact):.5f}")
    assert lowest_cosine(y, exact) >= 0.99
    assert name != "resnet50" or y.argmax() == exact.argmax()


def test_quantised_minilm():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    sentence = "Sixteen cores add their products in fixed point, one coefficient at a time."
    inputs = dict(tokenizer(sentence, padding="max_length", max_length=32, return_tensors="np"))
    inputs.setdefault("token_type_ids", np.zeros_like(inputs["input_ids"]))
    path = Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    # Its grids magnify any last bit: onnxruntime differs from itself by 11% when it optimises.
    (states,), real = on_the_rtl(path, inputs, agreement=0.3), inputs["attention_mask"] == 1
    (exact,) = in_onnxruntime(path, inputs)
    cosine = lowest_cosine(states[real].mean(axis=0), exact[real].mean(axis=0))
    print(f"cosine of the sentence {cosine:.5f}")
    assert cosine >= 0.99


def llama():
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.1)
    tokens, mask = torch.tensor([[5, 6, 7]]), (torch.arange(11)[None] > 1).long()
    inputs = tokens, mask, tokens + 3000, *torch.randn(2, 1, 2, 8, 16)
    return DecodingStep(transformers.LlamaForCausalLM(config)), inputs


def whisper():
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50}
    model = transformers.WhisperModel(transformers.WhisperConfig(**sizes))
    return FirstOutput(model.encoder), (torch.randn(1, 80, 100),)


def swin():
    sizes = {"image_size": 32, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2]}
    model = transformers.SwinModel(transformers.SwinConfig(**sizes, window_size=4))
    return FirstOutput(model), (torch.randn(1, 3, 32, 32),)


@pytest.mark.parametrize(
    ("build", "dynamo"),
    # PyTorch's newer exporter fails on Swin.
    [(llama, False), (llama, True), (whisper, False), (whisper, True), (swin, False)],
)
def test_a_narrow_model_from_either_exporter(build, dynamo, tmp_path):
    opset = 23 if dynamo else 17
    torch.manual_seed(0)
    (model, inputs), path = build(), tmp_path / f"{build.__name__}.onnx"
    torch.onnx.export(model.eval(), inputs, path, dynamo=dynamo, opset_version=opset, verbose=False)
    with torch.no_grad():
        exact = model(*inputs)
    outputs = on_the_rtl(path, [x.numpy() for x in inputs])
    for got, wanted in zip(outputs, exact if isinstance(exact, tuple) else [exact], strict=True):
        np.testing.assert_allclose(got, wanted, 0, 0.02 * float(wanted.abs().max()))
