"""Reads specs and expands their sections into cases."""

import random
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bakeoff.harness.core import Case, InvalidArgument, Signature
from bakeoff.harness.core.errors import located, unknown
from bakeoff.harness.core.files import parse_toml, read_text
from bakeoff.harness.core.signature import find_op
from bakeoff.harness.specs import grid, random_cases
from bakeoff.harness.specs.table_file import read_rows

# At about 20 ms a variant, this many cases already take hours.
MAX_CASES = 200_000

_BUILT_IN = Path(__file__).parents[2] / "fuzz_specs"
_SECTIONS = ("case", "grid", "random")

Table = dict[str, Any]
# A section's kind, its place for messages, and its keys.
Section = tuple[str, str, Table]


def built_in_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def read_specs(
    specs: Iterable[str], ops: Mapping[str, Signature], *, seed: int = 0, overrides: Table | None = None
) -> list[Case]:
    """The distinct cases of all `specs`, in order, each with the calls of its repeats. `overrides` sets keys."""
    cases: list[Case] = []
    for spec in specs:
        with located(spec):
            cases += _cases(_sections(spec, ops), ops, seed, overrides or {})
    calls: Counter[Case] = Counter()
    for case in cases:
        calls[case] += case.calls
    return [case if case.calls == count else case.replace(calls=count) for case, count in calls.items()]


def parse_overrides(settings: Iterable[str]) -> Table:
    """From ["sorted=false", "dtype=float16"] to a table. A value is TOML, or else a bare word."""
    overrides = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or key == "op":
            raise InvalidArgument(f"--set {setting}: write a case's KEY=VALUE, as in sorted=false")
        try:
            value = tomllib.loads(f"value = {text.lower()}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        overrides[key] = text if key == "shape" and "x" in text else value  # 0x5 is a shape, not hex
    return overrides


def _sections(spec: str, ops: Mapping[str, Signature]) -> list[Section]:
    path = Path(spec) if Path(spec).is_file() else built_in_specs().get(spec, Path(spec))
    if not path.exists() and not path.suffix:
        raise unknown("spec", spec, built_in_specs())
    text = read_text(path)
    if path.suffix.lower() not in (".csv", ".tsv"):
        return list(_toml_sections(text))
    keys = {key for op in ops.values() for key in op.keys}
    flags = {arg.name for op in ops.values() for arg in op.args if True in arg.choices}
    return [("case", place, row) for place, row in read_rows(text, keys, flags)]


def _cases(sections: list[Section], ops: Mapping[str, Signature], seed: int, overrides: Table) -> list[Case]:
    total = 0
    for kind, place, table in sections:
        with located(place):
            total += {"grid": grid.size, "random": random_cases.size}.get(kind, lambda table: 1)(table)
    if total > MAX_CASES:
        raise InvalidArgument(f"holds {total:,} cases; the limit is {MAX_CASES:,}")

    cases: list[Case] = []
    shapes = random.Random(seed)
    for kind, place, table in sections:
        with located(f"{place}, with --set" if overrides else place):
            op = _signature(table.pop("op", None), ops)
            if kind == "grid":
                written = grid.expand(table, op)
            elif kind == "random":
                written = random_cases.draw(table, op, shapes)
            else:
                written = iter([table])
            cases += (op.case({"seed": seed} | keys | overrides) for keys in written)
    if not cases:
        raise InvalidArgument("holds no case")
    return cases


def _toml_sections(text: str) -> Iterator[Section]:
    """[kind] and [[kind]] are both taken."""
    document = parse_toml(text)
    for key in document:
        if key not in ("op", *_SECTIONS):
            raise unknown("top-level key", key, ("op", *_SECTIONS))
    for kind in _SECTIONS:
        found = document.get(kind, [])
        for number, table in enumerate(found if isinstance(found, list) else [found], start=1):
            if not isinstance(table, dict):
                raise InvalidArgument(f"{kind} must be a section, written [[{kind}]]")
            yield kind, f"{kind} {number}", {"op": document.get("op")} | table


def _signature(name: object, ops: Mapping[str, Signature]) -> Signature:
    if name is None:
        raise InvalidArgument(f"op is missing; give one of {', '.join(sorted(ops))}")
    return find_op(str(name), ops)
