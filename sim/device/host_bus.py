"""Register access from Python: a blocking AXI4-Lite manager on an engine's `s_axil` port."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

from ...hdl.bus.axi import HOST_ADDRESS_BITS, Response
from ...hdl.errors import InputError
from ...hdl.register_map import MAPPED_FIELDS, MAPPED_REGISTERS
from ...hdl.registers.host import QUEUE_BYTES, QUEUES
from ...hdl.widths import WORD_BITS
from ..simulator.engines.base import Engine

__all__ = ["AccessError", "HostBus", "pack", "unpack"]

_WORD_MASK = (1 << WORD_BITS) - 1
_LONGEST_RUN = 64  # words; a checkpoint keeps their answer as one decimal number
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
        if error := self._refusal("b", address):
            raise error

    def read(self, register: str | int, *, queue: int = 0) -> int:
        return self.read_words([_address(register, queue)])[0]

    def read_words(self, addresses: Sequence[int]) -> list[int]:
        """Asks for each word in the cycle that answers the one before it."""
        checked, words = [_address(address, 0) for address in addresses], []
        for at in range(0, len(checked), _LONGEST_RUN):
            run = checked[at : at + _LONGEST_RUN]
            joined = self.engine.exchange(f"read {run}", partial(self._read, run))
            words += [joined >> WORD_BITS * index & _WORD_MASK for index in range(len(run))]
        return words

    def _read(self, addresses: Sequence[int]) -> int:
        """A request cannot be withdrawn, so an error is raised only after the last answer."""
        engine, words, error = self.engine, 0, None
        self._set(araddr=addresses[0], arvalid=1)
        self._await("arready", addresses[0])  # it is ready again whenever it answers
        for index, (address, following) in enumerate(zip_longest(addresses, addresses[1:])):
            engine.step()
            if following is None:
                engine.set("s_axil.arvalid", 0)
            else:
                engine.set("s_axil.araddr", following)
            refusal = self._refusal("r", address)
            error = error or refusal
            words |= engine.get("s_axil.rdata") << WORD_BITS * index
        if error:
            raise error
        return words

    def _set(self, **ports: int) -> None:
        for name, value in ports.items():
            self.engine.set(f"s_axil.{name}", value)

    def _await(self, name: str, address: int) -> None:
        if not self.engine.run_until(f"s_axil.{name}", budget=_PATIENCE):
            raise AccessError(f"no {name} for register {address:#x} in {_PATIENCE} cycles")

    def _refusal(self, channel: str, address: int) -> AccessError | None:
        """Waits for a response. Its handshake is the first cycle of whatever comes next."""
        self._await(f"{channel}valid", address)
        if response := self.engine.get(f"s_axil.{channel}resp"):
            return AccessError(f"register {address:#x} answered {Response(response).name}")
        return None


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
