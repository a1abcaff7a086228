"""Orders a block's work, and nests it under the conditions that make it necessary.

A value that is only used when an enable is set, or by one side of a multiplexer or of an `and`, is
only computed then. Under a varying condition, a vector is computed if any of its copies meets it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from .nodes import Literal, Node, literals, walk
from .storage import Word
from .unit import Effect, Phase, cone

__all__ = ["Branch", "Ordering", "Scope", "Statement"]

_WORTH_A_BRANCH = 12  # operations
# A branch on a varying condition takes a vector operation itself, and is harder to predict. What
# a condition switches on tends to be the exception, and what it switches off the rule.
_WORTH_A_VARYING_BRANCH = {True: 16, False: 96}
_WORTH_A_BRANCH_IN_A_GANG = 32  # its copies seldom all agree
_WORTH_REOPENING = 5  # for each separate piece of a branch
_MOST_TESTS = 4
_VARYING_COST = 4  # relative to a uniform operation, which runs once for all the copies

Item = Node | Effect
Scope = tuple[Literal, ...]
_Part = Item | tuple[Scope, int]  # an item on its own, or one stage of a branch


class Branch(NamedTuple):
    condition: Literal
    steps: list["Statement"]


Statement = Item | Branch


class Ordering:
    """`uniform` runs once. `varying` follows, once for each vector of copies.

    `scopes` has the conditions under which each item runs, and `uses` those of each use of a load.
    """

    def __init__(self, effects: list[Effect]) -> None:
        self._effects = effects
        ganged = effects[0].phase is Phase.GANG
        self._nodes = [node for node in cone(effects) if node.op != "const"]

        # Try every condition, then keep those that switch off enough.
        saved: Counter[Literal] = Counter()
        for item, scope in self._scopes(lambda literal: True).items():
            for literal in scope:
                saved[literal] += _cost(item)
        self.scopes = self._scopes(lambda literal: saved[literal] >= _price(literal, ganged))

        self.speculated: set[Node] = set()  # may be read where they were not computed
        for node in self._nodes:
            if (_blends(node) or _short_circuits(node)) and node in self.scopes:
                depth = len(self.scopes[node])
                self.speculated.update(a for a in node.args if len(self.scopes.get(a, ())) > depth)
        self._needs = self._dependencies()
        items: list[Item] = walk(effects, lambda item: self._needs[item])
        self.uniform = self._nest([item for item in items if not item.varying], 0)
        self.varying = self._nest([item for item in items if item.varying], 0)

    def _scopes(self, worthwhile: Callable[[Literal], bool]) -> dict[Item, Scope]:
        """For each item, the conditions that hold wherever it is used."""
        scopes: dict[Item, Scope] = {}
        self.uses: dict[Node, set[Scope]] = {}
        across = self._effects[0].across

        def use(node: Node, scope: Scope) -> None:
            if node.op != "const":
                if across and not node.varying:  # it comes before the loop over the copies
                    scope = tuple(literal for literal in scope if not literal[0].varying)
                if node.op in ("load", "window"):
                    self.uses.setdefault(node, set()).add(scope)
                known = scopes.get(node, scope)
                scopes[node] = known if known is scope else tuple(x for x in known if x in scope)

        def enter(scope: Scope, conditions: list[Literal]) -> Scope:
            for literal in conditions:
                if literal not in scope:
                    use(literal[0], scope)
                    scope = (*scope, literal)
            return scope

        for effect in self._effects:
            tests = [test for test in effect.guard if not test[0].varying or worthwhile(test)]
            scopes[effect] = scope = enter((), tests)
            for arg in _inputs(effect):
                use(arg, scope)
        for node in reversed(self._nodes):
            if node not in scopes:
                continue  # a conjunction, of which only the parts are tested
            scope = scopes[node]
            if node.op == "mux":
                bit, *arms = node.args
                use(bit, scope)
                for arm, side in zip(arms, (True, False), strict=True):
                    if arm.op == "load" and all(
                        row.op == "const" for row in arm.args
                    ):  # no branch is cheaper than that
                        use(arm, scope)
                    elif arm.op != "const":
                        use(arm, enter(scope, list(filter(worthwhile, _tests(bit, side)))))
            elif _short_circuits(node):
                first, second = node.args
                use(first, scope)
                tests = _tests(first, node.op == "and")
                use(second, enter(scope, list(filter(worthwhile, tests))))
            else:
                for arg in node.args:
                    use(arg, scope)
        return scopes

    def _dependencies(self) -> dict[Item, list[Item]]:
        """Operands and conditions come first. A write also follows all reads of its word."""
        earlier: defaultdict[Word, list[Item]] = defaultdict(list)
        for item in self.scopes:
            for word in _reads(item):
                earlier[word].append(item)
        needs: dict[Item, list[Item]] = {}
        for item, scope in self.scopes.items():
            inputs = (*(bit for bit, _ in scope), *_inputs(item))
            needs[item] = [node for node in inputs if node.op != "const"]
            for word in item.writes if isinstance(item, Effect) else ():
                needs[item] += earlier[word]
                earlier[word].append(item)
        for node in self._nodes:  # so that a branch comes right before the blends that end it
            if _blends(node) and node.args[1] in self.speculated and node in needs:
                _, then, otherwise = node.args
                if otherwise in needs and otherwise.id < then.id:
                    needs[then].append(otherwise)
        return needs

    def _nest(self, items: list[Item], depth: int) -> list[Statement]:
        """Arranges items, given in a valid order, that share their first `depth` conditions."""
        condition = {item: self.scopes[item][depth : depth + 1] for item in items}
        if not any(condition.values()):
            return list(items)
        inside = {item: [x for x in self._needs[item] if x in condition] for item in items}

        # A branch cannot wait for something outside it that waits for the branch. Counting the
        # entries to branches between an item and the end cuts such branches into several.
        stage = dict.fromkeys(items, 0)
        for item in reversed(items):
            own, later = condition[item], stage[item]
            for needed in inside[item]:
                if (least := later + (bool(own) and own != condition[needed])) > stage[needed]:
                    stage[needed] = least

        part = {item: (condition[item], stage[item]) if condition[item] else item for item in items}
        members: defaultdict[_Part, list[Item]] = defaultdict(list)
        for item in items:
            members[part[item]].append(item)

        def needs(key: _Part) -> Iterator[_Part]:
            return (part[x] for item in members[key] for x in inside[item])

        steps: list[Statement] = []
        for key in walk((part[item] for item in items), needs):
            first = members[key][0]
            if not condition[first]:
                steps.append(first)
                continue
            inner = self._nest(members[key], depth + 1)
            if len(inner) >= _WORTH_REOPENING or not all(map(_cheap, inner)):
                steps.append(Branch(condition[first][0], inner))
                continue
            steps += inner
            self.speculated.update(arg for item in members[key] for arg in item.args)
        return steps


def _price(literal: Literal, ganged: bool) -> float:
    bit, value = literal
    if bit.varying and ganged:
        return _WORTH_A_BRANCH_IN_A_GANG if value else inf  # nearly always, some copy lacks it
    return _WORTH_A_VARYING_BRANCH[value] if bit.varying else _WORTH_A_BRANCH


def _blends(node: Node) -> bool:
    return node.op == "mux" and node.args[0].varying


def _short_circuits(node: Node) -> bool:
    """Whether its second operand matters only for one value of its first."""
    is_logic = node.op in ("and", "or") and not node.varying
    return is_logic and all(arg.width == 1 and arg.op != "const" for arg in node.args)


def _inputs(item: Item) -> tuple[Node, ...]:
    """An effect needs its varying conditions as a mask, whether or not they are branches."""
    if isinstance(item, Node):
        return item.args
    return (*(bit for bit, _ in item.guard if bit.varying), *item.args)


def _tests(bit: Node, value: bool) -> list[Literal]:
    """The parts of a conjunction are tested one by one, which lets its users share branches."""
    parts = literals(bit, value)
    return parts if len(parts) <= _MOST_TESTS else [(bit, value)]


def _cheap(step: Statement) -> bool:
    """Whether a step is harmless, and cheap, if it runs on zeros when it is not needed."""
    return isinstance(step, Node) and not step.varying and step.op not in ("div", "field", "table")


def _reads(item: Item) -> Iterator[Word]:
    """A window is only an address. Its words are read by what uses it."""
    if isinstance(item, Node) and item.op == "load":
        yield item.detail
    for arg in item.args:
        yield from arg.words if arg.op == "window" else ()


def _cost(item: Item) -> int:
    if isinstance(item, Effect):
        return 2 * _VARYING_COST * item.varying
    return (len(item.args) if item.op == "table" else 1) * (_VARYING_COST if item.varying else 1)
