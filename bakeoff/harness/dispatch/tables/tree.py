"""The rules for one op on one kind of hardware, for eager calls or for CUDA graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from bakeoff.harness.common import hardware_of
from bakeoff.harness.ops import BASELINE, NO_CONCESSIONS, Case, Concessions, Signature, expression
from bakeoff.harness.ops.rules.conditions import Facts, all_of, holds, negated, terms
from bakeoff.harness.ops.rules.facts import CallFacts, call_facts

EAGER, GRAPH = MODES = ("eager", "graph")
MOST_LEAVES, DEFAULT_LEAVES = 256, 48
# Python takes 100 levels of indentation.
MOST_DEPTH = 40


@dataclass(frozen=True)
class Leaf:
    variant: str
    cases: int = 0  # of the fit
    open_sizes: tuple[str, ...] = ()  # the sizes in which it holds past the top of the measured range


@dataclass(frozen=True)
class Split:
    condition: str
    yes: Node
    no: Node


Node = Leaf | Split


class Entry(NamedTuple):
    """A variant, as it was measured."""

    source_hash: str
    limits: str  # the calls that it supports, and that it was checked on
    concessions: Concessions = NO_CONCESSIONS  # those that the table's maker has accepted


@dataclass(frozen=True, eq=False)
class Tree:
    """A call outside `measured` gets the fallback, unless its leaf is open-ended in the sizes that are too large.

    A call that its leaf's variant does not support gets the first backup variant that does, and else the fallback.
    A call that the fallback does not support gets the
    baseline, and so does one that the op does not declare.
    """

    op: Signature
    environment: Mapping[str, Any]
    mode: str
    variants: Mapping[str, Entry]
    fallback: str
    backups: tuple[str, ...]
    measured: str
    root: Node
    quality: Mapping[str, Any] = field(default_factory=dict)
    # Routing leaves a smaller call to torch. Its size is its input's elements or, if it takes an index, its output's.
    routed_from: int = 0

    @property
    def title(self) -> str:
        calls = "eager calls" if self.mode == EAGER else "CUDA graphs"
        return f"{self.op.name} on {hardware_of(self.environment)}, for {calls}"

    @cached_property
    def facts(self) -> CallFacts:
        return call_facts(self.op)

    def choose_for(self, case: Case) -> str:
        return self.decide(self.facts.of_case(case))

    def decide(self, known: Facts, usable: Callable[[str], bool] = lambda name: True) -> str:
        if not holds(self.facts.declared, known):
            return BASELINE
        wanted: tuple[str, ...] = (self.fallback,)
        if holds(self.range_without(self.open_sizes), known):
            node = self.root
            while isinstance(node, Split):
                node = node.yes if holds(node.condition, known) else node.no
            if node.variant != self.fallback and holds(self.measured, known):
                wanted = (node.variant, *self.backups, self.fallback)
            elif holds(self.range_without(node.open_sizes), known):
                wanted = (node.variant, self.fallback)
        for name in wanted:
            if name == BASELINE or (holds(self.variants[name].limits, known) and usable(name)):
                return name
        return BASELINE

    def range_without(self, sizes: tuple[str, ...]) -> str:
        """The measured range, without its upper bounds on these sizes."""
        return _without_upper_bounds(self.measured, sizes) if sizes else self.measured

    @cached_property
    def open_sizes(self) -> tuple[str, ...]:
        """The sizes in which some leaf holds past the measured range."""
        return tuple(dict.fromkeys(size for leaf in self.leaves for size in leaf.open_sizes))

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [node for node in _nodes(self.root) if isinstance(node, Leaf)]

    def rules(self) -> Iterator[tuple[str, Leaf]]:
        """Each leaf, with the condition that leads to it."""

        def walk(node: Node, path: str) -> Iterator[tuple[str, Leaf]]:
            if isinstance(node, Leaf):
                yield path, node
            else:
                yield from walk(node.yes, all_of(path, node.condition))
                yield from walk(node.no, all_of(path, negated(node.condition)))

        return walk(self.root, "True")

    @property
    def names(self) -> list[str]:
        """Every variant that it can pick, the fallback first."""
        leaves = sorted(leaf.variant for leaf in self.leaves)
        return list(dict.fromkeys([self.fallback, BASELINE, *leaves, *self.backups]))

    @property
    def concessions(self) -> dict[str, Concessions]:
        """Those of the variants that the tree can pick."""
        entries = ((name, self.variants.get(name)) for name in self.names)
        return {name: entry.concessions for name, entry in entries if entry and entry.concessions}

    @cached_property
    def minds_alignment(self) -> bool:
        splits = (node.condition for node in _nodes(self.root) if isinstance(node, Split))
        conditions = [self.measured, *splits, *map(self.limits, self.names)]
        return any("aligned" in expression(condition).names for condition in conditions)

    def limits(self, name: str) -> str:
        return "True" if name == BASELINE else self.variants[name].limits


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Split):
        yield from _nodes(node.yes)
        yield from _nodes(node.no)


@lru_cache(maxsize=1024)
def _without_upper_bounds(condition: str, sizes: tuple[str, ...]) -> str:
    bounds = tuple(f"{size} <= " for size in sizes)
    return all_of(*(term for term in terms(condition) if not term.startswith(bounds)))
