"""Drivers and a monitor for anything with `valid` and `ready`: a stream, or an AXI channel.

A payload is an integer or, if it has fields, a dictionary of them.
"""

import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..hdl.errors import InputError
from .bench import Bench
from .handle import Handle
from .mismatch import failure

__all__ = ["Monitor", "Sink", "Source", "Transfer"]


class Transfer(NamedTuple):
    cycle: int
    payload: Any


class _Channel:
    """The signals of a stream such as `dut.i`, or of an AXI channel such as `dut.m_axi.ar`."""

    def __init__(self, bench: Bench, port: Handle) -> None:
        self.bench = bench
        self.name = str(port)
        probes = bench.engine.probes
        is_axi = f"{port}valid" in probes
        stem = self.name if is_axi else f"{port}."
        self.valid = bench.dut[bench.engine.probe(f"{stem}valid").name]
        self.ready = bench.dut[f"{stem}ready"] if f"{stem}ready" in probes else None
        self._prefix = stem if is_axi else f"{stem}payload."
        self._fields = [
            name.removeprefix(self._prefix)
            for name, probe in probes.items()
            if name.startswith(self._prefix)
            and name not in (f"{stem}valid", f"{stem}ready")
            and probe.kind != "aggregate"
        ]

    def signals(self, payload: Any) -> dict[str, Any]:
        """A payload's values by the full names of their signals."""
        if isinstance(payload, Mapping):
            return {self._prefix + field: value for field, value in payload.items()}
        return {f"{self.name}.payload": payload}

    def _sample(self) -> Any:
        get = self.bench.engine.get
        if self._fields:
            return {field: get(self._prefix + field) for field in self._fields}
        return get(f"{self.name}.payload")

    def _is_ready(self) -> bool:
        return self.ready is None or bool(self.ready.value)


class _Driver(_Channel):
    """In each cycle in which it is free to, it idles with the probability `pause`."""

    def __init__(self, bench: Bench, port: Handle, *, pause: float = 0, seed: int = 0) -> None:
        super().__init__(bench, port)
        if not 0 <= pause < 1:
            raise InputError(f"pause must be at least 0 and below 1, not {pause}")
        self._pause = pause
        self._random = random.Random(f"{seed} {port}")
        self._busy = False

    def _idles(self) -> bool:
        return self._random.random() < self._pause

    async def _take_turn(self) -> None:
        if self._busy:
            await self.bench.until(lambda: not self._busy)
        self._busy = True


class Source(_Driver):
    """Offers payloads to the design, with random gaps."""

    async def send(self, payload: Any) -> None:
        """Returns in the cycle after the design took the payload. Fields left out are zero."""
        bench = self.bench
        with bench.timeout(goal=f"{self.name} to take a payload"):
            await self._take_turn()
            try:
                while self._idles():
                    await bench.tick()
                if isinstance(payload, Mapping):
                    payload = dict.fromkeys(self._fields, 0) | dict(payload)
                for name, value in self.signals(payload).items():
                    bench.drive(name, value)
                self.valid.value = 1
                taken = False
                while not taken:
                    if self.ready is not None:
                        await bench.until(self.ready)
                    await bench.settled()
                    taken = self._is_ready()
                    await bench.tick()
            finally:
                self._busy = False
                bench.engine.set(str(self.valid), 0)

    async def send_all(self, payloads: Iterable[Any]) -> None:
        for payload in payloads:
            await self.send(payload)


class Sink(_Driver):
    """Takes payloads from the design, with random backpressure."""

    async def receive(self) -> Any:
        """Returns in the cycle after the transfer. `ready` is low while nobody receives."""
        bench = self.bench
        with bench.timeout(goal=f"a payload from {self.name}"):
            await self._take_turn()
            try:
                while True:
                    if self.ready is not None:
                        self.ready.value = not self._idles()
                    if not self._pause:
                        await bench.until(self.valid)
                    await bench.settled()
                    payload = self._sample() if self.valid.value and self._is_ready() else None
                    await bench.tick()
                    if payload is not None:
                        return payload
            finally:
                self._busy = False
                if self.ready is not None:
                    bench.engine.set(str(self.ready), 0)

    async def receive_many(self, count: int) -> list[Any]:
        return [await self.receive() for _ in range(count)]


class Monitor(_Channel):
    """Records every transfer, and fails if a stalled payload changes or is withdrawn.

    Each function in `listeners` is called with a transfer in the cycle in which it happens, and
    each in `offer_listeners` with a payload in the first cycle in which it is offered.
    """

    def __init__(self, bench: Bench, port: Handle) -> None:
        super().__init__(bench, port)
        self.transfers: list[Transfer] = []
        self.listeners: list[Callable[[Transfer], None]] = []
        self.offer_listeners: list[Callable[[Any], None]] = []
        bench.start(self._watch(), background=True)

    async def _watch(self) -> None:
        bench = self.bench
        stalled, expected = None, 0
        while True:
            if stalled is None:
                await bench.until(self.valid)
            await bench.settled()
            if bench.cycle != expected:  # the engine may run between two runs of the bench
                stalled = None
            payload = self._sample() if self.valid.value and not bench.rst.value else None
            if stalled is not None and payload != stalled and not bench.rst.value:
                verb = "withdrew" if payload is None else "changed"
                raise failure(bench, f"{self.name} {verb} a payload that was not taken")
            for offered in self.offer_listeners if payload is not None and stalled is None else ():
                offered(payload)
            stalled = None if self._is_ready() else payload
            if payload is not None and stalled is None:
                self.transfers.append(Transfer(bench.cycle, payload))
                for listener in self.listeners:
                    listener(self.transfers[-1])
            expected = bench.cycle + 1
            await bench.tick()
