"""Reads specs and expands their sections into cases."""

import logging
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bakeoff.harness.common import PACKAGE, InvalidArgument, located, parse_toml, read_text, unknown
from bakeoff.harness.ops import Case, Signature
from bakeoff.harness.ops.signature import find_op
from bakeoff.harness.runs.specs import grid, random_cases
from bakeoff.harness.runs.specs.choices import MAX_CASES, choices, is_axes
from bakeoff.harness.runs.specs.csv_spec import read_rows
from bakeoff.harness.runs.specs.overrides import overrides_for

_BUILT_IN = PACKAGE / "fuzz_specs"
_SECTIONS = ("case", "grid", "random")
_LOG = logging.getLogger(__name__)

Keys = dict[str, Any]
# A section's kind, its place for messages, and its keys.
Section = tuple[str, str, Keys]


def built_in_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def read_specs(
    specs: Iterable[str | Mapping[str, Any]],
    ops: Mapping[str, Signature],
    *,
    seed: int = 0,
    overrides: Keys | None = None,
) -> list[Case]:
    """The distinct cases of all `specs`, in order, each with the calls of its repeats. `overrides` sets keys."""
    cases: list[Case] = []
    for number, spec in enumerate(specs, start=1):
        if isinstance(spec, Mapping):
            cases += _cases([_section_of(spec, f"dict {number} of the spec", ops)], Path(), ops, seed, overrides or {})
        else:
            with located(spec):
                path = _find(spec)
                cases += _cases(_sections(path, ops), path.parent, ops, seed, overrides or {})
    calls: Counter[Case] = Counter()
    for case in cases:
        calls[case] += case.calls
    return [case if case.calls == count else case.replace(calls=count) for case, count in calls.items()]


def _find(spec: str) -> Path:
    path = Path(spec) if Path(spec).is_file() else built_in_specs().get(spec, Path(spec))
    if not path.exists() and not path.suffix:
        raise unknown("spec", spec, built_in_specs())
    return path


def _sections(path: Path, ops: Mapping[str, Signature]) -> list[Section]:
    text = read_text(path)
    if path.suffix.lower() not in (".csv", ".tsv"):
        return list(_toml_sections(text))
    rows = read_rows(text, ops, lambda remark: _LOG.warning("%s: %s", path, remark))
    return [("case", place, row) for place, row in rows]


def _section_of(keys: Mapping[str, Any], place: str, ops: Mapping[str, Signature]) -> Section:
    """A dict is a grid if it lists several values of a key, or has a key that only a grid can."""
    table = {key: _plain(value) for key, value in keys.items()}
    with located(place):
        op = _signature(table.get("op"), ops)
    lists = (key for key, value in table.items() if isinstance(value, list) and not is_axes(key, op))
    shapes = (key for key, value in table.items() if is_axes(key, op) and choices(key, value, of_axes=True) != [value])
    is_grid = any(lists) or any(shapes) or (op.dim and op.dim.length in table)
    return "grid" if is_grid else "case", place, table


def _plain(value: Any) -> Any:
    """The value as TOML would give it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, range) and len(value) > MAX_CASES:
        raise InvalidArgument(f"{value} holds more than {MAX_CASES:,} values")
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else str(value) if type(value).__name__ == "dtype" else value


def _cases(
    given: Iterable[Section], folder: Path, ops: Mapping[str, Signature], seed: int, overrides: Keys
) -> list[Case]:
    sections, total = [], 0
    for kind, place, table in given:
        with located(place):
            op = _signature(table.pop("op", None), ops)
            total += _size(kind, table, op)
        sections.append((kind, place, table, op))
    if total > MAX_CASES:
        raise InvalidArgument(f"holds {total:,} cases; the limit is {MAX_CASES:,}")

    cases: list[Case] = []
    shapes = random.Random(seed)
    for kind, place, table, op in sections:
        with located(f"{place}, with --set" if overrides else place):
            own = overrides_for(op, overrides) if overrides else {}
            if kind == "case":
                written = iter([table])
            elif kind == "grid":
                written = grid.expand(table, op, folder, own)
            else:
                written = random_cases.draw(table, op, shapes, folder, own)
            cases += (op.case({"seed": seed} | keys | own, folder) for keys in written)
    if not cases:
        raise InvalidArgument("holds no case")
    return cases


def _size(kind: str, table: Keys, op: Signature) -> int:
    if kind == "random":
        return random_cases.size(table, op)
    return grid.size(table, op) if kind == "grid" else 1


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
