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
    pool, files = (
        pool_of(where),
        {kind: Path(path) for kind, path in {"markdown": markdown, "junit": junit}.items() if path},
    )
    require_positive(threshold=threshold, budget=budget, timeout=timeout)
    if pool.is_spread:
        raise InvalidArgument("a gate compares times, and so takes one device and no ray")
    for path in files.values():
        GATE_OUTPUT.require_room(path)
    read = functools.partial(read_specs, specs_of(spec), seed=seed, overrides=overrides_of(set))
    names, loose = named(listed(variants))
    if loose:
        raise InvalidArgument("give a function that is not registered as the baseline or the candidate")
    accept_file = None if accept is None else Path(accept)
    asked = Gate(
        read, names, threshold, timer, timeout, budget, accept_file, relative, seed, speaker(progress), host_time
    )
    setup = dataclasses.replace(pool.setup, device=next(iter(pool.devices), None))
    with tempfile.TemporaryDirectory() as folder:
        sides, setup = _as_text({"baseline": baseline, "candidate": candidate}, setup, read, Path(folder))
        result = asked.run(sides["baseline"], sides["candidate"], setup)
    result.command = command(result)
    for kind, path in files.items():
        GATE_OUTPUT.write(path, render(result, kind))
    return Verdict(**vars(result))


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
