"""From `--set KEY=V1,V2,...` to the configurations of a sweep."""

import math
from collections.abc import Sequence
from itertools import product

from ...hdl.config import Config
from ...hdl.errors import InputError

__all__ = ["MAX_POINTS", "Grid"]

MAX_POINTS = 4096


class Grid:
    """`points` has each combination of the values once. The last of the `keys` changes fastest."""

    def __init__(self, base: Config, settings: Sequence[str]) -> None:
        axes: dict[str, list[str]] = {}
        for text in settings:
            key, equals, values = (part.strip() for part in text.partition("="))
            if not equals:
                raise InputError(f"--set takes KEY=V1,V2,..., such as lanes=8,16, not {text!r}")
            if key in axes:
                raise InputError(f"--set gives {key!r} twice; list its values with commas")
            axes[key] = [f"{key}={value}" for value in values.split(",")]
        if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
            raise InputError(f"the grid has {count} points, and the limit is {MAX_POINTS}")
        self.keys = list(axes)
        self.points = list(dict.fromkeys(map(base.with_settings, product(*axes.values()))))
