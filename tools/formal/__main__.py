"""Runs the named proofs, or all of them. Logs and counterexamples land in build/formal."""

import argparse
import sys
from pathlib import Path

from . import PROOFS
from .solver import Verdict, prove_lemmas, reach_covers

FOLDER = Path("build", "formal")


def check(name: str) -> bool:
    def report(run: str, verdict: Verdict) -> bool:
        passed = verdict == Verdict.PASSED
        where = "" if passed else f"; see {FOLDER / name / run / 'logfile.txt'}"
        print(f"{name} {run}: {verdict.name.lower().replace('_', ' ')}{where}", flush=True)
        return passed

    proof, folder = PROOFS[name], FOLDER / name
    covered = report("covers", reach_covers(proof, folder))
    lemmas = enumerate(prove_lemmas(proof, folder), 1)
    return all(report(f"lemma{number}", verdict) for number, verdict in lemmas) and covered


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.formal", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROOF", help=", ".join(PROOFS))
    names = parser.parse_args().names or PROOFS
    if unknown := set(names) - set(PROOFS):
        parser.error(f"no proof is named {min(unknown)!r}; choose from {', '.join(PROOFS)}")
    passed = [check(name) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
