"""Programs: descriptors, containers, kernels and the compiler."""

from .moved import keep_importing

keep_importing(
    __name__,
    analysis="bindings disasm review",
    assembly="article assembler tasks",
    formats="chain descriptor files host kernel program tables tensor",
)
