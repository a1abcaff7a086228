import struct

import pytest

from anesim.hdl.errors import InputError
from anesim.hdl.registers import FIELDS
from anesim.toolchain.assembly.article import article_descriptor
from anesim.toolchain.formats.descriptor import Descriptor


def from_words(*words):
    return Descriptor.decode(struct.pack(f"<{10 + len(words)}I", *[0] * 10, *words))


def test_a_new_descriptor_has_the_packets_of_apples_compiler():
    task = Descriptor()
    assert task.size == 628
    assert [task.words[packet.position] for packet in task.packets()] == [
        *(0xF401F800, 0x3C000000, 0x6C013800, 0x44004800, 0x0C008800, 0x1000C800, 0x18017800)
    ]


def test_every_field_keeps_its_value_and_disturbs_no_other():
    for path, field in FIELDS.items():
        task = Descriptor.decode(Descriptor({path: field.maximum}).encode())
        written = {address: word for address, word in task.registers().items() if word}
        if path == "Header.Dependency.DTID":
            assert written.pop(FIELDS["Header.Flags.TDE"].address) == 1 << 24
        assert written == {field.address: field.mask}, path
        assert task[path] == field.maximum


def test_the_article_descriptor_equals_the_published_bytes(corpus):
    assert article_descriptor().encode() == corpus.path("article/conv_8to3.bin").read_bytes()


def test_the_eleventh_header_word_comes_and_goes_with_tde():
    task = article_descriptor()
    task["Header.Dependency.DTID"] = 7
    assert (task.size, task.words[10], task.words[11]) == (632, 7, 0xF401F800)
    assert task["Common.Cin.Cin"] == 8
    task["Header.Flags.TDE"] = 0
    assert task == article_descriptor()


def test_the_last_write_to_a_register_counts():
    task = from_words(0xC, 5, 0xC, 9)
    assert task["Common.Cin.Cin"] == 9
    task["Common.Cin"] = 3
    assert task.words[10:] == [0xC, 5, 0xC, 3]


def test_an_unwritten_register_is_zero_and_setting_it_appends_a_packet():
    task = from_words(0xC, 5)
    assert task[0xC810] == 0
    task["NE.PostScale.PostScale"] = 0x3C00
    assert task.words[12:] == [0xC810, 0x3C00]


def test_a_packet_cannot_reach_the_header():
    assert from_words(FIELDS["Header.Id.TID"].address, 5)["Header.Id.TID"] == 0


def test_an_overrunning_packet_is_kept_as_it_is():
    task = from_words(1 << 26 | 0xC, 5)
    assert task.overruns
    assert (task["Common.Cin.Cin"], task["Common.Cout.Cout"]) == (5, 0)
    with pytest.raises(InputError, match="no room"):
        task["Common.Cout.Cout"] = 1


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("Common.InDim.Win", 1 << 15, "from 0 to 32767"),
        ("Common.InDim.Win", -1, "from 0 to 32767"),
        ("L2.SourceBase.Addr", 8, "multiple of 16"),
        ("Common.InDim.Wn", 1, "did you mean Common.InDim.Win"),
        ("nonlinearmode", 1, "did you mean NE.MACCfg.NonlinearMode"),
        (0xC802, 1, "no register address"),
    ],
)
def test_a_bad_name_or_value_is_refused(key, value, message):
    with pytest.raises(InputError, match=message):
        Descriptor()[key] = value


@pytest.mark.parametrize("size", [0, 36, 42, 2052])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(InputError, match=f"not {size} bytes"):
        Descriptor.decode(bytes(size))
