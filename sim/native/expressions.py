"""The C expression for each node. Uniform values are `u64`; varying ones are vectors."""

from .graph import Node
from .storage import WORD, Word, ones
from .unit import Unit

__all__ = ["Expressions", "is_mask", "number"]

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "shl": "<<",
    "shr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "lt": "<",
}
_WRAPPING = ("add", "sub", "mul", "shl")
_BITWISE = ("and", "or", "xor")


def number(value: int) -> str:
    return f"{value}ull" if value < 10 else f"{value:#x}ull"


def is_mask(width: int) -> bool:
    """A varying bit is all ones or all zeros, as a vector comparison leaves it."""
    return width == 1


class Expressions:
    """In a unit's functions, `s` is one copy's state, `p` the ports, `copy` its number and `i`
    the number of a vector of lanes. `splats` collects the uniform values that lanes use,
    and `constants` the numbers.
    """

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.bits = unit.lane_bits()
        self.splats: dict[Node, set[str]] = {}
        self.constants: dict[int, str] = {}
        self._own = set(unit.arrays)

    def location(self, word: Word, row: Node | None = None) -> str:
        array = word.array
        if word.child:
            return f"s->{word.child}_ports.{array.name}[{word.row}][{word.column}]"
        if array not in self._own:
            copy = "copy" if array.rows > 1 else "0"
            return f"p->{array.name}[{copy}][{word.column}]"
        lanes = "[i]" if array.varying else ""
        return f"s->{array.name}[{self.scalar(row) if row else 0}][{word.column}]{lanes}"

    def scalar(self, node: Node) -> str:
        return number(node.detail) if node.op == "const" else f"n{node.id}"

    def value(self, node: Node) -> str:
        """A vector that holds the node's value in each lane."""
        if node.op == "const":
            return self._constant(node.detail)
        if not node.varying:
            return self._splat(node, "value")
        return f"(n{node.id} & {self._constant(1)})" if is_mask(node.width) else f"n{node.id}"

    def mask(self, node: Node) -> str:
        """A vector that holds a one-bit node in every bit of each lane."""
        if node.op == "const":
            return self._constant(-node.detail)
        return f"n{node.id}" if node.varying else self._splat(node, "mask")

    def lanes(self, node: Node, width: int) -> str:
        """The node as a vector, in the form that a varying value of `width` bits has."""
        return self.mask(node) if is_mask(width) else self.value(node)

    def _constant(self, value: int) -> str:
        value &= ones(self.bits)
        if not value:
            return f"splat{self.bits}(0)"
        return self.constants.setdefault(value, f"{self.unit.name}_{value:x}_lanes") + ".vector"

    def _splat(self, node: Node, form: str) -> str:
        self.splats.setdefault(node, set()).add(form)
        return f"n{node.id}_{form}"

    def uniform(self, node: Node) -> str:
        args = [self.scalar(arg) for arg in node.args]
        match node.op:
            case "load":
                return self.location(node.detail, *node.args)
            case "window":
                return f"&{self.location(node.detail[0], *node.args)}"
            case "field":
                skipped, aligned = node.detail
                read = "at_byte" if aligned else "at_bit"
                return self._truncated(node, f"{read}({args[0]} + {skipped}, {args[1]})")
            case "slice":
                return self._slice(node, args[0])
            case "fill":
                return self._truncated(node, f"-{args[0]}")
            case "not":
                return f"{args[0]} ^ 1"
            case "mux":
                return f"{args[0]} ? {args[1]} : {args[2]}"
        return self._infix(node, args)

    def varying(self, node: Node) -> str:
        """Masks where the operation gives or takes them for free, and numbers elsewhere."""
        bits, first = self.bits, node.args[0] if node.args else node
        vector, signed = f"(v{bits})", f"(signed{bits})"
        match node.op:
            case "load" if pitch := node.detail.array.pitch:
                return f"unpack{bits}_{pitch}(&{self.location(node.detail)}, i)"
            case "load":
                return self.location(node.detail, *node.args)
            case "not":
                return f"~{self.mask(first)}"
            case "fill":
                return self._truncated(node, self.mask(first))
            case "mux":
                return self._mux(node)
            case "eq" | "lt":
                small = all(arg.width < bits for arg in node.args)  # signed is what x86 has
                a, b = (f"{signed * small}{self.value(arg)}" for arg in node.args)
                return f"{vector}({a} {_INFIX[node.op]} {b})"
            case "slice" if is_mask(node.width):
                raised = f"{self.value(first)} << {bits - 1 - node.detail}"
                return f"{vector}({signed}({raised}) < 0)"
            case op if op in _BITWISE and all(is_mask(arg.width) for arg in node.args):
                return f" {_INFIX[op]} ".join(map(self.mask, node.args))
            case "shl" if is_mask(first.width) and node.width - 1 == node.args[1].constant != 0:
                return f"{self.mask(first)} & {self._constant(1 << node.width - 1)}"
            case "slice":
                text = self._slice(node, self.value(first))
            case "field":
                table, offset = f"{self.scalar(first)} + {node.detail[0]}", self.value(node.args[1])
                text = self._truncated(node, f"gather{bits}({table}, {offset})")
            case "shl" | "shr" if node.args[1].op == "const":
                text = self._infix(node, [self.value(first), str(node.args[1].detail)])
            case _:
                text = self._infix(node, [self.value(arg) for arg in node.args])
        return f"-({text})" if is_mask(node.width) else text

    def _mux(self, node: Node) -> str:
        bit, then, otherwise = node.args
        a, b = self.lanes(then, node.width), self.lanes(otherwise, node.width)
        if not bit.varying:
            return f"{self.scalar(bit)} ? {a} : {b}"
        if otherwise.constant == 0 or then.constant == 0:
            return f"{self.mask(bit)} & {a}" if then.constant != 0 else f"~{self.mask(bit)} & {b}"
        return f"blend{self.bits}({self.mask(bit)}, {a}, {b})"

    def _slice(self, node: Node, source: str) -> str:
        text = f"{source} >> {node.detail}" if node.detail else source
        reaches_top = node.detail + node.width == node.args[0].width
        return text if reaches_top else self._truncated(node, text)

    def _infix(self, node: Node, args: list[str]) -> str:
        text = f" {_INFIX[node.op]} ".join(args)
        return self._truncated(node, text) if node.op in _WRAPPING and node.detail else text

    def _truncated(self, node: Node, text: str) -> str:
        if node.width == (self.bits if node.varying else WORD):
            return text
        return f"({text}) & {(self._constant if node.varying else number)(ones(node.width))}"
