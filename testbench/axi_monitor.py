"""Holds both sides of an AXI4 or AXI4-Lite port to the rules of the protocol."""

import warnings
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from ..hdl.bus.axi import Response
from .bench import Bench
from .handle import Handle
from .mismatch import failure
from .stream import Monitor, Transfer

__all__ = ["AxiMonitor"]

_FIXED, _INCR, _WRAP = range(3)
_PAGE_BYTES = 4096


@dataclass
class _Burst:
    """A request. What a port lacks has AXI's default: one full-width, incrementing beat."""

    address: int
    beats: int
    beat_bytes: int
    kind: int
    id: int
    exclusive: bool
    since: int  # the cycle of the handshake after which it may be answered
    moved: int = 0  # beats

    def __str__(self) -> str:
        return f"the burst at {self.address:#x}"

    def next_bytes(self) -> range:
        """The addresses that its next beat may touch."""
        size = self.beat_bytes
        start = self.address - self.address % size
        if self.kind == _FIXED or not self.moved:
            return range(self.address, start + size)
        first = start + self.moved * size
        if self.kind == _WRAP:
            window = size * self.beats
            first = start - start % window + first % window
        return range(first, first + size)


class AxiMonitor:
    """A `Monitor` on each channel: `aw`, `w`, `b`, `ar` and `r`. Start it while the port is idle.

    It fails on a burst whose type, size, length or alignment is illegal or that crosses 4 KiB, on
    `wlast`, `rlast` or a strobe in the wrong place, and on a response that nobody has asked for,
    that comes too early, or that is EXOKAY to an ordinary access.
    """

    def __init__(self, bench: Bench, port: Handle) -> None:
        self._bench, self._port = bench, port
        self._bus_bytes = bench.engine.probe(f"{port}.wdata").width // 8
        self._forget()
        bench.start(self._follow_time(), background=True)
        self.aw, self.w, self.b, self.ar, self.r = (
            Monitor(bench, port[name]) for name in ("aw", "w", "b", "ar", "r")
        )
        for monitor, offered, taken in (
            (self.aw, self._check_request, self._take_write),
            (self.w, self._check_data, self._take_data),
            (self.b, self._answered_write, self._take_response),
            (self.ar, self._check_request, self._take_read),
            (self.r, self._check_read_data, self._take_read_data),
        ):
            monitor.offer_listeners.append(partial(self._if_following, offered))
            monitor.listeners.append(partial(self._if_following, taken))

    async def idle(self) -> None:
        """Waits until every request so far has been answered in full."""
        with self._bench.timeout(goal=f"the requests on {self._port} to be answered"):
            await self._bench.until(lambda: not self._busy())

    def _forget(self) -> None:
        self._writes: deque[_Burst] = deque()  # that await data
        self._data: deque[dict[str, int]] = deque()  # that came ahead of its address
        self._written: dict[int, deque[_Burst]] = defaultdict(deque)  # by ID
        self._reads: dict[int, deque[_Burst]] = defaultdict(deque)
        self._lost = False

    def _busy(self) -> bool:
        return any([self._writes, self._data, *self._written.values(), *self._reads.values()])

    async def _follow_time(self) -> None:
        bench, expected = self._bench, self._bench.cycle
        while True:
            await bench.settled()
            if bench.rst.value:
                self._forget()
            elif bench.cycle != expected and self._busy():
                self._forget()
                self._lost = True
                warnings.warn(
                    f"the engine ran outside the bench while {self._port} was busy, so its "
                    "monitor cannot pair requests with responses until the next reset",
                    stacklevel=1,
                )
            expected = bench.cycle + 1
            await bench.tick()

    def _if_following(self, check: Any, payload: Any) -> None:
        if not self._lost or check == self._check_request:
            check(payload)

    def _burst(self, request: dict[str, int]) -> _Burst:
        return _Burst(
            address=request["addr"],
            beats=request.get("len", 0) + 1,
            beat_bytes=1 << request["size"] if "size" in request else self._bus_bytes,
            kind=request.get("burst", _INCR),
            id=request.get("id", 0),
            exclusive=bool(request.get("lock")),
            since=self._bench.cycle,
        )

    def _check_request(self, request: dict[str, int]) -> None:
        burst = self._burst(request)
        address, beats, size, kind = burst.address, burst.beats, burst.beat_bytes, burst.kind
        last = address - address % size + beats * size - 1
        for broken, rule in (
            (kind > _WRAP, f"has the reserved type {kind}"),
            (size > self._bus_bytes, f"has beats of {size} bytes on a bus of {self._bus_bytes}"),
            (kind == _FIXED and beats > 16, f"is fixed, and has {beats} beats, not 16 or fewer"),
            (kind == _WRAP and beats not in (2, 4, 8, 16), f"wraps, and has {beats} beats"),
            (kind == _WRAP and address % size, "wraps, and is not aligned to its beats"),
            (kind == _INCR and address // _PAGE_BYTES != last // _PAGE_BYTES, "crosses 4 KiB"),
        ):
            if broken:
                self._fail(f"{burst} {rule}")

    def _take_write(self, transfer: Transfer) -> None:
        self._writes.append(self._burst(transfer.payload))
        self._pair_data()

    def _take_data(self, transfer: Transfer) -> None:
        self._data.append(transfer.payload)
        self._pair_data()

    def _pair_data(self) -> None:
        while self._writes and self._data:
            self._check_data(self._data.popleft())
            burst = self._writes[0]
            burst.moved += 1
            if burst.moved == burst.beats:
                burst.since = self._bench.cycle
                self._written[burst.id].append(self._writes.popleft())

    def _check_data(self, beat: dict[str, int]) -> None:
        if self._writes:
            burst = self._writes[0]
            self._check_last("wlast", beat, burst)
            addresses = burst.next_bytes()
            lanes = (1 << len(addresses)) - 1 << addresses.start % self._bus_bytes
            if beat.get("strb", 0) & ~lanes:
                self._fail(f"wstrb is {beat['strb']:#x} where {burst} may only set {lanes:#x}")

    def _answered_write(self, response: dict[str, int]) -> _Burst:
        return self._answered(self._written, response, "b", "write has given its address and data")

    def _take_response(self, transfer: Transfer) -> None:
        self._written[self._answered_write(transfer.payload).id].popleft()

    def _take_read(self, transfer: Transfer) -> None:
        burst = self._burst(transfer.payload)
        self._reads[burst.id].append(burst)

    def _check_read_data(self, beat: dict[str, int]) -> _Burst:
        burst = self._answered(self._reads, beat, "r", "read has asked for it")
        self._check_last("rlast", beat, burst)
        return burst

    def _take_read_data(self, transfer: Transfer) -> None:
        burst = self._check_read_data(transfer.payload)
        burst.moved += 1
        if burst.moved == burst.beats:
            self._reads[burst.id].popleft()

    def _answered(
        self, waiting: dict[int, deque[_Burst]], response: dict[str, int], channel: str, need: str
    ) -> _Burst:
        bursts = waiting[response.get("id", 0)]
        if not bursts or bursts[0].since == self._bench.cycle:
            tag = f" with ID {response['id']}" if "id" in response else ""
            self._fail(f"{self._port}.{channel} offers a response{tag}, but no {need}")
        if response.get("resp") == Response.EXOKAY and not bursts[0].exclusive:
            self._fail(f"{bursts[0]} is not exclusive, but {channel}resp is EXOKAY")
        return bursts[0]

    def _check_last(self, name: str, beat: dict[str, int], burst: _Burst) -> None:
        if "last" in beat and beat["last"] != (burst.moved + 1 == burst.beats):
            place = f"beat {burst.moved + 1} of {burst.beats}"
            self._fail(f"{name} is {beat['last']} on {place} of {burst}")

    def _fail(self, what: str) -> NoReturn:
        raise failure(self._bench, what)
