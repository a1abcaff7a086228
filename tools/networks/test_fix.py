"""`anesim fix` on the encoder of `google/flan-t5-small`, whose residual stream outgrows FP16."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from anesim.sim import Model
from anesim.sim.fix import fix_model

NAME = "google/flan-t5-small"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of PyTorch's exporters


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.T5EncoderModel.from_pretrained(NAME)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def test_the_fixed_encoder_is_within_one_percent_and_equals_the_original(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    sample, other = (
        dict(tokenizer(text, return_tensors="np"))
        for text in ("Translate to German: the engine adds its products.", "Why is the sky blue?")
    )
    original, fixed = tmp_path / "t5.onnx", tmp_path / "fixed.onnx"
    axes = {name: {1: "tokens"} for name in sample}
    tensors = tuple(map(torch.from_numpy, sample.values()))
    ports = {"input_names": list(sample), "dynamic_axes": axes}
    torch.onnx.export(Encoder().eval(), tensors, original, dynamo=False, **ports)

    print(fix := fix_model(original, sample, fixed))
    assert fix.error_before > 0.05
    sessions = [onnxruntime.InferenceSession(path) for path in (original, fixed)]
    for inputs, engine in ((sample, "native"), (other, "reference")):
        (wanted,), (same,) = (session.run(None, inputs) for session in sessions)
        with Model(fixed, engine) as model:
            (got,) = model.predict(inputs)
        print(f"{engine} {error(got, wanted):.2%}, onnxruntime {error(same, wanted):.1e}")
        assert error(same, wanted) < 1e-5 and error(got, wanted) < 0.01
