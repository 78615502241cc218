"""Adds results to a run file, and says which ones it has already."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bakeoff.harness.common import FAULTS, InvalidArgument, Status
from bakeoff.harness.common.git import WorkingTree
from bakeoff.harness.measure.timing.statistics import is_too_wide
from bakeoff.harness.ops import Case, Result, Signature
from bakeoff.harness.ops.rules.coverage import Record
from bakeoff.harness.runs.file import RECORD_COLUMNS, is_history, record_of

# A variant's code: its op, its name and its source hash.
Code = tuple[str, str, str]
_OF_THE_CODE = "op = ? AND variant = ? AND source_hash = ?"
# The key, among a variant's dependencies, of its op's code.
OP_KEY = ""


class RunWriter:
    """Writes the results of one environment."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        environment: dict[str, Any],
        measure_floor: Callable[[], Any],
        *,
        pooled: bool = False,
        source: WorkingTree | None = None,
    ) -> None:
        """Refuses a run that was begun in another environment, unless this is one worker of a pool.

        The floor is measured for a new environment only.
        """
        if is_history(connection):
            raise InvalidArgument("holds a history, which only `bakeoff history` adds to; give --out a new file")
        self._connection = connection
        self._source: dict[str, object] = {}
        if source:
            self._source = {"commit": source.commit.hash, "commit_date": source.commit.date, "dirty": source.is_dirty}
        if self._find(environment, pooled) is None:
            new = json.dumps(environment), json.dumps(measure_floor())
            with connection:
                connection.execute("BEGIN IMMEDIATE")  # another sweep may have begun meanwhile
                if self._find(environment, pooled) is None:
                    connection.execute("INSERT INTO environments (description, floor) VALUES (?, ?)", new)
        self._environment = self._find(environment, pooled)
        (floor,) = connection.execute("SELECT floor FROM environments WHERE id = ?", [self._environment]).fetchone()
        self.floor: dict[str, float] = json.loads(floor)

    def _find(self, here: dict[str, Any], pooled: bool) -> int | None:
        differences: list[str] = []
        for number, description in self._connection.execute("SELECT id, description FROM environments").fetchall():
            stored = json.loads(description)
            differing = [key for key in here if stored.get(key, here[key]) != here[key]]
            if not differing:
                return number
            if not pooled or "timer" in differing:
                differences = [f"{key} was {stored[key]}, is {here[key]}" for key in differing]
        if differences:
            raise InvalidArgument(
                f"this run was measured in another environment ({'; '.join(differences)}), "
                "and times are never mixed; give --out a new file"
            )
        return None

    def describe(self, ops: Iterable[Signature], limits: Iterable[tuple[str, str, str, str, str]]) -> None:
        """Store what a fit needs besides times. A limit is (op, variant, source hash, condition, caveat)."""
        signatures = [(op.name, json.dumps(op.to_data())) for op in ops]
        rows = [(self._environment, *limit) for limit in limits]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO ops VALUES (?, ?)", signatures)
            self._connection.executemany("INSERT OR REPLACE INTO limits VALUES (?, ?, ?, ?, ?, ?)", rows)

    def coverage(self, code: Code) -> list[Record]:
        query = f"SELECT {RECORD_COLUMNS} FROM coverage WHERE environment = ? AND {_OF_THE_CODE}"
        return [record_of(*row) for row in self._connection.execute(query, [self._environment, *code])]

    def cover(self, code: Code, records: Iterable[Record]) -> None:
        rows = [(self._environment, *code, trait, json.dumps(value), *rest) for trait, value, *rest in records]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO coverage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def times(self) -> list[tuple[str, str, str, float]]:
        """The op, case key, variant and time of each `ok` result in this environment."""
        query = 'SELECT op, "case", variant, time_us FROM current_results WHERE environment = ? AND status = ?'
        return self._connection.execute(query, [self._environment, Status.OK]).fetchall()

    def weigh(self, cases: Iterable[Case]) -> None:
        counts = [(case.key, case.calls) for case in cases]
        with self._connection:
            self._connection.executemany('DELETE FROM calls WHERE "case" = ?', [row[:1] for row in counts])
            self._connection.executemany("INSERT INTO calls VALUES (?, ?)", [row for row in counts if row[1] > 1])

    def rehash(self, variants: Iterable[tuple[str, str, str, str]]) -> None:
        """Move stored results from an older hash to today's. Each entry is (op, name, older hash, source hash)."""
        rows = list(variants)
        with self._connection:
            for table in ("results", "limits", "coverage", "variants"):
                update = (
                    f"UPDATE OR IGNORE {table} SET source_hash = ? WHERE op = ? AND variant = ? AND source_hash = ?"
                )
                stored = set(self._connection.execute(f"SELECT DISTINCT op, variant, source_hash FROM {table}"))
                self._connection.executemany(update, [(row[3], *row[:3]) for row in rows if row[:3] in stored])

    def adopt(self, variants: Iterable[tuple[str, str, str]]) -> list[str]:
        """Make these (op, name, source hash) current. Returns the names whose code has changed."""
        variants = list(variants)
        stored = {(op, name): code for op, name, code in self._connection.execute("SELECT * FROM variants")}
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO variants VALUES (?, ?, ?)", variants)
        return [name for op, name, code in variants if stored.get((op, name), code) != code]

    def dependencies(self, code: Code) -> dict[str, str]:
        return dict(self._connection.execute(f"SELECT key, digest FROM dependencies WHERE {_OF_THE_CODE}", code))

    def depend(self, code: Code, digests: Mapping[str, str]) -> bool:
        """Record that this code's results rest on these. Returns whether earlier results were set aside for it."""
        with self._connection:
            return self._depend(code, digests)

    def _depend(self, code: Code, digests: Mapping[str, str]) -> bool:
        stored, set_aside = {OP_KEY: ""} | self.dependencies(code), 0
        if any(stored.get(key, digest) != digest for key, digest in digests.items()):
            # Under a hash that no code has, they stay in the file, unseen.
            update = f"UPDATE results SET source_hash = source_hash || '/' || id WHERE {_OF_THE_CODE}"
            set_aside = self._connection.execute(update, code).rowcount
            self._connection.execute(f"DELETE FROM coverage WHERE {_OF_THE_CODE}", code)
            self._connection.execute(f"DELETE FROM dependencies WHERE {_OF_THE_CODE} AND key != ?", [*code, OP_KEY])
        elif digests.items() <= stored.items():
            return False
        rows = [(*code, *dependency) for dependency in digests.items()]
        self._connection.executemany("INSERT OR REPLACE INTO dependencies VALUES (?, ?, ?, ?, ?)", rows)
        return set_aside > 0

    def environments(self) -> int:
        return self._connection.execute("SELECT count(*) FROM environments").fetchone()[0]

    def held(self) -> list[tuple[str, str, str]]:
        """The op, case key and variant of each current result."""
        return self._connection.execute('SELECT op, "case", variant FROM current_results').fetchall()

    def noisy(self) -> list[tuple[str, str, str]]:
        """As `held`, for the results with a noisy time."""
        query = 'SELECT op, "case", variant, noisy, time_us, low_us, high_us FROM current_results WHERE low_us NOT NULL'
        rows = self._connection.execute(query)
        return [(op, case, variant) for op, case, variant, noisy, *times in rows if noisy or is_too_wide(*times)]

    def with_fewer_seeds(self, seeds: int) -> set[tuple[str, str]]:
        """The case key and variant of each current time that was not taken over so many seeds."""
        query = 'SELECT "case", variant FROM current_results WHERE time_us NOT NULL AND coalesce(seeds, 1) < ?'
        return set(self._connection.execute(query, [seeds]))

    def finished(self) -> dict[tuple[str, str], bool]:
        """For each (case key, variant) with a current result, whether that result is a finding."""
        rows = self._connection.execute('SELECT "case", variant, status, known_fault FROM current_results')
        return {(case, variant): status in FAULTS and not known for case, variant, status, known in rows}

    def add(self, *results: Result) -> None:
        """One transaction, so the results are whole on disk once this returns."""
        with self._connection:
            for result in results:
                self._insert(result)

    def _insert(self, result: Result) -> None:
        row = vars(result) | {
            **self._source,
            "environment": self._environment,
            "op": result.case.op,
            "case": result.case.key,
            "failure": result.failure and json.dumps(result.failure.to_data()),
            "samples_us": result.samples_us and json.dumps(result.samples_us, separators=(",", ":")),
        }
        self._depend((result.case.op, result.variant, result.source_hash), result.dependencies)
        del row["dependencies"]
        columns, slots = ", ".join(f'"{name}"' for name in row), ", ".join(f":{name}" for name in row)
        self._connection.execute(
            "DELETE FROM results WHERE environment IN (SELECT id FROM environments) "
            'AND "case" = :case AND variant = :variant AND source_hash = :source_hash',
            row,
        )
        self._connection.execute(f"INSERT INTO results ({columns}) VALUES ({slots})", row)
        # A plugin edited in mid-sweep reaches the next worker. Its earlier results are then stale.
        self._connection.execute("INSERT OR REPLACE INTO variants VALUES (:op, :variant, :source_hash)", row)
