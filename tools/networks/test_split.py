"""Whole networks that the chip and the host share, run on the RTL.

DETR (`facebook/detr-resnet-50`), Piper (`rhasspy/piper-voices`) and Kokoro
(`onnx-community/Kokoro-82M-v1.0-ONNX`) come from the Hugging Face hub.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

from anesim.cli.main import main
from tools.networks.test_formats import Tagger, agrees, run
from tools.networks.test_pretrained import photographs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of PyTorch's exporters


class Detector(nn.Module):
    """DETR, and then the ten likeliest pairs of a box and a class, as far as they pass a half."""

    def __init__(self):
        super().__init__()
        self.model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(self, image):
        found = self.model(image)
        chances = found.logits[0].softmax(-1)[:, :-1]
        scores, pairs = chances.flatten().topk(10)
        centres, sizes = found.pred_boxes[0, pairs // chances.shape[1]].split(2, -1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1) * image.shape[-1]
        kept = scores > 0.5
        return boxes[kept], scores[kept], (pairs % chances.shape[1])[kept]


def test_detr_with_its_post_processing(tmp_path):
    image, path = photographs("chelsea"), tmp_path / "detr.onnx"
    torch.onnx.export(Detector().eval(), (image,), path, input_names=["image"], dynamo=False)
    inputs = {"image": image.numpy()}
    exact_boxes, exact_scores, exact_labels = onnxruntime.InferenceSession(path).run(None, inputs)
    (boxes, scores, labels), share = run(path, inputs)
    assert labels.tolist() == exact_labels.tolist() != []
    assert agrees(boxes, exact_boxes) and abs(scores - exact_scores).max() < 0.05
    assert share == 1


def test_piper_without_noise():
    """The length of the speech depends on the data, so the host runs the vocoder."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path, settings = (
        Path(hf_hub_download("rhasspy/piper-voices", name + e)) for e in ("", ".json")
    )
    numbers = json.loads(settings.read_bytes())["phoneme_id_map"]
    ids = [number for sound in "_".join("^həlˈoʊ$") for number in numbers[sound]]
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.float32([0, 1, 0]),
    }
    (exact,) = onnxruntime.InferenceSession(path).run(None, inputs)
    (speech,), share = run(path, inputs)
    assert speech.shape == exact.shape and agrees(speech, exact) and 0 < share < 1


def test_a_recurrent_model_from_onnx(tmp_path):
    torch.manual_seed(0)
    model, x = Tagger(nn.LSTM(64, 48, 2, bidirectional=True)), torch.randn(1, 40, 20)
    with torch.no_grad():
        exact = model(x).numpy()
    torch.onnx.export(model, (x,), path := tmp_path / "lstm.onnx", input_names=["x"], dynamo=False)
    (y,), share = run(path, {"x": x.numpy()})
    assert agrees(y, exact) and 0 < share < 1


def test_inspect_places_every_node_of_kokoro(tmp_path):
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    assert main(["inspect", path, "--report", str(tmp_path / "report.json")]) == 0
    report = json.loads((tmp_path / "report.json").read_bytes())
    places = {row["layer"]: row for row in report["placement"]}
    assert not report["blockers"] and all(r["on"] == "chip" or r["why"] for r in places.values())
    assert {node.name for node in onnx.load(path).graph.node} <= places.keys()
