import pytest

from anesim.hdl.register_map import MAPPED_BLOCKS
from anesim.hdl.registers import BLOCKS, DESCRIPTOR_LAYOUT, HEADER, PACKET_LAYOUT, field


@pytest.mark.parametrize("block", [HEADER, *BLOCKS, *MAPPED_BLOCKS], ids=lambda block: block.name)
def test_no_two_registers_or_fields_overlap(block):
    assert len(set(block.addresses.values())) == sum(r.words for r in block.registers)
    for register in block.registers:
        masks = [each.mask for each in register.fields]
        assert sum(masks).bit_count() == sum(mask.bit_count() for mask in masks), register.name
        assert sum(masks) < 1 << 32


@pytest.mark.parametrize("block", [HEADER, *BLOCKS], ids=lambda block: block.name)
def test_the_rtl_layout_puts_each_field_where_a_packet_writes_it(block):
    assert len(block.addresses) == block.words
    for path, described in block.fields.items():
        bits = described.mask << 8 * (described.address - block.address)
        view = DESCRIPTOR_LAYOUT.from_bits(bits << DESCRIPTOR_LAYOUT[block.name].offset)
        for part in path.replace("[", ".").replace("]", "").split("."):
            view = view[int(part) if part.isdigit() else part]
        assert view == (1 << described.width) - 1, path


def test_the_articles_packet_word():
    packet = PACKET_LAYOUT.from_bits(0xF401F800)
    assert (packet.last + 1, 4 * packet.word_address) == (BLOCKS[0].words, BLOCKS[0].address)
    assert (BLOCKS[0].words, BLOCKS[0].address) == (62, 0x1F800)


def test_an_aligned_field_deals_in_bytes():
    stride = field("TileDMASrc.RowStride.Stride")
    assert stride.extract(0x17F) == 0x140
    assert stride.insert(0x3F, 0x80) == 0xBF
