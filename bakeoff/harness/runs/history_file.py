"""Adds commits to a run that holds a history, and says what it has already."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from bakeoff.harness.common import InvalidArgument, Status, hardware_of
from bakeoff.harness.common.git import Commit


class Point(NamedTuple):
    """One case and variant at one commit. runs/file.py describes the fields."""

    commit: str
    op: str
    case: str
    variant: str
    benchmark: str
    status: Status
    message: str
    baseline_commit: str
    time_us: float | None = None
    baseline_us: float | None = None
    ratio: float | None = None
    ratio_error: float | None = None
    replicates: int = 0
    noisy: bool = False


_COLUMNS = ", ".join(f'"{name}"' for name in Point._fields)


def setting_of(environment: Mapping[str, Any]) -> tuple[str, str]:
    """Ratios compare wherever this is the same. The versions may differ, since the baseline runs under them too."""
    return hardware_of(environment), environment["timer"]


class HistoryWriter:
    def __init__(self, connection: sqlite3.Connection, environment: Mapping[str, Any], threshold: float) -> None:
        self._connection, text = connection, json.dumps(environment)
        if connection.execute("SELECT * FROM results").fetchone():
            raise InvalidArgument("holds a sweep; give a history a file of its own")
        with connection:
            connection.execute("DELETE FROM history")
            connection.execute("INSERT INTO history VALUES (?)", [threshold])
            connection.execute("INSERT OR IGNORE INTO environments (description, floor) VALUES (?, '{}')", [text])
        stored = dict(connection.execute("SELECT description, id FROM environments"))
        alike = (number for own, number in stored.items() if setting_of(json.loads(own)) == setting_of(environment))
        self._environment, self._is_alike = stored[text], f"environment IN ({', '.join(map(str, alike))})"

    def points(self) -> list[Point]:
        """Those of this hardware and timer, in the order in which they were measured."""
        rows = self._connection.execute(f"SELECT {_COLUMNS} FROM points WHERE {self._is_alike} ORDER BY id")
        return list(map(Point._make, rows))

    def positions(self) -> dict[str, int]:
        return dict(self._connection.execute('SELECT "commit", position FROM commits'))

    def stepped_over(self, benchmark: str) -> set[str]:
        query = """SELECT "commit" FROM commits WHERE obstacle != '' AND benchmark = ?"""
        return {commit for (commit,) in self._connection.execute(query, [benchmark])}

    def add(self, commit: Commit, position: int, benchmark: str, points: Iterable[Point], obstacle: str = "") -> None:
        """One transaction. A point replaces an earlier one of its commit, case and variant."""
        with self._connection as connection:
            row = *commit, position, benchmark, obstacle
            connection.execute("INSERT OR REPLACE INTO commits VALUES (?, ?, ?, ?, ?, ?)", row)
            for point in points:
                same = f'{self._is_alike} AND "commit" = ? AND "case" = ? AND variant = ?'
                key = point.commit, point.case, point.variant
                (number,) = connection.execute(f"SELECT min(id) FROM points WHERE {same}", key).fetchone()
                connection.execute(
                    f"INSERT OR REPLACE INTO points (id, environment, {_COLUMNS}) VALUES (?, ?{', ?' * len(point)})",
                    [number, self._environment, *point],
                )
