"""Follows the results of core 0's lane 0 and of the planar engine, from descriptor to DRAM."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ...hdl.arith.lut import TABLE_WORDS, Lut, Piece
from ...hdl.arith.postprocess import INTEGER_KERNEL_SHIFT
from ...hdl.config import LINE_BYTES, Config
from ...hdl.core.drain import drain_latency
from ...hdl.fp16 import BIAS, FRACTION_BITS, INTEGER_EXPONENT
from ...hdl.registers import Format, Placement
from ...toolchain.formats.tables import Table
from ..simulator.engines import Engine

__all__ = [
    "FOLLOWED_CYCLES",
    "Addend",
    "Followed",
    "Follower",
    "Lookup",
    "Reading",
    "Write",
    "as_float",
    "table_delay",
]

FOLLOWED_CYCLES = 10_000  # from power-up

_NEURAL = "chip.datapath.neural"
_CORE = f"{_NEURAL}.cores.core0"
_PLAN = (
    "index result.placement result.element result.transposed result.interleave_log2 "
    "result.dram.base result.dram.group result.dram.channel result.dram.row"
)
_POSITION = "strip.group channel y x"
_SCOPES = {
    "dma": ("chip.control.dma", "index"),
    "parser": ("chip.control.dma.parser", "word opens_packet write_valid write_address write_data"),
    "neural_plan": ("chip.datapath.dispatcher.neural", _PLAN),
    "planar_plan": ("chip.datapath.dispatcher.planar", _PLAN),
    "setup": (f"{_CORE}.setup", "integer_input integer_sum"),
    "lane": (
        f"{_CORE}.lanes.lane0",
        "step.enable step.index step.clear step.bypass step.gain step.pair step.short_shifter "
        "x weight_sign weight_exponent weight_significand "
        "term out_of_range accumulator accumulator_overflows accumulator_stuck "
        "step.bank read_bank read_index",
    ),
    "drain": (f"{_CORE}.drain.collector", "valid command.lane"),
    "element": (f"{_CORE}.drain.post.elements.element0", "rounded looked_up result"),
    "lut": (f"{_CORE}.drain.post.lut", "valid table"),
    "collector": (f"{_NEURAL}.collector", "summed_column convolution.two_columns"),
    "neural_at": (f"{_NEURAL}.collector.beats.issue.payload", _POSITION),
    "planar": ("chip.datapath.planar.o", "valid payload.answer.0"),
    "planar_at": ("chip.datapath.planar.o.payload.tag", _POSITION),
}

# In the table's element: the wires of the stage that picks the knots, and the next one's registers.
_LUT_ELEMENT = f"{_CORE}.drain.post.lut.elements.element0"
_PICKING = "final_piece left walk_sign"
_PICKED = "near far base factor_exponent factor_significand power offset flip"


class Reading(NamedTuple):
    cycle: int
    bits: int


class Write(NamedTuple):
    """A descriptor's word as it leaves the parser, and the word that opened its packet."""

    value: Reading
    packet: Reading | None


class Addend(NamedTuple):
    """One step of the lane. `product` is None if it is too large for the accumulator."""

    cycle: int
    x: float
    weight: float
    product: float | None
    total: float
    overflows: bool  # in this step, for the first time


class Lookup(NamedTuple):
    """A number in the table, which gives `±(base + offset + weight * (far - near)) * 2^power`."""

    cycle: int
    table: Table
    piece: Piece
    left: int  # the lower of the two knots
    downwards: bool  # it is the far one
    near: float
    far: float
    base: float
    weight: float
    power: int
    offset: int
    negated: bool


@dataclass
class Followed:
    """One result. It has no `addends` if the planar engine made it."""

    task: int
    fraction_bits: int = 0
    bypass: bool = False  # the lane passed its operands on without multiplying
    addends: list[Addend] = field(default_factory=list)
    position: tuple[int, ...] = ()  # group, channel, row and column
    drained: int = 0
    stages: dict[str, Reading] = field(default_factory=dict)  # post-processing's, and "stored"
    lookup: Lookup | None = None
    address: int | None = None  # in DRAM, if it goes there
    size: int = 2

    @property
    def overflow(self) -> Addend | None:
        return next((addend for addend in self.addends if addend.overflows), None)


def as_float(bits: int) -> float:
    return float(np.uint16(bits).view(np.float16))


def table_delay(config: Config) -> int:
    """Cycles from the command that drains a sum until that enters the table."""
    return drain_latency(config) - 1 - config.short_paths - Lut.latency(config.short_paths)


class Follower:
    """Reads the parser, the lane, its post-processing and the memory in the first job's cycles."""

    def __init__(self, config: Config) -> None:
        self._config, latency = config, drain_latency(config)
        self._post_processing = {  # cycles from the command that drains a sum
            "rounded": table_delay(config),
            "looked_up": table_delay(config) + Lut.latency(config.short_paths),
            "result": latency,
        }
        self._picking_stage = stage = 1 + 3 * config.short_paths
        self._in_table = {name: f"{_LUT_ELEMENT}.s{stage}_{name}" for name in _PICKING.split()}
        self._in_table |= {name: f"{_LUT_ELEMENT}.s{stage + 1}_{name}" for name in _PICKED.split()}
        self.signals = [
            *(f"{scope}.{name}" for scope, names in _SCOPES.values() for name in names.split()),
            *self._in_table.values(),
        ]
        self.writes: dict[int, dict[int, Write]] = defaultdict(dict)  # by task and register
        self._packet: Reading | None = None
        self._summing: dict[tuple[int, int], Followed] = {}  # by bank and accumulator
        self._finished: list[Followed] = []
        self._planar_tasks: set[int] = set()
        self._outbound: dict[int, list[Followed]] = defaultdict(list)  # by line of DRAM

    def attach(self, engine: Engine) -> None:
        self._engine = engine
        engine.call_at(engine.cycle, self._look)

    def most_telling(self) -> Followed | None:
        """The first sum that overflows. Failing that, sums of products rank first, then DRAM."""
        finished = [each for each in self._finished if "result" in each.stages]
        return min(
            finished,
            key=lambda each: (
                not each.overflow,
                each.bypass or not each.addends,
                "stored" not in each.stages,
            ),
            default=None,
        )

    def _get(self, scope: str, name: str) -> int:
        return self._engine.get(f"{_SCOPES[scope][0]}.{name}")

    def _look(self) -> None:
        engine = self._engine
        self._look_at_parser()
        if self._get("drain", "valid"):
            self._look_at_drain()
        if self._get("lane", "step.enable"):
            self._look_at_lane()
        if self._get("planar", "valid"):
            self._look_at_planar()
        if self._outbound and engine.get("store_write"):
            self._look_at_memory()
        if engine.cycle < FOLLOWED_CYCLES and not engine.get("irq"):
            engine.call_at(engine.cycle + 1, self._look)

    def _look_at_parser(self) -> None:
        parser, cycle = partial(self._get, "parser"), self._engine.cycle
        if parser("write_valid"):
            write = Write(Reading(cycle, parser("write_data")), self._packet)
            self.writes[self._get("dma", "index")][parser("write_address")] = write
        if parser("opens_packet"):
            self._packet = Reading(cycle, parser("word"))

    def _look_at_lane(self) -> None:
        lane = partial(self._get, "lane")
        bank, index = lane("step.bank"), lane("step.index")
        if lane("step.pair"):  # the neighbour takes a term through ports that are not read here
            self._summing.pop((bank, index | 1), None)
        if lane("step.clear"):
            bits = self._config.sum_fraction_bits - INTEGER_KERNEL_SHIFT * lane(
                "step.short_shifter"
            )
            bits *= not self._get("setup", "integer_sum")
            task = self._get("neural_plan", "index")
            self._summing[bank, index] = Followed(task, bits, bypass=bool(lane("step.bypass")))
        if (total := self._summing.get((bank, index))) is None:
            return

        # Integers travel as tiny FP16 numbers, and the step's gain tells which operands they are.
        gain = lane("step.gain")
        x_gain = INTEGER_EXPONENT * (gain >= INTEGER_EXPONENT) * self._get("setup", "integer_input")
        if not self._get("setup", "integer_sum"):
            weight_gain = INTEGER_EXPONENT * (gain > x_gain)
        else:  # a tap, or else a bias with its shift
            weight_gain = INTEGER_EXPONENT if x_gain else gain
        x = as_float(lane("x")) * 2**x_gain
        exponent = lane("weight_exponent") - BIAS - FRACTION_BITS + weight_gain
        weight = (-1.0) ** lane("weight_sign") * lane("weight_significand") * 2.0**exponent
        finish = partial(self._look_at_sum, total, self._engine.cycle, x, weight)
        if delay := self._config.lane_stages - 1:
            self._engine.call_at(self._engine.cycle + delay, finish)
        else:
            finish()

    def _look_at_sum(self, total: Followed, cycle: int, x: float, weight: float) -> None:
        """A step in the lane's last stage."""
        lane, unit = partial(self._get, "lane"), 2.0**-total.fraction_bits
        addend = Addend(
            cycle=cycle,
            x=x,
            weight=weight,
            product=None if lane("out_of_range") else lane("term") * unit,
            total=lane("accumulator") * unit,
            overflows=bool(lane("accumulator_overflows") and not lane("accumulator_stuck")),
        )
        total.addends.append(addend)

    def _look_at_drain(self) -> None:
        get, engine = self._get, self._engine
        if get("drain", "command.lane"):
            return  # other lanes are being read
        total = self._summing.pop((get("lane", "read_bank"), get("lane", "read_index")), None)
        if total is None:
            return
        group, channel, y, x = (get("neural_at", name) for name in _POSITION.split())
        if get("collector", "convolution.two_columns"):
            x = 2 * x + get("collector", "summed_column") % 2
        total.position, total.drained = (group, channel, y, x), engine.cycle
        for name, delay in self._post_processing.items():
            engine.call_at(engine.cycle + delay, partial(self._read_stage, total, name))
        self._send_off(total, "neural_plan")

    def _read_stage(self, total: Followed, name: str) -> None:
        total.stages[name] = Reading(self._engine.cycle, self._get("element", name))
        if name == "rounded" and self._get("lut", "valid"):
            picks = self._engine.cycle + self._picking_stage
            self._engine.call_at(picks, partial(self._look_at_picking, total))

    def _look_at_picking(self, total: Followed) -> None:
        engine = self._engine
        picking = [engine.get(self._in_table[name]) for name in _PICKING.split()]
        engine.call_at(engine.cycle + 1, partial(self._look_at_knots, total, *picking))

    def _look_at_knots(self, total: Followed, piece: int, left: int, downwards: int) -> None:
        picked = {name: self._engine.get(self._in_table[name]) for name in _PICKED.split()}
        total.lookup = Lookup(
            cycle=self._engine.cycle,
            table=Table.decode(self._get("lut", "table").to_bytes(2 * TABLE_WORDS, "little")),
            piece=Piece(piece),
            left=left,
            downwards=bool(downwards),
            near=as_float(picked["near"]),
            far=as_float(picked["far"]),
            base=as_float(picked["base"]),
            weight=picked["factor_significand"] * 2.0 ** picked["factor_exponent"],
            power=picked["power"],
            offset=picked["offset"],
            negated=bool(picked["flip"]),
        )

    def _look_at_planar(self) -> None:
        if (task := self._get("planar_plan", "index")) not in self._planar_tasks:
            self._planar_tasks.add(task)
            position = tuple(self._get("planar_at", name) for name in _POSITION.split())
            result = Reading(self._engine.cycle, self._get("planar", "payload.answer.0"))
            self._send_off(
                Followed(task, position=position, stages={"result": result}), "planar_plan"
            )

    def _send_off(self, total: Followed, plan: str) -> None:
        """Works out where in DRAM to look for a result. What arrives there is read off the bus."""

        def result(name: str) -> int:
            return self._get(plan, f"result.{name}")

        self._finished.append(total)
        if result("placement") not in (Placement.DMA, Placement.KEPT):
            return
        group, channel, y, x = total.position
        if result("transposed"):
            channel, x = x, channel
        side_by_side = 1 << result("interleave_log2")
        channel, within = divmod(channel, side_by_side)
        steps = {"base": 1, "group": group, "channel": channel, "row": y}
        row = sum(count * result(f"dram.{name}") for name, count in steps.items())
        total.size = 2 if result("element") == Format.FP16 else 1
        total.address = row + (x * side_by_side + within) * total.size
        self._outbound[total.address // LINE_BYTES].append(total)

    def _look_at_memory(self) -> None:
        line, strobe, data = (
            self._engine.get(f"store_write_{name}") for name in ("line", "strobe", "data")
        )
        for total in self._outbound.get(line, ()):
            offset = (total.address or 0) % LINE_BYTES
            if strobe >> offset & 1 and "stored" not in total.stages:
                bits = data >> 8 * offset & (1 << 8 * total.size) - 1
                total.stages["stored"] = Reading(self._engine.cycle, bits)
