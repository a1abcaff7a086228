"""Answers the preloaded library, one request at a time.

A connection carries one request and its reply. A request is a 32-bit ioctl number and its
structure, with the device's descriptor attached; number 0 opens the device. A reply is a 32-bit
error number and the structure, or for an open the new descriptor. A client whose connection is
closed with its request unread sends it again.
"""

import errno
import os
import select
import socket
import struct
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from .device import Device

__all__ = ["Server", "private_path"]

_OPEN = 0
_MAX_LINKS = 16  # so that idle connections cannot use up our descriptors
_WORD = struct.Struct("I")
_MAX_MESSAGE = _WORD.size + (1 << 14)  # an ioctl number has 14 bits for its size


def private_path(descriptor: int) -> str:
    """A path to one of our descriptors, which Linux lets only our own user follow."""
    return f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}"


class Server:
    """Listens at `address`. The socket is in no folder, so not even SIGKILL leaves a file."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._links: dict[int, socket.socket] = {}  # whose requests are yet to come
        self._poll = select.poll()
        with tempfile.TemporaryDirectory(prefix="anesim-") as folder, ExitStack() as stack:
            short = os.open(folder, os.O_PATH)  # a socket's path has at most 107 bytes
            stack.callback(os.close, short)
            self._listener.bind(path := f"{private_path(short)}/socket")
            os.chmod(path, 0o600)
            self._inode = os.open(path, os.O_PATH)
        self.address = private_path(self._inode)
        self._listener.listen(socket.SOMAXCONN)
        self._poll.register(self._listener, select.POLLIN)

    def serve(self, seconds: float, wanted: Callable[[], bool]) -> None:
        """Answers what arrives within `seconds`. A job stops once no job is `wanted` any more."""
        ready = dict(self._poll.poll(1000 * seconds))
        for descriptor in [each for each in self._links if each in ready]:
            self._device.release_unused()
            with self._take(descriptor) as link, suppress(ConnectionError):
                self._answer(link, wanted)
        if self._listener.fileno() in ready:
            if len(self._links) == _MAX_LINKS:
                self._take(next(iter(self._links))).close()
            link, _ = self._listener.accept()
            self._links[link.fileno()] = link
            self._poll.register(link, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for each in self._listener, *self._links.values():
            each.close()
        os.close(self._inode)
        self._device.close()

    def _take(self, descriptor: int) -> socket.socket:
        self._poll.unregister(descriptor)
        return self._links.pop(descriptor)

    def _answer(self, link: socket.socket, wanted: Callable[[], bool]) -> None:
        message, received, _, _ = socket.recv_fds(link, _MAX_MESSAGE, 1)
        with ExitStack() as descriptors:
            for descriptor in received:
                descriptors.callback(os.close, descriptor)
            if len(message) < _WORD.size:  # a client has closed the device, or died
                return
            [request], error, data, opened = _WORD.unpack_from(message), 0, b"", []
            try:
                if request == _OPEN:
                    opened.append(self._device.open())
                    descriptors.callback(os.close, opened[0])
                elif not received:  # we have too many files open to take it
                    error = errno.ENFILE
                else:
                    data = self._device.ioctl(
                        os.fstat(received[0]).st_ino,
                        request,
                        message[_WORD.size :],
                        lambda: wanted() and not _hung_up(link),
                    )
            except OSError as refusal:
                error = refusal.errno or errno.EIO
            except MemoryError:
                error = errno.ENOMEM
            socket.send_fds(link, [_WORD.pack(error) + data], opened)


def _hung_up(link: socket.socket) -> bool:
    poll = select.poll()
    poll.register(link, select.POLLHUP)
    return bool(poll.poll(0))
