"""Fills in page.html.j2: the findings and what to do first, then each op's figures, cliffs, cases and environment."""

import base64
import io
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness.common import OutputKind, Status, TextTable
from bakeoff.harness.dispatch.fitting.summary import main_lines, picks
from bakeoff.harness.dispatch.tables import MODES, Tree
from bakeoff.harness.dispatch.tables import Table as DispatchTable
from bakeoff.harness.ops import case_of
from bakeoff.harness.report import plot
from bakeoff.harness.report.plot.canvas import MOST_DRAWN
from bakeoff.harness.report.plot.history import trend_figure
from bakeoff.harness.report.plot.params import families
from bakeoff.harness.report.plot.sizes import placed, varying_sizes
from bakeoff.harness.report.show.render import Section, case_table, sections, summary_tables
from bakeoff.harness.report.show.trends import obstacles, trend_sections
from bakeoff.harness.runs.frame import of_a_history, of_sweeps

_CLIFF = 2
# The page lays out a few rows of a table at a time, and searches and sorts them all.
_ROWS_AT_A_TIME, _MOST_ROWS = 200, 100_000
_MOST_FURTHER_SIZES, _MOST_FAMILIES = 3, 4
_REPORT = OutputKind("a report")


def write_report(frame: pd.DataFrame, out: Path, table: DispatchTable | None = None) -> None:
    _REPORT.require_room(out)
    page = jinja2.Template(
        Path(__file__).with_name("page.html.j2").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    page.globals |= {"drawn": MOST_DRAWN, "at_a_time": _ROWS_AT_A_TIME}
    if of_a_history(frame) and table is None:
        histories = [(part, _png(trend_figure(part))) for part in trend_sections(frame)]
        text = page.render(histories=histories, obstacles=obstacles(frame))
    else:
        parts = [_part(section, frame.attrs, table) for section in sections(of_sweeps(frame))]
        text = page.render(parts=parts, cliff=_CLIFF)
    _REPORT.write(out, _REPORT.sealed(text + "\n", "<!--"))


def _part(section: Section, attrs: dict[str, Any], table: DispatchTable | None) -> dict[str, Any]:
    rows, plotted = section.rows, section.rows.copy(deep=False)
    plotted.attrs = {key: attrs[key] for key in ("variants", "environments", "baseline") if key in attrs}
    where = section.environment["device"], section.environment["hardware"]
    trees = [table.find(section.op, mode, *where) for mode in MODES] if table else []
    covered = any(trees)
    figures = {"winner map": plot.winner_map(plotted, table if covered else None)}
    figures |= {"regret": plot.regret(plotted, table)} if table and covered else {}
    figures["speedup map"] = plot.speedup_map(plotted)
    # The maps and the first figure of times take two sizes. Each further one that varies gets its own.
    _, across, up = placed(rows)
    further = [name for name in varying_sizes(rows) if name not in (across, up)][:_MOST_FURTHER_SIZES]
    figures |= {f"winner map over {name}": plot.winner_map(plotted, x=across, y=name) for name in further}
    figures["speedups"] = plot.speedups(plotted)
    figures |= {f"params of {name}": plot.params_map(plotted, name) for name in families(rows)[:_MOST_FAMILIES]}
    if rows["error_ulps"].notna().any():
        figures["error against speedup"] = plot.error_against_speedup(plotted)
    figures["roofline"] = plot.roofline(plotted)
    figures["throughput"] = plot.throughput(plotted)
    figures |= {f"time against {name}": plot.time_against_n(plotted, x=name) for name in (across, *further)}
    figures["peak memory"] = plot.peak_memory(plotted)
    taken = rows[(rows["status"] != Status.UNSUPPORTED) | (rows["message"] != "")]
    cliffs = rows[(rows["speedup"] <= 1 / _CLIFF) & (rows["variant"] != section.baseline)]
    settings = [[key, str(value)] for key, value in section.environment.items() if value is not None]
    return {
        "title": section.title,
        "conditions": section.conditions,
        "finding": section.finding,
        "recommendation": section.recommendation.replace("`", ""),
        "rules": [(tree.title, _gain(tree, section), picks(tree)) for tree in trees if tree],
        "baseline": section.baseline,
        "summaries": list(summary_tables(section)),
        "left_out": rows["variant"].nunique() - MOST_DRAWN,
        "notices": section.notices,
        "figures": {name: _png(figure) for name, figure in figures.items()},
        "cliffs": case_table(section, cliffs[:_MOST_ROWS], label_each=True),
        "cliff_count": len(cliffs),
        "failures": list(_failures(section)),
        "cases": case_table(section, taken[:_MOST_ROWS], label_each=True),
        "case_count": len(taken),
        "environment": TextTable(["setting", "value"], settings, left={0, 1}),
    }


def _gain(tree: Tree, section: Section) -> str:
    return " ".join(line for line in main_lines(tree) if line not in section.notices)


def _failures(section: Section) -> Iterator[dict[str, Any]]:
    for row in section.failures:
        command = ["bakeoff", "sweep", "case.toml", "--out", "case.db", f"--variant={row['variant']}"]
        command += ["--device", section.environment["device"], "--timer", section.environment["timer"]]
        yield row | {"command": shlex.join(command), "spec": case_of(row["case"]).to_toml()}


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()
