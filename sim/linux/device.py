"""The kernel driver's interface: its requests, their checks and their error numbers.

Any request fails with EINVAL if `pad` is set. So does:

- BO_INIT, for a size of zero or over 3.5 GiB;
- BO_FREE, for a handle that is not one of this open file's;
- SUBMIT, if a handle is unknown or `handles[1]` is set; if `handles[0]`, `btsp_handle`, a size or
  the count is zero; if `tsk_size` does not lie inside the first buffer; if `td_count` is over
  65,535; or if `td_size` is not whole words up to 2,048 bytes.
"""

import ctypes
import errno
import resource
import time
import warnings
from collections.abc import Callable, Iterable
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from ...hdl.config import LINE_BYTES, PAGE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers.host import BARS
from ...toolchain.formats.chain import MAX_TASKS
from ...toolchain.formats.descriptor import MAX_DESCRIPTOR_BYTES
from ...toolchain.formats.program import KERNEL_BAR
from ..errors import JobError, JobTimeout
from .accelerators import Accelerator, Counts, Pointer, Submission
from .buffers import BufferFile, BufferObject

__all__ = ["Device", "FinishedJob"]

_ADDRESS_SPACE = 0xE000_0000  # what the kernel driver may map, for all clients together
_KERNEL_ALIGNMENT = 16
_COPIES_BACK = 1 << 31  # _IOC_READ


class _BoInit(ctypes.Structure):
    _fields_ = (("handle", c_uint32), ("pad", c_uint32), ("size", c_uint64), ("offset", c_uint64))


class _BoFree(ctypes.Structure):
    _fields_ = (("handle", c_uint32), ("pad", c_uint32))


class _Submit(ctypes.Structure):
    _fields_ = (
        ("tsk_size", c_uint64),
        ("td_count", c_uint32),
        ("td_size", c_uint32),
        ("handles", c_uint32 * BARS),
        ("btsp_handle", c_uint32),
        ("pad", c_uint32),
    )


_REQUESTS: dict[int, tuple[str, type[ctypes.Structure]]] = {
    0x09: ("GEM_CLOSE", _BoFree),
    0x41: ("BO_INIT", _BoInit),
    0x42: ("BO_FREE", _BoFree),
    0x43: ("SUBMIT", _Submit),
}


@dataclass(frozen=True)
class FinishedJob:
    number: int  # jobs count from 0, in the order in which they ran
    submitted: Submission  # with its buffers as they were before it ran
    tasks: Counts  # empty if it failed
    error: JobError | InputError | None
    sim_seconds: float


class Device:
    """One accelerator, shared by any number of open files. A handle belongs to its file.

    `complain` gets a line for each refusal and fault, since clients often ignore error numbers.
    `record` gets every job that passed the checks.
    """

    def __init__(
        self,
        accelerator: Accelerator,
        complain: Callable[[str], None],
        record: Callable[[FinishedJob], None] | None = None,
    ) -> None:
        self.files: dict[int, BufferFile] = {}  # by inode
        self._accelerator, self._complain, self._record = accelerator, complain, record
        self._jobs = 0

    def open(self) -> int:
        """A descriptor for the client. Its buffers last until every copy of it is closed."""
        # Each costs us a descriptor, and we need some to answer with.
        if len(self.files) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            raise OSError(errno.ENFILE, "the device is open too many times")
        file = BufferFile()
        self.files[file.inode] = file
        return file.open_for_client()

    def release_unused(self) -> None:
        for inode in [inode for inode, file in self.files.items() if not file.in_use]:
            self.files.pop(inode).close()

    def close(self) -> None:
        while self.files:
            self.files.popitem()[1].close()

    def ioctl(self, inode: int, request: int, data: bytes, wanted: Callable[[], bool]) -> bytes:
        """The bytes to copy back, or an `OSError`. A job may be stopped once it is not `wanted`."""
        if inode not in self.files:
            raise OSError(errno.ENODEV, "the file belongs to another simulation")
        if (number := request & 0xFF) not in _REQUESTS:  # libraries probe, so this goes unsaid
            raise OSError(errno.EINVAL, "unknown request")
        file, (name, layout) = self.files[inode], _REQUESTS[number]
        # As in DRM, the number alone chooses the request, and a short structure ends in zeros.
        arguments = layout.from_buffer_copy(data.ljust(ctypes.sizeof(layout), b"\0"))
        try:
            _require(arguments.pad == 0, f"pad must be 0, not {arguments.pad}")
            if layout is _BoInit:
                self._allocate(file, arguments)
            elif layout is _BoFree:
                _look_up(file, "handle", arguments.handle)
                file.free(arguments.handle)
            else:
                self._submit(file, arguments, wanted)
        except OSError as error:
            self._complain(f"{name}: {error.strerror}")
            raise
        return bytes(arguments)[: len(data)] if request & _COPIES_BACK else b""

    def _allocate(self, file: BufferFile, arguments: Any) -> None:
        size = arguments.size + -arguments.size % PAGE_BYTES
        _require(
            0 < size <= _ADDRESS_SPACE,
            f"size must be from 1 to {_ADDRESS_SPACE} bytes, not {arguments.size}",
        )
        arguments.handle = file.allocate(size, self._place(size))
        arguments.offset = file.buffers[arguments.handle].offset

    def _place(self, size: int) -> int:
        """The kernel leaves no gap between buffers. We assume that it fills the lowest hole."""
        taken = [buffer for file in self.files.values() for buffer in file.buffers.values()]
        address = 0
        for buffer in sorted(taken, key=attrgetter("address")):
            if address + size <= buffer.address:
                break
            address = buffer.address + buffer.size
        if address + size > _ADDRESS_SPACE:
            used = sum(buffer.size for buffer in taken)
            raise OSError(errno.ENOSPC, f"no room for {size} bytes beside the {used} in use")
        return address

    def _submit(self, file: BufferFile, arguments: Any, wanted: Callable[[], bool]) -> None:
        bound, bootstrap = _check_submit(file, arguments)
        kernel_offset = arguments.tsk_size + -arguments.tsk_size % _KERNEL_ALIGNMENT
        if kernel_offset % LINE_BYTES:
            warnings.warn(
                f"tsk_size puts BAR 1 at {kernel_offset:#x}, and the chip ignores its low six bits",
                stacklevel=1,
            )
        runs = _runs({*bound.values(), bootstrap})
        places = {
            buffer: Pointer(index, buffer.address - run[0].address)
            for index, run in enumerate(runs)
            for buffer in run
        }
        bars = {bar: places[buffer] for bar, buffer in bound.items()}
        bars[KERNEL_BAR] = Pointer(bars[0].buffer, bars[0].offset + kernel_offset)
        before = [np.concatenate([file.view(buffer) for buffer in run]) for run in runs]
        job = Submission(
            [contents.copy() for contents in before],
            bars,
            places[bootstrap],
            arguments.td_size,
            arguments.td_count,
        )

        tasks, failure, started = [], None, time.perf_counter()
        try:
            tasks = self._accelerator.run(job, wanted)
        except (JobError, InputError) as error:
            failure = error.with_traceback(None)
        seconds = time.perf_counter() - started

        # Other threads may have written to the buffers meanwhile, and a chip would not undo that.
        for buffer, (run, offset) in places.items():
            old, new = (parts[run][offset:][: buffer.size] for parts in (before, job.buffers))
            np.copyto(file.view(buffer), new, where=new != old)
        number, self._jobs = self._jobs, self._jobs + 1
        if self._record:
            self._record(FinishedJob(number, replace(job, buffers=before), tasks, failure, seconds))
        if failure:
            code = errno.ETIMEDOUT if isinstance(failure, JobTimeout) else errno.EIO
            raise OSError(code, f"job {number}: {failure}")


def _runs(buffers: Iterable[BufferObject]) -> list[list[BufferObject]]:
    """Neighbours stay neighbours, since a published client reads from one into the next."""
    runs: list[list[BufferObject]] = []
    end = None
    for buffer in sorted(buffers, key=attrgetter("address")):
        if buffer.address != end:
            runs.append([])
        runs[-1].append(buffer)
        end = buffer.address + buffer.size
    return runs


def _check_submit(file: BufferFile, arguments: Any) -> tuple[dict[int, BufferObject], BufferObject]:
    """The buffer behind each BAR, and the one that holds the first descriptor."""
    _require(not arguments.handles[KERNEL_BAR], "handles[1] must be 0: the driver sets BAR 1")
    bound = {
        bar: _look_up(file, f"handles[{bar}]", handle)
        for bar, handle in enumerate(arguments.handles)
        if handle or bar == 0
    }
    bootstrap = _look_up(file, "btsp_handle", arguments.btsp_handle)
    _require(
        arguments.td_count > 0 or arguments.tsk_size > 0,
        "the job has no tasks; a program that is split with the host needs `anesim run`",
    )
    _require(
        0 < arguments.tsk_size < bound[0].size,
        f"tsk_size must be from 1 to {bound[0].size - 1}, inside BAR 0's buffer, "
        f"not {arguments.tsk_size}",
    )
    # The kernel would let larger values spill into other fields of TM_INFO.
    _require(
        0 < arguments.td_count <= MAX_TASKS,
        f"td_count must be from 1 to {MAX_TASKS}, not {arguments.td_count}",
    )
    _require(
        0 < arguments.td_size <= MAX_DESCRIPTOR_BYTES and arguments.td_size % 4 == 0,
        f"td_size must be 4 to {MAX_DESCRIPTOR_BYTES} bytes in whole words, "
        f"not {arguments.td_size}",
    )
    return bound, bootstrap


def _look_up(file: BufferFile, member: str, handle: int) -> BufferObject:
    _require(handle in file.buffers, f"{member} is {handle}, which is no buffer of this file")
    return file.buffers[handle]


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise OSError(errno.EINVAL, otherwise)
