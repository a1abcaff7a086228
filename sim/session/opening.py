"""Settles the capacity of a session's cache, and refuses one that the model cannot fill."""

import math
import warnings

import numpy as np

from ...hdl.errors import InputError
from .cache import Cache
from .ports import Ports
from .trial import Trial

__all__ = ["open_cache"]

DEFAULT_CAPACITY, MAX_CAPACITY = 256, 1 << 16
MAX_CACHE_BYTES = 3 << 29  # a window slides over twice its size, in a device of 4 GiB


def open_cache(ports: Ports, capacity: int | None, block: int) -> Cache:
    tokens = (ports.fixed_capacity or DEFAULT_CAPACITY) if capacity is None else capacity
    _check_sizes(ports, tokens, block)
    trial = Trial(ports, tokens)
    habits = trial.find_habits()
    # Under the default capacity a model may run until its own limit, unless a window passes that.
    if capacity is not None or habits.windows:
        try:
            trial.fill(habits, tokens, to_last_position=capacity is not None)
        except InputError as error:
            raise InputError(f"the model cannot take a capacity of {tokens}: {error}") from None
    if not habits.windows:
        lack = "the model has no mask and positions that could hide unused cache"
        remedy = "; if it has, name them with mask= and positions="
        if ports.mask and ports.has_positions:
            lack, remedy = "the model's results change with cache that its mask should hide", ""
        if ports.fixed_capacity:
            raise InputError(f"{lack}{remedy}")
        warnings.warn(f"{lack}, so it is compiled again for each length{remedy}", stacklevel=3)
    return Cache(ports, habits, tokens, block)


def _check_sizes(ports: Ports, capacity: int, block: int) -> None:
    for name, count in (("capacity", capacity), ("block", block)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"{name} must be a positive number of tokens, not {count!r}")
    if ports.fixed_capacity not in (None, capacity):
        raise InputError(f"the model was exported for a capacity of {ports.fixed_capacity} tokens")
    token_bytes = 2 * sum(math.prod(shape) for shape in ports.past_shapes(1, 1).values())
    if capacity > (most := min(MAX_CAPACITY, MAX_CACHE_BYTES // token_bytes)):
        raise InputError(f"a capacity of {capacity} is past this model's limit of {most} tokens")
