import re

import pytest

from anesim.cli.main import main


def listed(capsys, *arguments):
    assert main(["signals", *arguments]) == 0
    rows = [re.split(r"\s+", line, maxsplit=3) for line in capsys.readouterr().out.splitlines()]
    return {name: rest for name, *rest in rows[1:]}


def test_a_block_lists_widths_kinds_and_meanings(capsys):
    rows = listed(capsys, "--block", "packet_parser")
    assert rows["word"][:2] == ["32", "input"]
    assert rows["address"] == ["26", "register", "where the next value goes"]
    assert "0 HEADER, 1 PACKET" in rows["state"][2]
    assert listed(capsys, "--block", "PacketParser") == rows


def test_copies_are_listed_once_unless_all_are_wanted(capsys):
    lane = "chip.datapath.neural.cores.core0.lanes.lane0"
    assert list(listed(capsys, "*.lane*.accumulator")) == [f"{lane}.accumulator"]
    assert len(listed(capsys, "*.core3.lanes.lane*.accumulator", "--every-copy")) == 128


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [(["*.acumulator"], "accumulator'"), (["--block", "parser"], "packet_parser")],
)
def test_a_wrong_name_gets_suggestions(arguments, hint, capsys):
    assert main(["signals", *arguments]) == 2
    assert hint in capsys.readouterr().err
