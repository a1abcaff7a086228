"""The signals that are traced by default. They follow one task; waves/story.gtkw lays them out."""

__all__ = ["DEFAULT_TRACE", "FAULT_CAUSE"]

FAULT_CAUSE = "chip.control.manager.fault.cause"  # of any fault, from the cycle that ends its job

_CORE = "chip.datapath.neural.cores.core0"

_STORY = {
    "chip.control.manager": ("push", "state", "current"),
    "chip.control.dma.counter": ("word_counter", "descriptor_counter"),
    "chip.control.dma.parser": (
        "word",
        "opens_packet",
        "write_valid",
        "write_address",
        "write_data",
    ),
    "chip.datapath": (
        "control.activity.phase",
        "control.fault.cause",
        "control.retire",
        "kernel.request.valid",
        "kernel.response.valid",
        "tile.request.valid",
        "tile.response.valid",
    ),
    f"{_CORE}.lanes.lane0": (
        *("step.enable", "step.index", "step.weight", "x"),
        *("accumulator", "accumulator_overflows", "sum"),
    ),
    f"{_CORE}.drain.post": ("valid", "lut.valid", "done"),
    f"{_CORE}.drain.post.elements.element0": ("rounded", "looked_up", "result"),
    "chip.m_axi": ("awvalid", "awaddr", "bvalid"),
}

DEFAULT_TRACE = (*(f"{scope}.{name}" for scope, names in _STORY.items() for name in names), "irq")
