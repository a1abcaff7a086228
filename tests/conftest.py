"""The corpora of Apple's programs, and the rule that nothing is skipped in CI."""

import functools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from anesim.testbench.corpus import Corpus

CHECKOUT = Path(__file__).resolve().parent.parent
CORPUS_FOLDER = Path(os.environ.get("ANESIM_CORPUS") or CHECKOUT.parent / "shared" / "corpus")
NO_CORPUS = f"no cases.json in {CORPUS_FOLDER}: set ANESIM_CORPUS to the folder of Apple's programs"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.generate])


@functools.cache
def find_corpus():
    found = (CORPUS_FOLDER / "cases.json").is_file()
    return Corpus.with_siblings(CORPUS_FOLDER) if found else None


@pytest.fixture(scope="session")
def corpus():
    return find_corpus() or pytest.skip(NO_CORPUS)


def pytest_configure(config):
    # A run started in the background ignores Ctrl-C, and the tests that send it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line(
        "markers", "cases(where, slow): the corpus cases that `case` takes, and which are slow"
    )
    config.addinivalue_line("markers", "covers: `make coverage` runs it, in place of `test-slow`")


def pytest_generate_tests(metafunc):
    """A test marked `cases` runs once for each corpus case that `where` accepts."""
    if marker := metafunc.definition.get_closest_marker("cases"):
        metafunc.parametrize("case", list(case_parameters(**marker.kwargs)))


def case_parameters(where=lambda case: True, slow=lambda case: False):
    if not (found := find_corpus()):
        yield pytest.param(None, id="corpus", marks=pytest.mark.skip(reason=NO_CORPUS))
        return
    for name, case in found.cases.items():
        if where(case):
            yield pytest.param(case, id=name, marks=[pytest.mark.slow] if slow(case) else [])


def forbid_skip(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and str(call.excinfo.value) == "BlobWriter not loaded":
        reason = "coremltools has no native part on this Python, and cannot write a package"
        report.outcome, report.longrepr = "skipped", (*item.location[:2], reason)
    return forbid_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))
