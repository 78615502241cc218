"""What `run --compare` and `profile` say of a whole program."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bakeoff.cli.scripts import Script
from bakeoff.harness.common import InvalidArgument, Style
from bakeoff.harness.common.text import TextTable, terminal_width

_MOST_ROWS, _LEAST_SHARE = 12, 0.005


def compared(script: Script, tables: Sequence[Path], rounds: int, say: Callable[[str], None]) -> list[str]:
    """A first round fills the caches, and is not counted. The two sides take turns at going first."""
    from scipy.stats import t

    seconds: dict[bool, list[float]] = {False: [], True: []}
    printed: dict[bool, set[bytes]] = {False: set(), True: set()}
    for number in range(1 + rounds):
        for is_routed in (bool(number % 2), not number % 2):
            taken, done = script.timed(tables=tables) if is_routed else script.timed()
            said = done.stderr.decode(errors="replace").splitlines()
            if done.returncode:
                side = "routed" if is_routed else "plain"
                raise InvalidArgument(f"the {side} program exited with {done.returncode}: {''.join(said[-1:])}")
            seconds[is_routed] += [taken] * bool(number)
            printed[is_routed].add(done.stdout)
            if is_routed:
                routed = [line for line in said if line.startswith("bakeoff: ")]
        if number:
            say(f"round {number} of {rounds}: {seconds[False][-1]:.2f} s plain, {seconds[True][-1]:.2f} s routed")
    logs = [math.log(plain / own) for plain, own in zip(*seconds.values(), strict=True)]
    reach = t.ppf(0.975, rounds - 1) * statistics.stdev(logs) / math.sqrt(rounds)
    low, ratio, high = (math.exp(statistics.mean(logs) + way * reach) for way in (-1, 0, 1))
    plain, own = map(statistics.median, seconds.values())
    if len(printed[False]) > 1:
        output = "What the plain program prints differs from run to run."
    else:
        output = f"The routed program prints {'the same' if printed[True] == printed[False] else 'something else'}."
    verdict = "faster" if low > 1 else "slower" if high < 1 else "no difference shows"
    figures = f"{ratio:.3f}x (95% interval {low:.3f} to {high:.3f}): {verdict}"
    return [*routed, f"From start to exit, {plain:.2f} s plain and {own:.2f} s routed, {figures}.", output]


def profile_lines(profile: Mapping[str, Any]) -> Iterator[str]:
    style, total = Style(width=terminal_width()), profile["seconds"]
    yield style.paragraph(
        f"{total:.3g} s in torch's operators, of {profile['elapsed_seconds']:.3g} s under the profiler. "
        "`gain` is how much faster they would be together, were that row at its floor."
    )
    for what, title in (("modules", "module class"), ("operators", "operator")):
        rows = [row for row in profile[what] if row["seconds"] >= _LEAST_SHARE * total][:_MOST_ROWS]
        cells = [
            [
                row["name"].rpartition(".")[2],
                f"{row['calls']:,}",
                f"{row['seconds'] / total:.1%}",
                f"{row['seconds'] / row['floor_seconds']:.1f}x" if row["floor_seconds"] else "",
                f"{row['gain']:.2f}x" if row["gain"] else "",
                row["shapes"][0] + f", and {len(row['shapes']) - 1:,} more" * (len(row["shapes"]) > 1),
            ]
            for row in rows
        ]
        if cells:
            header = [title, "calls", "time", "over floor", "gain", "slowest shapes"]
            yield from ("", style.table(TextTable(header, cells, {0, 5})))
        homes = defaultdict(list)
        for home, _, name in (row["name"].rpartition(".") for row in rows):
            homes[home].append(name)
        yield from (style.paragraph(f"In {home}: {', '.join(names)}") for home, names in homes.items() if home)
