"""The gate between two commits of one repository, for a history or a bisection."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.git import short
from bakeoff.harness.gate.processes import Processes
from bakeoff.harness.gate.revisions import Checkouts, Preparation
from bakeoff.harness.gate.run import Gate, GateOutcome, Subject
from bakeoff.harness.gate.sides import Side, without_bytecode
from bakeoff.harness.workers import Catalogue, Setup, WorkerLost
from bakeoff.harness.workers.protocol import ChooseTimer


class Untestable(InvalidArgument):
    """A commit does not build, its plugins do not load, or its reference does not run."""

    def __init__(self, commit: str, cause: object = "") -> None:
        super().__init__(f"{short(commit)} cannot be tested: {cause}")
        self.commit, self.cause = commit, str(cause)


class CommitGate:
    def __init__(self, gate: Gate, checkouts: Checkouts, processes: Processes) -> None:
        self.gate, self.root, self.say = gate, checkouts.root, gate.say
        self._checkouts, self._processes = checkouts, processes
        self._loadable: set[str] = set()
        self._obstacles: dict[str, Untestable] = {}

    def compare(self, baseline: str, commit: str, only: Sequence[Subject], replicates: int = 0) -> GateOutcome:
        """Raises Untestable, with the commit that is the cause."""
        for one in {baseline, commit} - self._loadable:
            self.catalogue(one)
        with self._charged_to(commit):
            quiet = replace(self.gate, say=lambda line: None)
            return quiet.compare([self._side(baseline), self._side(commit)], self._processes, only, replicates)

    def catalogue(self, commit: str) -> Catalogue:
        """Its environment has the timer too. Raises Untestable."""
        with self._charged_to(commit):
            worker = self._processes.one((side := self._side(commit)).setup)
            self._files, found = side.project_files(worker), worker.catalogue()
        self._loadable.add(commit)
        return replace(found, environment=found.environment | {"timer": worker.request(ChooseTimer(self.gate.timer))})

    def subjects(self, catalogue: Catalogue) -> list[Subject]:
        """The spec's cases with their variants. Where a plugin adds any to an op, the built-in ones must be named."""
        cases, names = self.gate.read_cases(catalogue.ops), self.gate.names
        self.gate = replace(self.gate, declared=catalogue.ops)
        chosen = catalogue.select({case.op for case in cases}, names)
        with_own = {one.op for one in chosen if not (names or one.is_built_in)}
        chosen = [one for one in chosen if not (one.is_built_in and one.op in with_own)]
        return [(case, one.name) for case in cases for one in chosen if one.op == case.op]

    def benchmark(self, commit: str) -> str:
        """A digest of all that a commit is measured with, besides its own files."""
        self.catalogue(commit)
        tree, preparation = Path(self._side(commit).setup.import_path[0]), self._checkouts.preparation
        outside = [file for file in self._files if not file.is_relative_to(tree)]
        digest = hashlib.sha256(repr(preparation.build).encode())
        for file in [*sorted(outside), *self._checkouts.borrowed_files()]:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()[:16]

    def _side(self, commit: str) -> Side:
        setup = self._checkouts.at(commit, adds_plugins=True)
        return Side(f"git:{short(commit)}", setup, commit=commit, checkout=self.root)

    @contextmanager
    def _charged_to(self, commit: str) -> Iterator[None]:
        if commit in self._obstacles:
            raise self._obstacles[commit]
        try:
            yield
        except (InvalidArgument, WorkerLost) as error:
            self._obstacles[commit] = Untestable(commit, self._checkouts.without_folders(str(error)))
            raise self._obstacles[commit] from None


@contextmanager
def open_commits(gate: Gate, setup: Setup, preparation: Preparation) -> Iterator[CommitGate]:
    with Checkouts(without_bytecode(setup), preparation, gate.say) as checkouts, Processes() as processes:
        yield CommitGate(gate, checkouts, processes)
