"""Settles the shape of each input, from the file, `--shape` and the arrays at hand."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...hdl.errors import InputError

__all__ = [
    "Arrays",
    "Declared",
    "Shapes",
    "Size",
    "as_arrays",
    "by_name",
    "input_shapes",
    "squeezed",
]

Shapes = Mapping[str, Sequence[int] | int]
Arrays = Mapping[str, Any] | Sequence[Any]
Size = int | str | None  # fixed, a symbol, or open
Declared = Mapping[str, Sequence[Size] | None]  # None if even the number of axes is open


def as_arrays(inputs: Arrays) -> list[np.ndarray] | dict[str, np.ndarray]:
    """The same list or mapping, with an array for each value."""
    if isinstance(inputs, Mapping):
        return {name: _as_array(repr(name), values) for name, values in inputs.items()}
    if not isinstance(inputs, list | tuple):
        raise InputError(f"inputs are a list or a dict of arrays, not {type(inputs).__name__}")
    return [_as_array(str(index), values) for index, values in enumerate(inputs)]


def _as_array(label: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"input {label} is ragged: its rows differ in length") from None


def squeezed(shape: Iterable[int]) -> list[int]:
    return [size for size in shape if size != 1]


def by_name(
    arrays: Arrays, names: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Arrays without names bind in the order of `names`. The `optional` inputs go by name only."""
    arrays = as_arrays(arrays)
    if isinstance(arrays, list):
        if len(arrays) > len(names):
            raise InputError(f"{len(arrays)} arrays for the inputs {list(names)}")
        arrays = dict(zip(names, arrays, strict=False))
    for name in arrays.keys() - {*names, *optional}:
        raise InputError(f"there is no input {name!r}; the inputs are {list(names)}")
    return arrays


def input_shapes(
    declared: Declared, shapes: Shapes, arrays: Mapping[str, np.ndarray]
) -> dict[str, tuple[int, ...]]:
    """`shapes` may name inputs, or symbolic dimensions.

    A symbol fills in the inputs of which nothing is known. Exporters reuse one for axes of
    different sizes, so the others must agree with it only on the first axis, which is the batch.
    """
    symbols = {size for sizes in declared.values() for size in sizes or () if isinstance(size, str)}
    given = {name: _with_unit_axes(array.shape, declared[name]) for name, array in arrays.items()}
    bound: dict[str, int] = {}
    for name, dimensions in shapes.items():
        shape = tuple(np.atleast_1d(dimensions).tolist())
        if name in declared:
            given[name] = shape
        elif name in symbols and len(shape) == 1:
            bound[name] = shape[0]
        else:
            raise InputError(f"a shape is given for {name!r}, but the inputs are {list(declared)}")

    for name, shape in given.items():
        if (wanted := declared[name]) is None:
            continue
        for size, actual in zip(wanted, shape, strict=False):
            if isinstance(size, str):
                bound.setdefault(size, actual)
        sizes = [
            _resolve(size, bound) if axis == 0 or size in shapes else size
            for axis, size in enumerate(wanted)
        ]
        if len(sizes) != len(shape) or any(
            isinstance(size, int) and size != n for size, n in zip(sizes, shape, strict=True)
        ):
            raise InputError(f"input {name!r} must have shape {_show(sizes)}, not {_show(shape)}")

    for name, wanted in declared.items():
        sizes = [_resolve(size, bound) for size in wanted or ()]
        known = tuple(size for size in sizes if isinstance(size, int))
        if name not in given and (wanted is None or len(known) < len(sizes)):
            raise InputError(
                f"input {name!r} has the open shape {'?' if wanted is None else _show(sizes)}; "
                f"settle it with --shape {name}=DIMS"
            )
        given.setdefault(name, known)
    return given


def _with_unit_axes(shape: tuple[int, ...], wanted: Sequence[Size] | None) -> tuple[int, ...]:
    """An array may lack or add axes of size 1, unless a symbolic dimension makes that ambiguous."""
    fixed = tuple(size for size in wanted or () if isinstance(size, int))
    same = squeezed(shape) == squeezed(fixed)
    return fixed if wanted and len(fixed) == len(wanted) and same else shape


def _resolve(size: Size, bound: Mapping[str, int]) -> Size:
    return bound.get(size, size) if isinstance(size, str) else size


def _show(sizes: Sequence[Size]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"
