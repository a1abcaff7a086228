"""`make mutants` is too long for every run, so this keeps its list in step with the RTL."""

from pathlib import Path

import pytest

from tools.mutants.bugs import BUGS

CHECKOUT = Path(__file__).resolve().parents[3]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_a_bug_has_one_place_and_real_tests(bug):
    source = (CHECKOUT / "hdl" / bug.file).read_text()
    assert source.count(bug.right) == 1
    compile(source.replace(bug.right, bug.wrong), bug.file, "exec")
    assert all((CHECKOUT / test.partition("::")[0]).exists() for test in bug.tests)
