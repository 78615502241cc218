"""How a reference's work grows with its sizes.

The inputs do not show attention's scores or a matmul's products. So the reference is traced on a few dozen cases,
and its work is modelled as the largest of a few terms such as `heads * seq**2`.
"""

import itertools
import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeoff.harness.core import Case, InvalidArgument, NamedSignature
from bakeoff.harness.core.solver import nearest_sizes
from bakeoff.harness.worker import Worker, WorkerLost

# The largest size in each round of traces. A reference that loops in Python does not get to the last.
_ROUNDS = (16, 128, 2048)
_PROBES_PER_SIZE = 3
_SLOW_ROUND_SECONDS = 1.5
# A term explains a trace if it comes within this many powers of two.
_TIGHT = 0.6
_MOST_CANDIDATES = 20_000
# A reference that cannot be traced is taken to do one unit of work for this many combinations of its sizes.
_UNTRACED_SHARE = 32


@dataclass(frozen=True)
class WorkModel:
    op: NamedSignature
    terms: Sequence[tuple[float, Sequence[int]]] = ()  # a factor, and each size's exponent

    def __call__(self, values: Mapping[str, Any]) -> int:
        """In elements. The sizes need not be valid."""
        sizes = [max(values[name], 1) for name in self.op.size_names]
        terms = (factor * math.prod(map(pow, sizes, exponents)) for factor, exponents in self.terms)
        try:
            inputs = abs(self.op.elements(values))
        except ArithmeticError:
            inputs = 0
        return int(max(1, inputs, *terms))

    @classmethod
    def measure(cls, worker: Worker, op: NamedSignature) -> "WorkModel":
        rng, traces = random.Random(0), {}
        for most in _ROUNDS if op.sizes else ():
            cases, start = list(dict.fromkeys(_probes(rng, op, most))), time.monotonic()
            try:
                works = worker.request("growth", op=op.name, cases=[case.to_data() for case in cases])
            except WorkerLost:
                break
            for case, work in zip(cases, works, strict=True):
                if work:
                    traces[tuple(getattr(case, name) for name in op.size_names)] = work
            # The first round pays for torch's lazy imports.
            if not traces or (most != _ROUNDS[0] and time.monotonic() - start > _SLOW_ROUND_SECONDS):
                break
        return cls.fit(op, traces) if traces else cls(op, [(1 / _UNTRACED_SHARE, [1] * len(op.sizes))])

    @classmethod
    def fit(cls, op: NamedSignature, traces: Mapping[tuple[int, ...], int]) -> "WorkModel":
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


def _probes(rng: random.Random, op: NamedSignature, most: int) -> Iterator[Case]:
    for number in range(_PROBES_PER_SIZE * len(op.sizes) if most != _ROUNDS[0] else 3):
        target: dict[str, Any] = {
            name: rng.choice((rng.randint(1, 4), rng.randint(most // 8, most))) for name in op.size_names
        }
        if number < len(op.sizes):  # each size is long once, with the others tiny
            target = {name: rng.randint(1, 3) for name in op.size_names} | {op.size_names[number]: most}
        elif number % 3 == 0:
            target = {name: rng.randint(most // 8, most) for name in op.size_names}
        for attempt in range(8):  # the default arguments may allow no sizes
            target |= {arg.name: rng.choice(arg.choices) if attempt else arg.choices[0] for arg in op.args}
            target["dtype"] = str(rng.choice(op.dtypes) if attempt else op.dtypes[0])
            if keys := nearest_sizes(op, target):
                try:
                    yield op.case(keys)
                except InvalidArgument:
                    continue
                break
