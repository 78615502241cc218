"""Moves a case of an op along a dim inside a variant's traced limit, or onto one of its edges."""

import ast
import random
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from bakeoff.harness.fuzz.spaces.base import shuffled
from bakeoff.harness.fuzz.spaces.edges import comparisons, edges, text_of, value_of
from bakeoff.harness.fuzz.spaces.layouts import draw_layout
from bakeoff.harness.ops import Case, Signature
from bakeoff.harness.ops.rules.conditions import Facts, parse
from bakeoff.harness.ops.rules.facts import call_facts, names_in
from bakeoff.harness.ops.rules.symbols import RANKS

Changes = dict[str, Any]
# An axis, or the name of a count.
Knob = int | str

_STEPS = 24
# A limit that needs a larger case than this is not entered.
_MOST_ELEMENTS = 2**27
_OF_THE_LAYOUT = {"contiguous", "aligned", "stride", "strides"}
_OF_THE_AXES = {"rank", "dim", "inner", "stride", "strides", "shape"}
_OF_THE_SIZES = {"n", "rows", "elements", "inner", "stride", "strides", "shape"}


class DimLimit:
    """`changed` applies changes to a case, and gives None if the result is no valid case."""

    def __init__(
        self, op: Signature, condition: str, changed: Callable[[Case, Mapping[str, Any]], Case | None]
    ) -> None:
        self._op, self._facts, self._changed = op, call_facts(op), changed
        self._tree, self._comparisons = parse(condition), comparisons(condition)
        self._counts = [arg for arg in op.args if arg.is_count]

    def holds(self, case: Case) -> bool:
        return bool(value_of(self._tree, self._facts.of_case(case)))

    def entered(self, case: Case, rng: random.Random, most_elements: int) -> Case | None:
        """A local search: it meets one unmet term after another, though each move may break an earlier one."""
        if self.holds(case):
            return case
        for _ in range(_STEPS):
            if not (unmet := _unmet(self._tree, self._facts.of_case(case), rng)):
                case = self._trimmed(case, most_elements)
                return case if self._elements(case) <= _MOST_ELEMENTS else None
            term = rng.choice(unmet)
            moved = filter(None, (self._changed(case, changes) for changes in self._moves(case, term, rng)))
            met = next((other for other in moved if value_of(term, self._facts.of_case(other))), None)
            # With a single row, a term on a product of sizes is a term on n.
            one_row = [size if at == case.dim else 1 for at, size in enumerate(case.shape)]
            case = met or self._changed(case, {"shape": one_row}) or case
        return None

    def is_reachable(self) -> bool:
        """Whether the search gets inside from any of some plain cases."""
        rng, counts = random.Random(0), {arg.name: 1 for arg in self._counts}
        starts = (self._changed(self._op.case({"shape": [2, 3**power], **counts}), {}) for power in range(12))
        tried = list(filter(None, starts))
        return not tried or any(self.entered(start, rng, _MOST_ELEMENTS) for start in tried)

    def at_an_edge(self, case: Case, rng: random.Random, free_elements: int, most_elements: int) -> Case:
        """The case with one size at a threshold of the limit, and still inside.

        Unchanged if that would be too large.
        """
        for comparison in shuffled(self._comparisons, rng)[:4]:
            for knob in self._knobs(case, comparison, rng):
                for size in shuffled(edges(comparison, partial(self._facts_at, case, knob)), rng):
                    other = self._changed(case, self._with_size(case, knob, size, rng))
                    if other and self.holds(other):
                        other = self._trimmed(other, free_elements, kept=knob)
                        if self._elements(other) <= most_elements:
                            return other
        return case

    def _moves(self, case: Case, term: ast.expr, rng: random.Random) -> Iterator[Changes]:
        names = _names(term)
        if "dtype" in names:
            yield from ({"dtype": dtype} for dtype in shuffled(self._op.dtypes, rng))
        yield from ({arg.name: choice} for arg in self._op.args if arg.name in names for choice in arg.choices)
        if names & _OF_THE_LAYOUT:
            yield {"layout": Case.layout}
            yield from ({"layout": draw_layout(rng.choice, case.shape)} for _ in range(4))
        if names & _OF_THE_AXES:
            for rank in (len(case.shape), *shuffled(RANKS, rng)):
                yield from (_with_axes(case, rank, dim) for dim in shuffled(range(rank), rng))
        for knob in self._knobs(case, term, rng):
            yield from (self._with_size(case, knob, size, rng) for size in self._sizes(case, knob, term, rng))

    def _knobs(self, case: Case, term: ast.expr, rng: random.Random) -> list[Knob]:
        names = _names(term)
        axes = range(len(case.shape)) if names & (_OF_THE_SIZES - {"n"}) else [case.dim] * ("n" in names)
        return shuffled([*axes, *(arg.name for arg in self._counts if arg.name in names)], rng)

    def _sizes(self, case: Case, knob: Knob, term: ast.expr, rng: random.Random) -> Iterator[int]:
        """Values that may meet the term: on or beyond its edges, multiples of its constants, and a power of two."""
        now = case.shape[knob] if isinstance(knob, int) else getattr(case, knob)
        found = edges(term, partial(self._facts_at, case, knob)) if isinstance(term, ast.Compare) else []
        if found and rng.random() < 0.6:
            factor = 2 ** rng.uniform(0, 3)
            yield from (round(found[0] * factor), max(round(found[0] / factor), 1))
        yield from shuffled(found, rng)
        constants = [
            node.value for node in ast.walk(term) if isinstance(node, ast.Constant) and type(node.value) is int
        ]
        for step in (number for constant in constants for number in (constant, constant + 1) if number > 1):
            yield from (max(now // step, 1) * step + rest for rest in (0, 1, *constants))
        yield 2 ** now.bit_length()

    def _facts_at(self, case: Case, knob: Knob, size: int) -> Facts:
        changes = {"shape": resized_shape(case, knob, size)} if isinstance(knob, int) else {knob: size}
        return self._facts.of_case(case.replace(**changes))

    def _with_size(self, case: Case, knob: Knob, size: int, rng: random.Random) -> Changes:
        if isinstance(knob, int):
            return {"shape": resized_shape(case, knob, size)}
        outgrows_n = any(arg.name == knob and size > arg.most(case.n) for arg in self._counts)
        return {knob: size} | ({"shape": case.resized(round(size * 2 ** rng.uniform(0, 4)))} if outgrows_n else {})

    def _trimmed(self, case: Case, most_elements: int, kept: Knob | None = None) -> Case:
        """The case with fewer rows, as far as the limit allows."""
        for axis in set(range(len(case.shape))) - {case.dim, kept}:
            while self._elements(case) > most_elements and case.shape[axis] > 1:
                smaller = self._changed(case, {"shape": resized_shape(case, axis, case.shape[axis] // 2)})
                if smaller is None or smaller == case or not self.holds(smaller):
                    break
                case = smaller
        return case

    def _elements(self, case: Case) -> int:
        """The elements of the input, or of an output that a count makes larger."""
        return case.rows * max([case.n, *(getattr(case, arg.name) for arg in self._counts)])


@lru_cache(maxsize=4096)
def _names(term: ast.expr) -> set[str]:
    return names_in(text_of(term))


def _unmet(node: ast.expr, known: Facts, rng: random.Random) -> list[ast.expr]:
    """Terms that would make the condition true. Of several alternatives, it takes one of the nearer."""
    if not isinstance(node, ast.BoolOp):
        return [] if value_of(node, known) else [node]
    parts = [_unmet(part, known, rng) for part in node.values]
    if isinstance(node.op, ast.And):
        return [term for part in parts for term in part]
    return min(parts, key=lambda part: len(part) * rng.uniform(1, 2.5))


def _with_axes(case: Case, rank: int, dim: int) -> Changes:
    others = [*case.shape[: case.dim], *case.shape[case.dim + 1 :], *[2] * rank][: rank - 1]
    return {"shape": [*others[:dim], case.n, *others[dim:]], "dim": dim, "layout": Case.layout}


def resized_shape(case: Case, axis: int, size: int) -> tuple[int, ...]:
    return (*case.shape[:axis], size, *case.shape[axis + 1 :])
