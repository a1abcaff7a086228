"""The user's arrays: matching them to a program's inputs, and converting them to its types."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.formats.host import HostPlan, Port
from ...toolchain.formats.tensor import Tensor
from ...toolchain.frontends.signature import as_arrays, by_name, squeezed

__all__ = [
    "Arrays",
    "Inputs",
    "as_arrays",
    "bind",
    "convert",
    "random_array",
    "shapes_of",
    "suits",
    "take",
]

Inputs = Sequence[Any] | Mapping[str, Any]
Arrays = list[np.ndarray] | dict[str, np.ndarray]


def bind(
    ports: Sequence[Port], inputs: Inputs, exact: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """One converted array for each port, from a list in the ports' order or a mapping by name.

    The `exact` inputs keep their ports' types, even if those are wider than FP16.
    """
    names = [port.name for port in ports]
    inputs = as_arrays(inputs)
    if isinstance(inputs, list):
        if len(inputs) != len(ports):
            raise InputError(f"expected {_listed(names)}, but got {len(inputs)}")
        inputs = dict(zip(names, inputs, strict=True))
    for name in inputs:
        if name not in names:
            raise InputError(f"there is no input {name!r}; the program has {_listed(names)}")
    for port in ports:
        if port.name not in inputs:
            raise InputError(f"input {port.name!r} of shape {port.shape} is missing")
    return {port.name: convert(port, inputs[port.name], exact=port.name in exact) for port in ports}


def shapes_of(arrays: Arrays) -> dict[str | int, tuple[int, ...]]:
    keyed = arrays.items() if isinstance(arrays, dict) else enumerate(arrays)
    return {key: array.shape for key, array in keyed}


def suits(plan: HostPlan, arrays: Arrays, compiled_for: object) -> bool:
    """Whether `arrays` have the names, the shapes and the compile-time values of the plan.

    `compiled_for` is `shapes_of` the arrays that gave the plan, which may lack axes of size 1.
    """
    as_before = shapes_of(arrays) == compiled_for
    if len(arrays) != len(plan.inputs):
        return False
    if isinstance(arrays, list):
        arrays = {port.name: array for port, array in zip(plan.inputs, arrays, strict=True)}
    if not as_before and shapes_of(arrays) != {port.name: port.shape for port in plan.inputs}:
        return False
    fixed = {s.inputs[0]: s.inputs[1] for s in plan.before if s.operation == "require"}
    return all(
        np.array_equal(array.ravel(), plan.constants[fixed[name]].ravel())
        for name, array in arrays.items()
        if name in fixed
    )


def _listed(names: list[str]) -> str:
    count = f"{len(names)} input{'' if len(names) == 1 else 's'}"
    return f"{count} ({', '.join(map(repr, names))})" if names else count


def convert(port: Port, values: Any, *, exact: bool = False) -> np.ndarray:
    """`values` in the port's shape: as FP16 for a floating port, exactly for an integer one.

    Axes of size 1 may be left out or added.
    """
    what, array = f"input {port.name!r}", by_name({port.name: values}, [port.name])[port.name]
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {array.dtype}")
    if squeezed(array.shape) != squeezed(port.shape):
        raise InputError(f"{what} must have shape {port.shape}, not {array.shape}")
    array, floating = array.reshape(port.shape), port.dtype.startswith("float")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(np.float16 if floating and not exact else port.dtype, order="C")
    if not floating:
        if (misfits := array[converted != array]).size:
            raise InputError(f"{what} is of type {port.dtype}, which cannot hold {misfits[0]}")
        return converted
    if exact and converted.dtype != np.float16:
        return converted
    nans = np.count_nonzero(np.isnan(converted))
    overflows = np.count_nonzero(np.isinf(converted)) - np.count_nonzero(np.isinf(array))
    if nans or overflows:
        warnings.warn(f"{what}: {nans} NaN, {overflows} became infinite in FP16", stacklevel=2)
    return converted


def take(arrays: Mapping[str, np.ndarray], port: Port | Tensor) -> np.ndarray:
    """The host's array for a port or for a job's tensor, in its shape."""
    if port.name in arrays and isinstance(port, Port) and port.is_open:
        return arrays[port.name]
    if port.name not in arrays or arrays[port.name].size != np.prod(port.shape):
        raise InputError(f"the host's steps leave no array {port.name!r} of shape {port.shape}")
    return arrays[port.name].reshape(port.shape)


def random_array(port: Port, generator: np.random.Generator) -> np.ndarray:
    """Standard normal numbers, any 8-bit integers, or 0 and 1 where the port holds indices."""
    if port.dtype.startswith("float"):
        return generator.standard_normal(port.shape, np.float32).astype(np.float16)
    low, high = {"int8": (-128, 127), "uint8": (0, 255)}.get(port.dtype, (0, 1))
    return generator.integers(low, high, port.shape, port.dtype, endpoint=True)
