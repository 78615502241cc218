"""The rows that the Python API returns."""

from typing import Self

import pandas as pd

from bakeoff.harness.common.text import terminal_width
from bakeoff.harness.report.show.render import render


class Results(pd.DataFrame):
    """A DataFrame of `load` that prints as `bakeoff show` does. Any selection from it is a plain DataFrame."""

    _metadata = ["_own_columns"]  # noqa: RUF012 - as pandas has it

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        results = cls(frame)
        results.attrs, results._own_columns = frame.attrs, list(frame)
        return results

    @property
    def _is_whole(self) -> bool:
        """Whether it still has the columns of a run. It may have been changed in place."""
        return not self.empty and list(self) == getattr(self, "_own_columns", None)

    def __repr__(self) -> str:
        return render(self, "table", width=terminal_width()).rstrip() if self._is_whole else super().__repr__()

    def _repr_html_(self) -> str | None:
        return None if self._is_whole else super()._repr_html_()

    def _repr_markdown_(self) -> str | None:
        return render(self, "markdown") if self._is_whole else None
