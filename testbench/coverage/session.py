"""What pytest does under `--rtl-coverage`."""

from pathlib import Path
from typing import Any

import pytest

from ...hdl.errors import InputError
from ...sim.simulator.coverage.counts import COUNTS_FILE, VARIABLE, chosen_folder, recording
from ...sim.simulator.coverage.engine import close_all
from ...toolchain.formats.files import naming
from .bins import record_groups
from .report import Report

__all__ = ["CoverageSession"]


class CoverageSession:
    """The environment carries the folder to xdist's workers, and to commands that tests run."""

    def __init__(self, config: pytest.Config, *, append: bool) -> None:
        self._folder = chosen_folder() or Path(config.rootpath, "build", "coverage")
        self._fresh = not append
        self._in_charge = not hasattr(config, "workerinput") and not config.option.collectonly
        environment = pytest.MonkeyPatch()
        environment.setenv(VARIABLE, str(self._folder))
        config.add_cleanup(environment.undo)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if not self._in_charge:
            return
        try:
            if self._fresh:
                with naming(self._folder):
                    (self._folder / COUNTS_FILE).unlink(missing_ok=True)
            with recording(self._folder):  # a folder that cannot take counts is refused now
                pass
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_sessionfinish(self) -> None:
        close_all()
        record_groups()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._in_charge:
            return
        with recording(self._folder) as counts:
            report = Report(counts)
            report.write(self._folder)
        terminalreporter.section("RTL coverage")
        for line in list(report.summary()) or ["no design ran on the native engine"]:
            terminalreporter.line(line)
        terminalreporter.line(f"holes.txt, lcov.info and toggles.info are in {self._folder}")
