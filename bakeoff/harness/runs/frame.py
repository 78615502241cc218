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
_FIGURES = ["time_us", "low_us", "high_us", "speedup", "floor_us", "floor_share", "peak_bytes"]
_TRAILING = ["message", "known_fault", *SETTING, "case", "source_hash", "checksum", "samples_us"]


def load(*runs: str | PathLike[str]) -> pd.DataFrame:
    """The results of one or more runs. docs/runs.md lists the columns.

    `frame.attrs["environments"]` maps each value of the `environment` column to its description, and
    `frame.attrs["variants"]` each op to its variants.
    """
    if not runs:
        raise InvalidArgument("load needs at least one run file")
    numbers: dict[str, int] = {}
    environments, parts = {}, []
    for run in runs:
        with open_run(Path(run)) as connection:
            cursor = connection.execute("SELECT * FROM current_results ORDER BY id")
            part = pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
            stored = connection.execute("SELECT id, description, floor FROM environments").fetchall()
        for _, description, floor in stored:
            number = numbers.setdefault(description, len(numbers) + 1)
            environments[number] = json.loads(description) | json.loads(floor)
        parts.append(part.assign(environment=part["environment"].map({id: numbers[d] for id, d, _ in stored})))

    frame = _latest(pd.concat(parts, ignore_index=True))
    for key in ("hardware", "timer"):
        frame[key] = frame["environment"].map({number: found[key] for number, found in environments.items()})
    frame = _with_cases(_with_ratios(frame))
    frame.attrs = {
        "environments": environments,
        "variants": {op: sorted(set(names)) for op, names in frame.groupby("op")["variant"]},
    }
    return frame


def _latest(frame: pd.DataFrame) -> pd.DataFrame:
    """Where runs overlap, the one named last counts: its code for a variant, and its result for a case."""
    newest = frame.groupby(["environment", "op", "variant"])["source_hash"].transform("last")
    frame = frame[frame["source_hash"] == newest]
    return frame.drop_duplicates(["environment", "case", "variant"], keep="last").reset_index(drop=True)


def _with_ratios(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.astype(dict.fromkeys(["time_us", "low_us", "high_us", "floor_us"], float) | {"peak_bytes": "Int64"})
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
    return merged[[*_LEADING, *arguments, *_DESCRIPTIVE, "status", *_FIGURES, *_TRAILING]]
