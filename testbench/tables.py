"""Contents for the lookup table, as a bench drives them into `Lut` or `PostProcessor`."""

from collections.abc import Sequence

import numpy as np

from ..hdl.arith.lut import TABLE_WORDS
from ..hdl.errors import InputError
from ..toolchain.formats import tables
from ..toolchain.formats.tables import Function, Mode, Symmetry, Table

__all__ = ["make_table"]

_NAMED = {name.lower(): each for name, each in vars(tables).items() if isinstance(each, Table)}
_KNOTS = len(tables.TANH.knots)


@Sequence.register
class _Words(np.ndarray):
    """An array that Amaranth's `ctx.set` takes too, since that insists on a `Sequence`."""


def make_table(
    source: str | Function | Sequence[float] | np.ndarray | Table, *, resolution: int = 3
) -> np.ndarray:
    """The table's 16-bit words, for `dut.table.value`, `ctx.set` and `reference.table.look_up`.

    `source` is the name of one of Apple's tables, such as "tanh"; a NumPy function, to which a
    table is fitted; or 33 entries for an odd function, entry i being its value at i / 2^resolution.
    """
    if isinstance(source, Table):
        table = source
    elif isinstance(source, str):
        if source not in _NAMED:
            raise InputError(f"no table is named {source!r}; choose from {', '.join(_NAMED)}")
        table = _NAMED[source]
    elif callable(source):
        table = tables.fit_table(source)
    elif np.shape(source) == (_KNOTS,):
        table = Table(
            mode=Mode.FROM_ZERO,
            symmetry=Symmetry.ODD,
            resolution=resolution,
            knots=tuple(source),
            low_line=(0, source[0]),
            high_line=(0, source[-1]),
        )
    else:
        raise InputError(f"a table has {_KNOTS} entries, not an array of shape {np.shape(source)}")
    return np.frombuffer(table.encode(), "<u2", TABLE_WORDS).copy().view(_Words)
