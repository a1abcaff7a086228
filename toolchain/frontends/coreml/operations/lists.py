"""Lists of tensors, which loops from TensorFlow fill. Their indices must be known, as they are
once a loop is unrolled.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....network import Builder, Value
from ....network.operators import require
from .registry import listed, operation

__all__: list[str] = []


@dataclass(frozen=True)
class _List:
    length: int
    items: dict[int, Value] = field(default_factory=dict)

    def written(self, items: dict[int, Value]) -> "_List":
        require(min(items) >= 0, "an index is negative")
        return _List(max(self.length, max(items) + 1), self.items | items)


@operation("make_list")
def _make(b: Builder, *, init_length: int = 1, **description: Any) -> _List:
    return _List(init_length)


@operation("list_length")
def _length(b: Builder, ls: _List) -> Value:
    return b.constant(np.int32(ls.length))


@operation("list_write")
def _write(b: Builder, ls: _List, value: Value, *, index: int) -> _List:
    return ls.written({index: value})


@operation("list_scatter")
def _scatter(b: Builder, ls: _List, value: Value, *, indices: list[int]) -> _List:
    return ls.written({index: b.gather(value, at, 0) for at, index in enumerate(listed(indices))})


@operation("list_read")
def _read(b: Builder, ls: _List, *, index: int) -> Value:
    require(index in ls.items, f"nothing was written at {index}")
    return ls.items[index]


@operation("list_gather")
def _gather(b: Builder, ls: _List, *, indices: list[int]) -> Value:
    items = [_read(b, ls, index=index) for index in listed(indices)]
    return b.concat([b.reshape(item, (1, *item.shape)) for item in items], 0)
