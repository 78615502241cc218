"""The cases that one search may try, and what tells one of them from another."""

import copy
import dataclasses
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from bakeoff.harness.common import InvalidArgument, InvalidSizes, located
from bakeoff.harness.fuzz.cases import tensors
from bakeoff.harness.fuzz.cases.limits import NO_LIMIT
from bakeoff.harness.fuzz.cases.sizes import Sizer
from bakeoff.harness.fuzz.cases.steering import UNSTEERED, Steering
from bakeoff.harness.fuzz.cases.work import WorkModel
from bakeoff.harness.ops import Case, Signature, Trial, expression, setting_of, sizes_of, step_names, values_of
from bakeoff.harness.ops.ranks import fixed_rank
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.ops.rules.limits import Limits
from bakeoff.harness.ops.values import DEEP_SHIFTS, GUESSED_PATTERNS, WHOLE_RANGE
from bakeoff.harness.workers import Worker

# A case's settings by name. A layout can have several at once.
Traits = dict[str, set[object]]

# The number of axes that the variadic ones stand for together. Repeated entries are weights.
_RANKS = (1, 1, 1, 1, 1, 0, 0, 2, 2, 2, 3, 3, 4, 5)
_ATTEMPTS = 200
_GUESSED = (*GUESSED_PATTERNS, *DEEP_SHIFTS, *WHOLE_RANGE)


class Space:
    """`limits` has each variant's conditions: the traced one and, where tracing fell short, none at all."""

    def __init__(self, op: Signature, steering: Steering, traced: Mapping[str, Limits], work: WorkModel) -> None:
        self.op, self.steering, self._work = op, steering, work
        self.limits = {
            name: (condition, *[NO_LIMIT] * bool(caveat)) if condition != "False" else (NO_LIMIT, NO_LIMIT)
            for name, (condition, caveat) in traced.items()
        }
        # The cases taken by each variant whose limits could not be traced in full.
        self.taken: dict[str, list[Case]] = {name: [] for name, own in self.limits.items() if len(own) > 1}
        self.declared = op
        self.guesses: Mapping[str, Sequence[str]] = {}  # by tensor, value patterns that its declaration lacks
        self._sizers: dict[tuple[object, ...], Sizer] = {}
        self.defaults = {"dtype": op.dtypes[0], **op.defaults}
        for spec in map(op.spec_of, op.tensor_names):
            self.defaults |= {f"layout.{spec.name}": Case.layout, f"values.{spec.name}": op.default_values(spec)}

    @classmethod
    def of(cls, worker: Worker, op: Signature, variants: Sequence[str], steering: Steering = UNSTEERED) -> "Space":
        """What the op has on request is drawn only if one of these variants asks for it."""
        asking = [v for v in worker.catalogue().variants if v.op == op.name and v.name in variants]
        dtypes = [dtype for dtype in op.dtypes_on_request if any(dtype in (v.dtypes or ()) for v in asking)]
        wanted = {name for variant in asking for name in variant.accepts}
        wanted |= {*steering.pins, *(name for case in steering.cases for name, _ in case.args)}
        unwanted = [arg for arg in op.args if arg.on_request and arg.name not in wanted]
        args = (dataclasses.replace(arg, choices=(arg.default,)) if arg in unwanted else arg for arg in op.args)
        op = dataclasses.replace(op, dtypes=(*op.dtypes, *dtypes), args=tuple(args))
        space = cls(
            op, steering, {name: worker.limits(op.name, name) for name in variants}, WorkModel.measure(worker, op)
        )
        if steering.pins and not steering.cases:
            with located("--set"):
                space._require_cases()
        return space

    def widened(self, op: Signature, guesses: Mapping[str, Sequence[str]]) -> "Space":
        """`op` has further choices of its arguments."""
        wider = copy.copy(self)
        wider.op, wider.guesses, wider._sizers = op, guesses, {}
        return wider

    def is_a_guess(self, case: Case) -> bool:
        """Whether it has something that neither the declaration nor the user has asked for."""
        op, pins = self.declared, self.steering.pins
        varied = (arg for arg in op.args if arg.is_varied and arg.name not in pins and not self.steering.cases)
        words = ((name, setting_of(case, "values", name)) for name in op.tensor_names if f"values.{name}" not in pins)
        return any(getattr(case, arg.name) != arg.default for arg in varied) or any(
            word.startswith(_GUESSED) and word not in op.patterns_of(name, case.dtype) for name, word in words
        )

    def case(self, keys: Mapping[str, Any]) -> Case:
        """Pinned keys keep their values."""
        return self.op.case({**keys, **self.steering.pins})

    def changed(self, case: Case, changes: Mapping[str, Any]) -> Case | None:
        """The case with these changes, or None if that is no valid case."""
        with suppress(InvalidArgument):
            return self.case({**case.to_data(), **changes})
        return None

    def is_inside(self, limit: str, case: Case) -> bool:
        return limit == NO_LIMIT or expression(limit).holds(call_facts(self.op).of_case(case))

    def sizer(self, rng: random.Random, limit: str, *, plain: bool = False) -> Sizer:
        """A sizer for some ranks. Raises InvalidArgument if the pinned keys do not fit those."""
        op, total = self.op, 1 if plain else rng.choice(_RANKS)
        cuts = sorted(total - (0 if plain else rng.randint(0, total)) for _ in op.variadic[1:])
        axes = {
            name: (1,) * (end - start)
            for name, (start, end) in zip(op.variadic, pairwise([0, *cuts, total]), strict=False)
        }
        return self._sizer(
            op.parse_sizes(op.as_keys(dict.fromkeys(op.size_names, 1) | axes) | dict(self.steering.pins)), limit
        )

    def sizer_for(self, case: Case, variant: str | None = None) -> Sizer:
        """A sizer for the ranks of this case. It stays inside the variant's limit, unless the case lies outside."""
        limit = self.limits[variant][0] if variant else NO_LIMIT
        return self._sizer(values_of(case), limit if self.is_inside(limit, case) else NO_LIMIT)

    def work(self, trial: Trial) -> int:
        own, *earlier = (self._work(self.op.defaults | values_of(case)) for case in (trial.case, *trial.before))
        return max(trial.work, own * (trial.calls + 2 * trial.swap) + sum(earlier))

    def sizes(self, case: Case) -> dict[str, int]:
        """The numbers that make one case larger than another."""
        axes = sum(len(getattr(case, name)) for name in self.op.variadic)
        return sizes_of(case) | {name: getattr(case, name) for name in self.op.counts} | {"its axes": 1 + axes}

    def traits(self, case: Case) -> Traits:
        values = self.op.defaults | values_of(case)
        traits: Traits = {name: {values[name]} for name in ("dtype", *self.op.defaults)}
        for name in self.op.tensor_names:
            traits[f"layout.{name}"] = set(step_names(setting_of(case, "layout", name)))
            traits[f"values.{name}"] = {tensors.kind_of_values(setting_of(case, "values", name))}
        # A dim that is not the last is one more way to have strided rows.
        if self.op.dim and values[self.op.dim.inner]:
            traits[f"layout.{self.op.dim.tensor}"] ^= {"dim", *({Case.layout} & traits[f"layout.{self.op.dim.tensor}"])}
        return traits

    def _sizer(self, sizes: Mapping[str, Any], limit: str) -> Sizer:
        op, pins = self.op, self.steering.pins
        fixed = fixed_rank(op, tuple(len(sizes[name]) for name in op.variadic))
        # A size that is pinned to a share of another, as in k=n/2, follows that one.
        names = [
            name for name in op.size_names if name in pins and (name in op.variadic or not isinstance(pins[name], str))
        ]
        names += op.dim[1:] if op.dim and "shape" in pins else ()
        pinned = fixed.spread({name: sizes[name] for name in names})
        key = fixed, limit, *pinned.values()
        if key not in self._sizers:
            self._sizers[key] = Sizer(fixed, limit, self._work, pinned)
        return self._sizers[key]

    def _require_cases(self) -> None:
        rng, errors = random.Random(0), list[InvalidArgument]()
        for _ in range(_ATTEMPTS if self.op.variadic else 1):
            try:
                sizer = self.sizer(rng, NO_LIMIT)
                least = {size.name: size.least for size in sizer.op.sizes}
                self.case(sizer.fixed.keys(sizer.smallest(rng, self.steering.pins) or least))
                return
            except InvalidSizes as error:
                errors.append(InvalidSizes(f"no sizes of {self.op.name} fit these keys; for one, {error}"))
            except InvalidArgument as error:
                errors.append(error)
        raise max(errors, key=lambda error: isinstance(error, InvalidSizes))
