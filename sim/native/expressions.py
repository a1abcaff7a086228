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
    the number of a vector of lanes. `splats` collects the uniform values that lanes use.
    """

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.bits = unit.lane_bits()
        self.splats: dict[Node, set[str]] = {}
        self._own = set(unit.arrays)

    def location(self, word: Word, row: Node | None = None) -> str:
        array = word.array
        if word.child:
            return f"s->{word.child}_ports.{array.name}[{word.row}][{word.column}]"
        if array not in self._own:
            copy = "0" if array in self.unit.shared or self.unit.vector else "copy"
            return f"p->{array.name}[{copy}][{word.column}]"
        lanes = "[i]" if array.varying else ""
        return f"s->{array.name}[{self.scalar(row) if row else 0}][{word.column}]{lanes}"

    def scalar(self, node: Node) -> str:
        return number(node.detail) if node.op == "const" else f"n{node.id}"

    def value(self, node: Node) -> str:
        """A vector that holds the node's value in each lane."""
        if node.op == "const":
            return f"splat{self.bits}({number(node.detail)})"
        if not node.varying:
            return self._splat(node, "value")
        return f"(n{node.id} & 1)" if is_mask(node.width) else f"n{node.id}"

    def mask(self, node: Node) -> str:
        """A vector that holds a one-bit node in every bit of each lane."""
        if node.op == "const":
            return f"splat{self.bits}(-{number(node.detail)})"
        return f"n{node.id}" if node.varying else self._splat(node, "mask")

    def lanes(self, node: Node, width: int) -> str:
        """The node as a vector, in the form that a varying value of `width` bits has."""
        return self.mask(node) if is_mask(width) else self.value(node)

    def _splat(self, node: Node, form: str) -> str:
        self.splats.setdefault(node, set()).add(form)
        return f"n{node.id}_{form}"

    def uniform(self, node: Node) -> str:
        args = [self.scalar(arg) for arg in node.args]
        match node.op:
            case "load":
                return self.location(node.detail, *node.args)
            case "window":
                return f"&{self.location(node.detail[0])}"
            case "field":
                skipped, aligned = node.detail
                text = f"at_{'byte' if aligned else 'bit'}({args[0]} + {skipped}, {args[1]})"
                return _truncated(text, node.width)
            case "slice":
                return self._slice(node, args[0])
            case "fill":
                return _truncated(f"-{args[0]}", node.width)
            case "not":
                return f"{args[0]} ^ 1"
            case "mux":
                return f"{args[0]} ? {args[1]} : {args[2]}"
        return self._infix(node, args, WORD)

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
                return _truncated(self.mask(first), node.width, bits)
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
            case "slice":
                text = self._slice(node, self.value(first), bits)
            case "field":
                table = f"{self.scalar(first)} + {node.detail[0]}"
                text = _truncated(
                    f"gather{bits}({table}, {self.value(node.args[1])})", node.width, bits
                )
            case "shl" | "shr" if not node.args[1].varying:
                text = self._infix(
                    node, [self.value(first), f"(int){self.scalar(node.args[1])}"], bits
                )
            case _:
                text = self._infix(node, [self.value(arg) for arg in node.args], bits)
        return f"-({text})" if is_mask(node.width) else text

    def _mux(self, node: Node) -> str:
        bit, then, otherwise = node.args
        a, b = self.lanes(then, node.width), self.lanes(otherwise, node.width)
        if not bit.varying:
            return f"{self.scalar(bit)} ? {a} : {b}"
        if otherwise.constant == 0 or then.constant == 0:
            return f"{self.mask(bit)} & {a}" if then.constant != 0 else f"~{self.mask(bit)} & {b}"
        return f"blend{self.bits}({self.mask(bit)}, {a}, {b})"

    @staticmethod
    def _slice(node: Node, source: str, bits: int = WORD) -> str:
        text = f"{source} >> {node.detail}" if node.detail else source
        reaches_top = node.detail + node.width == node.args[0].width
        return text if reaches_top else _truncated(text, node.width, bits)

    @staticmethod
    def _infix(node: Node, args: list[str], bits: int) -> str:
        text = f" {_INFIX[node.op]} ".join(args)
        return _truncated(text, node.width, bits) if node.op in _WRAPPING and node.detail else text


def _truncated(text: str, width: int, bits: int = WORD) -> str:
    suffix = "ull" if bits == WORD else "u"
    return text if width >= bits else f"({text}) & {ones(width):#x}{suffix}"
