"""Which of an op's sizes a figure's axes show."""

import pandas as pd

from bakeoff.harness.common import unknown
from bakeoff.harness.ops import Case, case_of, sizes_of

# Stands in where an op has too few sizes of its own. No size can have this name.
ELEMENTS = "input elements"


def placed(frame: pd.DataFrame, x: str | None = None, y: str | None = None) -> tuple[pd.DataFrame, str, str]:
    """The rows with the columns "x" and "y", and the names of the sizes that those hold.

    By default they are the two axes that take the most values.
    One that never varies gives way to an argument that does.
    """
    cases = {key: case_of(key) for key in frame["case"].unique()}
    sizes = pd.DataFrame([_whole_numbers(case) for case in cases.values()], index=list(cases))
    for name in (x, y):
        if name is not None and name not in sizes:
            raise unknown("size", name, list(sizes))
    counts, axes = sizes.nunique(), list(sizes_of(next(iter(cases.values()))))
    # Of equals, the size that is declared last lies across, as a row's length does.
    ranked = sorted(axes, key=lambda name: (-counts[name] * (len(axes) > 2), -axes.index(name)))
    others = sorted((name for name in sizes if name not in (*axes, ELEMENTS)), key=lambda name: -counts[name])
    ranked = sorted([*ranked, *(name for name in others if counts[name] > 1)], key=lambda name: counts[name] == 1)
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
