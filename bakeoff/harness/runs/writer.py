"""Adds results to a run file, and says which ones it has already."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from bakeoff.harness.core import Case, InvalidArgument, Status
from bakeoff.harness.core.status import FAULTS


@dataclass(frozen=True)
class Result:
    """One variant on one case. Only an `ok` one has figures."""

    case: Case
    variant: str
    source_hash: str
    status: Status
    message: str = ""
    known_fault: str = ""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    floor_us: float | None = None
    peak_bytes: int | None = None
    samples_us: list[float] | None = None
    checksum: str | None = None


class RunWriter:
    def __init__(
        self, connection: sqlite3.Connection, environment: dict[str, Any], measure_floor: Callable[[], Any]
    ) -> None:
        """Refuses a run that was begun in another environment. The floor is measured for a new one only."""
        self._connection = connection
        if connection.execute("SELECT 1 FROM environments").fetchone() is None:
            new = json.dumps(environment), json.dumps(measure_floor())
            with connection:
                connection.execute(
                    "INSERT INTO environments (description, floor) "
                    "SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM environments)",
                    new,
                )
        self._environment, stored, floor = connection.execute(
            "SELECT id, description, floor FROM environments"
        ).fetchone()
        _require_same(json.loads(stored), environment)
        self.floor: dict[str, float] = json.loads(floor)

    def adopt(self, variants: Iterable[tuple[str, str, str]]) -> list[str]:
        """Make these (op, name, source hash) current. Returns the names whose code has changed."""
        variants = list(variants)
        stored = {(op, name): code for op, name, code in self._connection.execute("SELECT * FROM variants")}
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO variants VALUES (?, ?, ?)", variants)
        return [name for op, name, code in variants if stored.get((op, name), code) != code]

    def finished(self) -> dict[tuple[str, str], bool]:
        """For each (case key, variant) with a current result, whether that result is a finding."""
        rows = self._connection.execute('SELECT "case", variant, status, known_fault FROM current_results')
        return {(case, variant): status in FAULTS and not known for case, variant, status, known in rows}

    def add(self, result: Result) -> None:
        """One transaction, so a result is whole on disk once this returns."""
        row = vars(result) | {
            "environment": self._environment,
            "op": result.case.op,
            "case": result.case.key,
            "samples_us": result.samples_us and json.dumps(result.samples_us, separators=(",", ":")),
        }
        columns, slots = ", ".join(f'"{name}"' for name in row), ", ".join(f":{name}" for name in row)
        with self._connection:
            self._connection.execute(f"INSERT OR REPLACE INTO results ({columns}) VALUES ({slots})", row)
            # A plugin edited in mid-sweep reaches the next worker. Its earlier results are then stale.
            self._connection.execute("INSERT OR REPLACE INTO variants VALUES (:op, :variant, :source_hash)", row)


def _require_same(stored: dict[str, Any], here: dict[str, Any]) -> None:
    differences = [
        f"{key} was {stored[key]}, is {here[key]}" for key in here if stored.get(key, here[key]) != here[key]
    ]
    if differences:
        raise InvalidArgument(
            f"this run was measured in another environment ({'; '.join(differences)}), "
            "and times are never mixed; give --out a new file"
        )
