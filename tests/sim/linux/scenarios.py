"""Clients that try the device hard. Each runs under `anesim exec`, with `double.anec` at hand."""

import contextlib
import ctypes
import errno
import mmap
import os
import resource
import signal
import socket
import stat
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import BO_INIT, DEVICE, PAGE, Network, bo_free, bo_init, checked, ioctl, libc

SERVER = Path(f"/proc/{os.getppid()}")


def doubles(network, value):
    return network.predict(struct.pack("2e", value, 1)) == struct.pack("2e", 2 * value, 2)


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


def server_files():
    names = []
    for link in (SERVER / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return names


def await_open_devices(count):
    deadline = time.monotonic() + 10
    while sum("anesim-accel0" in name for name in server_files()) != count:
        assert time.monotonic() < deadline, server_files()
        time.sleep(0.01)


def spellings():
    here, dev = -100, os.open("/dev", os.O_RDONLY)
    libc.fopen.restype = libc.fopen64.restype = ctypes.c_void_p
    opened = [libc.openat(dev, b"accel/accel0", 2), libc.open(b"/dev/./x/..//accel/accel0", 2)]
    for bits in "", "64":
        opened += [
            libc_call(name % bits, DEVICE, 2) for name in ("open%s", "__open%s_2", "creat%s")
        ]
        opened += [libc_call(name % bits, here, DEVICE, 2) for name in ("openat%s", "__openat%s_2")]
        opened.append(libc.fileno(ctypes.c_void_p(libc_call(f"fopen{bits}", DEVICE, b"r+"))))
    assert all(bo_init(checked(device), 1)[0] == 1 for device in opened)
    assert os.get_inheritable(opened[0]) and not os.get_inheritable(os.open(DEVICE, os.O_RDWR))
    assert stat.S_ISCHR(os.stat(DEVICE).st_mode) and os.access(DEVICE, os.R_OK | os.W_OK)
    status = ctypes.create_string_buffer(256)
    version = int(os.uname().machine == "x86_64")
    for name in "__xstat", "__lxstat", "__xstat64", "__lxstat64":
        assert [libc_call(name, version, path, status) for path in (DEVICE, b"/", b"")] == [
            0,
            0,
            -1,
        ]
    assert libc_call("__fxstatat64", version, here, DEVICE, status, 0) == 0

    assert error_of(os.open, "accel/accel0", os.O_RDWR) == "ENOENT"
    os.umask(0)
    other = os.open("./accel0", os.O_CREAT | os.O_RDWR, 0o641)
    assert stat.S_IMODE(os.fstat(other).st_mode) == 0o641
    assert error_of(bo_init, other, 1) == "ENOTTY"


def libc_call(name, *arguments):
    return getattr(libc, name)(*arguments)


def bad_requests():
    network, stranger = Network("double.anec"), checked(libc.open(DEVICE, os.O_RDWR))
    device, (freed, _) = network.device, bo_init(network.device, 1)
    bo_free(device, freed)
    errors = [
        *(error_of(bo_init, device, size) for size in (0, 1 << 32, (1 << 64) - 1)),
        error_of(bo_init, device, 1, pad=1),
        *(error_of(bo_free, device, handle) for handle in (0, freed, 0xFFFFFFFF)),
        error_of(bo_free, device, network.handles[0], pad=1),
        error_of(bo_free, stranger, network.handles[0]),
        error_of(network.submit, pad=1),
        error_of(network.submit, {1: network.handles[0]}),
        *(error_of(network.submit, {bar: 0}) for bar in (0, "bootstrap")),
        *(error_of(network.submit, {bar: freed}) for bar in (0, 4, 31, "bootstrap")),
        *(error_of(network.submit, tsk_size=n) for n in (0, len(network.buffers[0]), 1 << 63)),
        *(error_of(network.submit, td_count=n) for n in (0, 1 << 16)),
        *(error_of(network.submit, td_size=n) for n in (0, 630, 2052)),
        error_of(ioctl, device, 0xC0086450, "Q", 0),
    ]
    assert set(errors) == {"EINVAL"}, errors
    assert error_of(lambda: checked(libc.ioctl(device, ctypes.c_ulong(BO_INIT), None))) == "EFAULT"
    bo_init(stranger, 3 << 30)
    assert error_of(bo_init, device, 1 << 30) == "ENOSPC"
    os.close(stranger)
    bo_init(device, 1 << 30)
    assert doubles(network, 3)


def faults():
    network = Network("double.anec")
    assert error_of(Network("faulty.anec").submit) == "EIO"
    assert error_of(network.submit, {network.inputs[0]: 0}) == "EIO"
    assert doubles(network, 3)


def past_the_source():
    """The program's source lies one page on, where the bootstrap buffer was allocated next."""
    network = Network("past.anec")
    network.buffers["bootstrap"][4096:4098] = network.buffers["bootstrap"][4160:4162] = b"\0\x3c"
    assert network.predict(bytes(4)) == struct.pack("2e", 2, 2)


def idle_connections():
    """The server may have 256 files open, as on many systems."""
    network, hard = Network("double.anec"), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1024), hard))
    idle = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(400)]
    for link in idle:
        link.connect(os.environ["ANESIM_DEVICE"])
    assert {error_of(os.open, DEVICE, os.O_RDWR) for _ in range(300)} == {None, "ENFILE"}
    assert doubles(network, 3)


def threads_and_forks():
    def work(value, device=None):
        network = Network("double.anec", device=device)
        return all(doubles(network, value + step) for step in range(5))

    shared = os.open(DEVICE, os.O_RDWR)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, (10, 20), (shared, os.dup(shared))))
    inherited = Network("double.anec")
    if not (child := os.fork()):
        os._exit(not (doubles(inherited, 7) and work(30, shared) and not libc.close(shared)))
    assert work(40, shared) and os.waitpid(child, 0)[1] == 0
    assert inherited.buffers[inherited.outputs[0]][:2] == struct.pack("e", 14)
    assert work(50, shared)

    # A new program, with none of our descriptors, that dies with its buffers allocated.
    await_open_devices(2)
    assert subprocess.run([sys.executable, __file__, "crash"]).returncode == -signal.SIGSEGV
    libc.close(os.dup(shared))
    await_open_devices(2)


def a_thousand_submits():
    def resources():
        await_open_devices(1)
        resident = int((SERVER / "statm").read_text().split()[1]) * mmap.PAGESIZE
        files = [name for name in server_files() if not name.startswith("socket")]
        return (
            len(files),
            len(os.listdir("/proc/self/fd")),
            os.fstat(kept.device).st_blocks,
            resident,
        )

    def submit(times):
        for _ in range(times // 10):
            passing, own = Network("double.anec", device=kept.device), Network("double.anec")
            assert doubles(passing, 1) and doubles(own, 2)
            assert all(doubles(kept, value) for value in range(8))
            passing.free(), own.free(), os.close(own.device)

    kept = Network("double.anec")
    submit(50)
    *before, resident = resources()
    submit(1000)
    *after, resident_after = resources()
    assert after == before and resident_after - resident < 64 * PAGE, (before, after)


def crash():
    assert doubles(Network("double.anec"), 1)
    os.kill(os.getpid(), signal.SIGSEGV)


def orphan():
    """Leaves a grandchild in a session of its own, which uses the device and never ends."""
    network = Network("double.anec")
    if not os.fork():
        os.setsid()
        if not os.fork():
            print(os.getpid(), doubles(network, 1), flush=True)
        time.sleep(600)


def endless_job():
    """Says its process id, and submits a chain that links to itself."""
    network = Network("loop.anec")
    print(os.getpid(), flush=True)
    network.submit(td_count=65535)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
