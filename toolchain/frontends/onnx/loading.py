"""ONNX files: the model, its external data, and its tensors as arrays."""

import copy
import errno
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ....hdl.errors import InputError
from ...network.onnx_graph import parts_of
from ..model import Declaration
from ..signature import Size
from ..weights import Stored

__all__ = ["ModelFile", "OnnxSource", "declaration", "summary"]

OnnxSource = str | os.PathLike[str] | onnx.ModelProto

_NUMBER_TYPES = set(helper.get_all_tensor_dtypes()) - {onnx.TensorProto.STRING}
_PLAIN_TYPES: dict[int, str] = {onnx.TensorProto.FLOAT: "<f4", onnx.TensorProto.FLOAT16: "<f2"}
_LARGE_ELEMENTS = 1 << 14
_MAX_SPARSE_ELEMENTS = 1 << 27  # a few bytes of file may ask for this many in memory


def summary(error: Exception) -> str:
    """A message of onnx's, on one short line."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def declaration(value: onnx.ValueInfoProto) -> Declaration:
    tensor = value.type.tensor_type
    typed = tensor.elem_type in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if typed else None
    shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declaration(value.name, dtype, shape)


def _size(axis: onnx.TensorShapeProto.Dimension) -> Size:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return axis.dim_value
    return axis.dim_param if axis.dim_param not in ("", "?") else None


class ModelFile:
    """A parsed model. External data is read only when its tensor is asked for."""

    def __init__(self, source: OnnxSource) -> None:
        if isinstance(source, onnx.ModelProto):
            self.model, self._paths, self._folder = source, set[Path](), Path()
        elif isinstance(source, str | os.PathLike):
            self.model, self._paths = _parse(source), {Path(source)}
            self._folder = Path(source).parent
        else:
            raise InputError(f"expected a model or its path, not {type(source).__name__}")
        self._held: dict[bytes, bytes] = {}  # external data, by its tensor's description

    def hold(self) -> None:
        """Reads all external data now, and lets go of a caller's `ModelProto`.

        Large weights become external too, so that they share their memory with their arrays.
        """
        if not self._paths:
            self.model = copy.deepcopy(self.model)
        for tensor in filter(uses_external_data, self._all_tensors()):
            with suppress(LookupError, TypeError, ValueError):  # `array` objects, if it is needed
                self._held[tensor.SerializeToString()] = self._external_data(tensor)
        for tensor in self.model.graph.initializer:
            is_inline = tensor.HasField("raw_data") and not uses_external_data(tensor)
            is_large = math.prod(tensor.dims) >= _LARGE_ELEMENTS
            if is_inline and is_large and tensor.data_type in _PLAIN_TYPES:
                data, tensor.data_location = tensor.raw_data, onnx.TensorProto.EXTERNAL
                tensor.ClearField("raw_data")
                self._held[tensor.SerializeToString()] = data
        self.model = copy.deepcopy(self.model)  # a message frees nothing until it goes as a whole

    def inputs(self, *, defaulted: bool) -> list[onnx.ValueInfoProto]:
        """The inputs that have an initializer of their name, or those that have none."""
        graph = self.model.graph
        tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
        defaults = {tensor.name for tensor in tensors}
        return [value for value in graph.input if (value.name in defaults) == defaulted]

    def paths(self) -> set[Path]:
        entries = (entry for tensor in self._all_tensors() for entry in tensor.external_data)
        return self._paths | {self._data_path(e.value) for e in entries if e.key == "location"}

    def weights(self) -> Iterator[Stored]:
        """The tensors that nodes read or hold, once each. Nothing is loaded."""
        nodes = list(parts_of(self.model, "NodeProto"))
        read = {name for node in nodes for name in node.input}
        packed = {  # several weights to a byte
            node.input[1]: next((a.i for a in node.attribute if a.name == "bits"), 4)
            for node in nodes
            if node.op_type == "MatMulNBits" and node.input[1:]
        }
        graphs = list(parts_of(self.model, "GraphProto"))
        held = [a.t for node in nodes for a in node.attribute if a.HasField("t")]
        for tensor in (*held, *(t for g in graphs for t in g.initializer if t.name in read)):
            if tensor.data_type in _NUMBER_TYPES:
                size, form = _stored_bytes(tensor), _type_name(tensor)
                if bits := packed.get(tensor.name):
                    yield Stored(f"int{bits}", size * 8 // bits, size)
                else:
                    yield Stored(form, math.prod(tensor.dims), size)
        for sparse in (sparse for graph in graphs for sparse in graph.sparse_initializer):
            if sparse.values.name in read and sparse.values.data_type in _NUMBER_TYPES:
                size = _stored_bytes(sparse.values) + 8 * math.prod(sparse.indices.dims)
                yield Stored(f"sparse {_type_name(sparse.values)}", math.prod(sparse.dims), size)

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        sparse = isinstance(tensor, onnx.SparseTensorProto)
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"it has the shape {list(tensor.dims)}")
            if uses_external_data(tensor):
                data, dtype = self._external_data(tensor), _PLAIN_TYPES.get(tensor.data_type)
                if dtype:
                    return np.frombuffer(data, dtype).reshape(tensor.dims)
                tensor = onnx.TensorProto(
                    name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
                )
            return numpy_helper.to_array(tensor)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            name = (tensor.values if sparse else tensor).name
            raise InputError(
                f"not a valid ONNX model: the tensor {name!r} is damaged: {summary(error)}"
            ) from None

    def _all_tensors(self) -> Iterator[onnx.TensorProto]:
        yield from parts_of(self.model, "TensorProto")

    def _dense(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        if math.prod(tensor.dims) > _MAX_SPARSE_ELEMENTS:
            raise InputError(f"the sparse {tensor.values.name!r} passes the limit of 2^27 elements")
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        if indices.min(initial=0) < 0:
            raise ValueError("it has a negative index")
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        (dense.reshape(-1) if indices.ndim == 1 else dense)[(*np.atleast_2d(indices.T),)] = values
        return dense

    def _data_path(self, location: str | bytes) -> Path:
        """A model may name only files below its folder. Links there may lead anywhere."""
        if isinstance(location, str) and "\0" not in location:
            relative = Path(os.path.normpath(location))
            if not relative.is_absolute() and ".." not in relative.parts:
                return self._folder / relative
        raise InputError(f"the model's external data must lie in its folder, not at {location!r}")

    def _external_data(self, tensor: onnx.TensorProto) -> bytes:
        if (held := self._held.get(tensor.SerializeToString())) is not None:
            return held
        where = ExternalDataInfo(tensor)
        path, start = self._data_path(where.location), where.offset or 0
        try:
            left = path.stat().st_size - start
            if not path.is_file():
                raise OSError(errno.EINVAL, "not a regular file")
            if left < (length := where.length or _stored_bytes(tensor)):
                raise ValueError(f"{path} ends before its data does")
            with path.open("rb") as file:
                file.seek(start)
                return file.read(length)
        except FileNotFoundError:
            raise InputError(f"the model's external data {path} is missing") from None
        except OSError as error:
            raise InputError(f"cannot read the external data {path}: {error.strerror}") from None


def _type_name(tensor: onnx.TensorProto) -> str:
    return helper.tensor_dtype_to_np_dtype(tensor.data_type).name


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    return -(-math.prod(tensor.dims) * _bits(tensor.data_type) // 8)


@cache
def _bits(data_type: int) -> int:
    """An element's size in a file, where the narrow types are packed."""
    eight = np.zeros(8, helper.tensor_dtype_to_np_dtype(data_type))
    return len(numpy_helper.from_array(eight).raw_data)


def _parse(path: str | os.PathLike[str]) -> onnx.ModelProto:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(errno.EINVAL, "not a regular file")
        with open(path, "rb") as file:
            if file.read(24).startswith(b"version https://git-lfs"):
                raise OSError(errno.EINVAL, "it is a Git LFS pointer; run `git lfs pull`")
        return onnx.load(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # protobuf and onnx have no base class in common
        raise InputError(f"not a valid ONNX model: {summary(error)}") from None
