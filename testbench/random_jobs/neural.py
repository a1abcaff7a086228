"""Random tasks for the cores, and their coefficient streams."""

import math
from dataclasses import replace

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.registers import BinaryPoint, Format, PaddingMode, Placement
from ...toolchain.assembly.tasks import NeuralTask, Operand, Shape, Window, align
from ...toolchain.formats.kernel import Kernel, pack_kernel, table_kernel
from .dice import DTYPES, Dice
from .geometry import Extents, check_work, draw_output, draw_tile_height, draw_window

__all__ = ["draw_neural"]

_KINDS = ["weights"] * 8 + ["bypass", "accumulate", "sum", "maximum"]
_PHASES = [(2, 2), (1, 2), (2, 1)]


def draw_neural(
    dice: Dice, source: Operand, extents: Extents, result: Operand, cores: int
) -> NeuralTask:
    """A task that reads `source`. Only the format of `result` counts, and whether it is chained."""
    groups, shape, _ = extents
    consumer, producer = (each.placement == Placement.CHAINED for each in (source, result))
    kind = dice.pick(_KINDS)
    windowed = kind in ("weights", "sum", "maximum")
    dense = windowed and dice.one_in(4) == (kind != "weights")

    fan_in = dice.between(1, min(3, shape.channels)) if windowed else 1
    channels = max(shape.channels // fan_in + (dice.pick([1, -1]) if dice.one_in(8) else 0), 1)
    if dense:
        fan_in, channels = shape.channels, dice.between(1, dice.pick([4, 20, 20, 70, 300]))
    window = Window() if consumer else draw_window(dice, windowed)
    output = shape._replace(channels=channels)
    output = output if consumer else draw_output(dice, shape, window, channels)
    phases = dice.pick(_PHASES) if not producer and dice.one_in(6) else (1, 1)
    stored = Shape(channels * math.prod(phases), *output[1:])
    check_work(extents, stored, fan_in * math.prod(window.size))

    # Rounded up to the stride, so that the stream's padding slots hold numbers too.
    taps = map(align, window.size, window.stride) if dice.one_in(2) else window.size
    size = (groups * channels, *phases, fan_in if kind == "weights" else 0, *taps)
    format = dice.format() if source.format == Format.FP16 else dice.pick(list(Format))
    kernel = _draw_kernel(
        dice, size, format, groups, window, cores, sums=kind not in ("bypass", "maximum")
    )
    integer_kernel = kernel.has_weights and format != Format.FP16 and not dice.one_in(3)
    whole_numbers = source.format != Format.FP16 and kernel.has_weights
    return NeuralTask(
        source=source,
        result=result,
        input=shape,
        output=output,
        groups=groups,
        window=window,
        padding_mode=dice.pick([PaddingMode.ZERO, *PaddingMode]),
        tile_height=draw_tile_height(dice, output),
        relu=dice.one_in(4),
        kernel=kernel,
        unicast_inputs=fan_in if windowed and not dense else 0,
        accumulate=kind == "accumulate",
        unit_weights=kind in ("sum", "maximum"),
        maximum=kind == "maximum",
        binary_point=BinaryPoint.INTEGER_KERNEL if integer_kernel else BinaryPoint.Q16,
        accumulator_bias=0.0 if kind in ("bypass", "maximum") else dice.number(0.0),
        bias_shift=dice.pick([0, dice.between(0, 15)]),
        post_scale=dice.number(1.0),
        post_shift=dice.between(0, dice.pick([12, 12, 31] if whole_numbers else [0, 0, 3, 31])),
        transpose=not producer and dice.one_in(5),
    )


def _draw_kernel(
    dice: Dice,
    size: tuple[int, ...],
    format: Format,
    groups: int,
    window: Window,
    most_cores: int,
    *,
    sums: bool,
) -> Kernel:
    """Streams for weights of `size`, which are none if their input axis is empty."""
    table = dice.table() if dice.one_in(3) else None
    most = most_cores.bit_length() - 1
    cores = 1 << dice.pick([dice.between(0, most), most])
    block_channels = 1 << dice.between(0, 5)
    bias, scales = (dice.array(size[:3]) if sums and dice.one_in(n) else None for n in (2, 4))
    has_weights = size[3] > 0
    if not has_weights and bias is None and scales is None:
        kernel = table_kernel(table, cores) if table else Kernel(cores=cores)
        return replace(kernel, block_channels=block_channels, phases=(size[1], size[2]))

    weights, palette = dice.thinned(dice.array(size, format)), None
    if has_weights and dice.one_in(3):
        # For packing, all that counts is which entry masks leave out. Each core's is drawn below.
        palette = np.ones(dice.pick([2, 2, 16, 16, 256]), DTYPES[format])
        palette[zero := dice.between(0, 1)] = 0
        weights = dice.thinned(dice.indices(size, len(palette))) ^ zero
    kernel = pack_kernel(
        weights,
        bias,
        table,
        groups=groups,
        stride=window.stride,
        cores=cores,
        block_channels=block_channels,
        sparse=has_weights and dice.one_in(3 if palette is None else 2),
        scales=scales,
        palette=palette,
        small_source=dice.one_in(3),
    )

    data = bytearray(kernel.data)
    own_tables = dice.one_in(3)
    for offset, _ in kernel.spans:
        head = (dice.table() if own_tables else table).encode() if table else b""
        head += b"" if palette is None else dice.array(palette.shape, format).tobytes()
        data[offset : offset + len(head)] = head
    surplus = LINE_BYTES * dice.pick([0, 0, 0, 1, 20])
    return replace(
        kernel,
        data=bytes(data) + dice.noise(surplus).tobytes(),
        spans=tuple((offset, length + surplus) for offset, length in kernel.spans),
        has_weights=has_weights,
    )
