"""docs/evidence.md emphasises exactly the assumptions that a run can list."""

import re
from pathlib import Path

from anesim.toolchain.analysis import assumptions as known

PAGE = Path(__file__).parents[2] / "docs" / "evidence.md"


def test_the_table_and_the_runs_use_the_same_words():
    rows = [line for line in PAGE.read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    listed = {*known.NEURAL, *known.PLANAR, known.TABLE_MODES, known.OVERFLOW_SIGN, known.INFINITY}
    assert set(re.findall(r"\*(.+?)\*", "\n".join(rows))) == listed
