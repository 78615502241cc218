"""Which of an op's sizes a figure's axes show."""

import pandas as pd

from bakeoff.harness.common import unknown
from bakeoff.harness.ops import Case, sizes_of
from bakeoff.harness.runs.frame import case_of

# Stands in where an op has too few sizes of its own. No size can have this name.
ELEMENTS = "input elements"


def placed(frame: pd.DataFrame, x: str | None = None, y: str | None = None) -> tuple[pd.DataFrame, str, str]:
    """The rows with the columns "x" and "y", and the names of the sizes that those hold.

    By default they are n and rows if those vary, or for an op with named sizes the two that take the most values.
    """
    cases = {key: case_of(key) for key in frame["case"].unique()}
    sizes = pd.DataFrame([_whole_numbers(case) for case in cases.values()], index=list(cases))
    for name in (x, y):
        if name is not None and name not in sizes:
            raise unknown("size", name, list(sizes))
    first = next(iter(cases.values()))
    ranked = ["n", "rows"]
    if not first.is_named:  # a size that never varies gives way to an argument that does
        counts = sizes.nunique().drop(ELEMENTS)
        ranked = sorted(dict.fromkeys([*ranked, *counts.index]), key=lambda name: counts[name] == 1)
    else:
        counts, axes = sizes.nunique(), list(sizes_of(first))
        # Of equals, the size that is declared last lies across, as a row's length does.
        names = [*reversed(axes), *(name for name in sizes if name not in (*axes, ELEMENTS) and counts[name] > 1)]
        ranked = sorted(names, key=lambda name: -counts[name])
    rest = iter([*(name for name in ranked if name not in (x, y)), ELEMENTS, ELEMENTS])
    x, y = x or next(rest), y or next(rest)
    return frame.assign(x=frame["case"].map(sizes[x]), y=frame["case"].map(sizes[y])), x, y


def varying_sizes(frame: pd.DataFrame) -> list[str]:
    """The sizes and whole-number arguments that take several values, those with the most first."""
    counts = pd.DataFrame([_whole_numbers(case_of(key)) for key in frame["case"].unique()]).nunique().drop(ELEMENTS)
    return list(counts[counts > 1].sort_values(ascending=False, kind="stable").index)


def _whole_numbers(case: Case) -> dict[str, int]:
    args = {name: value for name, value in case.args if type(value) is int}
    return args | sizes_of(case) | {ELEMENTS: case.elements}
