import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "docs" / "registers.py"


def test_the_manuals_tables_are_current():
    script = runpy.run_path(str(SCRIPT))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run `python docs/registers.py`"
