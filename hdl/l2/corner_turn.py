"""Turns beats along a row into beats across channels, for transposed and interleaved results."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import LINE_BYTES, Config
from ..doc import Doc
from ..geometry import CHANNEL_BITS, GROUP_BITS, Result
from ..logic import highest_set, low_bits, lowest_set, named, wrap
from ..registers import field
from ..sram import Sram
from ..streams import Queue, Stage, fires
from .beats import X_BITS, Y_BITS, aligned_elements, beat_layout
from .unpack import ELEMENT_BITS

__all__ = ["LINE_CHANNELS", "TURN_TILES", "CornerTurn"]

LINE_CHANNELS = LINE_BYTES // 2  # of a transposed FP16 result
TURN_TILES = 16  # beats of each channel that one batch holds: a whole work unit
_INTERLEAVES = [each for each in field("TileDMADst.Fmt.Interleave").legal if each > 1]
_TILE_BITS = exact_log2(TURN_TILES)


class _Band(data.Struct):
    """The channels that lie side by side in memory."""

    group: Doc(GROUP_BITS, "of the result")
    index: Doc(CHANNEL_BITS, "among the group's bands")


class _Batch(data.Struct):
    band: _Band
    tiles: Doc(range(TURN_TILES + 1), "that it holds")
    last: Doc(1, "the task's last batch")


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
        self.width = aligned_elements(config)
        self.transposes = transposes
        self._sizes = [LINE_CHANNELS] if transposes else _INTERLEAVES
        self._spot = data.StructLayout(  # where the beats of a tile lie in their planes
            {
                "y": Doc(Y_BITS, "the row"),
                "x": Doc(X_BITS, "the first column"),
                "count": Doc(range(self.width + 1), "columns"),
                "holes": Doc(self.width, "a bit for each that is not to be written"),
            }
        )
        present = Doc(max(self._sizes), "a bit for each channel that has a beat")
        self._tile = data.StructLayout({"spot": self._spot, "present": present})
        beats = stream.Signature(beat_layout(self.width, holes=True))
        super().__init__({"result": In(Result), "i": In(beats), "o": Out(beats)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Two batches' worth: the top address bit tells them apart.
        bits = ELEMENT_BITS * self.width
        rows = [Sram(width=bits, depth=2 * TURN_TILES) for _ in range(max(self._sizes))]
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
        band, spot = Signal(_Band), Signal(self._spot)
        m.d.comb += [band.group.eq(at.strip.group), band.index.eq(at.channel >> band_log2)]
        m.d.comb += [wrap(spot[name], at[name]) for name in ("y", "x", "count")]
        m.d.comb += spot.holes.eq(self.i.payload.holes)
        row_bits = exact_log2(len(rows))
        row = low_bits(band_log2, row_bits) & at.channel[:row_bits]
        row = named(m, "row", row, "the beat's channel within its band")

        half = Signal(Doc(1, "of the memories, which is being filled"))
        ending = Signal(Doc(1, "the last beat ended the batch"))
        cursor = Signal(Doc(range(TURN_TILES + 1), "the tile after the last beat's"))
        batch, first_tile = Signal(_Batch), Signal(self._tile)
        peek, write = tiles.read_port(domain="comb"), tiles.write_port()
        m.d.comb += peek.addr.eq(Cat(cursor[:_TILE_BITS], half))

        # A channel's beats come in the order of the tiles, and the next channel starts over.
        continues = (cursor < batch.tiles) & (peek.data.spot == spot)
        continues = named(m, "continues", continues, "the beat is the next tile's")
        restarts = (batch.tiles != 0) & (first_tile.spot == spot)
        restarts = named(m, "restarts", restarts, "it is the first tile's")
        appends = named(m, "appends", ~continues & ~restarts, "it starts a new tile")
        tile = named(m, "tile", Mux(continues, cursor, Mux(restarts, 0, batch.tiles)), "its tile")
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
                wrap(batch.tiles, batch.tiles + appends),
                batch.last.eq(at.last),
                wrap(cursor, tile + 1),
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
        half = Signal(Doc(1, "of the memories, which is being read"), name="read_half")
        index = Signal(Doc(_TILE_BITS, "the next tile to read"))
        read = tiles.read_port(domain="comb")
        closes = named(m, "closes_batch", index + 1 == batches.payload.tiles, "with this tile")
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
        parts = Cat(each.any() for each in _chunks(tile.present, width))
        parts = named(m, "parts", parts, "a bit for each beat's worth of the band that has data")
        column = Signal(Doc(range(width), "of the tile, the first in this beat"))
        parts_done = Signal(Doc(range(len(parts)), "of the column"))
        part = named(m, "part", (lowest_set(parts) + parts_done)[: len(parts_done)], "this beat's")
        spot = tile.spot
        filled = (low_bits(spot.count, width) & ~spot.holes) >> column
        filled = named(m, "filled", filled, "a bit for each column to write, from `column` on")

        def element(row: int, ahead: int = 0) -> Value:
            return rows[row].read_data.word_select(column + ahead, ELEMENT_BITS)

        beat, columns = stage.i.payload, Signal(Doc(range(width + 1), "in one beat"))
        with m.Switch(band_log2):
            for size in self._sizes:
                with m.Case(exact_log2(size)):
                    if size >= width:
                        down = Cat(map(element, range(size)))
                        down = named(m, f"column_of_{size}", down, "an element of each channel")
                        elements = down.word_select(part, ELEMENT_BITS * width)
                        present = Mux(filled[0], tile.present.word_select(part, width), 0)
                    else:
                        cells = [divmod(index, size) for index in range(width)]
                        elements = Cat(element(row, ahead) for ahead, row in cells)
                        present = Cat(tile.present[row] & filled[ahead] for ahead, row in cells)
                    m.d.comb += [
                        beat.answer.eq(elements),
                        beat.holes.eq(~present),
                        columns.eq(max(width // size, 1)),
                    ]

        closes_column = named(m, "closes_column", part == highest_set(parts), "with this beat")
        closes_tile = closes_column & (column + columns >= spot.count)
        closes_tile = named(m, "closes_tile", closes_tile, "with this beat")
        x = named(m, "x", spot.x + column, "the column, in the tile's plane")
        channel, outer = (x, band.index) if self.transposes else (band.index, x)
        m.d.comb += [
            stage.i.valid.eq(tiles.valid),
            tiles.ready.eq(stage.i.ready & closes_tile),
            beat.tag.strip.group.eq(band.group),
            wrap(beat.tag.channel, channel),
            beat.tag.y.eq(spot.y),
            wrap(beat.tag.x, (outer << band_log2) + part * width),
            beat.tag.count.eq(width),
            beat.tag.last.eq(tiles.payload.last & closes_tile),
        ]
        with m.If(fires(stage.i)):
            m.d.sync += wrap(parts_done, Mux(closes_column, 0, parts_done + 1))
            with m.If(closes_column):
                m.d.sync += wrap(column, Mux(closes_tile, 0, column + columns))


def _chunks(bits: Value, width: int) -> list[Value]:
    return [bits[start : start + width] for start in range(0, len(bits), width)]
