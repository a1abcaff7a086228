"""Einstein summation, as transposes, sums and matrix products."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...network import Builder, Value
from ...network.operators import require
from .movement import counting

__all__ = ["einsum"]

_SUBSCRIPTS = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class _Labelled(NamedTuple):
    """A tensor with a different label for each axis, and no axis of size 1."""

    value: Value
    labels: list[str]


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """As `numpy.einsum`. The operands are multiplied from left to right."""
    inputs, output = _parse(equation, [x.rank for x in operands])
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs, operands, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1:
                require(sizes.setdefault(label, size) == size, f"{label!r} has two sizes")
    total, *others = (_labelled(b, x, labels) for x, labels in zip(operands, inputs, strict=True))
    while others:
        other = others.pop(0)
        needed = {*output, *(label for later in others for label in later.labels)}
        left = _summed(b, total, needed.union(other.labels))
        total = _product(b, left, _summed(b, other, needed.union(left.labels)), needed, sizes)
    return _arranged(b, _summed(b, total, output), [[label] for label in output], sizes)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Those of an ellipsis count back from "-1"."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, complaint = left.split(","), f"the equation {equation!r} does not fit its operands"
    require(
        len(terms) == len(ranks) and all(map(_SUBSCRIPTS.fullmatch, [*terms, right])), complaint
    )

    def labels(term: str, unnamed: int) -> list[str]:
        head, ellipsis, tail = term.partition("...")
        return [*head, *(map(str, range(-unnamed, 0)) if ellipsis else ()), *tail]

    unnamed = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = list(map(labels, terms, unnamed))
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = labels(right, max(unnamed))
    known = len(set().union(*inputs).intersection(output)) == len(output)
    require(known and list(map(len, inputs)) == list(ranks), complaint)
    return inputs, output


def _labelled(b: Builder, x: Value, labels: list[str]) -> _Labelled:
    labels = [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
    x = b.reshape(x, [size for size in x.shape if size != 1])
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        for _ in range(2):
            x = b.move_axis(x, labels.index(repeated), -1)
            labels.remove(repeated)
        side = x.shape[-1]
        x = b.gather(b.reshape(x, (*x.shape[:-2], side**2)), counting(side) * (side + 1), -1)
        labels.append(repeated)
    return _Labelled(x, labels)


def _summed(b: Builder, x: _Labelled, kept: Collection[str]) -> _Labelled:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    labels = [label for label in x.labels if label in kept]
    return _Labelled(b.reduce("sum", x.value, axes, keep=False), labels)


def _arranged(
    b: Builder, x: _Labelled, groups: Sequence[Sequence[str]], sizes: dict[str, int]
) -> Value:
    """`x` with one axis for each group of labels. A label that it lacks has the size 1."""
    present = [[label for label in group if label in x.labels] for group in groups]
    ordered = b.transpose(x.value, [x.labels.index(label) for group in present for label in group])
    return b.reshape(ordered, [math.prod(sizes[label] for label in group) for group in present])


def _product(
    b: Builder, left: _Labelled, right: _Labelled, needed: Collection[str], sizes: dict[str, int]
) -> _Labelled:
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = ([k for k in shared if (k in needed) == kept] for kept in (True, False))
    rows, columns = ([k for k in side.labels if k not in shared] for side in (left, right))
    labels = batch + rows + columns
    if not depth:
        factors = (_arranged(b, side, [[k] for k in labels], sizes) for side in (left, right))
        return _Labelled(b.mul(*factors), labels)
    outer = [[label] for label in batch]
    product = b.matmul(
        _arranged(b, left, [*outer, rows, depth], sizes),
        _arranged(b, right, [*outer, depth, columns], sizes),
    )
    return _Labelled(b.reshape(product, [sizes[label] for label in labels]), labels)
