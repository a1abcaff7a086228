"""An AXI4-Lite manager and an AXI4 memory, both with random pauses."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from ..hdl.bus.axi import Response
from ..sim.simulator.engines.store import ByteStore
from .bench import Bench
from .handle import Handle
from .mismatch import failure
from .stream import Sink, Source

__all__ = ["AxiLiteManager", "AxiMemory"]

_INCREMENTING = 1


class AxiLiteManager:
    """Reads and writes 32-bit registers. A response other than `expect` fails the bench."""

    def __init__(self, bench: Bench, port: Handle, *, pause: float = 0, seed: int = 0) -> None:
        self._bench = bench
        self._aw, self._w, self._ar = (
            Source(bench, port[name], pause=pause, seed=seed) for name in ("aw", "w", "ar")
        )
        self._b, self._r = (Sink(bench, port[name], pause=pause, seed=seed) for name in "br")

    async def write(
        self, address: int, word: int, *, strobe: int = 0xF, expect: Response = Response.OKAY
    ) -> None:
        *_, reply = await self._bench.gather(
            self._aw.send({"addr": address}),
            self._w.send({"data": word, "strb": strobe}),
            self._b.receive(),
        )
        self._check(f"writing {address:#x}", reply["resp"], expect)

    async def read(self, address: int, *, expect: Response = Response.OKAY) -> int:
        _, reply = await self._bench.gather(self._ar.send({"addr": address}), self._r.receive())
        self._check(f"reading {address:#x}", reply["resp"], expect)
        return reply["data"]

    def _check(self, access: str, response: int, expect: Response) -> None:
        if response != expect:
            names = f"{Response(response).name}, expected {Response(expect).name}"
            raise failure(self._bench, f"{access} gave {names}")


class AxiMemory:
    """Serves an AXI4 manager's full-width incrementing bursts from `memory`.

    Reads with different IDs interleave at random. A beat whose address `mapped` rejects gets
    DECERR and does not touch the memory.
    """

    def __init__(
        self,
        bench: Bench,
        port: Handle,
        *,
        pause: float = 0,
        seed: int = 0,
        mapped: Callable[[int], bool] = lambda address: True,
    ) -> None:
        self.memory = ByteStore()
        self._bench = bench
        self._mapped = mapped
        self._beat_bytes = bench.engine.probe(f"{port}.rdata").width // 8
        self._aw, self._w, self._ar = (
            Sink(bench, port[name], pause=pause, seed=seed) for name in ("aw", "w", "ar")
        )
        self._b, self._r = (Source(bench, port[name], pause=pause, seed=seed) for name in "br")
        self._random = random.Random(seed)
        self._unread: dict[int, deque[tuple[int, bool]]] = defaultdict(deque)  # by ID
        for server in self._accept_reads, self._answer_reads, self._serve_writes:
            bench.start(server(), background=True)

    def _beats(self, burst: dict[str, int]) -> Iterator[tuple[int, bool]]:
        """The address of each beat, and whether it is the last."""
        if burst["burst"] != _INCREMENTING or 1 << burst["size"] != self._beat_bytes:
            raise failure(self._bench, f"the burst {burst} is not full-width and incrementing")
        first = burst["addr"] - burst["addr"] % self._beat_bytes
        for beat in range(burst["len"] + 1):
            yield first + beat * self._beat_bytes, beat == burst["len"]

    async def _accept_reads(self) -> None:
        while True:
            burst = await self._ar.receive()
            self._unread[burst["id"]].extend(self._beats(burst))

    async def _answer_reads(self) -> None:
        while True:
            await self._bench.until(lambda: any(self._unread.values()))
            tag = self._random.choice([tag for tag, beats in self._unread.items() if beats])
            address, last = self._unread[tag].popleft()
            beat: dict[str, Any] = {"id": tag, "last": last, "resp": Response.DECERR}
            if self._mapped(address):
                data = self.memory.read(address, self._beat_bytes)
                beat |= {"resp": Response.OKAY, "data": int.from_bytes(data, "little")}
            await self._r.send(beat)

    async def _serve_writes(self) -> None:
        while True:
            # Data may come before its address, so the first beat is taken alongside it.
            burst, beat = await self._bench.gather(self._aw.receive(), self._w.receive())
            response = Response.OKAY
            for address, last in self._beats(burst):
                if beat["last"] != last:
                    raise failure(self._bench, f"wlast is {beat['last']} at {address:#x}")
                if self._mapped(address):
                    self.memory.write_masked(address, self._beat_bytes, beat["data"], beat["strb"])
                else:
                    response = Response.DECERR
                if not last:
                    beat = await self._w.receive()
            self._bench.start(self._b.send({"id": burst["id"], "resp": response}), background=True)
