"""The kinds of call that a variant was checked on, and the calls that this evidence speaks for.

A kind of call is one value of a trait that a kernel can depend on: a dtype, an argument, a size, or an input's strides
or alignment.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from bakeoff.harness.common import FAULTS, PACKAGE, Status, counted
from bakeoff.harness.ops import MAX_ELEMENTS, Case, Operand, Signature, inputs_of
from bakeoff.harness.ops.keys import TensorSpec
from bakeoff.harness.ops.rules.conditions import all_of, negated, one_of
from bakeoff.harness.ops.rules.facts import ALIGNMENT, call_facts

# An input's strides: row-major without gaps, with a last stride of 1, or any others.
DENSE, GAPS, OTHER = "dense", "gaps", "other"
ALIGNED, MISALIGNED = "aligned", "misaligned"
# The trait of a fuzzer's finding, whose extent is not known.
UNKNOWN = ""
# From here on, an offset overflows 32 bits.
FAR = 2**31
# A variant that has passed this many values of a number is taken to be right on those between them.
_ENOUGH_VALUES = 3
# A trait has a record of each of its first values, and then only of those that add to what is known.
_MOST_VALUES = 12


class Record(NamedTuple):
    """How a variant did on one kind of call."""

    trait: str
    value: Any
    case: str  # the key of a case of that kind
    status: Status = Status.OK
    message: str = ""


@lru_cache(maxsize=2**15)
def kinds_of(op: Signature, case: Case) -> dict[str, Any]:
    """The value of each trait."""
    known = op.defaults | call_facts(op).of_case(case)
    arguments = (arg.name for arg in op.args if arg.name not in op.hidden)
    kinds = {name: known[name] for name in ("dtype", *arguments, *size_traits(op), *rank_traits(op), "elements")}
    for name, x in inputs_of(case).items():
        kinds[f"strides.{name}"] = _kind_of_strides(x)
        kinds[f"address.{name}"] = MISALIGNED if x.placement.offset * x.dtype.itemsize % ALIGNMENT else ALIGNED
    return kinds


def _kind_of_strides(x: Operand) -> str:
    steps = [step for size, step in zip(x.shape, x.strides, strict=True) if size > 1]
    return DENSE if x.is_contiguous else GAPS if x.strides[-1] == 1 and all(steps) else OTHER


def size_traits(op: Signature) -> list[str]:
    """The axes around a dim count together, as `rows`."""
    around = (op.dim.outer, op.dim.inner) if op.dim else ()
    return [name for name in call_facts(op).sizes if name not in (*around, "elements")]


def rank_traits(op: Signature) -> list[str]:
    names = [f"{name}_rank" for name in op.variadic if name not in call_facts(op).definitions]
    return ["rank", *names] if op.dim else names


def kinds_of_strides(spec: TensorSpec) -> tuple[str, ...]:
    """Those that the input can have, besides dense ones."""
    is_a_vector = len(spec.axes) == 1 and not spec.axes[0].startswith("*")
    return (OTHER,) if is_a_vector else (GAPS, OTHER) if spec.axes else ()


def is_fuzzed(op: str, variant: str) -> bool:
    """Whether it is one of our own kernels that long fuzzes have checked throughout its limits."""
    return variant.partition("[")[0] in _fuzzed().get(op, ())


@cache
def _fuzzed() -> dict[str, list[str]]:
    return json.loads((PACKAGE / "variants" / "fuzzed.json").read_bytes())


class Coverage:
    """What one variant has passed and failed. `records` are of untimed calls, and `timed` are its `ok` cases."""

    def __init__(self, op: Signature, records: Iterable[Record] = (), timed: Iterable[Case] = ()) -> None:
        self.op, self.records = op, list[Record]()
        self._timed: defaultdict[str, set[Any]] = defaultdict(set)
        for case in timed:
            for trait, value in kinds_of(op, case).items():
                self._timed[trait].add(value)
        self.passed = defaultdict(set, {trait: set(values) for trait, values in self._timed.items()})
        self.failed: defaultdict[str, set[Any]] = defaultdict(set)
        self._declined: defaultdict[str, set[Any]] = defaultdict(set)
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.records.append(record)
        if record.status in (Status.OK, Status.UNSUPPORTED, *FAULTS):
            by_status = {Status.OK: self.passed, Status.UNSUPPORTED: self._declined}
            by_status.get(record.status, self.failed)[record.trait].add(record.value)

    def add_passed(self, case: Case) -> None:
        """Record each of the case's kinds that adds to what is known."""
        for trait, value in kinds_of(self.op, case).items():
            known = self.passed[trait]
            if value not in known and (len(known) < _MOST_VALUES or _extent({*known, value}) != _extent(known)):
                self.add(Record(trait, value, case.key))

    @property
    def failures(self) -> list[Record]:
        return [record for record in self.records if record.status in FAULTS]

    @property
    def condition(self) -> str:
        """The calls that the evidence speaks for, as a dispatch rule."""
        op, facts = self.op, call_facts(self.op)
        terms = [_among("dtype", self._right("dtype"), list(map(str, op.dtypes)))]
        for arg in (arg for arg in op.args if arg.name not in op.hidden):
            is_a_number = arg.any_value and not isinstance(arg.default, str)
            everything = None if arg.any_value else arg.choices
            terms.append(self._number(arg.name) if is_a_number else _among(arg.name, self._right(arg.name), everything))
        listed = {size.name: size.values for size in op.sizes if isinstance(size.values, tuple)}
        for name in (*size_traits(op), *rank_traits(op)):
            terms.append(_among(name, self._right(name), listed[name]) if name in listed else self._size(name))
        if (most := max([FAR - 1, *self.passed["elements"]])) < MAX_ELEMENTS:
            terms.append(f"elements <= {most}")
        terms += (facts.contiguity[spec.name] for spec in op.inputs if not self._takes_any_strides(spec))
        is_any_address = all(MISALIGNED in self._right(f"address.{spec.name}") for spec in op.inputs)
        return all_of(*terms, "True" if is_any_address else "aligned")

    def _right(self, trait: str) -> list[Any]:
        return sorted(self.passed[trait] - self.failed[trait])

    def _takes_any_strides(self, spec: TensorSpec) -> bool:
        """A rule cannot tell one kind of strides from another, except as the variant's own limits do."""
        trait, kinds = f"strides.{spec.name}", set(kinds_of_strides(spec))
        tried = self.passed[trait] | self._declined[trait]
        return not kinds or (kinds <= tried and bool(kinds & self.passed[trait]) and not self.failed[trait])

    def _number(self, name: str) -> str:
        """Powers of two say nothing of the whole numbers between them."""
        right = self._right(name)
        is_general = any(isinstance(value, float) or (value > 0 and value.bit_count() > 1) for value in right)
        if self.failed[name] or len(right) < _ENOUGH_VALUES or not is_general:
            return _among(name, right, None)
        return f"{name} >= {right[0]!r} and {name} <= {right[-1]!r}"

    def _size(self, name: str) -> str:
        """From the least to the largest that passed, short of any failure, in the steps that they all share."""
        timed, failed = self._timed[name] or self.passed[name], self.failed[name]
        if not timed:
            return "False"
        below = max((size for size in failed if size < min(timed)), default=-1)
        above = min((size for size in failed if size > max(timed)), default=math.inf)
        least, most, step = _extent([size for size in self.passed[name] if below < size < above])
        if inside := [size for size in failed if least <= size <= most]:
            step = _extent(timed)[2]
            if any(size % step == 0 for size in inside):
                return _among(name, sorted(timed - failed), None)
        bounds = [f"{name} >= {least}"] * (least > 1) + [f"{name} <= {most}"] * (most < MAX_ELEMENTS)
        is_stepped = step > 1 and least < most and name not in rank_traits(self.op)
        return all_of(*bounds, f"{name} % {step} == 0" if is_stepped else "True")


def untried(op: Signature, coverage: Coverage) -> list[str]:
    """In words, the kinds of call that were never checked."""

    def tried(trait: str) -> set[Any]:
        return coverage.passed[trait] | coverage.failed[trait]

    def missing() -> Iterator[str]:
        yield from (str(dtype) for dtype in op.dtypes if str(dtype) not in tried("dtype"))
        for arg in (arg for arg in op.args if arg.name not in op.hidden and arg.name != "backward"):
            if others := [choice for choice in arg.choices if choice not in tried(arg.name)]:
                yield f"{arg.name}={' or '.join(str(choice) for choice in others)}"
            elif arg.is_varied and len(tried(arg.name)) == 1:
                yield f"other values of {arg.name}"
        if names := [one.name for one in op.inputs if not tried(f"strides.{one.name}") >= set(kinds_of_strides(one))]:
            yield f"some strides of {' and '.join(names)}"
        if names := [spec.name for spec in op.inputs if MISALIGNED not in tried(f"address.{spec.name}")]:
            yield f"misaligned {' and '.join(names)}"
        if max(tried("elements"), default=0) < FAR:
            yield f"over {max(tried('elements'), default=0):,} elements"

    return list(missing())


def gaps_line(untried: Iterable[str], unjudged_cases: int) -> str:
    """The line with which every summary ends."""
    unjudged = f" Unjudged: some or all elements of {counted(unjudged_cases, 'case')}." if unjudged_cases else ""
    return f"Untried: {'; '.join(untried) or 'other sizes'}.{unjudged}"


def _extent(values: Collection[Any]) -> tuple[Any, Any, int]:
    """The least, the largest, and for whole numbers the largest power of two that divides them all."""
    divisor = math.gcd(*values) if all(isinstance(value, int) for value in values) else 1
    return min(values), max(values), divisor & -divisor or 1


def _among(name: str, values: list[Any], everything: Collection[Any] | None) -> str:
    if everything is not None and set(everything) <= set(values):
        return "True"
    if values and isinstance(values[0], bool):
        return name if values[0] else negated(name)
    return one_of(name, values) if values else "False"
