"""What the comparison with FP32 adds to a run on `native`."""

import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .measure import measure

__all__ = ["verdict"]

_EXAMPLES = Path(__file__).parents[2] / "examples"


def _seconds(name: str) -> tuple[float, float]:
    """The CPU time of a run without the comparison, and of the comparison."""
    from anesim.hdl import Config
    from anesim.sim import Model
    from anesim.sim.compiled import Compiled
    from anesim.toolchain.analysis import accuracy
    from anesim.toolchain.frontends import open_model

    example: dict[str, Any] = runpy.run_path(str(_EXAMPLES / f"{name}.py"))
    if name == "minilm":
        source, inputs = open_model(example["model_path"]()), example["tokenize"]("Hello.")
    else:
        source = open_model(example["pretrained"]())
        inputs = {source.inputs[0].name: example["photograph"]("chelsea")}
    program, network, _ = Compiled.of(source, Config(), None, inputs)
    assert network
    with Model(program, "native") as model:
        model.run(inputs)  # which may build the chip
        start = time.process_time()
        outputs = model.run(inputs).outputs
        middle = time.process_time()
        accuracy.measure(network, inputs, outputs)
        return middle - start, time.process_time() - middle


def verdict() -> Iterator[list[str]]:
    yield ["On `native`", "The run alone, CPU s", "The comparison, CPU s", "It adds"]
    for title, name in (("ResNet-18", "resnet18"), ("MiniLM on 32 tokens", "minilm")):
        (run, comparison), _, _ = measure(_seconds, name)
        yield [title, f"{run:.2f}", f"{comparison:.2f}", f"{comparison / run:.1%}"]
