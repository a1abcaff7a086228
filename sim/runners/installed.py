"""A program that stays in a device's memory, and what the host does around each of its jobs."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...hdl.interface import Cause
from ...toolchain.analysis.bindings import misfits
from ...toolchain.analysis.review import Review
from ...toolchain.formats.descriptor import Descriptor
from ...toolchain.formats.host import Cursor, HostPlan, Port
from ...toolchain.formats.program import KERNEL_BAR, SCRATCH_BAR, Program
from ...toolchain.formats.tensor import Tensor
from ..errors import JobFault
from ..report import Report
from .arrays import Inputs, bind, convert
from .base import Outcome, Runner, RunOptions
from .memory import Bars, Pointer, Region
from .reference import ReferenceRunner
from .rtl import RtlRunner

__all__ = ["Installed", "Run", "open_runner"]


@dataclass(frozen=True)
class Run:
    outputs: dict[str, np.ndarray]  # by name, in the program's order and logical shapes
    report: Report
    buffers: dict[int, np.ndarray]  # the bytes behind each BAR from 3 up, after the job


def open_runner(engine: str, config: Config | None) -> Runner:
    config = config or Config()
    if not isinstance(config, Config):
        raise InputError(f"config must be a Config, not {config!r}")
    return ReferenceRunner(config) if engine == "reference" else RtlRunner(engine, config)


class Installed:
    """The image is uploaded once. Scratch, inputs and outputs are written afresh for each job.

    `kernel` is a region that already holds the program's kernel, and that others may share.
    """

    def __init__(self, runner: Runner, program: Program, kernel: Region | None = None) -> None:
        self.program, self.review = program, Review(program)
        self.review.require(runner.config)
        for sentence in misfits(program, self.review.tasks):
            warnings.warn(sentence, stacklevel=4)
        self._runner, self._kernel = runner, kernel
        self._regions: dict[int, Region] = {}
        self._changes_itself = any(map(_may_write_image, self.review.tasks))

    def prepare(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Checks the inputs and takes the host's steps ahead of the job. Gives all its arrays."""
        plan = self.program.plan
        arrays = {**plan.constants, **bind(plan.inputs, inputs, _sources_of_integers(plan))}
        for step in plan.before:
            step.apply(arrays)
        for cursor in plan.cursors:
            _position(arrays, cursor)
        return arrays

    def run(
        self, arrays: Mapping[str, np.ndarray], options: RunOptions, kept: Bars | None = None
    ) -> Run:
        """One job on prepared `arrays`. The memory behind the `kept` BARs is left to the chip."""
        program, plan, kept = self.program, self.program.plan, kept or {}
        buffers = program.buffers([_for_device(arrays, tensor) for tensor in program.inputs])
        buffers = {bar: buffer for bar, buffer in buffers.items() if bar not in kept}
        bars = {**self._upload(buffers), **kept}
        for cursor in plan.cursors:
            bars[cursor.bar] = bars[cursor.state_bar].moved(
                cursor.stride * _position(arrays, cursor)
            )
        outcome = self._execute(bars, options)
        buffers = {bar: np.frombuffer(self._regions[bar].read(), np.uint8) for bar in buffers}

        results = {**arrays, **{t.name: t.unpack(buffers[t.bar]) for t in program.outputs}}
        for step in plan.after:
            step.apply(results)
        outputs = {port.name: _take(results, port).copy() for port in plan.outputs}
        return Run(outputs, self._report(outcome, buffers), buffers)

    def free(self) -> None:
        """Gives up the device's memory. Another job would upload the program again."""
        while self._regions:
            self._runner.free(self._regions.popitem()[1])

    def _upload(self, buffers: Mapping[int, np.ndarray]) -> dict[int, Pointer]:
        if self._changes_itself:
            self.free()
        if 0 not in self._regions:
            self._regions[0] = self._image()
        for bar, buffer in buffers.items():
            if bar not in self._regions or bar not in self.program.constants:
                self._regions.setdefault(bar, Region(buffer.size)).write(buffer.data)
        bars = {bar: Pointer(region) for bar, region in self._regions.items()}
        own_kernel = bars[0].moved(self.program.kernel_offset)
        return bars | {KERNEL_BAR: Pointer(self._kernel) if self._kernel else own_kernel}

    def _image(self) -> Region:
        program = self.program
        kernel = b"" if self._kernel else program.kernel
        image = Region(program.kernel_offset + len(kernel))
        image.write(program.descriptors)
        image.write(kernel, program.kernel_offset)
        return image

    def _execute(self, bars: Bars, options: RunOptions) -> Outcome:
        try:
            return self._runner.execute(self.review, bars, options)
        except JobFault as fault:
            l2_bytes = self._runner.config.l2_bytes
            if fault.cause == Cause.OUTSIDE_L2 and l2_bytes < Config().l2_bytes:
                raise InputError(
                    f"task {fault.task} needs more L2 than the configuration's {l2_bytes} bytes"
                ) from None
            layer = "".join(self.program.layers[fault.task : fault.task + 1])
            raise JobFault(fault.cause, fault.task, fault.field, layer) from None

    def _report(self, outcome: Outcome, buffers: Mapping[int, np.ndarray]) -> Report:
        return Report.of_job(
            self.review,
            outcome.tasks,
            self._runner.config,
            engine=self._runner.name,
            sim_seconds=outcome.sim_seconds,
            assumptions=self.review.assumptions(outcome.tasks, buffers),
        )


def _may_write_image(task: Descriptor) -> bool:
    to_buffer = task["Header.Bars.WBE"] and task["Header.Bars.WBase"] >= SCRATCH_BAR
    return task["TileDMADst.DMAConfig.En"] == 1 and not to_buffer


def _sources_of_integers(plan: HostPlan) -> set[str]:
    """Core ML often takes token numbers as floats, and FP16 would round those above 2,048."""
    names: set[str] = set()
    for step in reversed(plan.before):
        to_integer = step.operation == "cast" and "int" in str(step.options.get("dtype"))
        if to_integer or step.output in names:
            names.update(step.inputs)
    return names


def _position(arrays: Mapping[str, np.ndarray], cursor: Cursor) -> int:
    position = int(_take(arrays, Port(cursor.array, (), "int64")))
    if not 0 <= position <= cursor.limit:
        raise InputError(
            f"{'the cache is full: ' * (position > 0)}a state has room to write from position 0 to "
            f"{cursor.limit}, and the inputs ask for {position}"
        )
    return position


def _take(arrays: Mapping[str, np.ndarray], port: Port | Tensor) -> np.ndarray:
    if port.name not in arrays or arrays[port.name].size != np.prod(port.shape):
        raise InputError(f"the host's steps leave no array {port.name!r} of shape {port.shape}")
    return arrays[port.name].reshape(port.shape)


def _for_device(arrays: Mapping[str, np.ndarray], tensor: Tensor) -> np.ndarray:
    array = _take(arrays, tensor)
    if array.dtype == tensor.dtype:
        return array
    return convert(Port(tensor.name, tensor.shape, tensor.dtype), array)
