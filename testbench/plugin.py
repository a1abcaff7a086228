"""The pytest plugin: `--waves`, `--rtl-engine`, `--rtl-coverage`, and fixtures that open benches.

pytest loads this for every project in the environment, so the simulator is imported late.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..sim.simulator.engines.recording import History
    from .bench import Bench

__all__ = [
    "open_bench",
    "pytest_addoption",
    "pytest_configure",
    "pytest_generate_tests",
    "pytest_itemcollected",
    "pytest_runtest_call",
]

_REMEMBERED_CYCLES = 1000
_OPENED = pytest.StashKey[list[tuple["Bench", "History | None"]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("anesim")
    group.addoption("--waves", action="store_true", help="write each bench's VCD to waves/")
    group.addoption(
        "--rtl-engine",
        action="append",
        metavar="NAME",
        help="run benches on this engine (repeatable; default: on each one)",
    )
    group.addoption(
        "--rtl-coverage",
        action="store_true",
        help="measure the RTL on the native engine, into ANESIM_COVERAGE or else build/coverage/",
    )
    group.addoption(
        "--rtl-coverage-append", action="store_true", help="the same, adding to earlier runs"
    )


def pytest_configure(config: pytest.Config) -> None:
    append = config.getoption("--rtl-coverage-append")
    if append or config.getoption("--rtl-coverage"):
        from .coverage.session import CoverageSession

        config.pluginmanager.register(CoverageSession(config, append=append))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Gives `rtl_engine` each engine's name in turn, unless the test parametrizes it itself."""
    chosen = [str(mark.args[:1]) for mark in metafunc.definition.iter_markers("parametrize")]
    if "rtl_engine" not in metafunc.fixturenames or any("rtl_engine" in x for x in chosen):
        return
    from ..sim.simulator.engines import ENGINES, available_engines

    named = metafunc.config.getoption("--rtl-engine")
    has_slow = any(line.startswith("slow:") for line in metafunc.config.getini("markers"))
    parameters = []
    for name in named or ENGINES:
        marks = [pytest.mark.slow] if has_slow and name == "verilator" else []
        if not named and name not in available_engines():
            marks.append(pytest.mark.skip(f"this machine lacks the tools of the {name} engine"))
        parameters.append(pytest.param(name, marks=marks))
    metafunc.parametrize("rtl_engine", parameters)


def pytest_itemcollected(item: pytest.Item) -> None:
    """A wait or a check that lacks its `await` never runs, so Python's warning fails the test."""
    if "open_bench" in getattr(item, "fixturenames", ()):
        for warning in (
            "coroutine .* was never awaited:RuntimeWarning",
            "Exception ignored.*<coroutine:pytest.PytestUnraisableExceptionWarning",
        ):
            item.add_marker(pytest.mark.filterwarnings(f"error:{warning}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A test fails if its benches still expect something. A failure leaves their waveforms."""
    __tracebackhide__ = True
    try:
        yield
        for bench, _ in item.stash.get(_OPENED, []):
            bench.check_finished()
    except (Exception, pytest.fail.Exception):
        for bench, history in item.stash.get(_OPENED, []):
            if history and bench.waves_on_failure and not bench.engine.vcd:
                item.add_report_section("call", "waveform", _save(history, bench))
        raise


def _save(history: "History", bench: "Bench") -> str:
    from ..hdl.errors import InputError

    bench.failed = True
    bench.engine.catch_up()
    try:
        history.save(str(bench.waves_on_failure))
    except InputError as error:
        return str(error)
    return f"cycles {history.cycles.start} to {bench.cycle} are in {bench.waves_on_failure}"


@pytest.fixture
def open_bench(request: pytest.FixtureRequest, rtl_engine: str) -> Iterator[Callable[..., "Bench"]]:
    """A function that opens a `Bench` on a `Config` or on a function that makes a component.

    The test runs once on each engine. With `waves=True` or `--waves`, the ports and the signals
    in `watch` go to `waves/<test>.vcd`. Without that, a failed test leaves its last 1,000 cycles
    there. Other keywords are the bench's.
    """
    from ..sim.system.engines import open_engine
    from .bench import Bench

    stem = re.sub(r"[^\w.]+", "-", f"{request.path.stem}.{request.node.name}").strip("-")[:200]
    paths = (f"{stem}.{number}.vcd" if number > 1 else f"{stem}.vcd" for number in count(1))

    def open_one(
        design: Any, *, watch: Iterable[str] = (), waves: bool = False, **options: int
    ) -> Bench:
        engine = engines.enter_context(open_engine(rtl_engine, design, watch=watch))
        bench, history = Bench(engine, **options), None
        path = Path(request.config.rootpath, "waves", next(paths))
        if waves or request.config.getoption("--waves"):
            engine.trace(path)
        else:
            bench.waves_on_failure, history = path, engine.remember(_REMEMBERED_CYCLES)
        request.node.stash[_OPENED].append((bench, history))
        return bench

    request.node.stash[_OPENED] = []
    with ExitStack() as engines:
        yield open_one
    del request.node.stash[_OPENED]  # pytest keeps each test's node to the end
