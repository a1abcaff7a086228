"""What `anesim run --check` prints."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..hdl.config import Config
from ..sim.check import check_model
from .display import print_table

__all__ = ["run_check"]


def run_check(
    path: Path,
    inputs: Mapping[str, np.ndarray],
    *,
    shapes: Mapping[str, tuple[int, ...]],
    engine: str,
    config: Config,
) -> None:
    check = check_model(path, inputs, shapes=shapes, engine=engine, config=config)
    if not check.findings:
        worst = max((layer.error for layer in check.layers), default=0)
        print(
            f"check: nothing found in {len(check.layers)} layers; the largest error is {worst:.2%}"
        )
        return
    print("check: each layer against FP32")
    rows = [
        [
            repr(layer.name),
            layer.operators,
            f"{layer.error:.2%}" if layer.error < 100 else f"{layer.error:.2g}",
            *(f"{count:,}" for count in (layer.saturated, layer.vanished, layer.overflowed)),
        ]
        for layer in check.layers
    ]
    print_table(
        ["layer", "operators", "error", "saturated", "vanished", "infinite"], rows, labels=2
    )
    for index, finding in enumerate(check.findings):
        print("also in" if index else "first in", finding)
