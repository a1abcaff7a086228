"""Runs a measurement in a process of its own, so that imports and peak memory count."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

__all__ = ["Measured", "measure", "peak_megabytes"]

T = TypeVar("T")
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Measured(NamedTuple, Generic[T]):
    result: T
    seconds: float  # wall time, from the start of Python to its exit
    megabytes: float  # peak resident memory, of the process or of its largest child


def measure(function: Callable[..., T], *arguments: Any) -> Measured[T]:
    started = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        result, peak = process.submit(_with_peak, function, *arguments).result()
    return Measured(result, time.perf_counter() - started, peak)


def peak_megabytes() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(usage.ru_maxrss for usage in usages) * _RSS_UNIT / 1e6


def _with_peak(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    return function(*arguments), peak_megabytes()
