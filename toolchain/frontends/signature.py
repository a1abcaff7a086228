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


class OpenShape(InputError):
    """Nothing settles the shape of an input."""


def as_arrays(inputs: Arrays) -> list[np.ndarray] | dict[str, np.ndarray]:
    """The same list or mapping, with an array for each value."""
    if isinstance(inputs, Mapping):
        return {name: _as_array(repr(name), values) for name, values in inputs.items()}
    if not isinstance(inputs, list | tuple):
        raise InputError(f"inputs are a list or a dict of arrays, not {type(inputs).__name__}")
    return [_as_array(str(index), values) for index, values in enumerate(inputs)]


def _as_array(label: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"input {label} is ragged: its rows differ in length") from None
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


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


def bound_symbols(declared: Declared, given: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The size of each symbol that `given` names, or that the first input to have it shows."""
    bound = {name: shape[0] for name, shape in given.items() if name not in declared}
    for name, shape in given.items():
        for size, actual in zip(declared.get(name) or (), shape, strict=False):
            if isinstance(size, str):
                bound.setdefault(size, actual)
    return bound


def input_shapes(
    declared: Declared, shapes: Shapes, arrays: Mapping[str, np.ndarray]
) -> dict[str, tuple[int, ...]]:
    """`shapes` may name inputs, or symbolic dimensions.

    A symbol fills in the inputs of which nothing is known. Exporters reuse one for axes of
    different sizes, so the others must agree with it only on the first axis, which is the batch.
    """
    symbols = {size for sizes in declared.values() for size in sizes or () if isinstance(size, str)}
    given = {name: _with_unit_axes(array.shape, declared[name]) for name, array in arrays.items()}
    for name, dimensions in shapes.items():
        given[name] = tuple(np.atleast_1d(dimensions).tolist())
        if name not in declared and (name not in symbols or len(given[name]) != 1):
            raise InputError(f"a shape is given for {name!r}, but the inputs are {list(declared)}")
    bound = bound_symbols(declared, given)
    given = {name: shape for name, shape in given.items() if name in declared}

    for name, shape in given.items():
        if (wanted := declared[name]) is None:
            continue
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
            raise OpenShape(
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
