"""`Model`: a program on an engine, from arrays in to arrays out."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..hdl.interface import Cause
from ..toolchain.analysis.bindings import misfits
from ..toolchain.analysis.review import Review
from ..toolchain.containers import load_program
from ..toolchain.formats.files import naming
from ..toolchain.formats.host import Port
from ..toolchain.formats.program import Program
from ..toolchain.formats.tensor import Tensor
from .errors import JobFault
from .report import Report, summarise, task_reports
from .runners.arrays import Inputs, as_arrays, bind, convert
from .runners.base import Outcome, RunOptions
from .runners.reference import ReferenceRunner
from .runners.rtl import RtlRunner

__all__ = ["Model", "Run"]

_OVERFLOW_SIGN = "an accumulator's first overflow decides its sign"


@dataclass(frozen=True)
class Run:
    outputs: dict[str, np.ndarray]  # by name, in the program's order and logical shapes
    report: Report
    buffers: dict[int, np.ndarray]  # the bytes behind each BAR from 3 up, after the job


class Model:
    """A program, or the path of one, ready to run on an engine.

    `engine` is "amaranth", "verilator", "native", "reference", or "auto" for the fastest RTL
    engine at hand. `layout` describes a bare image. An ONNX file is compiled at the first run, with
    its symbolic dimensions taken from `shapes` or from the inputs.

    The simulation starts at the first run and lasts until `close`, or the end of a `with` block.
    """

    def __init__(
        self,
        program: Program | str | PathLike[str],
        engine: str = "auto",
        config: Config | None = None,
        *,
        layout: str | PathLike[str] | None = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        self.config = config or Config()
        if not isinstance(self.config, Config):
            raise InputError(f"config must be a Config, not {config!r}")
        if layout and isinstance(program, Program):
            raise InputError("a layout describes a file; give it to load_program")
        self._runner = (
            ReferenceRunner(self.config)
            if engine == "reference"
            else RtlRunner(engine, self.config)
        )
        self.engine: str = self._runner.name
        self._review: Review | None = None
        self._onnx: Path | None = None
        self._shapes = dict(shapes or {})
        self._compiled_for: object = None  # the shapes of the inputs
        if isinstance(program, Program):
            self._adopt(program)
        elif not isinstance(program, str | PathLike):
            raise InputError(f"expected a Program or a path, not {type(program).__name__}")
        elif Path(program).suffix.lower() == ".onnx":
            self._onnx = Path(program)
            with naming(program):
                self._onnx.open("rb").close()
        else:
            self._adopt(load_program(program, layout=layout))

    @property
    def program(self) -> Program:
        return (self._review or self._compile(None)).program

    def predict(self, inputs: Inputs) -> list[np.ndarray]:
        """The outputs for `inputs`: a list in the program's order, or a mapping by name."""
        return list(self.run(inputs).outputs.values())

    def run(self, inputs: Inputs, **options: Any) -> Run:
        """Like `predict`, but with the report too. The options are those of `RunOptions`."""
        watching = RunOptions(**options)
        review = self._review_for(inputs)
        program, plan = review.program, review.program.plan

        arrays = {**plan.constants, **bind(plan.inputs, inputs)}
        for step in plan.before:
            step.apply(arrays)
        buffers = program.buffers([_for_device(arrays, tensor) for tensor in program.inputs])
        outcome = self._execute(review, buffers, watching)
        arrays |= {tensor.name: tensor.unpack(buffers[tensor.bar]) for tensor in program.outputs}
        for step in plan.after:
            step.apply(arrays)
        outputs = {port.name: _take(arrays, port).copy() for port in plan.outputs}
        return Run(outputs, self._report(review, outcome), buffers)

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _adopt(self, program: Program) -> Review:
        review = Review(program)
        review.require(self.config)
        for sentence in misfits(program, review.tasks):
            warnings.warn(sentence, stacklevel=3)
        self._review = review
        return review

    def _compile(self, inputs: Inputs | None) -> Review:
        from ..toolchain.compiler import compile_model  # needs the onnx extra

        assert self._onnx is not None
        return self._adopt(
            compile_model(self._onnx, shapes=self._shapes, config=self.config, inputs=inputs)
        )

    def _review_for(self, inputs: Inputs) -> Review:
        arrays = as_arrays(inputs)
        keyed = arrays.items() if isinstance(arrays, dict) else enumerate(arrays)
        shapes = {key: array.shape for key, array in keyed}
        if self._review is None or (self._onnx and shapes != self._compiled_for):
            self._review, self._compiled_for = self._compile(arrays), shapes
        return self._review

    def _execute(
        self, review: Review, buffers: dict[int, np.ndarray], options: RunOptions
    ) -> Outcome:
        try:
            return self._runner.execute(review, buffers, options)
        except JobFault as fault:
            if fault.cause == Cause.OUTSIDE_L2 and self.config.l2_bytes < Config().l2_bytes:
                raise InputError(
                    f"task {fault.task} needs more L2 than the configuration's "
                    f"{self.config.l2_bytes} bytes"
                ) from None
            layer = "".join(review.program.layers[fault.task : fault.task + 1])
            raise JobFault(fault.cause, fault.task, fault.field, layer) from None

    def _report(self, review: Review, outcome: Outcome) -> Report:
        program = review.program
        assumptions = review.assumptions()
        if saturating := [i for i, counts in enumerate(outcome.tasks) if counts["saturated"]]:
            assumptions[_OVERFLOW_SIGN] = saturating
        return Report(
            engine=self.engine,
            config=self.config,
            sim_seconds=outcome.sim_seconds,
            tasks=task_reports(outcome.tasks, program.layers, self.config),
            host_steps=tuple(map(str, (*program.plan.before, *program.plan.after))),
            assumptions=assumptions,
            unknown_bits=review.unknown_bits(),
            **summarise(outcome.tasks, self.config),
        )


def _take(arrays: Mapping[str, np.ndarray], port: Port | Tensor) -> np.ndarray:
    if port.name not in arrays or arrays[port.name].size != np.prod(port.shape):
        raise InputError(f"the host's steps leave no array {port.name!r} of shape {port.shape}")
    return arrays[port.name].reshape(port.shape)


def _for_device(arrays: Mapping[str, np.ndarray], tensor: Tensor) -> np.ndarray:
    array = _take(arrays, tensor)
    if array.dtype == tensor.dtype:
        return array
    return convert(Port(tensor.name, tensor.shape, tensor.dtype), array)
