"""Whole networks in onnxruntime's own operators and in Core ML's forms, run on the RTL.

Each prints its cosine with onnxruntime or PyTorch, and the share of its MACs that the chip does.
"""

import coremltools as ct
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn

from anesim.sim import Model
from anesim.toolchain.frontends import open_model
from tools.networks.coreml_export import export
from tools.networks.shares import share_on_chip
from tools.networks.test_pretrained import MINILM, image_model, lowest_cosine, photographs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of PyTorch's exporters


def run(path, inputs):
    """The outputs, and the chip's share of the MACs."""
    with Model(path, "native") as model:
        result = model.run(inputs)
    report, share = result.report, share_on_chip(path, inputs, result.report)
    print(f"\n{path.name}: {report.cycles:,} cycles in {report.jobs} jobs,", end=" ")
    print(f"{share:.1%} of the MACs,", end=" ")
    return list(result.outputs.values()), share


def agrees(ours, theirs):
    print(f"cosine {lowest_cosine(ours, theirs):.5f}", end=" ")
    return lowest_cosine(ours, theirs) >= 0.99


@pytest.mark.parametrize("form", ["optimised", "4-bit"])
def test_minilm_in_onnxruntimes_operators(form, tmp_path):
    sentence = "Sixteen cores add their products in fixed point."
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    inputs = dict(tokenizer(sentence, padding="max_length", max_length=16, return_tensors="np"))
    inputs.setdefault("token_type_ids", np.zeros_like(inputs["input_ids"]))
    original, path = hf_hub_download(MINILM, "onnx/model.onnx"), tmp_path / f"minilm-{form}.onnx"
    if form == "optimised":
        model = optimize_model(original, "bert", 12, 384, opt_level=0).model
        expected = {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    else:
        (quantiser := MatMulNBitsQuantizer(onnx.load(original), block_size=32)).process()
        model, expected = quantiser.model.model, {"MatMulNBits"}
    assert expected <= {node.op_type for node in model.graph.node}
    onnx.save(model, path)
    (exact,) = onnxruntime.InferenceSession(path).run(None, inputs)
    ((states,), share), real = run(path, inputs), inputs["attention_mask"] == 1
    assert agrees(states[real], exact[real]) and share == 1


class Tagger(nn.Module):
    """A convolution, a recurrent layer and a dense one, as in a recogniser of text or speech."""

    def __init__(self, recurrent):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(40, 64, 5, padding=2), nn.ReLU())
        self.recurrent, self.back = recurrent, nn.LazyLinear(30)

    def forward(self, x):
        return self.back(self.recurrent(self.front(x).permute(2, 0, 1))[0])


@pytest.mark.parametrize("name", ["lstm.mlpackage", "lstm.mlmodel", "gru.mlpackage"])
def test_a_recurrent_model_from_core_ml(name, tmp_path):
    """The weights are random. coremltools writes a GRU as a loop, which is unrolled on the chip."""
    torch.manual_seed(0)
    is_lstm, x = name.startswith("lstm"), torch.randn(1, 40, 20)
    model = Tagger(nn.LSTM(64, 48, 2, bidirectional=True) if is_lstm else nn.GRU(64, 48))
    with torch.no_grad():
        exact = model(x).numpy()
    target = "iOS14" if name.endswith("mlmodel") else "iOS18"
    path = export(model, {"x": x}, tmp_path / name, target=target)
    (y,), share = run(path, {"x": x.numpy()})
    assert agrees(y, exact) and (0 < share < 1 if is_lstm else share == 1)


def test_a_legacy_classifier_of_images(tmp_path):
    """`microsoft/resnet-50` on a picture of 112 × 112, with its scaling in the file."""
    model, path = image_model("resnet50"), tmp_path / "resnet50.mlmodel"
    planes = (photographs("chelsea")[..., ::2, ::2] * 57 + 115).round().clip(0, 255)
    labels = [f"{at}: {label}" for at, label in sorted(model.model.config.id2label.items())]
    options = {
        "inputs": [ct.ImageType("image", planes.shape, 1 / 57, [-115 / 57] * 3)],
        "classifier_config": ct.ClassifierConfig(labels),
    }
    export(model, {"image": planes}, path, target="iOS14", **options)
    with torch.no_grad():
        exact = model((planes - 115) / 57).numpy()
    (scores,), share = run(path, {"image": planes[0].permute(1, 2, 0).numpy().astype(np.uint8)})
    assert agrees(scores, exact) and share == 1
    assert open_model(path).labels[scores.argmax()] == labels[exact.argmax()]
