"""A task's weights, dealt to the cores on paper but not yet packed."""

import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ...hdl.config import LINE_BYTES
from ..assembly.tasks import align
from ..formats.kernel import FORMATS, Kernel, index_bits, pack_kernel
from ..formats.tables import Table

__all__ = ["Coefficients"]

_TABLE_BYTES = 2 * LINE_BYTES


@dataclass(frozen=True, eq=False, kw_only=True)
class Coefficients:
    """The arguments of `pack_kernel`. `weights` has the two axes of the output phases."""

    weights: np.ndarray
    bias: np.ndarray | None
    scales: np.ndarray | None
    palette: np.ndarray | None
    table: Table | None
    groups: int
    stride: tuple[int, int]
    sparse: bool
    small_source: bool
    cores: int
    block_channels: int

    def pack(self) -> Kernel:
        return pack_kernel(**vars(self))

    def density(self) -> float:
        """The share of the weights that the streams hold."""
        if not self.sparse:
            return 1
        if self.palette is not None:
            return float((np.atleast_2d(self.palette)[0] != 0)[self.weights].mean())
        return np.count_nonzero(self.weights.view(f"u{self.weights.itemsize}")) / self.weights.size

    def outline(self, density: float) -> Kernel:
        """The kernel without its bytes. Under masks, the sizes of its streams are only close."""
        outputs, oy, ox, inputs, kh, kw = self.weights.shape
        stored = self.weights if self.palette is None else self.palette
        index = 0 if self.palette is None else index_bits(self.palette.shape[-1])
        bits = index or 8 * stored.itemsize
        slots = inputs * align(kh, self.stride[0]) * align(kw, self.stride[1])
        each = 2.0 * ((self.bias is not None) + (self.scales is not None))  # bytes for one sum
        if self.sparse:
            widened = max((4 if self.small_source else 2) / (self.block_channels * oy * ox), 1)
            each += (slots * widened + inputs * kh * kw * density * bits) / 8
        else:
            each += slots * bits / 8
        opening = _TABLE_BYTES * bool(self.table)
        opening += align(stored.itemsize << index, LINE_BYTES) if index else 0
        share, extra = divmod(outputs // self.groups, self.cores)
        sizes = [
            opening + self.groups * align(math.ceil(channels * oy * ox * each), LINE_BYTES)
            for channels in [share + 1] * extra + [share] * (self.cores - extra)
            if channels
        ]
        return Kernel(
            spans=tuple(zip(accumulate(sizes, initial=0), sizes, strict=False)),
            cores=self.cores,
            block_channels=self.block_channels,
            phases=(oy, ox),
            format=FORMATS[stored.dtype],
            has_weights=True,
            has_bias=self.bias is not None,
            has_scales=self.scales is not None,
            has_table=self.table is not None,
            palette_bits=index,
            sparse=self.sparse,
            small_source=self.small_source,
        )
