"""The variants that a tree may pick, and the calls that each of them may get."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import pandas as pd

from bakeoff.harness.common import InvalidArgument, Status, unknown
from bakeoff.harness.dispatch.fitting.costs import conclusive
from bakeoff.harness.dispatch.tables.tree import Entry
from bakeoff.harness.ops import BASELINE, Concessions, Signature, case_of, spellings
from bakeoff.harness.ops.rules.conditions import all_of, one_of
from bakeoff.harness.ops.rules.coverage import UNKNOWN, Coverage, is_fuzzed
from bakeoff.harness.ops.rules.facts import call_facts

RERUN = "repeat the sweep's command, which adds that and measures nothing twice"


class _LeftOut(Exception):
    """Says why."""


class Candidates:
    """`rows` are those of one tree. `faults` says, of each variant that failed anywhere in the run, how it did."""

    def __init__(
        self,
        rows: pd.DataFrame,
        op: Signature,
        attrs: Mapping[str, Any],
        faults: Mapping[str, str],
        accepted: Concessions,
    ) -> None:
        self._rows, self._op, self._attrs, self._faults, self._accepted = rows, op, attrs, faults, accepted
        self._timed = list(conclusive(rows).dropna(subset="time_us")["variant"].unique())
        self.entries: dict[str, Entry] = {}  # the fallback first
        self.left_out: dict[str, str] = {}  # each with the reason
        self.checked: dict[str, str] = {}  # the part of each one's limits that comes from its coverage
        self.notes: list[str] = []

    def of(self, names: Collection[str], fallback: str) -> Self:
        rows, op = self._rows, self._op.name
        if fallback not in self._timed:
            raise InvalidArgument(
                f"the fallback, {fallback!r}, has no time for {op}; "
                f"sweep it too, or give --fallback one of {', '.join(sorted(self._timed))}"
            )
        wanted = sorted(name for name in rows["variant"].unique() if not names or spellings(name) & set(names))
        for name in dict.fromkeys([fallback, *wanted]):
            own = rows[rows["variant"] == name]
            try:
                is_last_resort = name == BASELINE == fallback
                self.entries[name] = Entry(own["source_hash"].iloc[0], "True") if is_last_resort else self._entry(own)
            except _LeftOut as reason:
                self.left_out[name] = str(reason)
                self._note(f"{name} is left out: {reason}")
        if fallback in self.left_out:
            raise InvalidArgument(f"{fallback!r} cannot be the fallback of {op}: {self.left_out[fallback]}")
        if (limits := self.entries[fallback].limits) != "True":
            self._note(f"{fallback} takes only calls with {limits}; the others get {BASELINE}")
        return self

    def _entry(self, own: pd.DataFrame) -> Entry:
        name = own["variant"].iloc[0]
        if name in self._faults:
            raise _LeftOut(self._faults[name])
        supported = self._supported(name, own)
        if name not in self._timed:
            raise _LeftOut("it has no time" if own["time_us"].isna().all() else "its results are all inconclusive")
        concessions, allowed = self._conceded(name, own)
        return Entry(own["source_hash"].iloc[0], all_of(supported, allowed, self._checked(name, own)), concessions)

    def _supported(self, name: str, own: pd.DataFrame) -> str:
        codes = own[["environment", "op", "variant", "source_hash"]].drop_duplicates().itertuples(index=False)
        recorded = list(filter(None, (self._attrs["limits"].get(tuple(code)) for code in codes)))
        if not recorded:
            raise _LeftOut(f"the run lacks its limits; {RERUN}")
        limits, caveat = all_of(*(call_facts(self._op).checked(rule) for rule, _ in recorded)), recorded[0][1]
        if limits == "False" and caveat:
            raise _LeftOut(f"its `supports` cannot be written as a rule: {caveat}")
        if caveat:
            self._note(f"the limits of {name} may be narrower than its `supports`: {caveat}")
        return limits

    def _conceded(self, name: str, own: pd.DataFrame) -> tuple[Concessions, str]:
        """The concessions that the table then rests on, and the calls on which the variant needs no others."""
        timed = own.dropna(subset="time_us")
        asked, dtypes = Concessions.of_row(next(timed.itertuples())), list(timed["dtype"].unique())
        refused = {dtype: more for dtype in dtypes if (more := asked.beyond(self._accepted, dtype))}
        if refused:
            more = next(iter(refused.values()))
            reason = f"it {more}; {more.options} accepts that"
            if len(refused) == len(dtypes):
                raise _LeftOut(reason)
            self._note(f"{name} is left out for {', '.join(refused)}: {reason}")
            dtypes = [dtype for dtype in dtypes if dtype not in refused]
        is_lower = any(asked.beyond(Concessions(), dtype).precision for dtype in dtypes)
        # What is overwritten must have memory of its own for each element.
        dense = (fact for tensor, fact in call_facts(self._op).contiguity.items() if tensor in asked.overwrites)
        allowed = all_of(*dense, one_of("dtype", dtypes) if asked.precision else "True")
        return Concessions(asked.precision if is_lower else None, asked.overwrites), allowed

    def _checked(self, name: str, own: pd.DataFrame) -> str:
        if name == BASELINE or is_fuzzed(self._op.name, name):
            return "True"
        timed = map(case_of, own.loc[own["status"] == Status.OK, "case"].unique())
        coverage = Coverage(self._op.with_all_dtypes(), self._attrs["coverage"].records_of(own)[name], timed)
        for record in {record.trait: record for record in coverage.failures}.values():
            failure = f"{case_of(record.case)} ({record.status}: {record.message})"
            if record.trait == UNKNOWN:
                raise _LeftOut(f"a fuzz found a fault on {failure}")
            self._note(f"{name} gets fewer calls, since it failed on {failure}")
        if (condition := call_facts(coverage.op).checked(coverage.condition)) != "True":
            self.checked[name] = condition
        return condition

    def _note(self, text: str) -> None:
        self.notes.append(f"{self._op.name}: {text}")


def require_inputs(accepted: Concessions, ops: Iterable[Signature]) -> None:
    tensors = {name for op in ops for name in op.tensor_names}
    for name in set(accepted.overwrites) - tensors:
        raise unknown("input in --overwrites:", name, tensors)
