"""The function for one op, as statements that either language can spell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from bakeoff.harness.common import InvalidArgument, hardware_of
from bakeoff.harness.dispatch.tables.tree import GRAPH, Leaf, Node, Tree
from bakeoff.harness.ops import BASELINE, Signature
from bakeoff.harness.ops.params import params_of
from bakeoff.harness.ops.rules.conditions import any_of, negated, terms
from bakeoff.harness.ops.rules.facts import CallFacts, Parameter

MARK = "Written by `bakeoff export`"


class Want(NamedTuple):
    variant: str


class Return(NamedTuple):
    variant: str


@dataclass(frozen=True)
class If:
    """With `wanted`, the variant last wanted must also be that one or, if `differs`, any other."""

    condition: str
    then: Sequence[Statement]
    otherwise: Sequence[Statement] = ()
    wanted: str | None = None
    differs: bool = False


Statement = If | Want | Return


@dataclass(frozen=True)
class Function:
    op: Signature
    trees: Sequence[Tree]  # one, or that for graphs and that for eager calls

    @property
    def stem(self) -> str:
        return re.sub(r"[^A-Za-z0-9]+", "_", self.op.name).strip("_")

    @property
    def facts(self) -> CallFacts:
        return self.trees[0].facts

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.facts.parameters, *(Parameter(name, "bool", False) for name in ("graph", *self._unchecked))]

    @property
    def _unchecked(self) -> list[str]:
        """The parameters that say that no check covers a call."""
        return [name + "_" * (name in self.op.keys) for name in ("needs_grad", "autocast", "far_strides")]

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The definitions of facts that its body needs."""
        return self.facts.needed_by(_conditions(self.body))

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(name for tree in self.trees for name in tree.names))

    @property
    def params(self) -> dict[str, dict[str, Any]]:
        """The params of each variant, if any variant has some."""
        found = {name: params_of(name) for name in self.variants}
        return found if any(found.values()) else {}

    @property
    def guard(self) -> If:
        """The first statement. Only the baseline takes a call that the op does not declare."""
        return If(any_of(*self._unchecked, negated(self.facts.guard)), [Return(BASELINE)])

    @cached_property
    def body(self) -> list[Statement]:
        *first, last = map(_statements, self.trees)
        return [*(If("graph", statements) for statements in first), *last]

    @property
    def provenance(self) -> list[str]:
        """Lines for a comment. Users' text is reduced to what cannot end one."""
        lines = [f"{tree.title}, by the {tree.environment['timer']} timer." for tree in self.trees]
        hashes = {n: tree.variants[n].source_hash for tree in self.trees for n in tree.names if n in tree.variants}
        lines += [f"  {name}: source {code}" for name, code in hashes.items()]
        lines += dict.fromkeys(f"  {name} {asked}" for tree in self.trees for name, asked in tree.concessions.items())
        return [re.sub(r"[^A-Za-z0-9 _.,:=()\[\]@+-]", "_", line) for line in lines]


def functions(trees: Iterable[Tree]) -> list[Function]:
    by_op: dict[str, list[Tree]] = {}
    for tree in sorted(trees, key=lambda tree: tree.mode != GRAPH):
        by_op.setdefault(tree.op.name, []).append(tree)
    for op, own in by_op.items():
        if len(kinds := sorted({hardware_of(tree.environment) for tree in own})) > 1:
            raise InvalidArgument(f"there are rules of {op} for {' and for '.join(kinds)}; pick one with --hardware")
    return [Function(own[0].op, own) for _, own in sorted(by_op.items())]


def _conditions(statements: Iterable[Statement]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, If):
            yield statement.condition
            yield from _conditions([*statement.then, *statement.otherwise])


def _statements(tree: Tree) -> list[Statement]:
    def descend(node: Node) -> Statement:
        if isinstance(node, Leaf):
            return Want(node.variant)
        return If(node.condition, [descend(node.yes)], [descend(node.no)])

    def past_the_range(node: Node) -> list[Statement]:
        """The statements for a call that is larger than the measured ones."""
        if isinstance(node, Leaf):
            within = [term for term in terms(tree.range_without(node.open_sizes)) if term not in checked]
            taken = If(tree.limits(node.variant), [Return(node.variant)])
            return [If(" and ".join(within) or "True", [taken])] if node.open_sizes else []
        yes, no = past_the_range(node.yes), past_the_range(node.no)
        return [If(node.condition, yes, no)] if yes else [If(negated(node.condition), no)] if no else []

    def if_taken(names: Iterable[str]) -> list[Statement]:
        """Statements that try these variants in turn, up to the first one that takes every call."""
        statements: list[Statement] = []
        for name in names:
            if tree.limits(name) == "True":
                return [*statements, Return(name)]
            statements.append(If(tree.limits(name), [Return(name)]))
        return statements

    named = [name for name in dict.fromkeys(leaf.variant for leaf in tree.leaves) if name != tree.fallback]
    inside = [descend(tree.root), *(If(tree.limits(name), [Return(name)], wanted=name) for name in named)]
    if tree.backups:
        inside.append(If("True", if_taken(tree.backups), wanted=tree.fallback, differs=True))
    widest = tree.range_without(tree.open_sizes)
    checked = terms(widest)
    larger = [If(widest, past_the_range(tree.root))] if tree.open_sizes else []
    return [*([If(tree.measured, inside, larger)] if named else []), *if_taken([tree.fallback, BASELINE])]
