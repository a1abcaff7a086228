"""Amaranth's operators at any width, in terms of the graph's words."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise

from .bits import Bits, Wiring, constant_bits, resized
from .nodes import Node, adjacent, stretches
from .storage import WORD, chunks

__all__ = ["Operators"]

_BARREL_WORDS = 2  # longer values are shifted by reading them back from memory at an offset


class Operators(Wiring):
    """Operands are as wide as each other and as the result, except for shift amounts."""

    def apply(self, operator: str, a: Bits, b: Bits) -> Bits:
        """An operator by its name in the netlist. `b` is empty for a unary one."""
        g = self.graph
        match operator:
            case "~":
                return self.bitwise(g.xor, a, [1] * len(a))
            case "&" | "|" | "^":
                return self.bitwise({"&": g.and_, "|": g.or_, "^": g.xor}[operator], a, b)
            case "+":
                return self.add(a, b)
            case "-":
                return self.subtract(a, b) if b else self.subtract([0] * len(a), a)
            case "*":
                return self.multiply(a, b)
            case "u//" | "u%":
                return self.divide(a, b)[operator == "u%"]
            case "s//" | "s%":
                return self.divide_signed(a, b)[operator == "s%"]
            case "<<":
                return self.shift_left(a, b)
            case "u>>" | "s>>":
                return self.shift_right(a, b, len(a), signed=operator == "s>>")
        return self.bits(self._test(operator, a, b), 1)

    def _test(self, operator: str, a: Bits, b: Bits) -> Node:
        g = self.graph
        match operator:
            case "b" | "r|":
                return self.any(a)
            case "r&":
                return self.matches(a, [1] * len(a))
            case "r^":
                return self.parity(a)
            case "==":
                return self.equal(a, b)
            case "!=":
                return g.not_(self.equal(a, b))
        a, b = (a, b) if operator[1:] in ("<", ">=") else (b, a)
        if operator[0] == "u" or not (a[-1] or b[-1]):
            less = self.less(a, b)
        elif not any(b):
            less = self.word(a[-1:])
        else:  # with their signs inverted, they order as unsigned numbers do
            sign = [0] * (len(a) - 1) + [1]
            less = self.less(self.bitwise(g.xor, a, sign), self.bitwise(g.xor, b, sign))
        return g.not_(less) if operator.endswith("=") else less

    def bitwise(self, operation: Callable[[Node, Node], Node], a: Bits, b: Bits) -> Bits:
        return self.join(map(operation, self.words(a), self.words(b)), len(a))

    def select(self, bit: Node, a: Bits, b: Bits) -> Bits:
        return self.bitwise(lambda x, y: self.graph.mux(bit, x, y), a, b)

    def equal(self, a: Bits, b: Bits) -> Node:
        g = self.graph
        if not any(b):
            return g.not_(self.any(a))
        return reduce(g.and_, map(g.eq, self.words(a), self.words(b)), g.one)

    def less(self, a: Bits, b: Bits) -> Node:
        g = self.graph
        result = g.zero
        for x, y in zip(self.words(a), self.words(b), strict=True):
            result = g.or_(g.lt(x, y), g.and_(g.eq(x, y), result))
        return result

    def parity(self, a: Bits) -> Node:
        while len(a) > 1:
            half = -(-len(a) // 2)
            a = self.bitwise(self.graph.xor, a[:half], resized(a[half:], half))
        return self.word(a)

    def add(self, a: Bits, b: Bits) -> Bits:
        g = self.graph
        carry, words = g.zero, []
        for span, x, y in zip(chunks(len(a), self.size), self.words(a), self.words(b), strict=True):
            partial = g.add(x, y, len(span))
            words.append(g.add(partial, carry, len(span)))
            carry = g.or_(self._carry(partial, x, y), self._carry(words[-1], carry, partial))
        return self.join(words, len(a))

    def _carry(self, total: Node, a: Node, b: Node) -> Node:
        return self.graph.lt(total, a) if a.limit + b.limit >> self.size else self.graph.zero

    def subtract(self, a: Bits, b: Bits) -> Bits:
        g = self.graph
        borrow, words = g.zero, []
        for span, x, y in zip(chunks(len(a), self.size), self.words(a), self.words(b), strict=True):
            partial = g.sub(x, y, len(span))
            words.append(g.sub(partial, borrow, len(span)))
            borrow = g.or_(g.lt(x, y), g.lt(partial, borrow))
        return self.join(words, len(a))

    def multiply(self, a: Bits, b: Bits) -> Bits:
        g, width = self.graph, len(a)
        for x, y in (a, b), (b, a):
            if sum(y) == 1:  # a power of two
                return resized([0] * y.index(1) + x, width)
        if width <= self.size:
            return self.bits(g.mul(self.word(a), self.word(b), width), width)
        total, half = [0] * width, self.size // 2
        for i in range(0, width, half):
            for j in range(0, width - i, half):
                product = g.mul(self.word(a[i : i + half]), self.word(b[j : j + half]), self.size)
                total = self.add(
                    total, resized([0] * (i + j) + self.bits(product, self.size), width)
                )
        return total

    def divide(self, a: Bits, b: Bits) -> tuple[Bits, Bits]:
        """The quotient and the remainder, both zero if `b` is."""
        g, width = self.graph, len(a)
        if width <= self.size:
            dividend, divisor = self.word(a), self.word(b)
            quotient = self.bits(g.node("div", (dividend, divisor), dividend.width), width)
            remainder = self.subtract(a, self.multiply(quotient, b))
        else:
            quotient, remainder = [], [0] * width
            for bit in reversed(a):
                trial = [bit, *remainder]
                fits = g.not_(self.less(trial, [*b, 0]))
                remainder = self.select(fits, self.subtract(trial[:-1], b), trial[:-1])
                quotient = self.bits(fits, 1) + quotient
        valid, zero = self.any(b), [0] * width
        return self.select(valid, quotient, zero), self.select(valid, remainder, zero)

    def divide_signed(self, a: Bits, b: Bits) -> tuple[Bits, Bits]:
        """As Python does it: the quotient rounds down, and the remainder has the sign of `b`."""
        g, width = self.graph, len(a)

        def negated(when: Node, x: Bits) -> Bits:
            return self.select(when, self.subtract([0] * width, x), x)

        a_sign, b_sign = self.word(a[-1:]), self.word(b[-1:])
        quotient, remainder = self.divide(negated(a_sign, a), negated(b_sign, b))
        negative = g.xor(a_sign, b_sign)
        inexact = g.and_(negative, self.any(remainder))
        quotient = self.subtract(negated(negative, quotient), self.bits(inexact, width))
        remainder = negated(a_sign, remainder)
        return quotient, self.select(inexact, self.add(remainder, b), remainder)

    def shift_left(self, a: Bits, amount: Bits) -> Bits:
        g, width = self.graph, len(a)
        amount, beyond = self._limit(amount, width)
        if width <= self.size:
            shifted = self.bits(g.shl(self.word(a), self.word(amount), width), width)
        else:
            # Shifting left by n is reading, from behind a run of zeros, n bits early.
            reach = 1 << len(amount)
            aligned = bool(amount) and not any(amount[:3])
            offset = self.subtract(constant_bits(reach, len(amount) + 1), [*amount, 0])
            offset = [0, 0, 0, *offset[3:]] if aligned else offset
            shifted = self.shift_right([0] * reach + a, offset, width)
        return self.select(beyond, [0] * width, shifted)

    def shift_right(self, a: Bits, amount: Bits, width: int, *, signed: bool = False) -> Bits:
        """The lowest `width` bits of the result."""
        g = self.graph
        if max(amount, default=0) <= 1:  # a constant
            places = min(sum(bit << at for at, bit in enumerate(amount)), len(a) - signed)
            return resized(a[places:], width, signed=signed)
        if signed:
            inverted = self.bitwise(g.xor, a, a[-1:] * len(a))
            return self.bitwise(g.xor, self.shift_right(inverted, amount, width), a[-1:] * width)
        a = resized(a, max((at + 1 for at, bit in enumerate(a) if bit), default=0))
        amount, beyond = self._limit(amount, len(a))
        words = self.words(a)
        if len(words) <= 1:
            shifted = [g.shr(self.word(a), self.word(amount))]
        elif len(words) <= _BARREL_WORDS or self.size < WORD or any(word.varying for word in words):
            shifted = self._barrel(words, amount)
        else:
            shifted = self._read_back(words, amount, width)
        return self.select(beyond, [0] * width, self.join(shifted, width))

    def _limit(self, amount: Bits, width: int) -> tuple[Bits, Node]:
        """The bits of an amount that move a value about, and whether the others push it all out."""
        kept = max(width - 1, 0).bit_length()
        low = amount[:kept]
        while low and not low[-1]:
            low.pop()
        return low, self.any(amount[kept:])

    def _barrel(self, words: list[Node], amount: Bits) -> list[Node]:
        g = self.graph
        within = (self.size - 1).bit_length()
        for stage, bit in reversed(list(enumerate(amount[within:]))):
            moved = words[1 << stage :] + [g.zero] * (1 << stage)
            words = [g.mux(self.word([bit]), x, y) for x, y in zip(moved, words, strict=False)]
        down = self.word(amount[:within])
        up = g.xor(down, g.const(self.size - 1))
        return [
            g.or_(
                self.word(self.shift_right(self.bits(low, self.size), amount[:within], self.size)),
                g.shl(g.shl(high, g.one, self.size), up, self.size),
            )
            for low, high in pairwise([*words, g.zero])
        ]

    def _read_back(self, words: list[Node], amount: Bits, width: int) -> list[Node]:
        g = self.graph
        furthest = sum(1 << at for at, bit in enumerate(amount) if bit)
        missing = len(chunks(furthest + width)) - len(words)
        offset, aligned = self.word(amount), not any(amount[:3])
        parts = [g.window(run) if len(run) > 1 else run[0] for run in stretches(words, adjacent)]
        # Lanes read after a unit's uniform state has been written, so they need a copy of that.
        in_place = len(parts) == 1 and (not offset.varying or parts[0].words[0].peers)
        if missing <= 0 and in_place:
            table = parts[0]
        else:
            table = g.node("table", (*parts, *[g.zero] * missing), WORD)
        return [
            g.node("field", (table, offset), len(span), (index, aligned))
            for index, span in enumerate(chunks(width))
        ]
