"""Fills in page.html.j2: the summaries first, then each op's figures, cliffs, failures, cases and environment."""

import base64
import io
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness import plot
from bakeoff.harness.core import BASELINE
from bakeoff.harness.core.files import require_replaceable, write_whole
from bakeoff.harness.core.status import FAULTS
from bakeoff.harness.runs.frame import case_of, is_named
from bakeoff.harness.show.render import Section, case_table, sections, summary_table
from bakeoff.harness.show.tables import Table
from bakeoff.harness.tables.table import Table as DispatchTable
from bakeoff.harness.tables.tree import MODES

_CLIFF = 2
# A browser takes seconds to lay out and sort a longer table.
_MOST_ROWS = 10_000
_TITLE = b"<title>bakeoff report</title>"


def write_report(frame: pd.DataFrame, out: Path, table: DispatchTable | None = None) -> None:
    """Replaces an earlier report, but no other file."""
    require_replaceable(out, "a report", lambda head: _TITLE in head)
    page = jinja2.Template(
        Path(__file__).with_name("page.html.j2").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    parts = [_part(section, frame.attrs, table) for section in sections(frame)]
    write_whole(out, page.render(parts=parts, cliff=_CLIFF))


def _part(section: Section, attrs: dict[str, Any], table: DispatchTable | None) -> dict[str, Any]:
    rows, plotted = section.rows, section.rows.copy(deep=False)
    plotted.attrs = {key: attrs[key] for key in ("variants", "environments")}
    covered = table and any(table.find(section.op, mode, section.environment["device"]) for mode in MODES)
    figures = {"winner map": plot.winner_map(plotted, table if covered else None)}
    figures |= {"regret": plot.regret(plotted, table)} if table and covered else {}
    drawn: list[Callable[..., Figure]] = [plot.speedup_map, plot.speedups, plot.time_against_n, plot.peak_memory]
    if is_named(rows):
        drawn[2:2] = [*([plot.error_against_speedup] if rows["error_ulps"].notna().any() else []), plot.throughput]
    figures |= {draw.__name__.replace("_", " "): draw(plotted) for draw in drawn}
    cliffs = rows[(rows["speedup"] <= 1 / _CLIFF) & (rows["variant"] != BASELINE)]
    settings = [[key, str(value)] for key, value in section.environment.items() if value is not None]
    return {
        "title": section.title,
        "conditions": section.conditions,
        "summary": summary_table(rows),
        "notices": section.notices,
        "figures": {name: _png(figure) for name, figure in figures.items()},
        "cliffs": case_table(cliffs[:_MOST_ROWS], label_each=True),
        "cliff_count": len(cliffs),
        "failures": list(_failures(section)),
        "cases": case_table(rows[:_MOST_ROWS], label_each=True),
        "case_count": len(rows),
        "environment": Table(["setting", "value"], settings, left={0, 1}),
    }


def _failures(section: Section) -> Iterator[dict[str, Any]]:
    """One for each variant and status, with its smallest case."""
    failed = section.rows[section.rows["status"].isin(FAULTS)]
    for _, own in failed.groupby(["variant", "status", "known_fault"]):
        smallest = own.loc[own["case"].map(lambda key: case_of(key).elements).idxmin()]
        command = ["bakeoff", "sweep", "case.toml", "--out", "case.db", f"--variant={smallest['variant']}"]
        command += ["--device", section.environment["device"], "--timer", section.environment["timer"]]
        spec = case_of(smallest["case"]).to_toml()
        yield smallest.to_dict() | {"count": len(own), "command": shlex.join(command), "spec": spec}


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()
