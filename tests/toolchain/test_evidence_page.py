"""docs/evidence.md emphasises exactly the assumptions that a run can list."""

import re
from pathlib import Path

from anesim.sim import model
from anesim.toolchain.analysis import review

PAGE = Path(__file__).parents[2] / "docs" / "evidence.md"


def test_the_table_and_the_runs_use_the_same_words():
    rows = [line for line in PAGE.read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    listed = {*review._NEURAL, *review._PLANAR, review._TABLE_MODES, model._OVERFLOW_SIGN}
    assert set(re.findall(r"\*(.+?)\*", "\n".join(rows))) == listed
