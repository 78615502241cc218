"""Run files as a DataFrame, one row for each case and variant."""

import json
from os import PathLike
from pathlib import Path

import pandas as pd

from bakeoff.harness.core import BASELINE, Case, InvalidArgument
from bakeoff.harness.core.case import shape_text
from bakeoff.harness.runs.file import open_run

# Times compare only between rows that agree on these.
SETTING = ["hardware", "timer", "environment"]

_LEADING = ["op", "variant", "shape", "dim"]
_DESCRIPTIVE = ["dtype", "layout", "values", "seed", "rows", "n"]
_FIGURES = ["time_us", "low_us", "high_us", "host_us", "speedup", "floor_us", "floor_share", "peak_bytes"]
_TIMES = [name for name in _FIGURES if name.endswith("_us")]
_TRAILING = ["message", "known_fault", *SETTING, "case", "source_hash", "checksum", "samples_us"]
_RESULTS = """
    SELECT current_results.*, coalesce(calls, 1) AS calls FROM current_results LEFT JOIN calls USING ("case")
    ORDER BY id"""


def load(*runs: str | PathLike[str]) -> pd.DataFrame:
    """The results of one or more runs. docs/runs.md lists the columns.

    `frame.attrs["environments"]` maps each value of the `environment` column to its description, and
    `frame.attrs["variants"]` each op to its variants. Its "ops" and "limits" are for `fit`.
    """
    if not runs:
        raise InvalidArgument("load needs at least one run file")
    numbers: dict[str, int] = {}
    ops: dict[str, object] = {}
    limits: dict[tuple[object, ...], tuple[str, str]] = {}
    environments, parts = {}, []
    for run in runs:
        with open_run(Path(run)) as connection:
            cursor = connection.execute(_RESULTS)
            part = pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
            stored = connection.execute("SELECT id, description, floor FROM environments").fetchall()
            ops |= {op: json.loads(signature) for op, signature in connection.execute("SELECT * FROM ops")}
            stored_limits = connection.execute("SELECT * FROM limits").fetchall()
        for _, description, floor in stored:
            number = numbers.setdefault(description, len(numbers) + 1)
            environments[number] = json.loads(description) | json.loads(floor)
        renumbered = {id: numbers[description] for id, description, _ in stored}
        limits |= {(renumbered[id], *variant): (rule, caveat) for id, *variant, rule, caveat in stored_limits}
        parts.append(part.assign(environment=part["environment"].map(renumbered)))

    frame = _latest(pd.concat(parts, ignore_index=True))
    for key in ("hardware", "timer"):
        frame[key] = frame["environment"].map({number: found[key] for number, found in environments.items()})
    frame = _with_cases(_with_ratios(frame))
    frame.attrs = {
        "environments": environments,
        "variants": {op: sorted(set(names)) for op, names in frame.groupby("op")["variant"]},
        "ops": ops,
        "limits": limits,
    }
    return frame


def _latest(frame: pd.DataFrame) -> pd.DataFrame:
    """Where runs overlap, the one named last counts: its code for a variant, and its result for a case."""
    newest = frame.groupby(["environment", "op", "variant"])["source_hash"].transform("last")
    frame = frame[frame["source_hash"] == newest]
    return frame.drop_duplicates(["environment", "case", "variant"], keep="last").reset_index(drop=True)


def _with_ratios(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.astype(dict.fromkeys(_TIMES, float) | {"peak_bytes": "Int64"})
    baseline_us = frame["time_us"].where(frame["variant"] == BASELINE)
    return frame.assign(
        speedup=baseline_us.groupby([frame["environment"], frame["case"]]).transform("max") / frame["time_us"],
        floor_share=frame["floor_us"] / frame["time_us"],
        samples_us=[json.loads(text) if isinstance(text, str) else [] for text in frame["samples_us"]],
    )


def _with_cases(frame: pd.DataFrame) -> pd.DataFrame:
    """Spreads each case over columns, and puts the rows of one case together."""
    cases = [Case.from_data(json.loads(key)) for key in frame["case"].unique()]
    arguments = list(dict.fromkeys(name for case in cases for name, _ in case.args))
    described = pd.DataFrame(
        [
            case.to_data() | {"case": case.key, "shape": shape_text(case.shape), "rows": case.rows, "n": case.n}
            for case in cases
        ],
        columns=["case", "shape", "dim", *arguments, *_DESCRIPTIVE],
    )
    for name in arguments:
        if described[name].isna().any():  # a run of several ops
            described[name] = described[name].convert_dtypes()
    merged = described.merge(frame, on="case")
    return merged[[*_LEADING, *arguments, *_DESCRIPTIVE, "calls", "status", *_FIGURES, *_TRAILING]]
