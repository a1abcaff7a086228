"""Turns beats along a row into beats across channels, for transposed and interleaved results."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import LINE_BYTES, Config
from ..geometry import CHANNEL_BITS, GROUP_BITS, Result
from ..logic import highest_set, low_bits, lowest_set, named
from ..registers import field
from ..sram import Sram
from ..streams import Queue, Stage, fires
from .beats import X_BITS, Y_BITS, beat_layout

__all__ = ["LINE_CHANNELS", "TURN_TILES", "CornerTurn"]

LINE_CHANNELS = LINE_BYTES // 2  # of a transposed FP16 result
TURN_TILES = 16  # beats of each channel that one batch holds: a whole work unit
_INTERLEAVES = [each for each in field("TileDMADst.Fmt.Interleave").legal if each > 1]
_TILE_BITS = exact_log2(TURN_TILES)


class _Spot(data.Struct):
    """Where the beats of a tile lie in their planes."""

    y: Y_BITS
    x: X_BITS
    count: 5
    holes: 16


class _Band(data.Struct):
    """The channels that lie side by side in memory."""

    group: GROUP_BITS
    index: CHANNEL_BITS


class _Batch(data.Struct):
    band: _Band
    tiles: _TILE_BITS + 1
    last: 1


class CornerTurn(wiring.Component):
    """Gathers the beats on `i` into tiles, and reads each tile out column by column onto `o`.

    A band is the channels that lie side by side in memory: 32 if the block `transposes`, and
    otherwise the interleave of `result`. A tile is one beat from each channel of a band, all from
    the same spot. Tiles fill in batches, one while the other is read out. A batch ends when the
    band changes, when it is full, and when a beat commits rows. So any order of beats is stored
    correctly, and the orders of both engines fill whole tiles. `o` is in memory's own coordinates.

    Latency: three cycles from a batch's end. Throughput: one beat in and one out a cycle.
    """

    def __init__(self, config: Config, *, transposes: bool = True) -> None:
        self.width = config.beat_elements
        self.transposes = transposes
        self._sizes = [LINE_CHANNELS] if transposes else _INTERLEAVES
        self._tile = data.StructLayout({"spot": _Spot, "present": max(self._sizes)})
        beats = stream.Signature(beat_layout(config))
        super().__init__({"result": In(Result), "i": In(beats), "o": Out(beats)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Two batches' worth: the top address bit tells them apart.
        rows = [Sram(width=16 * self.width, depth=2 * TURN_TILES) for _ in range(max(self._sizes))]
        for index, row in enumerate(rows):
            m.submodules[f"channel{index}"] = row
        m.submodules.tiles = tiles = memory.Memory(shape=self._tile, depth=2 * TURN_TILES, init=[])
        m.submodules.batches = batches = Queue(_Batch, depth=2, reserved=True)
        whole_line = Const(exact_log2(LINE_CHANNELS))
        band_log2 = whole_line if self.transposes else self.result.interleave_log2
        self._fill(m, rows, tiles, batches.i, band_log2)
        self._turn(m, rows, self._read(m, rows, tiles, batches.o), band_log2)
        return m

    def _fill(
        self, m: Module, rows: list[Sram], tiles: memory.Memory, batches: Any, band_log2: Value
    ) -> None:
        at = self.i.payload.tag
        band, spot = Signal(_Band), Signal(_Spot)
        m.d.comb += [band.group.eq(at.strip.group), band.index.eq(at.channel >> band_log2)]
        m.d.comb += [spot[name].eq(at[name]) for name in _Spot.as_shape().members]
        row = named(m, "row", low_bits(band_log2, exact_log2(len(rows))) & at.channel[:5])

        half, batch, ending = Signal(), Signal(_Batch), Signal()
        first_tile, cursor = Signal(self._tile), Signal.like(batch.tiles)
        peek, write = tiles.read_port(domain="comb"), tiles.write_port()
        m.d.comb += peek.addr.eq(Cat(cursor[:_TILE_BITS], half))

        # A channel's beats come in the order of the tiles, and the next channel starts over.
        continues = named(m, "continues", (cursor < batch.tiles) & (peek.data.spot == spot))
        restarts = named(m, "restarts", (batch.tiles != 0) & (first_tile.spot == spot))
        appends = named(m, "appends", ~continues & ~restarts)
        tile = named(m, "tile", Mux(continues, cursor, Mux(restarts, 0, batch.tiles)))
        fits = (batch.tiles == 0) | (batch.band == band) & (tile != TURN_TILES)
        present = Mux(continues, peek.data.present, Mux(restarts, first_tile.present, 0))
        m.d.comb += [
            self.i.ready.eq(batches.ready & fits & ~ending),
            batches.valid.eq(ending | self.i.valid & ~fits),
            batches.payload.eq(batch),
            write.en.eq(fires(self.i)),
            write.addr.eq(Cat(tile[:_TILE_BITS], half)),
            write.data.spot.eq(spot),
            write.data.present.eq(present | 1 << row),
        ]
        for index, sram in enumerate(rows):
            m.d.comb += [
                sram.write_enable.eq(write.en & (row == index)),
                sram.write_address.eq(write.addr),
                sram.write_data.eq(self.i.payload.answer),
            ]
        with m.If(fires(self.i)):
            m.d.sync += [
                batch.band.eq(band),
                batch.tiles.eq(batch.tiles + appends),
                batch.last.eq(at.last),
                cursor.eq(tile + 1),
                ending.eq(at.commits | at.last),
            ]
            with m.If(tile == 0):
                m.d.sync += first_tile.eq(write.data)
        with m.If(batches.valid):
            m.d.sync += [half.eq(~half), batch.tiles.eq(0), ending.eq(0)]

    def _read(self, m: Module, rows: list[Sram], tiles: memory.Memory, batches: Any) -> Any:
        """Steps through a batch. The tile on the returned stream is at the rows' outputs."""
        m.submodules.reading = stage = Stage(
            data.StructLayout({"tile": self._tile, "band": _Band, "last": 1})
        )
        half, index, read = Signal(), Signal(_TILE_BITS), tiles.read_port(domain="comb")
        closes = named(m, "closes_batch", index + 1 == batches.payload.tiles)
        m.d.comb += [
            read.addr.eq(Cat(index, half)),
            stage.i.valid.eq(batches.valid),
            stage.i.payload.tile.eq(read.data),
            stage.i.payload.band.eq(batches.payload.band),
            stage.i.payload.last.eq(batches.payload.last & closes),
            batches.ready.eq(stage.i.ready & closes),
        ]
        for sram in rows:
            m.d.comb += [sram.read_enable.eq(fires(stage.i)), sram.read_address.eq(read.addr)]
        with m.If(fires(stage.i)):
            m.d.sync += [index.eq(Mux(closes, 0, index + 1)), half.eq(half ^ closes)]
        return stage.o

    def _turn(self, m: Module, rows: list[Sram], tiles: Any, band_log2: Value) -> None:
        """A beat is part of one column if the band is wide, and several columns if it is narrow."""
        m.submodules.turned = stage = Stage(self.o.payload.shape())
        wiring.connect(m, stage.o, wiring.flipped(self.o))
        width, tile, band = self.width, tiles.payload.tile, tiles.payload.band
        parts = named(m, "parts", Cat(each.any() for each in _chunks(tile.present, width)))
        column, parts_done = Signal(5), Signal(range(len(parts) + 1))
        part = named(m, "part", (lowest_set(parts) + parts_done)[:5])
        spot = tile.spot
        filled = named(m, "filled", (low_bits(spot.count, width) & ~spot.holes) >> column)

        def element(row: int, ahead: int = 0) -> Value:
            return rows[row].read_data.word_select(column[:4] + ahead, 16)

        beat, columns = stage.i.payload, Signal(5)
        with m.Switch(band_log2):
            for size in self._sizes:
                with m.Case(exact_log2(size)):
                    if size >= width:
                        down = named(m, f"column_of_{size}", Cat(map(element, range(size))))
                        elements = down.word_select(part, 16 * width)
                        present = Mux(filled[0], tile.present.word_select(part, width), 0)
                    else:
                        cells = [divmod(index, size) for index in range(width)]
                        elements = Cat(element(row, ahead) for ahead, row in cells)
                        present = Cat(tile.present[row] & filled[ahead] for ahead, row in cells)
                    m.d.comb += [
                        beat.answer.eq(elements),
                        beat.tag.holes.eq(~present),
                        columns.eq(max(width // size, 1)),
                    ]

        closes_column = named(m, "closes_column", part == highest_set(parts))
        closes_tile = named(m, "closes_tile", closes_column & (column + columns >= spot.count))
        x = named(m, "x", spot.x + column)
        channel, outer = (x, band.index) if self.transposes else (band.index, x)
        m.d.comb += [
            stage.i.valid.eq(tiles.valid),
            tiles.ready.eq(stage.i.ready & closes_tile),
            beat.tag.strip.group.eq(band.group),
            beat.tag.channel.eq(channel),
            beat.tag.y.eq(spot.y),
            beat.tag.x.eq((outer << band_log2) + part * width),
            beat.tag.count.eq(width),
            beat.tag.last.eq(tiles.payload.last & closes_tile),
        ]
        with m.If(fires(stage.i)):
            m.d.sync += parts_done.eq(Mux(closes_column, 0, parts_done + 1))
            with m.If(closes_column):
                m.d.sync += column.eq(Mux(closes_tile, 0, column + columns))


def _chunks(bits: Value, width: int) -> list[Value]:
    return [bits[start : start + width] for start in range(0, len(bits), width)]
