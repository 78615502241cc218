"""`gate`."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from bakeoff.harness.api.options import Spec, overrides_of, require_positive, specs_of
from bakeoff.harness.api.session import PathLike, Where, listed, named, pool_of, unregistered
from bakeoff.harness.common import InvalidArgument, speaker
from bakeoff.harness.dispatch.tables import Table, save_table
from bakeoff.harness.gate.render import GATE_OUTPUT, render
from bakeoff.harness.gate.revisions import Preparation
from bakeoff.harness.gate.run import Gate, GateOutcome
from bakeoff.harness.ops import pickled_plugin
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.workers import DEFAULT_TIMEOUT, Setup, Worker

# A variant's name, a function, a table, or "git:REV", "python:PATH", "run:FILE" or "table:FILE".
Side = str | Callable[..., Any] | Table


class Verdict(GateOutcome):
    """`passed`, `failed` and `undecided` say how the gate ended, and `comparisons` has each case."""

    @property
    def passed(self) -> bool:
        return not (self.failed or self.undecided)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return render(self, "table")

    def _repr_markdown_(self) -> str:
        return render(self, "markdown")


def gate(
    spec: Spec,
    *,
    baseline: Side,
    candidate: Side | None = None,
    variants: Any = None,
    threshold: float = 0.05,
    accept: PathLike | None = None,
    host_time: bool = False,
    relative: bool = False,
    build: str | None = None,
    from_working_tree: Any = None,
    budget: float | None = None,
    markdown: PathLike | None = None,
    junit: PathLike | None = None,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    set: Any = None,
    seed: int = 0,
    progress: bool = True,
    command: Callable[[GateOutcome], str] = lambda result: "",
    **where: Unpack[Where],
) -> Verdict:
    """Did a change make any case of a spec slower, or wrong? The result is true if the gate passed.

        assert bakeoff.gate("sum-quick", baseline=old_sum, candidate=new_sum, threshold=0.1)

    The options have the names of the command's flags. `command` words how to repeat it, for the Markdown.
    """
    asked, setup = gate_of(spec, variants, threshold, timer, timeout, set, seed, progress, where)
    asked = with_rules(asked, accept, host_time, budget, relative)
    write = output_writer(markdown, junit)
    with tempfile.TemporaryDirectory() as folder:
        sides, setup = _as_text({"baseline": baseline, "candidate": candidate}, setup, asked.read_cases, Path(folder))
        result = asked.run(sides["baseline"], sides["candidate"], setup, preparation_of(build, from_working_tree))
    result.command = command(result)
    write(result)
    return Verdict(**vars(result))


def gate_of(
    spec: Spec,
    variants: Any,
    threshold: float,
    timer: str | None,
    timeout: float,
    settings: Any,
    seed: int,
    progress: bool,
    where: Where,
) -> tuple[Gate, Setup]:
    """From the options that `gate`, `history` and `bisect` share."""
    pool, (names, loose) = pool_of(where), named(listed(variants))
    require_positive(threshold=threshold, timeout=timeout)
    if pool.is_spread:
        raise InvalidArgument("a gate compares times, and so takes one device and no ray")
    if loose:
        raise InvalidArgument("a function that is not registered can only be a gate's baseline or candidate")
    read = functools.partial(read_specs, specs_of(spec), seed=seed, overrides=overrides_of(settings))
    asked = Gate(read, names, threshold, timer, timeout, None, None, False, seed, speaker(progress))
    return asked, dataclasses.replace(pool.setup, device=next(iter(pool.devices), None))


def with_rules(asked: Gate, accept: PathLike | None, host_time: bool, budget: float | None, relative: bool) -> Gate:
    require_positive(budget=budget)
    accept_file = None if accept is None else Path(accept)
    return dataclasses.replace(asked, accept_file=accept_file, gates_host=host_time, budget=budget, relative=relative)


def preparation_of(build: str | None, from_working_tree: Any) -> Preparation:
    return Preparation(build, tuple(map(Path, listed(from_working_tree))))


def output_writer(markdown: PathLike | None, junit: PathLike | None) -> Callable[[GateOutcome], None]:
    """A file that may not be replaced is refused now."""
    files = {kind: Path(path) for kind, path in {"markdown": markdown, "junit": junit}.items() if path}
    for path in files.values():
        GATE_OUTPUT.require_room(path)

    def write(result: GateOutcome) -> None:
        for kind, path in files.items():
            GATE_OUTPUT.write(path, render(result, kind))

    return write


def _as_text(sides: dict[str, Any], setup: Setup, read: Any, folder: Path) -> tuple[dict[str, Any], Setup]:
    """The sides as the command takes them, and the setup that brings this process's variants to their workers."""
    texts, functions = dict(sides), {}
    for role, side in sides.items():
        if isinstance(side, Table):
            save_table(side, folder / f"{role}.json")
            texts[role] = f"table:{folder / role}.json"
        elif callable(side):
            (texts[role], *_), loose = named(side)
            if loose:
                texts[role], functions[role] = role, side
    ops, variants = pickled_plugin.registered_here()
    # Another revision or environment has its own code, so it must not be sent this process's variants.
    if any(str(text).startswith(("git:", "python:")) for text in texts.values()):
        if functions:
            raise InvalidArgument("a function cannot be compared with git: or python:; put it in a plugin file")
        return texts, setup
    if not (ops or variants or functions):
        return texts, setup
    setup = dataclasses.replace(setup, plugins=(*setup.plugins, pickled_plugin.pack(folder, ops, variants)))
    if functions:
        with Worker(setup) as worker:
            used = {case.op for case in read(worker.catalogue().ops)}
        pickled_plugin.pack(
            folder, ops, [*variants, *(unregistered(op, *one) for op in used for one in functions.items())]
        )
    return texts, setup
