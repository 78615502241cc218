"""How an op's work grows with its sizes.

The inputs do not show attention's scores or a matmul's products. So the reference is traced on a few dozen cases,
and its work is modelled as the largest of a few terms such as `heads * seq**2`.
"""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, Signature, nearest_sizes, products, values_of
from bakeoff.harness.ops.ranks import FixedRank
from bakeoff.harness.workers import Worker, WorkerLost
from bakeoff.harness.workers.protocol import EstimateWork

_SHORT, _LONG = 128, 2048
_PROBES_PER_SIZE = 5
# The reference loops in Python over a size if a short one takes this many times longer to trace than a tiny one.
_LOOP_SLOWDOWN, _LOOP_SECONDS = 8, 0.03
# A turn of such a loop takes about as long as this many elements.
_WORK_PER_TURN = 2048
_LONGEST_LOOP = 8
# A term explains a trace if it comes within this many powers of two.
_TIGHT = 0.6
_MOST_CANDIDATES = 20_000
# A reference that cannot be traced is taken to do one unit of work for this many combinations of its sizes.
_UNTRACED_SHARE = 32


@dataclass(frozen=True)
class WorkModel:
    op: Signature
    terms: Sequence[tuple[float, Sequence[int]]] = ()  # a factor, and each size's exponent

    def at(self, fixed: FixedRank) -> "WorkModel":
        """The same in terms of the sizes at these ranks."""
        counts = [len(fixed.axes.get(name, [name])) for name in self.op.size_names]
        terms = [(factor, np.repeat(exponents, counts).tolist()) for factor, exponents in self.terms]
        return WorkModel(fixed.signature, terms)

    def __call__(self, values: Mapping[str, Any]) -> int:
        """The work at these sizes, in elements. The sizes need not be valid."""
        values = products(values)
        sizes = [max(values[name], 1) for name in self.op.size_names]
        terms = (factor * math.prod(map(pow, sizes, exponents)) for factor, exponents in self.terms)
        try:
            inputs = abs(self.op.elements(values))
        except ArithmeticError:
            inputs = 0
        return int(max(1, inputs, *terms))

    @classmethod
    def measure(cls, worker: Worker, op: Signature) -> "WorkModel":
        tracer, names = _Tracer(worker, op), op.size_names
        tiny = dict.fromkeys(names, 2)
        tracer.trace(tiny)  # pays for torch's lazy imports
        if not tracer.traces:
            return cls(op, [(1 / _UNTRACED_SHARE, [1] * len(names))])
        usual = max(_LOOP_SLOWDOWN * tracer.trace(tiny), _LOOP_SECONDS)
        looped = [name for name in names if all(tracer.trace(tiny | {name: _SHORT}) > usual for _ in range(2))]
        for target in _probes(tracer.rng, names):
            tracer.trace(target | {name: min(target[name], _LONGEST_LOOP) for name in looped})
        loops = [(_WORK_PER_TURN, [int(name in looped) for name in names])] if looped else []
        return cls(op, [*cls.fit(op, tracer.traces).terms, *loops] if names else [])

    @classmethod
    def fit(cls, op: Signature, traces: Mapping[tuple[int, ...], int]) -> "WorkModel":
        """Each candidate term gets the largest factor that keeps it under every trace. Then the best few are kept."""
        sizes = np.log2(np.maximum(np.array(list(traces), dtype=float), 1))
        works = np.log2(np.array(list(traces.values()), dtype=float))
        exponents = np.array(list(itertools.islice(_exponents(len(op.sizes)), _MOST_CANDIDATES)))
        gaps = works - exponents @ sizes.T
        factors = gaps.min(axis=1)
        gaps -= factors[:, None]
        terms, unexplained = [], np.ones(len(works), dtype=bool)
        while unexplained.any():
            tight = gaps[:, unexplained] < _TIGHT
            # Among equals, the term that lies closest to all the traces.
            best = int(np.argmax(tight.sum(axis=1) + 1 / (2 + gaps.mean(axis=1))))
            if tight[best].sum() < min(2, len(works)):
                break
            terms.append((float(2 ** factors[best]), exponents[best].tolist()))
            unexplained &= gaps[best] >= _TIGHT
        return cls(op, terms)


def _exponents(count: int) -> Iterator[list[int]]:
    """Products of sizes, with the fewest squares first, and then a cube."""
    for raised in ((), (2,), (2, 2), (3,)):
        for places in itertools.combinations(range(count), len(raised)):
            higher = dict(zip(places, raised, strict=True))
            for linear in itertools.product((1, 0), repeat=count - len(raised)):
                rest = iter(linear)
                yield [higher[at] if at in higher else next(rest) for at in range(count)]


def _probes(rng: random.Random, names: Sequence[str]) -> Iterator[dict[str, int]]:
    """The sizes to trace: first with each size long by itself, then with some of them long, then with all."""
    for number in range(_PROBES_PER_SIZE * len(names)):
        share = (0, 0.5, 0.5, 0.7, 1)[number // len(names)]
        long = [name for name in names if rng.random() < share or name == names[number % len(names)]]
        yield {name: rng.randint(_LONG // 16, _LONG) if name in long else rng.randint(1, 4) for name in names}


class _Tracer:
    def __init__(self, worker: Worker, op: Signature) -> None:
        self._worker, self._op = worker, op
        self.rng = random.Random(0)
        self.traces: dict[tuple[int, ...], int] = {}

    def trace(self, sizes: Mapping[str, int]) -> float:
        """Record the work at the nearest valid sizes. Returns the seconds that this took."""
        case, start = self._case_near(sizes), time.monotonic()
        with contextlib.suppress(WorkerLost):
            if case and (work := self._worker.request(EstimateWork(case))):
                self.traces[tuple(products(values_of(case))[name] for name in self._op.size_names)] = work
        return time.monotonic() - start

    def _case_near(self, sizes: Mapping[str, int]) -> Case | None:
        op, rng = self._op, self.rng
        for attempt in range(8):  # the default arguments may allow no sizes
            args = {arg.name: rng.choice(arg.choices) if attempt else arg.default for arg in op.args}
            dtype = rng.choice(op.dtypes) if attempt else op.dtypes[0]
            if keys := nearest_sizes(op, {**sizes, **args, "dtype": str(dtype)}):
                with contextlib.suppress(InvalidArgument):
                    return op.case(op.as_keys(keys))
        return None
