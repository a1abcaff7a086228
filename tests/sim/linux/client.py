"""The same client as client.c, through ctypes, and the parts from which scenarios are made."""

import ctypes
import mmap
import os
import struct
import sys
from pathlib import Path

DEVICE = b"/dev/accel/accel0"
BO_INIT, BO_FREE, SUBMIT = 0xC0186441, 0xC0086442, 0xC0986443
PAGE = 0x4000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def ioctl(device, request, layout, *members):
    argument = ctypes.create_string_buffer(struct.pack(layout, *members))
    checked(libc.ioctl(device, ctypes.c_ulong(request), argument))
    return struct.unpack_from(layout, argument)


def bo_init(device, size, pad=0):
    handle, _, _, offset = ioctl(device, BO_INIT, "IIQQ", 0, pad, size, 0)
    return handle, offset


def bo_free(device, handle, pad=0):
    ioctl(device, BO_FREE, "II", handle, pad)


class Network:
    def __init__(self, path, image_offset=0x1000, device=None, raw=False):
        self.device = checked(libc.open(DEVICE, os.O_RDWR)) if device is None else device
        self.file = file = Path(path).read_bytes()
        size, first, tasks, task_bytes, _, inputs, outputs = struct.unpack_from("QIIQQII", file)
        self.outputs, self.inputs = range(4, 4 + outputs), range(4 + outputs, 4 + outputs + inputs)
        self.handles, self.buffers, self.raw = {}, {}, raw
        for bar, pages in [*enumerate(struct.unpack_from("32I", file, 0x28)), ("bootstrap", 1)]:
            if pages:
                self.handles[bar], offset = bo_init(self.device, pages * PAGE)
                self.buffers[bar] = mmap.mmap(self.device, pages * PAGE, offset=offset)
        self.buffers[0][:size] = file[image_offset:][:size]
        self.buffers["bootstrap"][:first] = self.buffers[0][:first]
        self.buffers["bootstrap"][2] = 0x40
        self.sizes = {"tsk_size": task_bytes, "td_count": tasks, "td_size": first}

    def submit(self, handles=(), pad=0, **sizes):
        named = self.handles | dict(handles)
        members = *(self.sizes | sizes).values(), *(named.get(bar, 0) for bar in range(32))
        ioctl(self.device, SUBMIT, "QII32III", *members, named["bootstrap"], pad)

    def rows(self, bars):
        if self.raw:
            whole = (self.buffers[bar] for bar in range(3, 32) if bar in self.buffers)
            yield from ((buffer, slice(0, len(buffer))) for buffer in whole)
            return
        for bar in bars:
            n, c, h, w, plane, row = struct.unpack_from("6Q", self.file, 0xA8 + 48 * bar)
            for start in (p * plane + r * row for p in range(n * c) for r in range(h)):
                yield self.buffers[bar], slice(start, start + 2 * w)

    def predict(self, inputs):
        position = 0
        for buffer, row in self.rows(self.inputs):
            buffer[row] = inputs[position : (position := position + row.stop - row.start)]
        self.submit()
        return b"".join(buffer[row] for buffer, row in self.rows(self.outputs))

    def free(self):
        for bar, buffer in self.buffers.items():
            buffer.close()
            bo_free(self.device, self.handles[bar])


if __name__ == "__main__":
    network = Network(sys.argv[1], int(sys.argv[2], 0), raw=bool(sys.argv[3:]))
    sys.stdout.buffer.write(network.predict(sys.stdin.buffer.read()))
    network.free()
    checked(libc.close(network.device))
