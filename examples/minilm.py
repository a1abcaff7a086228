"""Embeds a sentence with the MiniLM transformer, as published, in the RTL.

    pip install '.[examples]'
    python examples/minilm.py ["A sentence."] [--engine native]

The model is `Xenova/all-MiniLM-L6-v2` (sentence-transformers, Apache-2.0) from the Hugging Face
hub. The host looks the embeddings up; all arithmetic happens on the chip.
"""

import argparse

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from anesim.sim import Model

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 32
SENTENCE = "Sixteen cores add their products in fixed point, one coefficient at a time."


def model_path() -> str:
    return hf_hub_download(REPOSITORY, "onnx/model.onnx")


def tokenize(sentence: str) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)
    tokens = tokenizer.encode(sentence)
    return {
        "input_ids": np.array([tokens.ids], np.int64),
        "attention_mask": np.array([tokens.attention_mask], np.int64),
        "token_type_ids": np.array([tokens.type_ids], np.int64),
    }


def token_cosines(states: np.ndarray, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """For each token that is not padding, the cosine of its state with onnxruntime's."""
    (exact,) = onnxruntime.InferenceSession(model_path()).run(None, inputs)
    a, b = (array[inputs["attention_mask"] == 1] for array in (states, exact))
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentence", nargs="?", default=SENTENCE)
    parser.add_argument("--engine", default="auto")
    arguments = parser.parse_args()

    inputs = tokenize(arguments.sentence)
    with Model(model_path(), arguments.engine) as model:
        run = model.run(inputs)
    report, cosines = run.report, token_cosines(run.outputs["last_hidden_state"], inputs)
    print(f"{len(cosines)} tokens, padded to {TOKENS}, in {len(report.tasks)} tasks")
    if report.cycles:
        print(
            f"{report.cycles:,} cycles on {model.engine}, simulated in {report.sim_seconds:.1f} s"
        )
    print(f"lowest cosine of a token with onnxruntime: {cosines.min():.6f}")


if __name__ == "__main__":
    main()
