"""Runs a task that asks for more cores than the chip has."""

from typing import Any

from amaranth.hdl import Array, Module, Signal, Value
from amaranth.lib import data, enum, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import MAX_CORES, Config
from ..cuts import Cuts
from ..dma.kernel_fetcher import KernelStream
from ..doc import Doc
from ..geometry import TurnChannels
from ..logic import low_bits, minimum, named, registered, wrap
from ..neural.work import Convolution
from ..widths import CORE, DRAM_ADDRESS_BITS
from .operands import placed_streams

__all__ = ["TurnState", "Turns"]


class TurnState(enum.Enum, shape=2):
    RUN = 0  # or idle
    ADVANCE = 1  # KernelDMA moves on to the next streams
    SETTLE = 2  # `channels` catches up


class Turns(wiring.Component):
    """Repeats a task, or a chained pair, once for each chip's worth of its coefficient streams.

    In each turn the cores stand for those from `first_core` on, and compute their channels. No sum
    changes its order, so the bits are those of the full chip. The sources are read in every turn.

    `load` takes the `streams` of a task, whose `convolution` holds from the next cycle.

    Latency: two cycles from `finished` to the next turn, in which `state` holds the engines back.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "load": In(Doc(1, "a neural task is loaded")),
                "streams": In(data.ArrayLayout(KernelStream, MAX_CORES)),
                "bar": In(Doc(DRAM_ADDRESS_BITS, "that their addresses count from")),
                "convolution": In(Convolution),
                "finished": In(Doc(1, "the engines have finished this turn")),
                "state": Out(TurnState),
                "first_core": Out(Doc(CORE, "the one that core 0 stands for")),
                "more": Out(Doc(1, "another turn follows this one")),
                "kernels": Out(data.ArrayLayout(KernelStream, config.cores)),
                "prefetch": Out(Doc(1, "`kernels` are the next turn's")),
                "channels": Out(TurnChannels),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        cores, conv, shift = self.config.cores, self.convolution, exact_log2(self.config.cores)
        if cores == MAX_CORES:
            return m

        turn = Signal(Doc(range(MAX_CORES // cores), "turns that have finished"))
        following = named(
            m, "following", (turn + 1).shift_left(shift), "the next turn's first core"
        )
        streams = Signal(self.streams.shape(), reset_less=True)
        bar = Signal(self.bar.shape(), reset_less=True)
        bits = len(self.kernels.as_value())
        later = Array(streams.as_value().word_select(n, bits) for n in range(1, MAX_CORES // cores))
        upcoming = Signal(self.kernels.shape())
        # It may come late, since nothing is prefetched in the cycle after a turn changes.
        cut = Cuts(m, "turn", enabled=self.config.short_paths)
        remains = (following >> conv.cores_log2 == 0) & (following < conv.out_channels)
        m.d.comb += [
            upcoming.eq(later[turn]),
            self.first_core.eq(turn.shift_left(shift)),
            self.more.eq(cut(cores_remain=remains)),
        ]
        m.d.sync += [self.kernels.eq(placed_streams(m, upcoming, bar)), self.prefetch.eq(1)]

        with m.Switch(self.state):
            with m.Case(TurnState.RUN), m.If(self.finished & self.more):
                m.d.sync += self.state.eq(TurnState.ADVANCE)
            with m.Case(TurnState.ADVANCE):
                m.d.sync += [
                    self.state.eq(TurnState.SETTLE),
                    turn.eq(turn + 1),
                    self.prefetch.eq(0),
                ]
            with m.Case(TurnState.SETTLE):
                m.d.sync += self.state.eq(TurnState.RUN)
        with m.If(self.load):
            m.d.sync += [
                streams.eq(self.streams),
                bar.eq(self.bar),
                turn.eq(0),
                self.prefetch.eq(0),
            ]
        self._find_channels(m, following)
        return m

    def _find_channels(self, m: Module, following: Value) -> None:
        """A round deals a whole block to each core, but the last shares out what is left."""
        conv, channels = self.convolution, self.channels
        width, core_bits = len(channels.within_round), exact_log2(MAX_CORES)
        within_round = low_bits((conv.block_log2 + conv.cores_log2)[:core_bits], width)
        within_round = named(m, "within_round", within_round, "the bits of a place in a round")
        last_channel = (conv.out_channels - 1)[: len(conv.out_channels)]
        dealt = named(m, "dealt", (last_channel & within_round) + 1, "channels of the last round")
        # Only a chained consumer reads `channels`, and it is loaded long after its producer.
        share = registered(m, "share", dealt >> conv.cores_log2, "of those, for each core")
        extra = dealt[:core_bits] & low_bits(conv.cores_log2, core_bits)
        extra = registered(m, "extra", extra, "cores that take one more")

        def before(core: Value, *, last: bool) -> Value:
            """How many of a round's channels go to the cores before `core`."""
            if last:
                return core * share[: width - core_bits + 1] + minimum(core, extra)
            return core << conv.block_log2

        m.d.sync += [channels.within_round.eq(within_round), channels.last.eq(last_channel)]
        for bounds, last in (channels.in_full_round, False), (channels.in_last_round, True):
            m.d.sync += [
                wrap(bounds.start, before(self.first_core, last=last)),
                wrap(bounds.stop, before(following, last=last)),
            ]
