"""Plants each bug in a copy of the sources and runs its tests. Arguments choose the bugs.

With --check, it is `anesim run --check` on the tour's CNN that has to catch them.
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterable

import pytest

from .bugs import BUGS, Bug
from .checking import check_mutants
from .planting import CHECKOUT, planted


def first_failure(tests: Iterable[str], bug: Bug | None) -> str | None:
    """The first of `tests` that fails on a copy of the sources with `bug` in it."""
    with planted(bug) as environment:
        options = ["-x", "-q", "-rf", "--tb=no", "--rtl-engine=native", "-p", "no:cacheprovider"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, "--hypothesis-profile=unshrunk", *tests],
            cwd=CHECKOUT,
            env=environment,
            capture_output=True,
            text=True,
        )
    if done.returncode == pytest.ExitCode.OK:
        return None
    failures = re.findall(r"(?m)^FAILED (.*?)(?: - .*)?$", done.stdout)
    if not failures:  # a mutant that does not even import proves nothing
        sys.exit(f"pytest could not run:\n{done.stdout}{done.stderr}")
    return failures[0]


def main(arguments: list[str]) -> int:
    words = [word for word in arguments if word != "--check"]
    bugs = [bug for bug in BUGS if all(word in f"{bug.file} {bug.name}" for word in words)]
    if not bugs:
        sys.exit(f"no bug's file or name has {' '.join(words)!r}")
    if "--check" in arguments:
        return check_mutants(bugs)
    if failure := first_failure(sorted({test for bug in bugs for test in bug.tests}), None):
        sys.exit(f"{failure} fails without any bug")

    survivors = 0
    for bug in bugs:
        start = time.monotonic()
        failure = first_failure(bug.tests, bug)
        survivors += failure is None
        verdict = f"caught by {failure}" if failure else "SURVIVED"
        print(f"{bug.name}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    print(f"{len(bugs) - survivors} of {len(bugs)} bugs caught")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
