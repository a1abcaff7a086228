"""Sizes and logic depths of a hierarchical netlist, from Yosys's JSON.

Yosys maps each module once, which is what makes 2,048 lanes affordable, but its own `ltp` and
`check` then stop at module ports. The paths here run through them.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

__all__ = ["Block", "Path", "Size", "SynthesisError", "analyse", "require_depth"]

Bit = int | str  # a net's number, or a constant such as "0"

_FLIP_FLOP = re.compile(r"\$_S?DFF")
_LATCH = re.compile(r"\$_(DLATCH|SR_)")
_CLASH_SUFFIX = re.compile(r"(?<=\w)\$\d+")  # Amaranth's, when two things share a name
_SRAM_MODULE = "anesim_sram_"


class SynthesisError(Exception):
    """A tool failed, or the netlist holds something that it must not."""


class Size(NamedTuple):
    luts: int
    flip_flops: int
    memory_bits: int


class Path(NamedTuple):
    depth: int  # in LUTs
    start: str = ""
    end: str = ""

    def __str__(self) -> str:
        return f"{self.depth} LUTs deep, from {self.start} to {self.end}"


class Block(NamedTuple):
    """An instance with all that is in it. Numbered copies are listed once."""

    name: str
    copies: int  # in its parent
    size: Size  # of one copy
    path: Path  # the deepest that ends in any copy, wherever it starts
    children: list["Block"]


def analyse(netlist: dict[str, Any], top: str) -> Block:
    """Measures module `top`. Raises `SynthesisError` for a latch, a loop or an SRAM of logic."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 20_000))  # a few frames for each LUT deep
    modules: dict[str, _Module] = {}
    for name, module in netlist["modules"].items():
        modules[name] = _Module(name, module, modules)
    return _Instance(modules[top], None, "").measure({})


def require_depth(top: Block, limit: int) -> None:
    """Raises `SynthesisError`, with each block's deepest path, if any is over `limit` LUTs."""

    def paths(block: Block) -> set[Path]:
        return {block.path}.union(*map(paths, block.children))

    if excess := sorted((path for path in paths(top) if path.depth > limit), reverse=True):
        raise SynthesisError("\n  ".join([f"paths are over {limit} LUTs deep:", *map(str, excess)]))


def _pins(cell: dict[str, Any], direction: str) -> Iterator[tuple[str, int, Bit]]:
    for port, bits in cell["connections"].items():
        if cell["port_directions"][port] == direction:
            yield from ((port, index, bit) for index, bit in enumerate(bits))


class _Module:
    def __init__(self, name: str, module: dict[str, Any], library: dict[str, "_Module"]) -> None:
        self.name = name
        self.library = library
        self.ports = module["ports"]
        self.nets = module["netnames"]
        self.children: dict[str, dict[str, Any]] = {}
        self.lut_inputs: dict[Bit, list[Bit]] = {}
        self.from_child: dict[Bit, tuple[str, str, int]] = {}
        self.from_parent = dict(self.port_bits("input"))
        self.ends: list[tuple[Bit, Bit | str]] = []  # a storage cell's input, and what names it
        self.own: Counter[str] = Counter()
        for cell_name, cell in module["cells"].items():
            if not cell["type"].startswith("$"):
                self.children[cell_name] = cell
                for port, index, bit in _pins(cell, "output"):
                    self.from_child[bit] = cell_name, port, index
            else:
                self._add_primitive(cell_name, cell)
        if name.startswith(_SRAM_MODULE) and not self.own["memory_bits"]:
            raise SynthesisError(f"{name} was not inferred as a memory")

    def _add_primitive(self, name: str, cell: dict[str, Any]) -> None:
        kind, nets = cell["type"], cell["connections"]
        if kind == "$lut":
            self.own["luts"] += 1
            self.lut_inputs[nets["Y"][0]] = nets["A"]
        elif _FLIP_FLOP.match(kind):
            self.own["flip_flops"] += 1
            self.ends += [(bit, nets["Q"][0]) for _, _, bit in _pins(cell, "input")]
        elif kind == "$mem_v2":
            width, depth = (int(cell["parameters"][key], 2) for key in ("WIDTH", "SIZE"))
            self.own["memory_bits"] += width * depth
            self.ends += [(bit, name) for _, _, bit in _pins(cell, "input")]
        elif _LATCH.match(kind):
            raise SynthesisError(f"{self.name} has a latch: {self.net_name(nets['Q'][0])}")
        else:
            raise SynthesisError(f"{self.name} has an unexpected {kind} cell")

    def port_bits(self, direction: str) -> Iterator[tuple[Bit, tuple[str, int]]]:
        for name, port in self.ports.items():
            if port["direction"] == direction:
                yield from ((bit, (name, index)) for index, bit in enumerate(port["bits"]))

    @cached_property
    def size(self) -> Size:
        inner = [self.library[cell["type"]].size for cell in self.children.values()]
        own = Size(*(self.own[field] for field in Size._fields))
        return Size(*map(sum, zip(own, *inner, strict=True)))

    @cached_property
    def _net_names(self) -> dict[Bit, str]:
        # A net has many names. The narrowest that the designer gave says the most.
        def vagueness(name: str) -> tuple[bool, int]:
            return name.startswith(("$", "_")), len(self.nets[name]["bits"])

        names = sorted(self.nets, key=vagueness, reverse=True)
        return {bit: name for name in names for bit in self.nets[name]["bits"]}

    def net_name(self, bit: Bit) -> str:
        return bit if isinstance(bit, str) else self._net_names[bit]


class _Instance:
    def __init__(self, module: _Module, parent: "_Instance | None", cell: str) -> None:
        self.module = module
        self.parent = parent
        self.cell = cell
        self.name = _CLASH_SUFFIX.sub("", cell)
        self.prefix: str = f"{parent.prefix}{self.name}." if parent else ""
        self._arrivals: dict[Bit, Path | None] = {}

    @cached_property
    def children(self) -> dict[str, "_Instance"]:
        library, cells = self.module.library, self.module.children
        return {name: _Instance(library[cell["type"]], self, name) for name, cell in cells.items()}

    def arrival(self, bit: Bit) -> Path:
        """The deepest path to a net from a register, a memory or an input of the top."""
        if isinstance(bit, str):
            return Path(0)
        if bit not in self._arrivals:
            self._arrivals[bit] = None
            self._arrivals[bit] = self._trace(bit)
        if (path := self._arrivals[bit]) is None:
            raise SynthesisError(f"a combinational loop runs through {self._full_name(bit)}")
        return path

    def _trace(self, bit: Bit) -> Path:
        module = self.module
        if bit in module.lut_inputs:
            before = max([self.arrival(source) for source in module.lut_inputs[bit]])
            return Path(before.depth + 1, before.start)
        if bit in module.from_child:
            name, port, index = module.from_child[bit]
            child = self.children[name]
            return child.arrival(child.module.ports[port]["bits"][index])
        if bit in module.from_parent and self.parent:
            port, index = module.from_parent[bit]
            return self.parent.arrival(
                self.parent.module.children[self.cell]["connections"][port][index]
            )
        return Path(0, self._full_name(bit))

    def _full_name(self, bit: Bit) -> str:
        return self.prefix + _CLASH_SUFFIX.sub("", self.module.net_name(bit))

    def measure(self, seen: dict[Any, Block]) -> Block:
        # Copies whose inputs arrive at the same depths have the same paths inside.
        module = self.module
        key = module.name, tuple(self.arrival(bit).depth for bit in module.from_parent)
        if key in seen:
            return seen[key]._replace(name=self.name)

        groups = defaultdict(list)
        for child in self.children.values():
            groups[child.name.rstrip("0123456789"), child.module.size].append(child.measure(seen))
        children = []
        for (stem, _), copies in groups.items():
            deepest = max(copies, key=lambda block: block.path.depth)
            children.append(
                deepest._replace(name=stem, copies=len(copies)) if copies[1:] else deepest
            )

        outputs = [] if self.parent else [(bit, bit) for bit, _ in module.port_bits("output")]
        paths = [Path(0), *(child.path for child in children)]
        if ends := module.ends + outputs:
            bit, end = max(ends, key=lambda end: self.arrival(end[0]).depth)
            paths.append(self.arrival(bit)._replace(end=self._full_name(end)))
        seen[key] = Block(self.name, 1, module.size, max(paths), children)
        return seen[key]
