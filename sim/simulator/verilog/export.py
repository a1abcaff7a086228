"""Writes a component as plain, reproducible Verilog."""

from amaranth.lib import wiring

from .field_ports import FieldPorts
from .hierarchy import Hierarchy, module_name

__all__ = ["export", "export_modules"]


def export(component: wiring.Component, *, split_structs: bool = False) -> str:
    """Verilog-2005 for a component, whose class names the top: `anesim_chip` for `Chip`.

    Ports are `clk`, the synchronous active-high `rst`, and the component's own with underscores
    for dots. `split_structs` gives each field of a struct port a port of its own. Defining
    ANESIM_EXTERNAL_SRAMS leaves out the `anesim_sram_*` modules, ANESIM_NO_INITIAL_VALUES leaves
    out what registers and memories hold at power-up, and ANESIM_ASSERTIONS adds the assertions.
    """
    return "\n".join(export_modules(component, split_structs=split_structs).values())


def export_modules(component: wiring.Component, *, split_structs: bool = False) -> dict[str, str]:
    """The text of `export` for each module, by its name. A module follows those that it uses."""
    hierarchy = Hierarchy(FieldPorts(component) if split_structs else component)
    return hierarchy.modules(module_name(component))
