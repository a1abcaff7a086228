"""A small ONNX model that onnxruntime runs on the host.

One may come from a saved program, so nothing in it is trusted: it must hold all its own data, use
only operators that compute, and keep within limits of time and memory.
"""

import hashlib
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from .blockers import Unsupported

__all__ = ["OnnxGraph", "has_operator", "parts_of"]

MAX_LOOP_SECONDS = 60.0
_MAX_WORKING_BYTES = 2 << 30
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_READ_FILES = ("EPContext", "Snpe", "StringNormalizer")  # a cache, a library, a locale
# Status codes, and places in onnxruntime's source.
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^(]*\([^)]*\)( const)? ")
_LOOPS = ("Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f"the host's part of this model needs {name}: pip install 'anesim[onnx]'"
        ) from None


def has_operator(domain: str, operator: str) -> bool:
    """Whether the host may run it. onnxruntime has the last word."""
    return domain in _DOMAINS and operator not in _READ_FILES


def parts_of(message: Any, kind: str) -> Iterator[Any]:
    """Every protobuf message of that kind within `message`, however deep it lies."""
    if message.DESCRIPTOR.name == kind:
        yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            held = getattr(message, field.name)
            if not hasattr(held, "DESCRIPTOR"):
                yield from (part for each in held for part in parts_of(each, kind))
            elif message.HasField(field.name):
                yield from parts_of(held, kind)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, Unsupported):
        raise
    except Exception as error:  # protobuf and onnxruntime have no base class in common
        text = _NOISE.sub("", " ".join(str(error).split()))
        raise Unsupported(f"{what}: {text[:300]}") from None


@cache
def _runtime() -> Any:
    """onnxruntime, with a pool of bounded size for the sessions that ask for it."""
    runtime = _library("onnxruntime")
    arena, default = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, runtime.OrtMemType.DEFAULT
    with suppress(Exception):  # the user's own program has registered one, which serves as well
        runtime.create_and_register_allocator(
            runtime.OrtMemoryInfo("Cpu", arena, 0, default),
            runtime.OrtArenaCfg({"max_mem": _MAX_WORKING_BYTES}),
        )
    return runtime


class OnnxGraph:
    """`data` is a serialised `ModelProto`. Whatever is wrong with it raises `Unsupported`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._waiting: tuple[Sequence[np.ndarray], dict[int, np.ndarray]] = (), {}

    def __repr__(self) -> str:
        return f"OnnxGraph({hashlib.sha256(self.data).hexdigest()[:16]})"

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.data,)

    @cached_property
    def model(self) -> Any:
        onnx = _library("onnx")
        with _refusing("its ONNX graph is damaged"):
            model = onnx.ModelProto.FromString(self.data)
        model.DiscardUnknownFields()
        model.ClearField("metadata_props")  # which could configure the session
        for tensor in parts_of(model, "TensorProto"):
            if tensor.external_data or tensor.data_location != tensor.DEFAULT:
                raise Unsupported("its ONNX graph refers to data in another file")
        own = {f.domain for f in model.functions if not f.domain.startswith("com.microsoft.")}
        for node in parts_of(model, "NodeProto"):
            if not has_operator("" if node.domain in own else node.domain, node.op_type):
                raise Unsupported(f"the host has no operator {node.op_type!r} in {node.domain!r}")
        return model

    @cached_property
    def operators(self) -> set[str]:
        return {node.op_type for node in parts_of(self.model, "NodeProto")}

    @cached_property
    def _is_seeded(self) -> bool:
        return any(each.name == "seed" for each in parts_of(self.model, "AttributeProto"))

    @cached_property
    def session(self) -> Any:
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # so that sums add in the same order on every machine
        options.log_severity_level = 4
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.x64quantprecision", "1")  # sums do not saturate
        data = self.model.SerializeToString()
        with _refusing("onnxruntime cannot run it"):
            return runtime.InferenceSession(
                data, options, providers=["CPUExecutionProvider"], enable_fallback=0
            )

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs, given an array for each input. Random numbers start from their seed."""
        if self._is_seeded:
            self.__dict__.pop("session", None)
        session, options = self.session, _runtime().RunOptions()
        options.log_severity_level = 4
        limit = threading.Timer(MAX_LOOP_SECONDS, setattr, (options, "terminate", True))
        with _refusing("onnxruntime failed"):
            inputs = zip(self.model.graph.input, arrays, strict=True)
            feeds = {port.name: _as_declared(array, port) for port, array in inputs}
            if self.operators.intersection(_LOOPS):
                limit.start()
            try:
                results = session.run(None, feeds, options)
            except Exception:
                if options.terminate:
                    raise Unsupported(f"it passes the limit of {MAX_LOOP_SECONDS:g} s") from None
                raise
            finally:
                limit.cancel()
        if not all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in results):
            raise Unsupported("its result is no tensor of numbers")
        return [result.copy() for result in results]  # out of the pool

    def result(self, index: int, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """One output. The others wait to be asked for, so that the graph runs once for them all."""
        given, waiting = self._waiting
        same = index in waiting and all(
            np.array_equal(one, other, equal_nan=True)
            for one, other in zip(given, arrays, strict=True)
        )
        if not same:
            waiting = dict(enumerate(self.run(arrays)))
            given = [array.copy() for array in arrays] if len(waiting) > 1 else ()
        result = waiting.pop(index)
        self._waiting = (given if waiting else ()), waiting
        return result


def _as_declared(array: np.ndarray, port: Any) -> np.ndarray:
    dtype = _library("onnx").helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    if array.dtype.kind == "f" and dtype.kind in "iu":  # quantised codes, which the chip held
        array = np.rint(array)
    with np.errstate(all="ignore"):
        return np.asarray(array, dtype, order="C")
