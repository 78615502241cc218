"""Fills in page.html.j2: the summaries first, then each op's figures, cliffs, failures, cases and environment."""

import base64
import io
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness import plot
from bakeoff.harness.core import BASELINE, Case, InvalidArgument
from bakeoff.harness.core.status import FAULTS
from bakeoff.harness.show.render import Section, case_table, sections, summary_table
from bakeoff.harness.show.tables import Table

_CLIFF = 2
# A browser takes seconds to lay out and sort a longer table.
_MOST_ROWS = 10_000
_FIGURES = (plot.winner_map, plot.speedup_map, plot.speedups, plot.time_against_n, plot.peak_memory)
_TITLE = b"<title>bakeoff report</title>"


def write_report(frame: pd.DataFrame, out: Path) -> None:
    """Replaces an earlier report, but no other file."""
    template = Path(__file__).with_name("page.html.j2").read_text("utf-8")
    try:
        if out.is_file() and out.stat().st_size:
            with out.open("rb") as existing:
                if _TITLE not in existing.read(1024):
                    raise InvalidArgument(f"{out}: is not a report, and is left as it is; give --out another name")
        parts = [_part(section, frame.attrs) for section in sections(frame)]
        page = jinja2.Template(template, autoescape=True, trim_blocks=True)
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page.render(parts=parts, cliff=_CLIFF, most_rows=_MOST_ROWS), "utf-8")
    except OSError as error:
        raise InvalidArgument(f"{out}: cannot be written: {error.strerror}") from None


def _part(section: Section, attrs: dict[str, Any]) -> dict[str, Any]:
    rows, plotted = section.rows, section.rows.copy(deep=False)
    plotted.attrs = {"variants": attrs["variants"]}
    cliffs = case_table(rows[(rows["speedup"] <= 1 / _CLIFF) & (rows["variant"] != BASELINE)], label_each=True)
    settings = [[key, str(value)] for key, value in section.environment.items() if value is not None]
    return {
        "title": section.title,
        "conditions": section.conditions,
        "summary": summary_table(rows),
        "figures": {draw.__name__.replace("_", " "): _png(draw(plotted)) for draw in _FIGURES},
        "cliffs": cliffs,
        "failures": list(_failures(section)),
        "cases": case_table(rows, label_each=True),
        "environment": Table(["setting", "value"], settings, left={0, 1}),
    }


def _failures(section: Section) -> Iterator[dict[str, Any]]:
    """One for each variant and status, with its smallest case."""
    failed = section.rows[section.rows["status"].isin(FAULTS)]
    for _, own in failed.groupby(["variant", "status", "known_fault"]):
        smallest = own.loc[(own["rows"] * own["n"]).idxmin()]
        command = ["bakeoff", "sweep", "case.toml", "--out", "case.db", f"--variant={smallest['variant']}"]
        command += ["--device", section.environment["device"], "--timer", section.environment["timer"]]
        spec = Case.from_data(json.loads(smallest["case"])).to_toml()
        yield smallest.to_dict() | {"count": len(own), "command": shlex.join(command), "spec": spec}


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()
