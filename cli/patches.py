"""`--patch TASK:FIELD=VALUE`."""

import re

from ..hdl.errors import InputError
from ..toolchain.formats.split import AnyProgram

__all__ = ["apply_patch"]

_PATCH = re.compile(r"\s*([0-9]{1,9})\s*:\s*([^=]+?)\s*=\s*(\S{1,40})\s*")
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{1,16}")


def apply_patch(program: AnyProgram, text: str) -> AnyProgram:
    """FIELD is a field's name, a register's name or a register's address in hexadecimal."""
    if not (match := _PATCH.fullmatch(text)):
        raise InputError(f"--patch takes TASK:BLOCK.REGISTER.FIELD=VALUE, not {text!r}")
    task, name, value = match.groups()
    key = int(name, 16) if _ADDRESS.fullmatch(name) else name
    return program.patched(int(task), key, value)
