"""What the table did with the followed number, in words and as a plot."""

import math
from typing import Any

from ...hdl.arith.lut import Mode, Piece
from ...toolchain.formats import tables
from .follower import Lookup

__all__ = ["knot_plot", "lookup_sentences"]

_FUNCTIONS = {
    "tanh": tables.TANH,
    "the sigmoid": tables.SIGMOID,
    "GELU": tables.GELU,
    "SiLU": tables.SILU,
    "the square root": tables.SQRT,
    "the reciprocal square root": tables.RSQRT,
    "the reciprocal": tables.RECIPROCAL,
    "log₂": tables.LOG2,
    "2ˣ": tables.EXP2,
    "the fraction of a number": tables.FRACTION,
    "the whole part of a number": tables.INTEGER_PART,
}
_DIRECT_MODES = (Mode.FROM_ZERO, Mode.CENTRED, Mode.UP_TO_ZERO)  # the others reduce their input


def lookup_sentences(lookup: Lookup, x: float) -> tuple[str, str]:
    """Where the input `x` falls, and a phrase for what the table makes of it."""
    found = [f"The table holds {_function(lookup.table)}."]
    if lookup.negated:
        found.append(f"That is an odd function, so it looks up {(x := -x):g} and negates.")
    if _interpolates(lookup):
        (near, far), at = _knots(lookup), lookup.table.positions
        if lookup.table.mode not in _DIRECT_MODES:
            x = at[near] + lookup.weight * (at[far] - at[near])
            found.append(f"A power of two is set aside, which leaves {x:g}.")
        found.append(
            f"Its 33 knots are points on the curve, and {x:g} lies between knot {near}, which is "
            f"{lookup.near:g} at {at[near]:g}, and knot {far}, which is {lookup.far:g} at "
            f"{at[far]:g}. The weight, or share of the way between them, is {lookup.weight:g}."
        )
        how = f"{lookup.near:g} + {lookup.weight:g} × ({lookup.far:g} − {_term(lookup.near)})"
        how += f" + {_term(lookup.offset)}" * bool(lookup.offset)
        how += f", times 2^{lookup.power}" * bool(lookup.power)
    elif lookup.piece in (Piece.LOW_LINE, Piece.HIGH_LINE):
        side = "lower" if lookup.piece == Piece.LOW_LINE else "upper"
        found.append(f"{x:g} takes no knots: it falls on the table's {side} straight line.")
        how = f"{lookup.far:g} × {_term(x)} + {_term(lookup.base)}"
    elif lookup.piece in (Piece.LOW_LIMIT, Piece.HIGH_LIMIT):
        limit = lookup.table.limits[lookup.piece == Piece.HIGH_LIMIT]
        found.append(f"{x:g} takes no knots: it is at or past {limit:g}, where the table is level.")
        how = "its value at that limit"
    else:
        found.append(f"For {x:g} it needs no knots.")
        how = "its answer"
    return " ".join(found), how + ", negated" * lookup.negated


def knot_plot(lookup: Lookup) -> dict[str, Any] | None:
    """The finite knots, and the place of the number between two of them."""
    if not _interpolates(lookup) or not math.isfinite(lookup.near + lookup.far):
        return None
    knots = list(zip(lookup.table.positions.tolist(), lookup.table.knots, strict=True))
    near, far = (knots[index] for index in _knots(lookup))
    return {
        "knots": [knot for knot in knots if math.isfinite(knot[1])],
        "pair": [near, far],
        "number": [a + lookup.weight * (b - a) for a, b in zip(near, far, strict=True)],
    }


def _function(table: tables.Table) -> str:
    if table.is_straight:
        return "two straight lines, as a clip or a leaky ReLU needs"
    names = (name for name, known in _FUNCTIONS.items() if known.encode() == table.encode())
    return next(names, "this layer's own curve")


def _interpolates(lookup: Lookup) -> bool:
    pair_exists = lookup.left + 1 < len(lookup.table.knots)  # not at zero, if the knots end there
    return lookup.piece == Piece.KNOTS and pair_exists and not lookup.table.is_straight


def _knots(lookup: Lookup) -> tuple[int, int]:
    """The numbers of the near knot and of the far one."""
    lower, upper = lookup.left, lookup.left + 1
    return (upper, lower) if lookup.downwards else (lower, upper)


def _term(value: float) -> str:
    return f"({value:g})" if value < 0 else f"{value:g}"
