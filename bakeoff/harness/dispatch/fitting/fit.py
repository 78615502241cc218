"""From runs to a table: which rows make a tree, and which variants it may pick."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bakeoff.harness.common import InvalidArgument, Status, hardware_of, speaker, unknown
from bakeoff.harness.dispatch.fitting import quality
from bakeoff.harness.dispatch.fitting.costs import Costs, conclusive, eager_us
from bakeoff.harness.dispatch.fitting.learning import Learner
from bakeoff.harness.dispatch.fitting.routing import routed_from
from bakeoff.harness.dispatch.tables import EAGER, GRAPH, Table, Tree
from bakeoff.harness.dispatch.tables.tree import DEFAULT_LEAVES, MOST_LEAVES, Entry
from bakeoff.harness.ops import BASELINE, Signature, spellings
from bakeoff.harness.ops.rules.conditions import all_of, one_of
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.runs.frame import case_of
from bakeoff.harness.runs.noise import is_noisy, noise_notice

# The timers that measure what each mode's calls cost, the better first.
_TIMERS = {EAGER: ("wall", "cold"), GRAPH: ("graph", "cold")}
# These bar a variant from the table, since it is not known which other calls they affect.
_DISQUALIFYING = (Status.WRONG, Status.ERROR, Status.CRASH)
_RERUN = "repeat the sweep's command, which adds that and measures nothing twice"


@dataclass(frozen=True)
class TrainingSet:
    """The rows that make one tree."""

    learner: Learner
    rows: pd.DataFrame
    left_out: dict[str, str]  # variants, each with the reason

    @property
    def costs(self) -> Costs:
        limits = {name: entry.limits for name, entry in self.learner.variants.items()}
        return Costs.of(self.rows, self.learner.op, limits, self.learner.mode)

    @property
    def baseline_us(self) -> dict[str, float]:
        own = conclusive(self.rows[(self.rows["variant"] == BASELINE) & ~is_noisy(self.rows)])
        host_us = own["host_us"].fillna(0) * (self.learner.mode == EAGER)
        return dict(zip(own["case"], eager_us(own["time_us"], host_us), strict=True))


def fit(
    frame: pd.DataFrame,
    *,
    variants: Collection[str] = (),
    fallback: str = BASELINE,
    leaves: int = DEFAULT_LEAVES,
    say: Callable[[str], None] = lambda note: None,
    progress: bool = False,
) -> Table:
    """Learn a table from rows of `bakeoff.load`: a tree for each op, kind of hardware and mode.

        table = bakeoff.fit(bakeoff.load("run.db"), leaves=12)

    variants: the only ones that it may pick, besides the fallback
    fallback: for calls on which no other variant is clearly better, and calls far from the measured ones
    leaves:   the most that a tree may have
    say:      hears why a variant is left out, or used less widely than it might be
    progress: print that instead
    """
    say = speaker(True) if progress else say
    found = training_sets(frame, variants, fallback, leaves)
    for note in dict.fromkeys(note for training in found for note in _notes(training, frame.attrs)):
        say(note)
    trees = [_assessed(training) for training in found]
    for op in sorted(set(frame.loc[frame["status"] == Status.INCONCLUSIVE, "op"]) - {tree.op.name for tree in trees}):
        say(f"{op} is left out: all its times are of inconclusive results")
    for op in frame["op"].unique():
        cases = frame.loc[frame["op"] == op, ["case"]].drop_duplicates()
        if left_out := _has_arguments_on_request(cases, Signature.from_data(frame.attrs["ops"][op])).sum():
            say(f"{op}: {left_out} cases are left out, since a rule cannot see their arguments on request")
    if not trees:
        raise InvalidArgument("there is no time to fit to")
    return Table(trees)


def training_sets(frame: pd.DataFrame, names: Collection[str], fallback: str, leaves: int) -> list[TrainingSet]:
    if not 1 <= leaves <= MOST_LEAVES:
        raise InvalidArgument(f"a tree has 1 to {MOST_LEAVES} leaves, not {leaves}")
    if frame["time_us"].isna().all():
        raise InvalidArgument("there is no time to fit to")
    if conclusive(frame)["time_us"].isna().all():
        raise InvalidArgument("there is no time to fit to: every result that has one is inconclusive")
    known = {spelling for name in frame["variant"].unique() for spelling in spellings(name)}
    for name in set(names) - known:
        raise unknown("variant", name, known)

    attrs, frame = frame.attrs, frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them for every group
    hardware = frame["environment"].map({number: hardware_of(e) for number, e in attrs["environments"].items()})
    found = []
    for (op, _), rows in frame.groupby(["op", hardware]):
        if op not in attrs["ops"]:
            raise InvalidArgument(f"this run is of format 1, and lacks the limits of its variants; {_RERUN}")
        rows = rows[rows["source_hash"] == rows.groupby("variant")["source_hash"].transform("last")]
        faulty = rows[rows["status"].isin(_DISQUALIFYING) & (rows["known_fault"] == "")].drop_duplicates("variant")
        faults = {row.variant: f"it failed ({row.status}: {row.message})" for row in faulty.itertuples()}
        signature = Signature.from_data(attrs["ops"][op])
        rows = rows[~_has_arguments_on_request(rows, signature)]
        for mode, timers in _TIMERS.items():
            timed = (rows[rows["timer"] == timer] for timer in timers)
            own = next((own for own in timed if conclusive(own)["time_us"].notna().any()), None)
            if own is not None:
                environment = attrs["environments"][own["environment"].iloc[-1]]
                entries, left_out = _candidates(own, signature, attrs, names, fallback, faults)
                learner = Learner(signature, environment, mode, entries, leaves)
                found.append(TrainingSet(_with_dtypes_on_request(learner, own), own, left_out))
    return found


def _has_arguments_on_request(rows: pd.DataFrame, op: Signature) -> pd.Series:
    """A rule cannot see arguments on request, so a table covers only the calls that leave them at their defaults."""
    names = {arg.name for arg in op.args if arg.on_request}
    keys = rows["case"].unique() if names else ()
    return rows["case"].isin([key for key in keys if names & dict(case_of(key).args).keys()])


def _with_dtypes_on_request(learner: Learner, rows: pd.DataFrame) -> Learner:
    """The op with those of its dtypes on request that the rows hold.

    The limits of a variant that did not ask for them say nothing about them.
    """
    op = learner.op
    asked = rows[rows["dtype"].isin(list(map(str, op.dtypes_on_request)))]
    if asked.empty:
        return learner
    usual, taking = one_of("dtype", list(map(str, op.dtypes))), {BASELINE, *asked.dropna(subset="time_us")["variant"]}
    variants = {
        name: entry if name in taking else entry._replace(limits=all_of(entry.limits, usual))
        for name, entry in learner.variants.items()
    }
    return dataclasses.replace(learner, op=op.with_all_dtypes(), variants=variants)


def _candidates(
    rows: pd.DataFrame,
    op: Signature,
    attrs: Mapping[str, Any],
    names: Collection[str],
    fallback: str,
    faults: Mapping[str, str],
) -> tuple[dict[str, Entry], dict[str, str]]:
    timed = list(conclusive(rows).dropna(subset="time_us")["variant"].unique())
    if fallback not in timed:
        raise InvalidArgument(
            f"the fallback, {fallback!r}, has no time for {op.name}; "
            f"sweep it too, or give --fallback one of {', '.join(sorted(timed))}"
        )
    entries, left_out = {}, {}
    wanted = sorted(name for name in rows["variant"].unique() if not names or spellings(name) & set(names))
    for name in dict.fromkeys([fallback, *wanted]):
        own = rows[rows["variant"] == name]
        recorded = list(_recorded_limits(rows, name, attrs))
        limits = all_of(*(call_facts(op).checked(rule) for rule, _ in recorded))
        if name == BASELINE == fallback:  # there is nothing behind it
            limits = "True"
        elif name in faults:
            left_out[name] = faults[name]
        elif not recorded:
            left_out[name] = f"the run lacks its limits; {_RERUN}"
        elif limits == "False" and recorded[0][1]:
            left_out[name] = f"its `supports` cannot be written as a rule: {recorded[0][1]}"
        elif name not in timed:
            left_out[name] = "it has no time" if own["time_us"].isna().all() else "its results are all inconclusive"
        if name not in left_out:
            entries[name] = Entry(own["source_hash"].iloc[0], limits, _precision(own))
    if fallback in left_out:
        raise InvalidArgument(f"{fallback!r} cannot be the fallback of {op.name}: {left_out[fallback]}")
    return entries, left_out


def _precision(rows: pd.DataFrame) -> str | None:
    return next((word for word in rows.get("precision", ()) if isinstance(word, str) and word), None)


def _recorded_limits(rows: pd.DataFrame, name: str, attrs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    own = rows.loc[rows["variant"] == name, ["environment", "op", "variant", "source_hash"]].drop_duplicates()
    return filter(None, (attrs["limits"].get(key) for key in own.itertuples(index=False, name=None)))


def _notes(training: TrainingSet, attrs: Mapping[str, Any]) -> Iterator[str]:
    op, (fallback, entry) = training.learner.op.name, next(iter(training.learner.variants.items()))
    yield from (f"{op}: {name} is left out: {reason}" for name, reason in training.left_out.items())
    for name in training.learner.variants:
        for _, caveat in _recorded_limits(training.rows, name, attrs):
            if caveat:
                yield f"{op}: the limits of {name} may be narrower than its `supports`: {caveat}"
    if entry.limits != "True":
        yield f"{op}: {fallback} takes only calls with {entry.limits}; the others get {BASELINE}"


def _assessed(training: TrainingSet) -> Tree:
    costs, baseline_us = training.costs, training.baseline_us
    tree = training.learner.learn(costs)
    own_picks = quality.picks(tree, costs)
    places, picked = quality.held_out(training.learner, costs)
    assessment: dict[str, Any] = {
        "fitted": quality.figures(costs, own_picks, baseline_us),
        "held_out": quality.figures(costs.take(places), picked, baseline_us),
        "never_needed": [name for name in costs.names if name not in tree.names],
        "left_out": training.left_out,
    }
    if notice := noise_notice(training.rows[training.rows["variant"].isin(costs.names)]):
        assessment["noise"] = notice
    return dataclasses.replace(tree, quality=assessment, routed_from=routed_from(tree, costs, own_picks, baseline_us))
