"""`anesim silicon` prints both figures, and fails only on a miss that has no reason."""

from dataclasses import replace

from anesim.cli import silicon
from anesim.cli.main import main


def test_matches_and_known_misses_are_listed(capsys):
    assert main(["silicon", "article-acc", "guide-tie", "--engine", "reference"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "article-acc-neg-edge M1 0xf800 0xf800" in lines
    assert "guide-tie-2049 M1 or M1 Max 0x6800 0x6801" in lines
    assert lines[-1] == "4 of 5 probes match on the reference engine."


def test_matches_are_counted_by_what_their_sources_printed(capsys):
    assert main(["silicon", "article-", "aneforge-115", "--engine", "reference"]) == 0
    counts = "5 described without bits, 4 printed for an M1, 2 printed for a later chip"
    assert f"Matches by evidence: {counts}." in capsys.readouterr().out


def test_an_unexplained_miss_fails(capsys, monkeypatch):
    probe = replace(silicon.load_probes()["article-acc-pos"], published="7bff")
    monkeypatch.setattr(silicon, "load_probes", lambda: {probe.name: probe})
    assert main(["silicon", "--engine", "reference"]) == 1
    assert "should have matched: article-acc-pos" in capsys.readouterr().err


def test_an_unknown_probe_is_bad_input(capsys):
    assert main(["silicon", "nothing"]) == 2
    assert capsys.readouterr().err == "anesim: error: no probe's name starts with 'nothing'\n"
