"""The inputs and outputs of an `.ane` file, whose header counts them but does not name their BARs.

The descriptors do: outputs are the BARs that tasks write, and inputs the others, each in rising
order. Some converters file a tensor's shape and size under its own BAR. anecc files them by
position, outputs first, even where a newer compiler has numbered the BARs otherwise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...hdl.errors import InputError
from ..analysis.traffic import Access, traffic
from ..formats.descriptor import Descriptor
from ..formats.tensor import BAR_COUNT, Tensor

__all__ = ["FIRST_TENSOR_BAR", "Entry", "Ports", "find_ports"]

FIRST_TENSOR_BAR = 4


class Entry(NamedTuple):
    """What the header holds for one BAR."""

    size: int
    shape: tuple[int, ...]
    plane: int
    row: int


class Ports(NamedTuple):
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    buffer_bytes: dict[int, int]


def find_ports(
    entries: Sequence[Entry], inputs: int, outputs: int, tasks: Sequence[Descriptor]
) -> Ports:
    if FIRST_TENSOR_BAR + outputs + inputs > BAR_COUNT:
        raise InputError(f"{inputs} inputs and {outputs} outputs do not fit in {BAR_COUNT} BARs")
    read, written = traffic(tasks)
    candidates = range(FIRST_TENSOR_BAR, BAR_COUNT)
    positional = list(candidates[: outputs + inputs])
    results = [bar for bar in candidates if bar in written]
    sources = [bar for bar in candidates if bar in read and bar not in written]
    idle = [bar for bar in candidates if bar not in read and bar not in written]
    idle.sort(key=lambda bar: not entries[bar].size)
    bars = results + sorted(sources + idle[: max(inputs - len(sources), 0)])
    if (len(results), len(bars)) != (outputs, outputs + inputs):
        bars = positional  # the tasks contradict the header, and a run will say so

    accesses = [written.get(bar) or read.get(bar) or [] for bar in bars]
    by_position, by_bar = ([entries[index] for index in order] for order in (positional, bars))
    chosen = min(by_position, by_bar, key=lambda filed: sum(map(_misfit, filed, accesses)))
    names = [f"output{i}" for i in range(outputs)] + [f"input{i}" for i in range(inputs)]
    tensors = tuple(map(_tensor, names, bars, chosen, accesses))
    sizes = {bar: entries[bar].size for bar in candidates} | {
        bar: entry.size for bar, entry in zip(bars, chosen, strict=True)
    }
    return Ports(
        tensors[outputs:], tensors[:outputs], {b: size for b, size in sizes.items() if size}
    )


def _dtype(accesses: list[Access]) -> str:
    types = {access.dtype for access in accesses if access.dtype}
    return types.pop() if len(types) == 1 else "float16"


def _misfit(entry: Entry, accesses: list[Access]) -> int:
    """By how many bytes the entry's tensor ends elsewhere than the accesses."""
    images, channels, height, width = entry.shape
    end = (images * channels - 1) * entry.plane + (height - 1) * entry.row
    end += width * np.dtype(_dtype(accesses)).itemsize
    return abs(end - max((access.end for access in accesses), default=end))


def _tensor(name: str, bar: int, entry: Entry, accesses: list[Access]) -> Tensor:
    dtype = _dtype(accesses)
    strides = entry.shape[1] * entry.plane, entry.plane, entry.row, np.dtype(dtype).itemsize
    return Tensor(name, bar, entry.shape, strides, dtype)
