"""The two sides of a gate: where each runs, and which of their variants are compared."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, located, unknown
from bakeoff.harness.common.git import commit_of, working_tree
from bakeoff.harness.dispatch.tables import Table, load_table
from bakeoff.harness.gate.comparison import Comparison
from bakeoff.harness.gate.revisions import Checkouts, Preparation
from bakeoff.harness.ops import Case, Signature, spellings
from bakeoff.harness.workers import Setup, Worker
from bakeoff.harness.workers.protocol import ListFiles

_KINDS = ("git", "python", "run", "table")

# For each op, the names of the variants that a side has.
Offer = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Side:
    """With neither `variant` nor `table`, it stands for all the variants of its environment or its run."""

    label: str
    setup: Setup
    variant: str | None = None
    table: Table | None = None
    run: Path | None = None
    commit: str = ""  # of its code, if that is known
    checkout: Path | None = None  # for a revision, the working tree that it must not import from

    @property
    def is_open(self) -> bool:
        return self.variant is None and self.table is None

    def project_files(self, worker: Worker) -> list[Path]:
        """Those that its worker has loaded. An editable install may have led a revision to the working tree's."""
        files = [Path(file).resolve() for file in worker.request(ListFiles())]
        for file in files:
            if self.checkout in file.parents and not file.is_relative_to(self.setup.import_path[0]):
                raise InvalidArgument(
                    f"it imports {file} from the working tree; if the revision has that package, put its folder on "
                    "PYTHONPATH, and else name it with --from-working-tree"
                )
        return files

    def names(self, case: Case, offer: Offer, wanted: Collection[str], conditions: Mapping[str, Any]) -> list[str]:
        """`conditions` is the environment in which they are timed."""
        offered = offer.get(case.op, ())
        if self.table is None:
            wanted = wanted if self.variant is None else [self.variant]
            return [name for name in offered if not wanted or spellings(name) & set(wanted)]
        with located(self.label):
            name = self.table.for_timer(case.op, conditions).choose_for(case)
            if name not in offered:
                raise InvalidArgument(f"it picks {name!r}, which is not available here; give its --plugin")
        return [name]


def without_bytecode(setup: Setup) -> Setup:
    """Importing a plugin's neighbours would write to the checkout."""
    return dataclasses.replace(setup, variables={**setup.variables, "PYTHONDONTWRITEBYTECODE": "1"})


@contextmanager
def open_sides(
    baseline: str, candidate: str | None, setup: Setup, preparation: Preparation, say: Callable[[str], None]
) -> Iterator[tuple[Side, Side]]:
    """Without a candidate, it is the working tree in this environment."""
    setup, has_revision = without_bytecode(setup), any(t.startswith("git:") for t in (baseline, candidate or ""))
    if preparation and not has_revision:
        raise InvalidArgument("--build and --from-working-tree are for a side that is git:REV")
    state = working_tree(setup.plugins)
    working = state.commit.hash + " with uncommitted changes" * state.is_dirty if state else ""

    def here() -> Setup:
        with located("the working tree"):
            return checkouts.working_tree() if checkouts else setup

    def side(text: str | None) -> Side:
        if text is None:
            return Side("the working tree", here(), commit=working)
        match text.partition(":"):
            case kind, ":", "" if kind in _KINDS:
                raise InvalidArgument(f"{text} names nothing after the colon")
            case "git", ":", revision if checkouts:
                commit = commit_of(checkouts.root, revision).hash
                with located(text):
                    return Side(text, checkouts.at(commit), commit=commit, checkout=checkouts.root)
            case "python", ":", python:
                return Side(text, dataclasses.replace(here(), python=str(Path(python).expanduser())), commit=working)
            case "run", ":", path:
                return Side(text, setup, run=Path(path).expanduser())
            case "table", ":", path:
                return Side(text, here(), table=load_table(Path(path).expanduser()), commit=working)
        return Side(text, here(), variant=text, commit=working)

    with Checkouts(setup, preparation, say) if has_revision else nullcontext() as checkouts:
        sides = side(baseline), side(candidate)
        if candidate is None and not sides[0].is_open:
            raise InvalidArgument(f"--baseline {baseline} needs a --candidate to be compared with")
        yield sides


def pair_up(
    sides: Sequence[Side],
    offers: Sequence[Offer],
    cases: Sequence[Case],
    wanted: Collection[str],
    conditions: Mapping[str, Any],
) -> list[Comparison]:
    """The pairs of variants to compare.

    If neither side names a variant, each is paired with the one of the same name, even where only one side has it.
    """
    if wanted and not any(side.is_open for side in sides):
        raise InvalidArgument("--variant goes with git:, python: and run:; these two sides name their variants")
    ops = {case.op for case in cases}
    known = [{s for op in ops for name in offer.get(op, ()) for s in spellings(name)} for offer in offers]
    named = [(side.variant, own) for side, own in zip(sides, known, strict=True) if side.variant is not None]
    for name, own in [*named, *((name, known[0] | known[1]) for name in wanted)]:
        if name not in own:
            kinds = [f"{kind}:{name.partition(':')[2]}" for kind in _KINDS if ":" in name]
            raise unknown("or unavailable variant", name, [*own, *kinds])

    comparisons: list[Comparison] = []
    for case in cases:
        before, after = (side.names(case, offer, wanted, conditions) for side, offer in zip(sides, offers, strict=True))
        by_name = before == after or all(side.is_open for side in sides)
        pairs = [(n, n) for n in dict.fromkeys(before + after)] if by_name else list(itertools.product(before, after))
        comparisons += (Comparison(case, pair) for pair in pairs)
    return comparisons


def as_declared(case: Case, own: Signature | None, other: Signature | None) -> Case:
    """The same call under `own`, or InvalidArgument if it has none.

    An argument that only `other` declares is dropped where it has its default, so adding one breaks no comparison.
    """
    if own is None or other is None or own == other:
        return case
    defaults = {name: default for name, default in other.defaults.items() if name not in own.keys}
    return own.case({key: value for key, value in case.to_data().items() if (key, value) not in defaults.items()})
