"""Splices new operations into the program of an `.mlpackage`."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from ..formats.files import naming
from ..frontends.coreml.package import Package
from ..frontends.coreml.tensors import declaration
from ..network import operators as op
from ..network.windows import Conv
from .splices import Splice, Step, TensorShapes, Unwritable

__all__ = ["open_editor"]

_FUNCTIONS = {name: name for name in ("abs", "erf", "exp", "relu", "sigmoid", "softplus", "sqrt")}
_FUNCTIONS |= {name: name for name in ("tanh", "add", "mul", "pow", "sub")}
_FUNCTIONS |= {"div": "real_div", "max": "maximum", "min": "minimum"}
_GUARDED = {"log": "log", "reciprocal": "inverse", "rsqrt": "rsqrt"}  # these add an epsilon
_FP16, _FP32 = 10, 11
# By NumPy's kind of type: MIL's number for it, and the field that holds its values.
_STORAGE = {"b": (1, "bools"), "U": (2, "strings"), "i": (23, "ints"), "f": (_FP32, "floats")}


class _Editor:
    """New operations have the precision of the tensor that they lead to, as the engine needs."""

    def __init__(self, path: Path) -> None:
        package = Package.open(path)
        self._path, self._specification = path, package.specification
        self._root = next(file for file in package.files() if file.suffix == ".mlmodel")
        if not self._specification.HasField("mlProgram"):
            raise InputError(f"{path}: only a package that holds an ML program can be rewritten")
        name = self._specification.description.defaultFunctionName or "main"
        function = self._specification.mlProgram.functions[name]
        self._block = function.block_specializations[function.opset]
        self._types = {value.name: value.type for value in function.inputs}
        self._flexible = any(None in (declaration("", t).shape or ()) for t in self._types.values())
        self._types |= {v.name: v.type for each in self._block.operations for v in each.outputs}
        self._new = type(self._block)()  # the block as it is rebuilt
        self._layer, self._kind = "", _FP16  # of the splice at hand

    def tensors(self) -> TensorShapes:
        results = (value for each in self._block.operations for value in each.outputs)
        return {value.name: declaration("", value.type).shape for value in results}

    def apply(self, edits: Sequence[Splice]) -> None:
        by_result = {splice[-1].result: splice for splice in edits}
        for operation in self._block.operations:
            self._new.operations.append(operation)
            for output in self._new.operations[-1].outputs:
                if splice := by_result.get(output.name):
                    self._layer, self._kind = output.name, output.type.tensorType.dataType
                    output.name = self._fresh("replaced")
                    for step in splice:
                        self._build(step, [self._operand(each) for each in step.operands])
                        self._name_last(step.result)
        needed, live = set(self._block.outputs), []
        for operation in reversed(self._new.operations):
            if not operation.outputs or any(value.name in needed for value in operation.outputs):
                needed.update(_names_read(operation))
                live.append(operation)
        del self._block.operations[:]
        self._block.operations.extend(reversed(live))

    def save(self, path: Path) -> None:
        if path.exists() and not (path / "Manifest.json").is_file():
            raise InputError(f"{path} exists, and is no package")
        target = path.resolve()
        with naming(path), tempfile.TemporaryDirectory(prefix=".anesim", dir=target.parent) as home:
            draft = shutil.copytree(self._path, Path(home, "new"), copy_function=shutil.copyfile)
            root = draft / self._root.relative_to(self._path)
            root.write_bytes(self._specification.SerializeToString())
            if target.exists():
                os.rename(target, Path(home, "old"))
            try:
                os.rename(draft, target)
            except BaseException:
                if Path(home, "old").exists() and not target.exists():
                    os.rename(Path(home, "old"), target)
                raise

    def _build(self, step: Step, x: list[str]) -> None:
        def add(operation: str, **operands: Any) -> None:
            self._operation(operation, step.shape, operands)

        match step.operator:
            case op.Unary(name) | op.Binary(name) if name in _FUNCTIONS:
                add(_FUNCTIONS[name], **dict(zip("xy", x, strict=False)))
            case op.Unary(name) if name in _GUARDED:
                add(_GUARDED[name], x=x, epsilon=0.0)
            case op.Unary("neg"):
                add("mul", x=x, y=-1.0)
            case op.Unary("leaky_relu", (alpha,)):
                add("leaky_relu", x=x, alpha=alpha)
            case op.Unary("clip", (low, high)):
                add("clip", x=x, alpha=low, beta=high)
            case op.Select():
                add("select", cond=x[0], a=x[1], b=x[2])
            case op.Reduce(name, axes):
                add(f"reduce_{name}", x=x, axes=axes, keep_dims=True)
            case op.Softmax(axis):
                add("softmax", x=x, axis=axis)
            case op.MatMul():
                add("matmul", x=x[0], y=x[1], transpose_x=False, transpose_y=False)
            case Conv(sweeps, groups):
                _, strides, dilations, before, after, _ = zip(*sweeps, strict=True)
                pads = np.transpose([before, after]).ravel()
                window = {"strides": strides, "dilations": dilations, "pad": pads}
                add(
                    "conv", x=x[0], weight=x[1], groups=groups, pad_type=np.str_("custom"), **window
                )
            case op.Reshape(shape):
                add("reshape", x=x, shape=shape)
            case op.Transpose(axes):
                add("transpose", x=x, perm=axes)
            case op.Concat(axis):
                add("concat", values=x, axis=axis, interleave=False)
            case _:
                raise Unwritable(f"{step.operator} cannot be written in MIL")

    def _operand(self, operand: str | np.ndarray) -> str:
        if isinstance(operand, np.ndarray):
            return self._constant(operand)
        kind = self._types[operand].tensorType
        if kind.dataType == self._kind or kind.dataType not in (_FP16, _FP32):
            return operand
        wanted = np.str_("fp16" if self._kind == _FP16 else "fp32")
        name = self._operation("cast", (), {"x": operand, "dtype": wanted})
        self._types[name].CopyFrom(self._types[operand])
        self._types[name].tensorType.dataType = self._kind
        return name

    def _operation(self, kind: str, shape: Sequence[int], operands: dict[str, Any]) -> str:
        """An operand is a name, a list of names, or else a constant."""
        bound = {}
        for key, each in operands.items():
            is_name = type(each) is str
            bound[key] = (
                [each]
                if is_name
                else each
                if type(each) is list
                else [self._constant(np.array(each))]
            )
        operation = self._append(kind, self._kind, [None if self._flexible else n for n in shape])
        for key, names in bound.items():
            for name in names:
                operation.inputs[key].arguments.add(name=name)
        return operation.outputs[0].name

    def _constant(self, array: np.ndarray) -> str:
        half = array.dtype.kind == "f" and self._kind == _FP16
        kind, field = _STORAGE[array.dtype.kind]
        operation = self._append("const", _FP16 if half else kind, array.shape)
        value = operation.attributes["val"]
        value.type.CopyFrom(operation.outputs[0].type)
        if half:
            with np.errstate(over="ignore"):
                value.immediateValue.tensor.bytes.values = array.astype("<f2").tobytes()
        else:
            getattr(value.immediateValue.tensor, field).values.extend(array.ravel().tolist())
        return operation.outputs[0].name

    def _append(self, kind: str, data_type: int, shape: Sequence[int | None]) -> Any:
        operation = self._new.operations.add(type=kind)
        output = operation.outputs.add(name=self._fresh(kind))
        tensor = output.type.tensorType
        tensor.dataType, tensor.rank = data_type, len(shape)
        for size in shape:
            if size is None:
                tensor.dimensions.add().unknown.SetInParent()
            else:
                tensor.dimensions.add().constant.size = size
        label = operation.attributes["name"]
        label.type.tensorType.dataType = _STORAGE["U"][0]
        label.immediateValue.tensor.strings.values.append(output.name)
        self._types[output.name] = output.type
        return operation

    def _name_last(self, name: str) -> None:
        """A tensor of the file keeps the type that the file declares for it."""
        (output,) = self._new.operations[-1].outputs
        output.type.CopyFrom(self._types.get(name, output.type))
        output.name, self._types[name] = name, output.type

    def _fresh(self, role: str) -> str:
        number = len(self._new.operations)
        while (name := f"{self._layer}_{role}_{number}") in self._types:
            number += 1
        return name


def _names_read(operation: Any) -> Iterator[str]:
    for argument in operation.inputs.values():
        yield from (bound.name for bound in argument.arguments)
    for block in operation.blocks:
        yield from block.outputs
        for inner in block.operations:
            yield from _names_read(inner)


def open_editor(path: Path) -> _Editor:
    return _Editor(path)
