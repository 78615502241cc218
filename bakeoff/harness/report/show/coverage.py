"""What a run's checks did not cover."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from bakeoff.harness.common import Status
from bakeoff.harness.ops import Signature, case_of
from bakeoff.harness.ops.rules.coverage import UNKNOWN, Coverage, gaps_line, untried


def coverage_lines(op: str, rows: pd.DataFrame, attrs: Mapping[str, Any]) -> Iterator[str]:
    """Each trait on which a variant failed an untimed call, and then one line on what went untried or unjudged."""
    if op not in attrs.get("ops", ()):
        return
    signature = Signature.from_data(attrs["ops"][op])
    records = attrs["coverage"].records_of(rows)
    for name, own in records.items():
        for record in {record.trait: record for record in Coverage(signature, own).failures}.values():
            how = "a fuzz" if record.trait == UNKNOWN else "a probe"
            yield f"{name} failed {how} on {case_of(record.case)}: {record.status}: {record.message}"
    checked = map(case_of, rows.loc[rows["status"] == Status.OK, "case"].unique())
    together = Coverage(signature, [record for own in records.values() for record in own], checked)
    unjudged = rows.loc[(rows["unjudged"] > 0) | (rows["status"] == Status.INCONCLUSIVE), "case"].nunique()
    yield gaps_line([*untried(signature, together), "other data"], unjudged)
