"""From runs to a table: which rows make a tree, and which variants it may pick."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bakeoff.harness.common import InvalidArgument, Status, hardware_of, speaker, unknown
from bakeoff.harness.dispatch.fitting import quality
from bakeoff.harness.dispatch.fitting.candidates import RERUN, Candidates, require_inputs
from bakeoff.harness.dispatch.fitting.costs import Costs, conclusive, eager_us
from bakeoff.harness.dispatch.fitting.learning import Learner
from bakeoff.harness.dispatch.fitting.routing import routed_from
from bakeoff.harness.dispatch.tables import EAGER, GRAPH, Table, Tree
from bakeoff.harness.dispatch.tables.tree import DEFAULT_LEAVES, MOST_LEAVES
from bakeoff.harness.ops import BASELINE, NO_CONCESSIONS, Concessions, Signature, case_of, spellings
from bakeoff.harness.ops.rules.conditions import all_of, one_of
from bakeoff.harness.runs.frame import of_sweeps
from bakeoff.harness.runs.noise import is_noisy, noise_notice

# The timers that measure what each mode's calls cost, the better first.
_TIMERS = {EAGER: ("wall", "cold"), GRAPH: ("graph", "cold")}
# These bar a variant from the table, since it is not known which other calls they affect.
_DISQUALIFYING = (Status.WRONG, Status.ERROR, Status.CRASH)


@dataclass(frozen=True)
class TrainingSet:
    """The rows that make one tree."""

    learner: Learner
    rows: pd.DataFrame
    candidates: Candidates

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
    precision: object = None,
    overwrites: str | Iterable[str] = (),
    say: Callable[[str], None] = lambda note: None,
    progress: bool = False,
) -> Table:
    """Learn a table from rows of `bakeoff.load`: a tree for each op, kind of hardware and mode.

        table = bakeoff.fit(bakeoff.load("run.db"), leaves=12)

    variants: the only ones that it may pick, besides the fallback
    fallback: for calls on which no other variant is clearly better, and calls far from the measured ones
    leaves:   the most that a tree may have
    precision, overwrites: the lowest precision that it may pick, and the inputs that its picks may destroy
    say:      hears why a variant is left out, or used less widely than it might be
    progress: print that instead
    """
    say = speaker(True) if progress else say
    found = training_sets(frame, variants, fallback, leaves, Concessions.parse(precision, overwrites))
    for note in dict.fromkeys(note for training in found for note in training.candidates.notes):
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


def training_sets(
    frame: pd.DataFrame, names: Collection[str], fallback: str, leaves: int, accepted: Concessions = NO_CONCESSIONS
) -> list[TrainingSet]:
    if not 1 <= leaves <= MOST_LEAVES:
        raise InvalidArgument(f"a tree has 1 to {MOST_LEAVES} leaves, not {leaves}")
    if of_sweeps(frame)["time_us"].isna().all():
        raise InvalidArgument("there is no time to fit to")
    if conclusive(frame)["time_us"].isna().all():
        raise InvalidArgument("there is no time to fit to: every result that has one is inconclusive")
    known = {spelling for name in frame["variant"].unique() for spelling in spellings(name)}
    for name in set(names) - known:
        raise unknown("variant", name, known)

    signatures = {op: Signature.from_data(data) for op, data in frame.attrs["ops"].items() if (frame["op"] == op).any()}
    require_inputs(accepted, signatures.values())

    attrs, frame = frame.attrs, frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them for every group
    hardware = frame["environment"].map({number: hardware_of(e) for number, e in attrs["environments"].items()})
    found = []
    for (op, _), rows in frame.groupby(["op", hardware]):
        if op not in attrs["ops"]:
            raise InvalidArgument(f"this run is of format 1, and lacks the limits of its variants; {RERUN}")
        rows = rows[rows["source_hash"] == rows.groupby("variant")["source_hash"].transform("last")]
        faulty = rows[rows["status"].isin(_DISQUALIFYING) & (rows["known_fault"] == "")].drop_duplicates("variant")
        faults = {row.variant: f"it failed ({row.status}: {row.message})" for row in faulty.itertuples()}
        signature = signatures[op]
        rows = rows[~_has_arguments_on_request(rows, signature)]
        for mode, timers in _TIMERS.items():
            timed = (rows[rows["timer"] == timer] for timer in timers)
            own = next((own for own in timed if conclusive(own)["time_us"].notna().any()), None)
            if own is not None:
                environment = attrs["environments"][own["environment"].iloc[-1]]
                candidates = Candidates(own, signature, attrs, faults, accepted).of(names, fallback)
                learner = Learner(signature, environment, mode, candidates.entries, leaves)
                found.append(TrainingSet(_with_dtypes_on_request(learner, own), own, candidates))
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


def _assessed(training: TrainingSet) -> Tree:
    costs, baseline_us = training.costs, training.baseline_us
    tree = training.learner.learn(costs)
    own_picks = quality.picks(tree, costs)
    places, picked = quality.held_out(training.learner, costs)
    assessment: dict[str, Any] = {
        "fitted": quality.figures(costs, own_picks, baseline_us),
        "held_out": quality.figures(costs.take(places), picked, baseline_us),
        "never_needed": [name for name in costs.names if name not in tree.names],
        "left_out": training.candidates.left_out,
    }
    if checked := {name: rule for name, rule in training.candidates.checked.items() if name in tree.names}:
        assessment["checked"] = checked
    if notice := noise_notice(training.rows[training.rows["variant"].isin(costs.names)]):
        assessment["noise"] = notice
    return dataclasses.replace(tree, quality=assessment, routed_from=routed_from(tree, costs, own_picks, baseline_us))
