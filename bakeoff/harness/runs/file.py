"""The format of a run file: SQLite, with an application id and a format version in its header."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bakeoff.harness.core import InvalidArgument

APPLICATION_ID = int.from_bytes(b"BAKE")
FORMAT_VERSION = 1
# A reader of a large run holds off the writer for about a second.
_BUSY_SECONDS = 60

_SCHEMA = (
    """CREATE TABLE environments (
        id INTEGER PRIMARY KEY,
        description TEXT NOT NULL UNIQUE,  -- JSON: hardware, driver, versions, threads, timer
        floor TEXT NOT NULL,               -- JSON: bytes_per_us, launch_us
        created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    )""",
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY,
        environment INTEGER NOT NULL REFERENCES environments,
        op TEXT NOT NULL,
        "case" TEXT NOT NULL,              -- JSON, with the keys of a spec's case and the seed
        variant TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        status TEXT NOT NULL,
        message TEXT NOT NULL,
        known_fault TEXT NOT NULL,
        time_us REAL,
        low_us REAL,
        high_us REAL,
        floor_us REAL,
        peak_bytes INTEGER,
        samples_us TEXT,                   -- JSON list, in the order taken
        checksum TEXT,
        UNIQUE (environment, "case", variant, source_hash)
    )""",
    # The code that each variant last ran with. Results of its other code stay in the file, unseen.
    """CREATE TABLE variants (
        op TEXT NOT NULL,
        variant TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        PRIMARY KEY (op, variant)
    )""",
    """CREATE VIEW current_results AS
        SELECT results.* FROM results JOIN variants USING (op, variant, source_hash)""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@contextmanager
def open_run(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Refuses, and leaves untouched, any file that is not a run of a known format."""
    if not create and not path.exists():
        raise InvalidArgument(f"{path}: no such run file")
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        # Readers ask for write access too, which rolls back what a killed writer left half done.
        address = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
        connection = sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS)
    except (OSError, sqlite3.Error) as error:
        raise InvalidArgument(f"{path}: cannot be opened: {error}") from None
    with closing(connection):
        try:
            if create:
                _create_if_empty(connection, path)
            _require_known_format(connection, path)
            yield connection
        except sqlite3.OperationalError as error:
            raise InvalidArgument(f"{path}: {error}; the results already in it are kept") from None
        except sqlite3.DatabaseError as error:
            raise InvalidArgument(f"{path}: is damaged, or not a run file: {error}") from None


def _create_if_empty(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")  # two sweeps may start at once
        if path.stat().st_size == 0:
            for statement in _SCHEMA:
                connection.execute(statement)
        else:
            connection.rollback()


def _require_known_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InvalidArgument(f"{path}: is not a bakeoff run file")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InvalidArgument(
            f"{path}: has format version {version}, and this bakeoff reads up to {FORMAT_VERSION}; upgrade it"
        )
