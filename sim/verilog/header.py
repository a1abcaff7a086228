"""The registers as a C header, from the description that the RTL is built on."""

from collections.abc import Iterator

from ...hdl.interface import Cause
from ...hdl.register_map import MAPPED_BLOCKS
from ...hdl.registers import BLOCKS, HEADER, Block, host
from ..simulator.verilog.names import snake_case

__all__ = ["c_header"]

_PREAMBLE = """\
/* The registers of anesim, written by `anesim verilog --header`.
 *
 * A register's macro is its byte address; that of an array takes an index. A field is
 * (word & _MASK) >> _SHIFT. An address, stride or size in bytes has a _SHIFT of 0, and its _MASK
 * leaves out the low bits that its alignment makes zero.
 */
#ifndef ANESIM_REGISTERS_H
#define ANESIM_REGISTERS_H
"""


def c_header() -> str:
    lines = [_PREAMBLE, "/* ---- Registers that software reaches through s_axil ---- */", ""]
    for name, value in [
        ("Queues", host.QUEUES),
        ("QueueStride", host.QUEUE_BYTES),
        ("KmemWindow", host.KMEM_WINDOW.start),
        ("L2Window", host.L2_WINDOW.start),
        ("LogWindow", host.LOG_WINDOW.start),
        ("LogEntries", host.LOG_ENTRIES),
        ("LogStride", host.LOG_ENTRY_BYTES),
        *((f"Cause.{cause.name}", cause.value) for cause in Cause),
    ]:
        lines.append(_define(name, value))
    for block in MAPPED_BLOCKS:
        lines += _block(block, block.address)
    lines += ["", "/* ---- A descriptor's header, as offsets from its start ---- */"]
    lines += _block(HEADER, 0)
    lines += ["", "/* ---- Registers that a descriptor's packets write ---- */"]
    for block in BLOCKS:
        lines += _block(block, block.address)
    return "\n".join([*lines, "", "#endif", ""])


def _block(block: Block, base: int) -> Iterator[str]:
    yield f"\n{_comment(f'{block.name}: {block.meaning}')}"
    for register in block.registers:
        path, address = f"{block.name}.{register.name}", base + register.offset
        if register.count is None:
            yield _define(path, address)
        else:
            yield f"#define {_macro(path)}(i) ({address:#x}u + 4u * (i))"
        for field in register.fields:
            name = f"{path}.{field.name}"
            yield f"{_define(f'{name}.Mask', field.mask)} {_comment(field.meaning)}"
            yield f"#define {_macro(name)}_SHIFT {0 if field.aligned else field.lsb}"
            yield from (_define(f"{name}.{each.name}", each.value) for each in field.values or ())


def _macro(path: str) -> str:
    return f"ANESIM_{snake_case(path).upper()}"


def _define(path: str, value: int) -> str:
    return f"#define {_macro(path)} {value:#x}u"


def _comment(text: str) -> str:
    return f"/* {text.replace('*/', '* /').replace('/*', '/ *')} */"
