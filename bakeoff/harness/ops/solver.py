"""Finds valid sizes near given ones.

Sizes that share a condition are set one after another, with backtracking. Each size is searched outward from its
target, and interval arithmetic skips the stretches in which some condition cannot hold. Where that leads nowhere,
as for `h * d == 4096`, the divisors and multiples of the numbers at hand are tried.
"""

import ast
import bisect
import functools
import heapq
import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops.axes import Values
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.intervals import Interval, enclosure, links, may_hold
from bakeoff.harness.ops.keys import MAX_ELEMENTS, Size
from bakeoff.harness.ops.signature import Signature

# Checks of a value or a stretch: for one size's outward search, and for one order of the sizes.
_CHECKS_PER_SIZE, _CHECKS_PER_ORDER = 200, 2500
# The values of a size that the outward search offers before the divisors and multiples have their turn.
_NEIGHBOURS = 3
_FIRST_VALUES = 16
_MOST_ORDERS = 6
_MOST_TRIAL_DIVISOR = 2048
_MOST_SETTINGS = 256
_SATISFYING_TARGETS = (1, 12, 64, 1000)

Domain = range | tuple[int, ...]


def nearest_sizes(
    signature: Signature,
    target: Mapping[str, Any],
    *,
    free: Collection[str] | None = None,
    bounds: Mapping[str, tuple[int, int]] = {},
    conditions: Iterable[str] = (),
    most_elements: int | None = None,
    rng: random.Random | None = None,
) -> Values | None:
    """`target`, with the sizes in `free` moved as little as it takes to be valid. None if no such sizes were found.

    `target` holds every size, every arg and "dtype", with the product for a variadic axis.
    `bounds`, `conditions` and `most_elements` add to the op's own
    constraints. With `rng`, which size gives way is left to chance.
    """
    domains = {size.name: _within(size.values, bounds.get(size.name)) for size in signature.sizes}
    moving = {name: domain for name, domain in domains.items() if free is None or name in free}
    if not all(moving.values()) or any(target[name] not in domains[name] for name in domains.keys() - moving):
        return None
    texts = (*signature.conditions, *conditions)
    most = MAX_ELEMENTS if most_elements is None else most_elements
    found = _solve(texts, moving, target, rng)
    if found is not None and signature.elements(found) > most:
        found = _solve((*texts, f"{signature.elements_text} <= {most}"), moving, target, rng)
    return None if found is None or signature.broken_condition(found) else found


def require_satisfiable(signature: Signature) -> None:
    """Refuse an op that has no valid sizes under any of its args and dtypes, and name the conditions that clash."""
    if _is_satisfiable(signature, signature.conditions):
        return
    clash = list(dict.fromkeys(signature.conditions))
    for text in clash[::-1]:
        rest = [other for other in clash if other != text]
        clash = clash if _is_satisfiable(signature, rest) else rest
    names = {name for text in clash for name in expression(text).names}
    limited = [size for size in signature.sizes if size.name in names and size != Size(size.name)]
    given = "".join(f", with {size.name} {size}" for size in limited)
    raise InvalidArgument(f"{signature.name}: no sizes meet {' and '.join(map(repr, clash))}{given}")


def _is_satisfiable(signature: Signature, texts: Sequence[str]) -> bool:
    named = {name for text in texts for name in expression(text).names}
    options: dict[str, Sequence[Any]] = {arg.name: arg.choices for arg in signature.args if arg.name in named}
    options |= {"dtype": [str(dtype) for dtype in signature.dtypes]} if "dtype" in named else {}
    domains = {size.name: size.values for size in signature.sizes}
    settings = list(itertools.islice(itertools.product(*options.values()), _MOST_SETTINGS))
    return any(
        _solve(texts, domains, dict.fromkeys(domains, size) | dict(zip(options, setting, strict=True)), None)
        is not None
        for size in _SATISFYING_TARGETS
        for setting in settings
    )


class _Condition:
    def __init__(self, tree: ast.expr) -> None:
        exact = expression(ast.unparse(tree))
        self.names, self.holds, self.enclosure = exact.names, exact.holds, enclosure(tree)
        self.constants = set(_constants(tree))


@functools.lru_cache(maxsize=1024)
def _conjuncts(text: str) -> list[_Condition]:
    """The parts that must all hold. The fewer names a part has, the sooner it is checked."""

    def split(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [part for value in node.values for part in split(value)]
        return links(node) if isinstance(node, ast.Compare) else [node]

    return [_Condition(part) for part in split(expression(text).tree)]


def _constants(tree: ast.expr) -> Iterator[int]:
    """The whole numbers in a condition, with 2**20 as one of them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.BinOp) and not (part := expression(ast.unparse(node))).names:
            try:
                value = part.evaluate({})
            except ArithmeticError:
                continue
            if isinstance(value, int) and 1 < value <= MAX_ELEMENTS:
                yield value


def _solve(
    texts: Iterable[str], domains: Mapping[str, Domain], target: Mapping[str, Any], rng: random.Random | None
) -> Values | None:
    conditions = [condition for text in texts for condition in _conjuncts(text)]
    if not all(condition.holds(target) for condition in conditions if condition.names.isdisjoint(domains)):
        return None
    found = dict(target)
    for names in _groups(list(domains), conditions):
        own = [condition for condition in conditions if not condition.names.isdisjoint(names)]
        if all(target[name] in domains[name] for name in names) and all(one.holds(target) for one in own):
            continue
        sizes = _Search(own, {name: domains[name] for name in names}, target).best(rng)
        if sizes is None:
            return None
        found |= sizes
    return found


def _groups(names: list[str], conditions: Iterable[_Condition]) -> list[list[str]]:
    """The sizes that conditions tie together."""
    groups = [[name] for name in names]
    for condition in conditions:
        tied = [name for group in groups if not condition.names.isdisjoint(group) for name in group]
        if len(tied) > 1:
            groups = [*(group for group in groups if condition.names.isdisjoint(group)), tied]
    return groups


class _Search:
    """For one group of sizes. `_box` has a single value for each name that is set, and a range for the others."""

    def __init__(self, conditions: list[_Condition], domains: dict[str, Domain], target: Mapping[str, Any]) -> None:
        self._conditions, self._domains, self._target = conditions, domains, target
        self._values = dict(target)
        self._box: dict[str, Interval] = {name: (value, value) for name, value in target.items()}
        self._checks, self._exhausted = 0, False

    def best(self, rng: random.Random | None) -> dict[str, int] | None:
        """The nearest valid sizes.

        The size that comes last in an order is the first to be moved, so several orders are tried.
        """
        names = list(self._domains)
        if len(names) > 1 and not all(map(self._narrow, names)):
            return None
        first = rng.sample(names, len(names)) if rng else names
        turned = [first[at:] + first[:at] for at in range(len(first))]
        orders = list(dict.fromkeys(tuple(order[::step]) for step in (1, -1) for order in turned))
        enough = min(len(names) - 1, 2) if rng else len(names)
        found: list[dict[str, int]] = []
        for order in orders[: max(_MOST_ORDERS, len(names))]:
            self._checks = 0
            self._box |= {name: (domain[0], domain[-1]) for name, domain in self._domains.items()}
            if self._assign(order):
                found.append({name: self._values[name] for name in names})
                if len(found) >= enough:
                    break
        return min(found, key=lambda sizes: sum(_gap(sizes[n], self._target[n]) for n in names), default=None)

    def _narrow(self, name: str) -> bool:
        """Cut off the ends that the size's own conditions rule out. False if nothing is left."""
        own = [one for one in self._conditions if one.names & self._domains.keys() == {name}]
        domain = self._domains[name]

        def possible(least: int, most: int) -> bool:
            self._box[name] = least, most
            return all(may_hold(one.enclosure, self._box) for one in own)

        if own and not possible(domain[0], domain[0]):
            domain = domain[bisect.bisect_left(domain, True, key=lambda most: possible(domain[0], most)) :]
        if own and domain and not possible(domain[-1], domain[-1]):
            domain = domain[: bisect.bisect_left(domain, True, key=lambda least: not possible(least, domain[-1]))]
        self._domains[name] = domain
        return bool(domain)

    def _assign(self, order: Sequence[str]) -> bool:
        if not order:
            return True
        name, rest = order[0], order[1:]
        own = [condition for condition in self._conditions if name in condition.names]
        complete = [condition for condition in own if condition.names.isdisjoint(rest)]
        partial = [condition for condition in own if condition not in complete]
        tried = set()
        near = self._outward(name, own)
        for candidates, most_tries in ((near, _NEIGHBOURS), (self._guesses(name, rest), math.inf)):
            for value in candidates:
                if self._checks > _CHECKS_PER_ORDER:
                    break
                if value in tried:
                    continue
                tried.add(value)
                self._checks += 1
                self._values[name], self._box[name] = value, (value, value)
                if all(one.holds(self._values) for one in complete) and self._may_hold(partial):
                    if self._assign(rest):
                        return True
                    if not (most_tries := most_tries - 1):
                        break
            else:
                if candidates is near and self._exhausted:
                    break
        self._box[name] = self._domains[name][0], self._domains[name][-1]
        return False

    def _may_hold(self, conditions: list[_Condition]) -> bool:
        return all(may_hold(condition.enclosure, self._box) for condition in conditions)

    def _outward(self, name: str, conditions: list[_Condition]) -> Iterator[int]:
        """The values that intervals cannot rule out, nearest first. At its end, `_exhausted` says if that was all."""
        domain, target = self._domains[name], self._target[name]
        # A stretch of the domain's indices: its distance, its near end, its far end, and the width to try first.
        stretches: list[tuple[float, int, int, int]] = []

        def add(near: int, far: int, width: int) -> None:
            heapq.heappush(stretches, (_gap(domain[near], target), near, far, width))

        start = bisect.bisect_left(domain, target)
        if start < len(domain):
            add(start, len(domain) - 1, 1)
        if start > 0:
            add(start - 1, 0, 1)
        for _ in range(_CHECKS_PER_SIZE):
            if not stretches:
                break
            _, near, far, width = heapq.heappop(stretches)
            if near == far:
                yield domain[near]
                continue
            self._checks += 1
            self._box[name] = domain[min(near, far)], domain[max(near, far)]
            if self._may_hold(conditions):
                step, width = 1 if far > near else -1, min(width, (abs(far - near) + 1) // 2)
                add(near, near + step * (width - 1), max(width // 2, 1))
                add(near + step * width, far, width * 4)
        self._exhausted = not stretches

    def _guesses(self, name: str, unset: Collection[str]) -> Iterator[int]:
        """Round sizes, and the divisors and nearest multiples of the numbers in the conditions. Nearest first."""
        domain, target = self._domains[name], self._target[name]
        numbers = {constant for condition in self._conditions for constant in condition.constants}
        for other in {other for condition in self._conditions for other in condition.names} - {name}:
            if other in unset:
                numbers |= set(self._domains[other][:2])
            elif isinstance(value := self._values[other], int):
                numbers.add(value)
        numbers = {number for number in numbers if number > 1}
        guesses = {*domain[:_FIRST_VALUES], domain[-1], *(2**power for power in range(target.bit_length() + 4))}
        for number in numbers | {math.lcm(*pair) for pair in itertools.combinations(numbers, 2)}:
            guesses |= {number, target // number * number, (target // number + 1) * number}
        for number in numbers:
            guesses |= {*_divisors(number), number - 1, number + 1}
        yield from sorted((guess for guess in guesses if guess in domain), key=lambda size: (_gap(size, target), size))


def _within(values: Domain, bounds: tuple[int, int] | None) -> Domain:
    return values[bisect.bisect_left(values, bounds[0]) : bisect.bisect_right(values, bounds[1])] if bounds else values


def _gap(size: int, target: int) -> float:
    return abs(math.log(max(size, 0.5) / max(target, 0.5)))


@functools.lru_cache(maxsize=1024)
def _divisors(number: int) -> frozenset[int]:
    """All the divisors of a number up to four million. Of a larger one, the small divisors and their cofactors."""
    small = [low for low in range(1, min(math.isqrt(number), _MOST_TRIAL_DIVISOR) + 1) if number % low == 0]
    return frozenset({*small, *(number // low for low in small)})
