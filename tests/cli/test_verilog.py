import re

import pytest

from anesim.cli.main import main


def test_a_block_follows_the_settings(tmp_path):
    files = ["-o", str(tmp_path / "a.v"), "--header", str(tmp_path / "a.h")]
    assert main(["verilog", "--block", "MacLane", "--set", "accumulators=16", *files]) == 0
    assert re.search(r"reg \[31:0\] odd_sums \[15:0\]", (tmp_path / "a.v").read_text())
    assert "ANESIM_TM_PUSH 0x24008u" in (tmp_path / "a.h").read_text()


def test_a_struct_port_is_split_only_on_request(tmp_path):
    def ports(*options):
        assert main(["verilog", "--block", "mac_lane", "-o", str(tmp_path / "a.v"), *options]) == 0
        top = (tmp_path / "a.v").read_text().partition("module anesim_mac_lane (")[2]
        return set(re.findall(r"(?m)^  (?:in|out)put \w+ (?:\S+\] )?(\w+)", top))

    whole, split = ports(), ports("--split-structs")
    assert {"step", "x", "clk"} <= whole
    assert {"step_weight", "step_enable", "x", "clk"} <= split and "step" not in split


def test_a_folder_has_a_file_for_each_module_and_a_list(tmp_path):
    folder, whole = tmp_path / "new" / "rtl", tmp_path / "a.v"
    options = ["--folder", str(folder), "-o", str(whole), "--header", str(folder / "a.h")]
    assert main(["verilog", "--block", "kernel_memory", *options]) == 0
    names = (folder / "anesim_kernel_memory.f").read_text().split()
    assert sorted(names) == sorted(path.name for path in folder.glob("*.v")) and len(names) > 1
    texts = [(folder / name).read_text() for name in names]
    assert [re.findall(r"(?m)^module (\w+)", text) for text in texts] == [[n[:-2]] for n in names]
    assert "\n".join(texts) == whole.read_text()


def test_a_folder_loses_only_the_modules_of_the_export_that_is_replaced(tmp_path):
    kept = ["anesim_mine.v", "anesim_shared.v", "mine.v"]
    for name in *kept, "anesim_old.v":
        (tmp_path / name).write_text("")
    (tmp_path / "anesim_word_counter.f").write_text("anesim_old.v\nanesim_shared.v\nmine.v\n")
    (tmp_path / "anesim_other.f").write_text("anesim_shared.v\n")
    assert main(["verilog", "--block", "word_counter", "--folder", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.glob("*.v")} == {*kept, "anesim_word_counter.v"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--block", "gpu", "-o", "a.v"], "unknown block 'gpu'; choose from .*mac_lane"),
        (["--set", "lanes=3", "-o", "a.v"], "lanes must be"),
        (["-o", "a.v", "--header", "absent/a.h"], "its folder does not exist"),
        (["-o", "a.v", "--header", "./a.v"], "both name a.v"),
        (["--block", "mac_lane", "--folder", ".", "-o", "anesim_mac_lane.v"], "is also one of"),
        (["--folder", __file__], "is not a folder"),
        ([], "give -o"),
    ],
)
def test_bad_usage_gets_one_line_and_no_file(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["verilog", *arguments]) == 2
    assert re.fullmatch(f"anesim: error: .*{message}.*\n", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())
