"""Narrows a family of many settings down to a few that are, between them, near the best on every case.

Settings are first screened: a call is timed a few times, with no check. Only the few settings that are kept are
measured in full, and a table picks from those alone. The cases that differ most are screened with every setting. Each
other case gets the settings that did well on the cases nearest to it, and those that differ from its best in one param.
"""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from bakeoff.harness.dispatch.tuning.screening import Screening
from bakeoff.harness.ops import Case, sizes_of
from bakeoff.harness.ops.params import params_of
from bakeoff.harness.runs.sweep import Sweep
from bakeoff.harness.workers import VariantInfo

# A family of up to this many settings is measured whole, and no more are kept of a larger one.
MOST_KEPT = 12
# The share of the budget that the search may take. The rest is for measuring what it keeps.
_SHARE_OF_BUDGET = 0.7
# A case that differs from all those before it by more than this, in octaves of its sizes, gets every setting.
_FAR = 5
# From each of so many nearest cases, this many of the best settings are carried over.
_NEAREST, _CARRIED = 3, 10
# More cases than this add little to the choice of settings.
_MOST_CASES = 64
# Another setting is kept if it lowers the geomean of the times by this much.
_LEAST_GAIN = 0.001


def narrow_families(
    sweep: Sweep, cases: Sequence[Case], fallback: str, deadline: float, seed: int, say: Callable[[str], None]
) -> list[str]:
    """Leaves the sweep with the kept settings and its other variants, and returns their names if it dropped any."""
    families: dict[tuple[str, str], list[VariantInfo]] = defaultdict(list)
    for variant in sweep.variants:
        families[variant.op, variant.family].append(variant)
    large = {key: members for key, members in families.items() if len(members) > MOST_KEPT}
    end, dropped = time.monotonic() + _SHARE_OF_BUDGET * (deadline - time.monotonic()), set[VariantInfo]()
    for left, ((op, family), members) in zip(range(len(large), 0, -1), large.items(), strict=True):
        own_end, start = time.monotonic() + (end - time.monotonic()) / left, time.monotonic()
        with Screening(sweep, members) as screening:
            search = _Search(sweep, screening, members, random.Random(seed))
            kept = search.run([case for case in cases if case.op == op], own_end)
        dropped |= {one for one in members if one.name not in kept and one.name != fallback}
        say(
            f"{family}: kept {len(kept)} of {len(members)} settings, after {screening.count:,} quick timings on "
            f"{len(search.times)} cases in {time.monotonic() - start:.0f} s"
        )
        for message, count in Counter(screening.failures.values()).most_common(3):
            say(f"{family}: {count} settings failed: {message}")
    sweep.narrow([variant for variant in sweep.variants if variant not in dropped])
    return [variant.name for variant in sweep.variants] if dropped else []


class _Search:
    def __init__(self, sweep: Sweep, screening: Screening, members: Sequence[VariantInfo], rng: random.Random) -> None:
        self._sweep, self._screening, self._members = sweep, screening, {one.name: one for one in members}
        self._names = rng.sample(list(self._members), len(members))  # so that a search which is cut short is a sample
        self._trusted: set[str] = set()
        self._banned: set[str] = set()
        # For each case, the time of each setting that was tried. One that cannot run the case takes for ever.
        self.times: dict[Case, dict[str, float]] = {}

    def run(self, cases: Sequence[Case], deadline: float) -> list[str]:
        # The last fifth is kept for comparing the cases' winners with each other.
        exploring_until = deadline - (deadline - time.monotonic()) / 5
        for case, distance in _most_different_first(cases):
            if self.times and time.monotonic() > exploring_until:
                break
            self._explore(case, self._names if distance > _FAR else self._carried_to(case), exploring_until)
        winners = list(dict.fromkeys(name for case in self.times for name in self._ranked(case)[:2]))
        for case in self.times:
            self._try(case, winners, deadline)
        return self._cover()

    def _explore(self, case: Case, names: Sequence[str], deadline: float) -> None:
        """A setting that is fast because it is wrong would push out the right ones, so each new leader is checked."""
        self.times[case] = {}
        self._try(case, names, deadline)
        if not self._ranked(case):
            self._try(case, self._names, deadline)
        while (leader := next(iter(self._ranked(case)), None)) is not None:
            if leader not in self._trusted:
                (self._trusted if self._sweep.passes(case, self._members[leader]) else self._banned).add(leader)
            elif not self._try(case, self._one_param_from(leader), deadline):
                return

    def _try(self, case: Case, names: Sequence[str], deadline: float) -> bool:
        """Time these settings, and return whether any was new to the case.

        The best so far runs beside them for comparison.
        """
        times = self.times[case]
        new = [name for name in names if name not in times and name not in self._banned]
        if not new or (times and time.monotonic() > deadline):
            return False
        found = self._screening.race(case, [*self._ranked(case)[:1], *new], deadline)
        times |= found
        return not found.keys().isdisjoint(new)

    def _ranked(self, case: Case) -> list[str]:
        times = self.times[case]
        return sorted(
            (name for name in times if times[name] < math.inf and name not in self._banned), key=times.__getitem__
        )

    def _carried_to(self, case: Case) -> list[str]:
        nearest = sorted(self.times, key=lambda other: _distance(case, other))[:_NEAREST]
        winners = (name for other in self.times for name in self._ranked(other)[:1])
        return list(dict.fromkeys([*(name for other in nearest for name in self._ranked(other)[:_CARRIED]), *winners]))

    def _one_param_from(self, name: str) -> list[str]:
        own = params_of(name).items()
        return [other for other in self._names if sum(params_of(other).get(key) != value for key, value in own) == 1]

    def _cover(self) -> list[str]:
        """Greedily, the settings whose best on each case comes nearest to the best of all."""
        cases = [case for case in self.times if self._ranked(case)]
        names = list(dict.fromkeys(name for case in cases for name in self._ranked(case)))
        if not names:
            return self._names[:1]  # so that the run says what is wrong with them
        times = np.array([[self.times[case].get(name, math.inf) for name in names] for case in cases])
        regret = np.log(np.minimum(times / times.min(axis=1, keepdims=True), 100))
        weights = np.array([case.calls for case in cases]) / sum(case.calls for case in cases)
        kept, reached = list[str](), np.full(len(cases), np.inf)
        while len(kept) < MOST_KEPT:
            after = weights @ np.minimum(regret, reached[:, None])
            if kept and weights @ reached - after.min() < _LEAST_GAIN:
                break
            kept.append(names[after.argmin()])
            reached = np.minimum(reached, regret[:, after.argmin()])
        return kept


def _distance(a: Case, b: Case) -> float:
    """The distance between two cases, in octaves of their sizes.

    Another dtype is far, and another layout or argument counts as two octaves.
    """
    ours, theirs = sizes_of(a), sizes_of(b)
    octaves = math.hypot(*(math.log2(max(ours[name], 1) / max(theirs[name], 1)) for name in ours))
    others = sum(value != getattr(b, name, None) for name, value in a.args if name not in ours) + (a.layout != b.layout)
    return octaves + 2 * others + 2 * _FAR * (a.dtype.itemsize != b.dtype.itemsize)


def _most_different_first(cases: Sequence[Case]) -> list[tuple[Case, float]]:
    """The cases, each with its distance from the nearest one before it. The first has a middling size."""
    first = sorted(cases, key=lambda case: case.elements)[len(cases) // 2]
    ordered, left = [(first, math.inf)], {case: _distance(case, first) for case in cases if case != first}
    while left and len(ordered) < _MOST_CASES:
        case = max(left, key=left.__getitem__)
        ordered.append((case, left.pop(case)))
        left = {other: min(distance, _distance(other, case)) for other, distance in left.items()}
    return ordered
