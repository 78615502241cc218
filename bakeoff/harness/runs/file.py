"""The format of a run file: SQLite, with an application id and a format version in its header."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.ops.rules.coverage import Record

APPLICATION_ID = int.from_bytes(b"BAKE")
# A reader of a large run holds off the writer for about a second.
_BUSY_SECONDS = 60

_VERSION_1 = (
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
)
_VERSION_2 = (
    "ALTER TABLE results ADD COLUMN host_us REAL",
    "CREATE TABLE ops (op TEXT PRIMARY KEY, signature TEXT NOT NULL)",
    'CREATE TABLE calls ("case" TEXT PRIMARY KEY, calls INTEGER NOT NULL)',
    """CREATE TABLE limits (
        environment INTEGER NOT NULL REFERENCES environments,
        op TEXT NOT NULL,
        variant TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        condition TEXT NOT NULL,           -- its `supports`, as a dispatch rule
        caveat TEXT NOT NULL,              -- why the rule is narrower than that, if it is
        PRIMARY KEY (environment, op, variant, source_hash)
    )""",
)
_VERSION_3 = (
    "ALTER TABLE results ADD COLUMN error_ulps REAL",
    "ALTER TABLE results ADD COLUMN unjudged REAL",
    "ALTER TABLE results ADD COLUMN precision TEXT",
    "ALTER TABLE results ADD COLUMN flops REAL",
    "ALTER TABLE results ADD COLUMN bytes_moved INTEGER",
)
_VERSION_4 = (
    "ALTER TABLE results ADD COLUMN noisy INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE results ADD COLUMN disturbance TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE results ADD COLUMN clock_mhz INTEGER",
    "ALTER TABLE results ADD COLUMN seeds INTEGER",
    "ALTER TABLE results ADD COLUMN slowest_seed INTEGER",
    "ALTER TABLE results ADD COLUMN slowest_us REAL",
)
_VERSION_5 = (
    # What the results of a variant's code rest on besides that code: its op's code, other files, and libraries.
    """CREATE TABLE dependencies (
        op TEXT NOT NULL,
        variant TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        key TEXT NOT NULL,                 -- "" for the op, "MODULE:PATH" for a file, or a library's name
        digest TEXT NOT NULL,
        PRIMARY KEY (op, variant, source_hash, key)
    )""",
)
_VERSION_6 = ("ALTER TABLE results ADD COLUMN failure TEXT",)  # JSON: the fields of a Failure that are set
# Only the JSON in `ops` has changed, to one form for all ops. `Signature.from_data` also reads the earlier ones.
_VERSION_7 = ()
_VERSION_8 = (
    "ALTER TABLE results ADD COLUMN overwrites TEXT",
    # The kinds of call that a variant's code was checked on without being timed.
    """CREATE TABLE coverage (
        environment INTEGER NOT NULL REFERENCES environments,
        op TEXT NOT NULL,
        variant TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        trait TEXT NOT NULL,               -- such as "dtype", "strides.x", or the name of a size or an argument
        value TEXT NOT NULL,               -- JSON
        "case" TEXT NOT NULL,              -- one that has this value
        status TEXT NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (environment, op, variant, source_hash, trait, value, "case")
    )""",
)
_VERSION_9 = (
    'ALTER TABLE results ADD COLUMN "commit" TEXT',
    "ALTER TABLE results ADD COLUMN commit_date TEXT",
    "ALTER TABLE results ADD COLUMN dirty INTEGER",
    # A history fills these tables, and leaves `results` empty.
    "CREATE TABLE history (threshold REAL NOT NULL)",
    """CREATE TABLE commits (
        "commit" TEXT PRIMARY KEY,
        commit_date TEXT NOT NULL,
        subject TEXT NOT NULL,
        position INTEGER NOT NULL,         -- how many first parents lead to the root
        benchmark TEXT NOT NULL,           -- a digest of what it was last tried with, besides its own files
        obstacle TEXT NOT NULL             -- why it could not be measured then
    )""",
    """CREATE TABLE points (
        id INTEGER PRIMARY KEY,
        environment INTEGER NOT NULL REFERENCES environments,
        "commit" TEXT NOT NULL REFERENCES commits,
        op TEXT NOT NULL,
        "case" TEXT NOT NULL,
        variant TEXT NOT NULL,
        benchmark TEXT NOT NULL,
        status TEXT NOT NULL,
        message TEXT NOT NULL,
        time_us REAL,
        baseline_commit TEXT NOT NULL,     -- which was measured beside it
        baseline_us REAL,
        ratio REAL,                        -- to the first commit at which this case and variant were timed
        ratio_error REAL,                  -- the standard error of its log
        replicates INTEGER NOT NULL,
        noisy INTEGER NOT NULL,
        measured TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    )""",
)
# Each takes a file from the version before to its own. Never edit one; add the next.
_STEPS = (_VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4, _VERSION_5, _VERSION_6, _VERSION_7, _VERSION_8, _VERSION_9)
FORMAT_VERSION = len(_STEPS)
RECORD_COLUMNS = 'trait, value, "case", status, message'


def record_of(trait: str, value: str, case: str, status: str, message: str) -> Record:
    """From a row of the table `coverage`."""
    return Record(trait, json.loads(value), case, Status(status), message)


def is_history(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT * FROM history").fetchone() is not None


@contextmanager
def open_run(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a run. Any file that is not a run of a known format is refused and left untouched."""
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
            _require_whole(connection, path)
            if create:
                _upgrade(connection, path)
                yield connection
            elif _version(connection, path) == FORMAT_VERSION:
                yield connection
            else:  # reading leaves an older file as it is
                with closing(sqlite3.connect(":memory:")) as copy:
                    connection.backup(copy)
                    _upgrade(copy, path)
                    yield copy
        except sqlite3.OperationalError as error:
            raise InvalidArgument(f"{path}: {error}; the results already in it are kept") from None
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise InvalidArgument(f"{path}: is damaged, or not a run file: {error}") from None


def _require_whole(connection: sqlite3.Connection, path: Path) -> None:
    """Refuse a file that is cut short. SQLite itself would read the missing end of a page as zeros."""
    with connection:
        connection.execute("BEGIN")  # no writer changes the file while a transaction reads it
        pages, page_bytes = (connection.execute(f"PRAGMA page_{what}").fetchone()[0] for what in ("count", "size"))
        if (lacking := pages * page_bytes - path.stat().st_size) > 0:
            raise sqlite3.DatabaseError(f"its last {lacking:,} bytes are missing")
        if (problem := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(problem)


def _upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Bring a file of any known version, or an empty file, to the current version."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")  # two sweeps may start at once
        version = _version(connection, path) if path.stat().st_size else 0
        for number, statements in enumerate(_STEPS[version:], start=version + 1):
            for statement in (*statements, f"PRAGMA user_version = {number}"):
                connection.execute(statement)


def _version(connection: sqlite3.Connection, path: Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InvalidArgument(f"{path}: is not a bakeoff run file")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InvalidArgument(
            f"{path}: has format version {version}, and this bakeoff reads up to {FORMAT_VERSION}; upgrade it"
        )
    return version
