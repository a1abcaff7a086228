"""Lets SmolLM2 answer a prompt, with every layer and the output head in the RTL.

    pip install '.[examples]'
    python examples/smollm2.py "What is the capital of France?" [--weights fp16|int8|4bit]

The model is `HuggingFaceTB/SmolLM2-135M-Instruct` (Apache-2.0) from the Hugging Face hub. The host
looks up embeddings and the angles of positions, and picks the likeliest token.

Nothing needs scaling, but only just: for the first token, layer 11 sums up to 25,937 where the
accumulator ends at 32,768, from inputs of up to 3,164 where INT8 weights allow 4,096. `--check`
compares every layer with FP32, and would name one that overflows.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence

import ml_dtypes  # noqa: F401  (teaches NumPy the file's bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from anesim.hdl.config import PROFILES
from anesim.hdl.errors import InputError
from anesim.sim import Report, Session
from anesim.sim.check import check_model
from anesim.toolchain.llama import FORMS, PARTS, SMOLLM2, Llama, compress, part_of

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END_OF_TURN = 2
MAX_TOKENS = 8192


def load(form: str) -> Llama:
    path, weights = hf_hub_download(REPOSITORY, "model.safetensors"), {}
    for name, _ in SMOLLM2.shapes():
        stored = "embed_tokens" if name == "lm_head" else name  # the two are tied
        with safe_open(path, "numpy") as file:  # anew each time, or all of it would stay in memory
            weights[name] = compress(name, file.get_tensor(f"model.{stored}.weight"), form)
    return Llama(SMOLLM2, weights)


def generate(session: Session, prompt: Sequence[int], count: int) -> Iterator[tuple[int, Report]]:
    """Each token of the greedy answer, with the report of the step that chose it."""
    tokens = prompt
    for _ in range(count):
        run = session.run([tokens])
        tokens = [int(run.outputs["logits"][0, -1].argmax())]
        yield tokens[0], run.report
        if tokens == [END_OF_TURN]:
            break


def summarise(reports: Sequence[Report]) -> None:
    cycles: Counter[str] = Counter()
    for task in (task for report in reports for task in report.tasks):
        cycles[part_of(task.layer or "")] += task.cycles or 0
    if not cycles.total():
        return
    seconds = np.mean([(r.device_seconds or 0) + r.host_dispatch_seconds for r in reports])
    print(
        f"predicted: {1 / seconds:.1f} tokens/s, at {cycles.total() // len(reports):,} cycles and "
        f"one dispatch a token, under the {reports[0].profile} profile"
    )
    print(", ".join(f"{part} {cycles[part] / cycles.total():.1%}" for part in PARTS))


def check(model: Llama, prompt: Sequence[int], engine: str) -> None:
    """What `anesim run --check` would say of the prompt."""
    inputs = [[prompt], np.ones((1, len(prompt)), int), [range(len(prompt))]]
    inputs += [np.zeros((1, SMOLLM2.kv_heads, 0, SMOLLM2.head_width))] * (2 * SMOLLM2.layers)
    findings = check_model(model, inputs, engine=engine).findings
    print("\n".join(map(str, findings)) or "no layer is at fault")


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--weights", choices=FORMS, default="fp16")
    parser.add_argument("--tokens", type=int, default=16, help="the most to write (default: 16)")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--profile", choices=PROFILES, default="m1")
    parser.add_argument("--check", action="store_true", help="compare each layer with FP32 instead")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt = tokenizer.encode(CHAT.format(arguments.prompt)).ids
    if not 0 < arguments.tokens <= MAX_TOKENS - len(prompt):
        parser.error(f"--tokens must be positive, and with the prompt's at most {MAX_TOKENS}")
    model = load(arguments.weights)
    if arguments.check:
        return check(model, prompt, arguments.engine)

    capacity = 32 * -(-(len(prompt) + arguments.tokens) // 32)
    answer, shown, reports = [], "", []
    with Session(
        model, arguments.engine, PROFILES[arguments.profile], capacity=capacity
    ) as session:
        for token, report in generate(session, prompt, arguments.tokens):
            answer.append(token)
            reports.append(report)
            text = tokenizer.decode(answer).rstrip("\ufffd")  # a character may take several tokens
            print(text[len(shown) :], end="", flush=True)
            shown = text
    print()
    summarise(reports[1:])  # the first step is the prompt's


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
