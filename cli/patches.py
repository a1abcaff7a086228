"""`--patch TASK:FIELD=VALUE`."""

import re
import struct

from ..hdl.errors import InputError
from ..hdl.registers import Field
from ..toolchain.descriptor import find_field
from ..toolchain.program import Program

__all__ = ["apply_patch"]

_PATCH = re.compile(r"\s*([0-9]{1,9})\s*:\s*([^=]+?)\s*=\s*(\S{1,40})\s*")
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{1,16}")


def apply_patch(program: Program, text: str) -> Program:
    """FIELD is a field's name, a register's name or a register's address in hexadecimal."""
    if not (match := _PATCH.fullmatch(text)):
        raise InputError(f"--patch takes TASK:BLOCK.REGISTER.FIELD=VALUE, not {text!r}")
    task, name, value = match.groups()
    key = int(name, 16) if _ADDRESS.fullmatch(name) else name
    return program.patched(int(task), key, _value(find_field(key), value))


def _value(field: Field, text: str) -> int:
    """A whole number or a value's name. A floating field takes a number, or bits in hexadecimal."""
    names = {} if field.values is None else field.values.__members__
    if text.upper() in names:
        return names[text.upper()]
    try:
        if field.floating and not text.lower().startswith("0x"):
            code = "<e" if field.width == 16 else "<f"
            return int.from_bytes(struct.pack(code, float(text)), "little")
        return int(text, 0)
    except OverflowError:
        raise InputError(f"{text} is too large for {field.path}") from None
    except ValueError:
        wanted = "a number" if field.floating else " or ".join(["a whole number", *names])
        raise InputError(f"{field.path} takes {wanted}, not {text!r}") from None
