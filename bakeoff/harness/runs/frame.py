"""Run files as a DataFrame, one row for each case and variant."""

import json
import sqlite3
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.common.hashing.source_hash import earlier_hashes
from bakeoff.harness.measure.timing.statistics import is_too_wide
from bakeoff.harness.ops import BASELINE, Case, case_of, shape_text, sizes_of
from bakeoff.harness.ops.params import params_of
from bakeoff.harness.ops.rules.coverage import Record
from bakeoff.harness.runs.file import RECORD_COLUMNS, is_history, open_run, record_of

# Times compare only between rows that agree on these.
SETTING = ["hardware", "timer", "environment"]

_COMMON = ["dtype", "layout", "values", "seed"]
_TIMES = ["time_us", "low_us", "high_us", "host_us", "floor_us"]
_FIGURES = [*_TIMES, "speedup", "floor_share", "gb_per_s", "tflop_per_s", "peak_bytes"]
_ACCURACY = ["error_ulps", "unjudged", "precision", "overwrites"]
_NOISE = ["noisy", "noisy_baseline", "disturbance", "clock_mhz", "seeds", "slowest_seed", "slowest_us"]
_OF_A_FAILURE = ["kind", "tensor", "place", "got", "expected", "tolerance", "count", "precision", "line", "pattern"]
_FAILURE = ["message", "known_fault", *(f"failure_{name}" for name in _OF_A_FAILURE)]
_COMMIT = ["commit", "commit_date"]
_ORIGIN = [*SETTING, "case", "source_hash", "checksum", "samples_us", *_COMMIT, "dirty"]
_RESULT_COLUMNS = ["calls", "status", *_FIGURES, *_ACCURACY, *_NOISE, *_FAILURE, *_ORIGIN]
_OF_A_POINT = ["status", "message", "ratio", "ratio_error", "replicates", "noisy", "time_us", "baseline_us"]
_POINT_COLUMNS = [*_COMMIT, "subject", "position", *_OF_A_POINT, "baseline_commit", "measured", *SETTING, "case"]
_TAKEN = {"op", "variant", *_COMMON, *_RESULT_COLUMNS}
_RESULTS = """
    SELECT current_results.*, coalesce(calls, 1) AS calls FROM current_results LEFT JOIN calls USING ("case")
    ORDER BY id"""


class StoredCoverage(dict[tuple[object, ...], list[Record]]):
    """The records of each environment, op, variant and source hash."""

    def __deepcopy__(self, _: object) -> "StoredCoverage":
        return self  # pandas copies a frame's attributes for every selection

    def records_of(self, rows: pd.DataFrame) -> dict[str, list[Record]]:
        """By variant, those of the code and the environments that these rows of one op have."""
        records: dict[str, list[Record]] = {}
        for code in rows[["environment", "op", "variant", "source_hash"]].drop_duplicates().itertuples(index=False):
            records.setdefault(code.variant, []).extend(self.get(tuple(code), ()))
        return records


def load(*runs: str | PathLike[str]) -> pd.DataFrame:
    """The results of one or more runs. docs/reference/runs.md lists the columns.

        slower = bakeoff.load("run.db").query("speedup < 1")

    `frame.attrs["environments"]` maps each value of the `environment` column to its description, and
    `frame.attrs["variants"]` each op to its variants. Its "ops", "limits" and "coverage" are for `fit`.

    A history has a row for each case, variant and commit, with the columns of docs/reference/history.md.
    """
    if not runs:
        raise InvalidArgument("load needs at least one run file")
    numbers: dict[str, int] = {}
    ops: dict[str, object] = {}
    cases: dict[str, Case] = {}
    limits: dict[tuple[object, ...], tuple[str, str]] = {}
    environments, parts, coverage = {}, [], StoredCoverage()
    # Runs of two releases may hold the same built-in code under different hashes.
    today = {old: new for new, olds in earlier_hashes().items() for old in olds}
    for run in runs:
        with open_run(Path(run)) as connection:
            if is_history(connection):
                if len(runs) > 1:
                    raise InvalidArgument(
                        "a history is read alone; `bakeoff history --out` adds further commits to its file"
                    )
                return _history(connection)
            cursor = connection.execute(_RESULTS)
            part = pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
            stored = connection.execute("SELECT id, description, floor FROM environments").fetchall()
            ops |= {op: json.loads(signature) for op, signature in connection.execute("SELECT * FROM ops")}
            stored_limits = connection.execute("SELECT * FROM limits").fetchall()
            query = f"SELECT environment, op, variant, source_hash, {RECORD_COLUMNS} FROM coverage"
            records = [(row[:4], record_of(*row[4:])) for row in connection.execute(query)]
            # Inside, so that text which is not JSON counts as damage to this file.
            part["samples_us"] = [json.loads(text) if isinstance(text, str) else [] for text in part["samples_us"]]
            part["failure"] = [json.loads(text) if isinstance(text, str) else {} for text in part["failure"]]
            cases |= {key: case_of(key) for key in part["case"].unique()}
            for _, description, floor in stored:
                number = numbers.setdefault(description, len(numbers) + 1)
                environments[number] = json.loads(description) | json.loads(floor)
        renumbered = {id: numbers[description] for id, description, _ in stored}
        for id, op, variant, code, rule, caveat in stored_limits:
            limits[renumbered[id], op, variant, today.get(code, code)] = rule, caveat
        for (id, op, variant, code), record in records:
            coverage.setdefault((renumbered[id], op, variant, today.get(code, code)), []).append(record)
        codes = part["source_hash"].replace(today)
        parts.append(part.assign(environment=part["environment"].map(renumbered), source_hash=codes))

    whole = pd.concat(parts, ignore_index=True)
    frame = _latest(whole).astype({"dirty": "boolean"})
    for key in ("hardware", "timer"):
        frame[key] = _of_each(frame, environments, key)
    frame = _with_failures(_with_ratios(frame, environments))
    frame = _with_cases(frame, {key: cases[key] for key in frame["case"].unique()}, _RESULT_COLUMNS)
    frame = _with_params(frame)
    frame.attrs = {
        "environments": environments,
        "variants": {op: sorted(set(names)) for op, names in frame.groupby("op")["variant"]},
        "ops": ops,
        "limits": limits,
        "coverage": coverage,
        "replaced_commits": sorted(set(whole["commit"].dropna()) - set(frame["commit"])),
    }
    return frame


def _history(connection: sqlite3.Connection) -> pd.DataFrame:
    query = 'SELECT * FROM points JOIN commits USING ("commit") ORDER BY position, commit_date, id'
    frame = pd.read_sql(query, connection)
    stored = connection.execute("SELECT id, description FROM environments")
    environments = {number: json.loads(description) for number, description in stored}
    obstacles = connection.execute("""SELECT "commit", obstacle FROM commits WHERE obstacle != '' ORDER BY position""")
    attrs = {"environments": environments, "stepped_over": dict(obstacles)}
    (attrs["threshold"],) = connection.execute("SELECT * FROM history").fetchone()
    frame = frame.astype(dict.fromkeys(["ratio", "ratio_error", "time_us", "baseline_us"], float) | {"noisy": bool})
    for key in ("hardware", "timer"):
        frame[key] = _of_each(frame, environments, key)
    frame = _with_cases(frame, {key: case_of(key) for key in frame["case"].unique()}, _POINT_COLUMNS)
    frame.attrs = attrs
    return frame


def of_a_history(frame: pd.DataFrame) -> bool:
    return "stepped_over" in frame.attrs


def of_sweeps(frame: pd.DataFrame, name: object = "this run") -> pd.DataFrame:
    """For what cannot use a history."""
    if of_a_history(frame):
        raise InvalidArgument(f"{name} holds a history, and this needs the results of a sweep")
    return frame


def _latest(frame: pd.DataFrame) -> pd.DataFrame:
    """Where runs overlap, the one named last counts: its code for a variant, and its result for a case."""
    newest = frame.groupby(["environment", "op", "variant"])["source_hash"].transform("last")
    frame = frame[frame["source_hash"] == newest]
    return frame.drop_duplicates(["environment", "case", "variant"], keep="last").reset_index(drop=True)


def column_of(name: str) -> str:
    """The column of a size or an argument: its name, or "case.precision" for one called `precision`, say."""
    return f"case.{name}" if name in _TAKEN else name


def _with_ratios(frame: pd.DataFrame, environments: dict[int, dict[str, Any]]) -> pd.DataFrame:
    floats = dict.fromkeys([*_TIMES, "error_ulps", "unjudged", "flops", "bytes_moved", "slowest_us"], float)
    frame = frame.astype(floats | dict.fromkeys(["peak_bytes", "clock_mhz", "seeds", "slowest_seed"], "Int64"))
    judged_us = frame["time_us"].where(frame["status"] == Status.OK)
    baseline_us = judged_us.where(frame["variant"] == BASELINE)
    launch_us, bytes_per_us = (
        _of_each(frame, environments, key).astype(float) for key in ("launch_us", "bytes_per_us")
    )
    # Rows from before format 3 have no count of bytes, but their floor was made from nothing else.
    moved = frame["bytes_moved"].fillna(((frame["floor_us"] - launch_us) * bytes_per_us).round())
    noisy = frame["noisy"].astype(bool) | is_too_wide(frame["time_us"], frame["low_us"], frame["high_us"])
    cases = [frame["environment"], frame["case"]]
    return frame.assign(
        speedup=baseline_us.groupby(cases).transform("max") / judged_us,
        noisy=noisy,
        noisy_baseline=(noisy & (frame["variant"] == BASELINE)).groupby(cases).transform("any"),
        floor_share=frame["floor_us"] / frame["time_us"],
        gb_per_s=moved / frame["time_us"] / 1e3,
        tflop_per_s=frame["flops"].where(frame["flops"] > 0) / frame["time_us"] / 1e6,
    )


def _with_failures(frame: pd.DataFrame) -> pd.DataFrame:
    """Python's own objects, since a float column would round a wrong int64."""
    failures = [found | {"place": tuple(found["place"])} if "place" in found else found for found in frame["failure"]]
    cells = {f"failure_{name}": [found.get(name) for found in failures] for name in _OF_A_FAILURE}
    return pd.concat([frame, pd.DataFrame(cells, frame.index, dtype=object)], axis=1)


def _of_each(frame: pd.DataFrame, environments: dict[int, dict[str, Any]], key: str) -> pd.Series:
    return frame["environment"].map({number: found.get(key) for number, found in environments.items()})


def _with_cases(frame: pd.DataFrame, cases: dict[str, Case], columns: list[str]) -> pd.DataFrame:
    """Spreads each case over columns, in front of these, and puts the rows of one case together."""
    records = [_cells(case) | {"case": key} for key, case in cases.items()]
    own = dict.fromkeys(column_of(name) for case in cases.values() for name, _ in case.args)
    leading = list(dict.fromkeys([*own, *_COMMON, *(name for cells in records for name in cells if name != "case")]))
    described = pd.DataFrame({name: _column([cells.get(name) for cells in records]) for name in ["case", *leading]})
    renamed = {name: f"case.{name}" for name in leading if name in columns}
    merged = described.rename(columns=renamed).merge(frame[["op", "variant", *columns]], on="case")
    return merged[["op", "variant", *(renamed.get(name, name) for name in leading), *columns]]


def _with_params(frame: pd.DataFrame) -> pd.DataFrame:
    """A last column for each param, named "param.block" if `block` is taken."""
    codes, names = pd.factorize(frame["variant"])
    settings = [params_of(name) for name in names]
    columns = {
        f"param.{key}" if key in frame else key: _column([setting.get(key) for setting in settings]).array.take(codes)
        for key in dict.fromkeys(key for setting in settings for key in setting)
    }
    return pd.concat([frame, pd.DataFrame(columns, frame.index)], axis=1) if columns else frame


def _cells(case: Case) -> dict[str, Any]:
    cells = {"dtype": str(case.dtype), "layout": case.layout, "values": case.values, "seed": case.seed}
    own = {name: shape_text(value) if isinstance(value, tuple) else value for name, value in case.args}
    return cells | {column_of(name): value for name, value in (sizes_of(case) | own).items()}


def _column(cells: list[Any]) -> pd.Series:
    """Where only some ops have the column, whole numbers and flags keep their type beside the gaps."""
    if len({type(cell) for cell in cells} - {type(None), int, float}) > 1 or any(type(cell) is tuple for cell in cells):
        return pd.Series(cells, dtype=object)
    return pd.Series(pd.array(cells) if None in cells else cells)
