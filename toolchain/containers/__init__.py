"""Programs in files: `.hwx`, `.ane` and `.anec`, bare images and hexdumps."""

from os import PathLike
from pathlib import Path

from ..formats.files import naming, read_file
from ..formats.split import AnyProgram
from ..formats.strangers import refuse_strangers
from ..formats.tensor import MAX_MEMORY_BYTES
from .anec import is_ours, read_anec, write_anec
from .bare import Layout, read_bare
from .hexdump import read_hexdump
from .hwx import MAGIC, read_hwx
from .migration import from_version_1

__all__ = ["load_program", "write_anec"]


def load_program(
    path: str | PathLike[str], *, layout: str | PathLike[str] | None = None
) -> AnyProgram:
    """Read a program and check that its chain of descriptors is whole.

    A bare image or hexdump has no tensors unless the JSON file `layout` gives them. Given with a
    container, a layout takes the place of the container's own bindings.
    """
    refuse_strangers(path)
    described = None if layout is None else Layout(layout)
    with naming(path):
        program = _parse(read_file(path, MAX_MEMORY_BYTES), Path(path).suffix.lower(), described)
        for job in program.jobs:
            job.tasks()
    return program


def _parse(data: bytes, suffix: str, layout: Layout | None) -> AnyProgram:
    bind = layout.bind if layout else lambda program: program
    if suffix == ".hwx" or data.startswith(MAGIC):
        return bind(read_hwx(data))
    if suffix in (".ane", ".anec") or is_ours(data):
        return read_anec(data, layout.bind if layout else None)
    program = bind(read_bare(data if b"\0" in data else read_hexdump(data), layout))
    return from_version_1(program) if layout and "migrate_from" in layout.numbers else program
