"""Turns a variant's `supports` function into a condition, so that its limits reach a table and its exports.

The function is run on a case whose sizes are symbols. Each comparison forks the run, and the forks that end in True
make the condition. A fork that does anything else with a size counts as False, so the condition is never too wide.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from bakeoff.harness.common import DType
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.rules.conditions import all_of, any_of, negated, one_of, terms
from bakeoff.harness.ops.rules.symbolic_cases import SymbolicCase
from bakeoff.harness.ops.rules.symbols import Fork, Opaque

_MOST_RUNS, _MOST_FORKS = 4000, 100


class Limits(NamedTuple):
    condition: str
    caveat: str  # why the condition is narrower than the function, or ""


def trace_limits(supports: Callable[[Any], bool], op: Signature, dtypes: Collection[DType] | None = None) -> Limits:
    """`dtypes` are the variant's own, if it lists any."""
    caveats: list[str] = []
    runs = 0

    def explore(decided: dict[str, Any]) -> str:
        nonlocal runs
        runs += 1
        try:
            if runs > _MOST_RUNS or len(decided) > _MOST_FORKS:
                raise Opaque("it has too many branches")
            case = SymbolicCase(op, decided)
            return str((dtypes is None or case.dtype in dtypes) and bool(supports(case)))
        except Fork as fork:
            return _merged(fork.subject, {option: explore(decided | {fork.subject: option}) for option in fork.options})
        except (Opaque, Exception) as error:
            caveats.append(str(error) if isinstance(error, Opaque) else f"it raised {error!r}")
            return "False"

    return Limits(explore({}), "".join(caveats[:1]))


def _merged(subject: str, outcomes: dict[Any, str]) -> str:
    groups: dict[str, list[Any]] = {}
    for option, outcome in outcomes.items():
        groups.setdefault(outcome, []).append(option)
    if len(groups) == 1 and not subject.endswith("rank"):  # the ranks that are tried are not all
        return next(iter(groups))
    if set(map(type, outcomes)) != {bool}:
        return any_of(*(all_of(one_of(subject, options), outcome) for outcome, options in groups.items()))
    yes, no, opposite = outcomes[True], outcomes[False], negated(subject)
    shared = [term for term in terms(yes) if term in terms(no)]
    yes, no = (all_of(*(term for term in terms(side) if term not in shared)) for side in (yes, no))
    if "True" in (yes, no):
        return all_of(any_of(subject, no) if yes == "True" else any_of(opposite, yes), *shared)
    return all_of(any_of(all_of(subject, yes), all_of(opposite, no)), *shared)
