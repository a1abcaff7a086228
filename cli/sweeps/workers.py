"""Two ways to run the points. Each yields outcomes as they come, and stops its work if closed."""

import logging
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

from ...hdl.config import Config
from ...hdl.errors import InputError
from .job import Job, Outcome, failure

__all__ = ["Outcomes", "on_cluster", "on_processes"]

Outcomes = Generator[tuple[Config, Outcome], None, None]

_CONNECT_SECONDS = 10


def on_processes(job: Job, points: Sequence[Config], processes: int) -> Outcomes:
    """A process for each point, since a pool loses all its work when one worker dies."""
    context = multiprocessing.get_context("spawn")
    waiting = list(reversed(points))
    running: dict[Any, tuple[Config, Any]] = {}  # by the pipe that brings the outcome
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                config, (pipe, far_end) = waiting.pop(), context.Pipe()
                process = context.Process(target=_serve, args=(far_end,), daemon=True)
                with _ctrl_c_held_back():
                    process.start()
                    running[pipe] = config, process
                far_end.close()
                with suppress(ConnectionError):  # it died already, which `_collect` reports
                    pipe.send((job, config))
            for ready in wait(list(running)):
                config, process = running[ready]
                outcome = _collect(ready, process)
                del running[ready]
                yield config, outcome
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A child keeps this mask from its first instruction, so the parent alone handles Ctrl-C."""
    resource_tracker.ensure_running()  # starting it later would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Connection) -> None:
    warnings.simplefilter("ignore")  # the parent has shown these once
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        job, config = pipe.recv()
        pipe.send(job.run(config))


def _end_with_parent() -> None:
    """A parent that is killed outright cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _collect(pipe: Any, process: Any) -> Outcome:
    outcome = None
    with pipe, suppress(EOFError, ConnectionError):
        outcome = pipe.recv()
    process.join()
    return outcome or failure(f"the worker died, with exit status {process.exitcode}")


def on_cluster(job: Job, points: Sequence[Config], address: str) -> Outcomes:
    """The workers need the same anesim. With none, the points wait until one joins."""
    from distributed import Client, as_completed  # needs the cluster extra

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler at {address!r}: {error}") from None
    with _without_logs(), client:
        if not client.nthreads():
            warnings.warn("the cluster has no worker yet; waiting for one", stacklevel=1)
        # A task, unlike scattered data, outlives the worker that holds its result.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(_identity, job, pure=False)
        configs = {client.submit(Job.run, shared, config, pure=False): config for config in points}
        for future in as_completed(configs, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # its workers died, or the scheduler did
                outcome = failure(error)
            yield configs[future], outcome


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs a lost scheduler with tracebacks. The failed points say the same in a line."""
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _identity(job: Job) -> Job:
    return job
