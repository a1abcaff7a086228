"""One job that stays in a device's memory, from the host's arrays to those that it gives back."""

import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...hdl.interface import Cause
from ...toolchain.analysis.bindings import misfits
from ...toolchain.analysis.review import Review
from ...toolchain.formats.descriptor import Descriptor
from ...toolchain.formats.host import Cursor, Port
from ...toolchain.formats.program import KERNEL_BAR, SCRATCH_BAR, Program
from ...toolchain.formats.tensor import Tensor
from ...toolchain.network import MASK
from ..errors import JobFault
from ..report import Report
from .arrays import convert, take
from .base import Outcome, Runner, RunOptions
from .memory import Bars, Pointer, Region

__all__ = ["Job", "position"]


class Result(NamedTuple):
    tensors: dict[str, np.ndarray]
    report: Report
    buffers: dict[int, np.ndarray]


class Job:
    """The image is uploaded once. Scratch, inputs and outputs are written afresh for each run.

    `kernel` is a region that already holds the program's kernel, and that others may share.
    Errors count the tasks from `first_task` on.
    """

    def __init__(
        self, runner: Runner, program: Program, kernel: Region | None = None, first_task: int = 0
    ) -> None:
        self.program, self._review = program, Review(program)
        self._review.require(runner.config)
        for sentence in misfits(program, self._review.tasks):
            warnings.warn(sentence, stacklevel=5)
        self._runner, self._kernel, self._first_task = runner, kernel, first_task
        self._regions: dict[int, Region] = {}
        self._changes_itself = any(map(_may_write_image, self._review.tasks))

    def run(
        self,
        arrays: Mapping[str, np.ndarray],
        given: Collection[str],
        options: RunOptions,
        kept: Bars,
    ) -> Result:
        """`given` names the user's own arrays. The `kept` BARs' memory is left to the chip."""
        program = self.program
        buffers = program.buffers([_for_device(arrays, t, t.name in given) for t in program.inputs])
        buffers = {bar: buffer for bar, buffer in buffers.items() if bar not in kept}
        bars = {**self._upload(buffers), **kept}
        for cursor in program.plan.cursors:
            bars[cursor.bar] = bars[cursor.state_bar].moved(
                cursor.stride * position(arrays, cursor)
            )
        outcome = self._execute(bars, options)
        buffers = {bar: np.frombuffer(self._regions[bar].read(), np.uint8) for bar in buffers}
        tensors = {tensor.name: tensor.unpack(buffers[tensor.bar]) for tensor in program.outputs}
        return Result(tensors, self._report(outcome, buffers), buffers)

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
            return self._runner.execute(self._review, bars, options)
        except JobFault as fault:
            l2_bytes, task = self._runner.config.l2_bytes, self._first_task + fault.task
            if fault.cause == Cause.OUTSIDE_L2 and l2_bytes < Config().l2_bytes:
                raise InputError(
                    f"task {task} needs more L2 than the configuration's {l2_bytes} bytes"
                ) from None
            layer = "".join(self.program.layers[fault.task : fault.task + 1])
            raise JobFault(fault.cause, task, fault.field, layer) from None

    def _report(self, outcome: Outcome, buffers: Mapping[int, np.ndarray]) -> Report:
        return Report.of_job(
            self._review,
            outcome.tasks,
            self._runner.config,
            engine=self._runner.name,
            sim_seconds=outcome.sim_seconds,
            assumptions=self._review.assumptions(outcome.tasks, buffers),
        )


def _may_write_image(task: Descriptor) -> bool:
    to_buffer = task["Header.Bars.WBE"] and task["Header.Bars.WBase"] >= SCRATCH_BAR
    return task["TileDMADst.DMAConfig.En"] == 1 and not to_buffer


def position(arrays: Mapping[str, np.ndarray], cursor: Cursor) -> int:
    """Where the job is to write into its states."""
    row = int(take(arrays, Port(cursor.array, (), "int64")))
    if not 0 <= row <= cursor.limit:
        raise InputError(
            f"{'the cache is full: ' * (row > 0)}a state has room to write from position 0 to "
            f"{cursor.limit}, and the inputs ask for {row}"
        )
    return row


def _for_device(arrays: Mapping[str, np.ndarray], tensor: Tensor, given: bool) -> np.ndarray:
    array = take(arrays, tensor)
    if array.dtype == tensor.dtype:
        return array
    if array.dtype.kind == "f" and not given:  # the model made it, and may well test for it
        array = np.where(np.isnan(array), np.inf, array)  # as the chip would read it
        array = np.where(array < np.float64(MASK), -np.inf, array)  # as the compiler reads a mask
    return convert(Port(tensor.name, tensor.shape, tensor.dtype), array)
