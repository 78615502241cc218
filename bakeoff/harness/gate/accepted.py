"""The checked-in file of regressions that are known and accepted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, located, parse_toml, read_text, unknown
from bakeoff.harness.gate.comparison import FAILING, NOT_PASSED, UNSURE, Comparison, Verdict
from bakeoff.harness.ops import Concessions, Signature, settings, spellings

_OWN_KEYS = ("reason", "variant", "up_to", "concessions")


@dataclass(frozen=True)
class Acceptance:
    """One entry of the file. It covers each case that matches all of `keys`."""

    place: str
    reason: str
    variant: str | None
    up_to: float
    concessions: Concessions
    keys: dict[str, Any]
    folder: Path  # where a relative `file:` lies

    def allows_the_time(self, comparison: Comparison) -> bool:
        """An entry for concessions allows no slowdown, unless it says how much."""
        if self.concessions and self.up_to == math.inf:
            return False
        return not (comparison.ratio[0] > self.up_to or comparison.slower_host * comparison.is_host_gated > self.up_to)

    def covers(self, comparison: Comparison, op: Signature) -> bool:
        name, case = comparison.names[1], comparison.case
        if self.variant not in (None, *spellings(name)):
            return False
        try:  # through the op, so that fp16 and dim = -1 mean what they do in a spec
            if self.keys.get("op", op.name) != op.name:
                return False
            return op.case(case.to_data() | _by_tensor(self.keys, op), self.folder) == case
        except InvalidArgument:
            return False


def _by_tensor(keys: Mapping[str, Any], op: Signature) -> dict[str, Any]:
    """The settings with a key for each tensor's layout and values, so that a tensor left out matches anything."""
    words = ((key, settings.given_words(key, keys, op.tensor_names)) for key in settings.DEFAULTS)
    spread = {f"{key}.{tensor}": word for key, own in words for tensor, word in own.items()}
    return {key: value for key, value in keys.items() if key not in settings.DEFAULTS} | spread


def read_acceptances(path: Path, ops: Mapping[str, Signature]) -> list[Acceptance]:
    with located(path):
        document = parse_toml(read_text(path))
        for key in set(document) - {"accept"}:
            raise unknown("top-level key", key, ["accept"])
        tables = document.get("accept", [])
        numbered = enumerate(tables if isinstance(tables, list) else [tables], start=1)
        return [_acceptance(f"accept {number}", table, ops, path.parent) for number, table in numbered]


def _acceptance(place: str, table: object, ops: Mapping[str, Signature], folder: Path) -> Acceptance:
    with located(place):
        if not isinstance(table, dict):
            raise InvalidArgument("must be a section, written [[accept]]")
        known = {*_OWN_KEYS, *(key for op in ops.values() for key in op.keys)}
        for key in set(table) - known:
            raise unknown("key", key, known)
        reason, up_to = table.get("reason"), table.get("up_to", math.inf)
        if not isinstance(reason, str) or not reason.strip():
            raise InvalidArgument("needs a reason")
        if not isinstance(up_to, int | float) or not up_to > 1:
            raise InvalidArgument(f"up_to is the most that the time may be multiplied by, such as 1.5, not {up_to!r}")
        keys = {key: value for key, value in table.items() if key not in _OWN_KEYS}
        if not keys and "variant" not in table:
            raise InvalidArgument("would accept anything; give it a variant, or keys of a case")
        return Acceptance(place, reason, table.get("variant"), up_to, _concessions(table), keys, folder)


def _concessions(table: Mapping[str, Any]) -> Concessions:
    given = table.get("concessions", {})
    if not isinstance(given, dict) or not given.keys() <= {"precision", "overwrites"}:
        raise InvalidArgument('concessions are written as in { precision = "bfloat16", overwrites = ["x"] }')
    return Concessions.parse(**given)


def accept(
    comparisons: Sequence[Comparison], acceptances: Sequence[Acceptance], ops: Mapping[str, Signature]
) -> list[Acceptance]:
    """A slowdown, an inconclusive check or a concession can be accepted, never a failure.

    A new concession that is not accepted is a failure. Returns the entries not needed.
    """
    used: list[Acceptance] = []
    for comparison in comparisons:
        entries = [entry for entry in acceptances if entry.covers(comparison, ops[comparison.case.op])]
        is_slower = comparison.verdict in (Verdict.REGRESSED, Verdict.UNDECIDED) and comparison.replicates
        if is_slower or comparison.verdict == Verdict.INCONCLUSIVE:
            for entry in (entry for entry in entries if entry.allows_the_time(comparison)):
                comparison.verdict, comparison.note = Verdict.ACCEPTED, entry.reason
                comparison.flag_if_inconclusive()
                used.append(entry)
        if comparison.concessions and comparison.verdict not in NOT_PASSED:
            used += _weigh_concessions(comparison, entries)
    return [entry for entry in acceptances if entry not in used]


def _weigh_concessions(comparison: Comparison, entries: Sequence[Acceptance]) -> list[Acceptance]:
    """Returns the entries that it needed."""
    left, used = comparison.concessions, list[Acceptance]()
    for entry in entries:
        if (fewer := left.beyond(entry.concessions, comparison.case.dtype)) != left:
            left, used = fewer, [*used, entry]
    comparison.add_note(f"the candidate now {comparison.concessions}")
    if left:
        comparison.verdict = Verdict.BROKEN
        comparison.add_note("a new concession must be listed under `concessions` in the --accept file")
    elif comparison.verdict not in (*FAILING, *UNSURE):
        comparison.verdict = Verdict.ACCEPTED
        comparison.add_note("; ".join(entry.reason for entry in used if entry.reason not in comparison.note))
    return used
