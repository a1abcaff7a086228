"""The C expression for each node. Uniform values are `u64`; varying ones are vectors or masks."""

from .layout import Layout
from .nodes import Node
from .storage import HALF, WORD, Word, ones
from .unit import Unit

__all__ = ["Expressions", "is_mask", "number", "stores_masks"]

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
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
_SHORT = 15  # bits in the operands of a quicker multiplication


def number(value: int) -> str:
    return f"{value}ull" if value < 10 else f"{value:#x}ull"


def is_mask(width: int) -> bool:
    """A varying bit is a mask: all ones or all zeros in each element, as comparisons give it."""
    return width == 1


def stores_masks(word: Word) -> bool:
    return word.array.holds_masks or word.array.pitch == 1


class Expressions:
    """In a block, `f` and `d` are the unit's face and body, `k` the instance, `q`, `p` and `s` its
    structures, `copy` its number among its siblings and `i` the number of a vector of copies.
    `splats` collects the uniform values that vectors use, and `constants` the numbers.
    Nodes in `inlined` have no variable, and are spelt out wherever they are used.
    """

    def __init__(self, unit: Unit, layout: Layout) -> None:
        self.unit = unit
        self.bits = unit.element_bits
        self.splats: dict[Node, set[str]] = {}
        self.constants: dict[int, str] = {}
        self.inlined: set[Node] = set()
        self._homes = layout.homes
        self._ports = set(unit.port_arrays)

    def location(self, word: Word, row: Node | None = None) -> str:
        """The word itself or, if it is varying, the address of all the copies' values."""
        array = word.array
        if word.child:
            return f"d->{word.child}.ports[k].{array.name}[{word.row}][{word.column}]"
        if array.pitch:
            return f"q->{array.name}[0]"
        if array in self._ports:
            return f"q->{array.name}[{'copy' if array.rows > 1 else 0}][{word.column}]"
        structure = "s" if self._homes[array].own else "p"
        return f"{structure}->{array.name}[{self.scalar(row) if row else 0}][{word.column}]"

    def read(self, word: Word, row: Node | None = None) -> str:
        """One copy's value."""
        if word.varying:
            return f"element{self._element(word, row)}){' & 1' * word.array.holds_masks}"
        return self.location(word, row)

    def write(self, word: Word, row: Node | None, value: str) -> str:
        """Sets one copy's value in a varying word, and tells whether that changed it."""
        return f"set_element{self._element(word, row)}, {'-' * word.array.holds_masks}{value})"

    def _element(self, word: Word, row: Node | None) -> str:
        if word.half is None:
            return f"{self.unit.pitch(word.array)}({self.location(word, row)}, copy"
        return f"{HALF}({self.location(word, row)}, 2 * copy + {word.half}"

    def access(self, word: Word, row: Node | None) -> str:
        """What follows `load` or `store` in the call that moves a vector of copies' values."""
        form = self.unit.pitch(word.array) if word.half is None else ("low", "high")[word.half]
        return f"{self.bits}_{form}({self.location(word, row)}, i"

    def load(self, word: Word, row: Node | None = None) -> str:
        loaded = f"load{self.access(word, row)})"
        is_converted = is_mask(word.width) and not stores_masks(word)
        return self._bit(loaded, 0) if is_converted else loaded

    def scalar(self, node: Node) -> str:
        if node in self.inlined:
            return f"(u64)({self.uniform(node)})"
        return number(node.detail) if node.op == "const" else f"n{node.id}"

    def value(self, node: Node) -> str:
        """A vector that holds the node's value for each copy."""
        if node.op == "const":
            return self._constant(node.detail)
        if not node.varying:
            return self._splat(node, "v")
        return self.where(f"n{node.id}", 1) if is_mask(node.width) else f"n{node.id}"

    def mask(self, node: Node) -> str:
        """A mask of the copies in which a one-bit node is set."""
        if node.op == "const":
            return f"mask{self.bits}({node.detail})"
        return f"n{node.id}" if node.varying else self._splat(node, "m")

    def any(self, bit: Node) -> str:
        """Whether a varying bit is set in any copy of the vector. An input needs no mask."""
        if bit.op == "load" and bit.detail.array.pitch == 1:
            return f"packed_bits{self.bits}({self.location(bit.detail)}, i)"
        return f"any{self.bits}({self.mask(bit)})"

    def vector(self, node: Node, width: int) -> str:
        """The node in the form that a varying value of `width` bits has."""
        return self.mask(node) if is_mask(width) else self.value(node)

    def where(self, mask: str, value: int) -> str:
        return f"keep{self.bits}({mask}, {self._constant(value)})"

    def _bit(self, vector: str, place: int) -> str:
        """The mask of the copies in which one bit of a value is set."""
        return f"negative{self.bits}(({vector}) << {self.bits - 1 - place})"

    def _constant(self, value: int) -> str:
        value &= ones(self.bits)
        if not value:
            return f"splat{self.bits}(0)"
        return self.constants.setdefault(value, f"{self.unit.name}_{value:x}_splat") + ".vector"

    def _splat(self, node: Node, kind: str) -> str:
        self.splats.setdefault(node, set()).add(kind)
        return f"n{node.id}_{kind}"

    def uniform(self, node: Node) -> str:
        args = [self.scalar(arg) for arg in node.args]
        match node.op:
            case "load":
                return self.read(node.detail, *node.args)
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
            case "div":
                return f"{args[0]} / ({args[1]} + !{args[1]})"
            case "mux":
                return f"{args[0]} ? {args[1]} : {args[2]}"
        return self._infix(node, args)

    def varying(self, node: Node) -> str:
        """Masks where the operation gives or takes them for free, and numbers elsewhere."""
        bits, first = self.bits, node.args[0] if node.args else node
        match node.op:
            case "load":
                return self.load(node.detail, *node.args)
            case "not":
                return f"~{self.mask(first)}"
            case "fill":
                if node.width == bits:
                    return self.mask(first)
                return self.where(self.mask(first), ones(node.width))
            case "mux":
                return self._mux(node)
            case "eq" | "lt":
                small = all(arg.width < bits for arg in node.args)
                test = "equal" if node.op == "eq" else "less_small" if small else "less"
                return f"{test}{bits}({', '.join(map(self.value, node.args))})"
            case "slice" if is_mask(node.width):
                return self._bit(self.value(first), node.detail)
            case op if op in _BITWISE and all(is_mask(arg.width) for arg in node.args):
                return f" {_INFIX[op]} ".join(map(self.mask, node.args))
            case "shl" if is_mask(first.width) and node.width - 1 == node.args[1].constant != 0:
                return self.where(self.mask(first), 1 << node.width - 1)
            case "sub" if top := self._signed_top(node):
                return f"(v{bits})((s{bits}){self.value(top.args[0])} >> {top.detail})"
            case "add" if node.args[1].varying and is_mask(node.args[1].width):
                text = f"{self.value(first)} - {self.mask(node.args[1])}"
                text = self._truncated(node, text) if node.detail else text
            case "slice":
                text = self._slice(node, self.value(first))
            case "field":
                table, offset = f"{self.scalar(first)} + {node.detail[0]}", self.value(node.args[1])
                text = self._truncated(node, f"gather{bits}({table}, {offset})")
            case "shl" | "shr" if not node.args[1].varying:
                text = self._infix(node, [self.value(first), f"(int){self.scalar(node.args[1])}"])
            case "div":
                a, b = map(self.value, node.args)
                text = f"{a} / ({b} - equal{bits}({b}, splat{bits}(0)))"
            case "shl" | "shr" if bits == HALF:
                text = f"{node.op}{bits}({', '.join(map(self.value, node.args))})"
                text = self._truncated(node, text) if node.detail else text
            case "mul" if (
                bits > HALF and not node.detail and all(arg.width <= _SHORT for arg in node.args)
            ):
                text = f"multiply_short{bits}({', '.join(map(self.value, node.args))})"
            case _:
                text = self._infix(node, [self.value(arg) for arg in node.args])
        return self._bit(text, 0) if is_mask(node.width) else text

    def _signed_top(self, node: Node) -> Node | None:
        """The slice from the top of an element that `node` extends by its sign, as bits.py does."""
        flipped, sign = node.args
        if node.width != self.bits or flipped.op != "xor" or flipped.args[1] is not sign:
            return None
        part = flipped.args[0]
        is_top = part.op == "slice" and part.detail + part.width == self.bits
        return part if is_top and sign.constant == 1 << part.width - 1 else None

    def _mux(self, node: Node) -> str:
        bit, then, otherwise = node.args
        a, b = self.vector(then, node.width), self.vector(otherwise, node.width)
        if not bit.varying:
            return f"{self.scalar(bit)} ? {a} : {b}"
        if 0 in (then.constant, otherwise.constant):
            mask, kept = (f"~{self.mask(bit)}", b) if then.constant == 0 else (self.mask(bit), a)
            return f"keep{self.bits}({mask}, {kept})"
        if is_mask(node.width) and 1 in (then.constant, otherwise.constant):
            return f"{self.mask(bit)} | {b}" if then.constant else f"~{self.mask(bit)} | {a}"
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
