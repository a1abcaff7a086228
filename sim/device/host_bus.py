"""Register access from Python: a blocking AXI4-Lite manager on an engine's `s_axil` port."""

from collections.abc import Sequence

from ...hdl.bus.axi import HOST_ADDRESS_BITS, Response
from ...hdl.errors import InputError
from ...hdl.register_map import MAPPED_FIELDS, MAPPED_REGISTERS
from ...hdl.registers.host import QUEUE_BYTES, QUEUES
from ...hdl.widths import WORD_BITS
from ..simulator.engines.base import Engine

__all__ = ["AccessError", "HostBus", "pack", "unpack"]

_WORD_MASK = (1 << WORD_BITS) - 1
_PATIENCE = 100_000  # cycles; a debug read waits for a gap in the datapath's own reads


class AccessError(RuntimeError):
    """The chip answered a register access with an error, or not at all."""


def pack(register: str, **fields: int) -> int:
    """The word that gives a host register's `fields` their values."""
    word = 0
    for name, value in fields.items():
        field = MAPPED_FIELDS[f"{register}.{name}"]
        if not 0 <= value <= field.maximum:
            raise InputError(f"{field.path} must be from 0 to {field.maximum}, not {value}")
        word = field.insert(word, value)
    return word


def unpack(register: str, word: int, *fields: str) -> list[int]:
    return [MAPPED_FIELDS[f"{register}.{name}"].extract(word) for name in fields]


class HostBus:
    """Reads and writes registers, by path (`TM.Status`) or by address. Each access takes cycles.

    `queue` chooses which queue a `TQ` path means.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._set(awvalid=0, wvalid=0, arvalid=0, wstrb=0xF, bready=1, rready=1)

    def write(self, register: str | int, word: int, *, queue: int = 0) -> None:
        address = _address(register, queue)
        self._set(awaddr=address, wdata=word, awvalid=1, wvalid=1)
        self._await("awready", address)  # the chip takes address and data together
        self.engine.step()
        self._set(awvalid=0, wvalid=0)
        self._check("b", address)

    def read(self, register: str | int, *, queue: int = 0) -> int:
        return self.read_words([_address(register, queue)])[0]

    def read_words(self, addresses: Sequence[int]) -> list[int]:
        """Asks for each word in the cycle that answers the one before it."""
        words = self.engine.exchange(f"read {list(addresses)}", lambda: self._read(addresses))
        return [words >> WORD_BITS * index & _WORD_MASK for index in range(len(addresses))]

    def _read(self, addresses: Sequence[int]) -> int:
        engine, words = self.engine, 0
        for index, address in enumerate(addresses):
            engine.set("s_axil.araddr", address)
            if not index:  # the chip is always ready again when it answers
                self._set(arvalid=1)
                self._await("arready", address)
            engine.step()
            if index == len(addresses) - 1:
                self._set(arvalid=0)
            self._check("r", address)
            words |= engine.get("s_axil.rdata") << WORD_BITS * index
        return words

    def _set(self, **ports: int) -> None:
        for name, value in ports.items():
            self.engine.set(f"s_axil.{name}", value)

    def _await(self, name: str, address: int) -> None:
        if not self.engine.run_until(f"s_axil.{name}", budget=_PATIENCE):
            raise AccessError(f"no {name} for register {address:#x} in {_PATIENCE} cycles")

    def _check(self, channel: str, address: int) -> None:
        """Waits for a response. Its handshake is the first cycle of whatever comes next."""
        self._await(f"{channel}valid", address)
        if response := self.engine.get(f"s_axil.{channel}resp"):
            self._set(arvalid=0)
            raise AccessError(f"register {address:#x} answered {Response(response).name}")


def _address(register: str | int, queue: int) -> int:
    if isinstance(register, int):
        if register % 4 or not 0 <= register < 1 << HOST_ADDRESS_BITS:
            raise InputError(f"{register:#x} is not the address of a word in register space")
        return register
    if register not in MAPPED_REGISTERS:
        raise InputError(f"no host register is named {register!r}")
    if not 0 <= queue < QUEUES:
        raise InputError(f"queue must be from 0 to {QUEUES - 1}, not {queue}")
    return MAPPED_REGISTERS[register] + (queue * QUEUE_BYTES if register.startswith("TQ.") else 0)
