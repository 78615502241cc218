"""The rows that `show --variant` and `--where` ask for."""

from collections.abc import Collection

import pandas as pd

from bakeoff.harness.common import InvalidArgument, located, unknown
from bakeoff.harness.ops import expression, spellings


def selected(frame: pd.DataFrame, variants: Collection[str] = (), where: str | None = None) -> pd.DataFrame:
    """A family's name stands for all its settings. A row that lacks a column of the condition does not meet it."""
    known = {spelling for name in frame["variant"].unique() for spelling in spellings(name)}
    for name in sorted(set(variants) - known):
        raise unknown("variant", name, known)
    kept = frame[frame["variant"].isin([name for name in frame["variant"].unique() if spellings(name) & set(variants)])]
    kept = kept if variants else frame
    if where is None:
        return kept
    with located("--where"):
        condition = expression(where)
        for name in sorted(condition.names - set(frame)):
            raise unknown("column (put a word in quotes)", name, frame.columns)
        columns = sorted(condition.names)
        rows = kept[columns].astype(object).to_dict("records") if columns else [{}] * len(kept)
        try:
            meets = [
                not any(v is pd.NA or v != v for v in row.values()) and bool(condition.evaluate(row)) for row in rows
            ]
        except (TypeError, ArithmeticError) as error:
            raise InvalidArgument(f"{where!r} cannot be worked out: {error}") from None
    return kept[pd.Series(meets, kept.index, bool)]
