"""Runs a script, and writes its calls of what the drop-ins cover as a spec."""

import inspect
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bakeoff.dropin.attempts import nearer_end
from bakeoff.dropin.choice import tables_in_front
from bakeoff.dropin.routing import ATTEMPTS
from bakeoff.harness.core import REGISTRY, Case, InvalidArgument
from bakeoff.harness.core.files import require_replaceable, write_whole
from bakeoff.harness.core.layouts import layout_of
from bakeoff.harness.core.plugins import load_plugins
from bakeoff.harness.rules.facts import ALIGNMENT
from bakeoff.harness.specs.reader import MAX_CASES

_MARK = "# Written by `bakeoff record`"
_SEED = "seed = 0\n"  # left to --seed
_SIGNATURES = {func: inspect.signature(attempt) for func, attempt in ATTEMPTS.items()}
# These select or sort too, and have no drop-in.
_UNCOVERED = {
    "median",
    "nanmedian",
    "quantile",
    "nanquantile",
    "mode",
    "unique",
    "embedding",
    "gather",
    "take_along_dim",
}


class Recorder(TorchFunctionMode):
    """`skipped` counts, by op, the calls that a drop-in would hand to torch whatever the table.

    `uncovered` counts the calls that select or sort, and have no drop-in.
    """

    def __init__(self) -> None:
        super().__init__()
        self.skipped: Counter[str] = Counter()
        self.uncovered: Counter[str] = Counter()
        self._calls: Counter[tuple[Any, ...]] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if torch.compiler.is_compiling():
            return result
        if func in ATTEMPTS:
            try:
                self._calls[_described(func, args, kwargs or {})] += 1
            except (TypeError, ValueError, RuntimeError):
                self.skipped[func.__name__] += 1
        elif getattr(func, "__name__", "") in _UNCOVERED:
            self.uncovered[func.__name__] += 1
        return result

    def cases(self) -> list[Case]:
        """The most frequent first."""
        load_plugins()
        calls: Counter[Case] = Counter()
        for (op, shape, strides, offset, dtype, keys), count in self._calls.items():
            signature = REGISTRY.ops[op].signature
            given = {key: dict(keys)[parameter] for parameter, key in signature.call}
            try:
                layout = layout_of(shape, strides, offset)
                calls[signature.case(given | {"shape": list(shape), "dtype": dtype, "layout": layout})] += count
            except InvalidArgument:
                self.skipped[op] += count
        return [case.replace(calls=count) for case, count in calls.most_common(MAX_CASES)]


def _described(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The call as one of a built-in op."""
    bound = _SIGNATURES[func].bind(*args, **{name: value for name, value in kwargs.items() if value is not None})
    bound.apply_defaults()
    keys: dict[str, Any] = {"dim": 0, "descending": False, **bound.arguments}  # msort has neither
    x, axis = keys.pop("input"), keys.pop("axis", None)
    dim = keys["dim"] if axis is None else axis
    (keys["dim"],) = dim if isinstance(dim, tuple | list) else [dim]
    if keys.pop("dtype", None) is not None or not x.numel():
        raise ValueError
    keys = {
        name: value.numel() if name == "index" else int(value) if isinstance(value, Tensor) else value
        for name, value in keys.items()
    }
    if func.__name__ == "kthvalue":
        if (nearer := nearer_end(x, keys["k"], keys["dim"])) is None:
            raise ValueError
        keys |= {"k": nearer[0], "largest": nearer[1], "sorted": True}
    op = {"argsort": "sort", "msort": "sort", "kthvalue": "topk"}.get(func.__name__, func.__name__)
    return op, x.shape, x.stride(), x.data_ptr() % ALIGNMENT // x.itemsize, x.dtype, tuple(keys.items())


def record(script: Path, arguments: Sequence[str], out: Path) -> tuple[list[Case], Recorder, bool]:
    """Returns the cases, what recorded them, and whether the script ended well. The spec is written even if not."""
    if not script.exists():
        raise InvalidArgument(f"{script}: no such script; give the Python file itself, without `python`")
    if out.suffix.lower() in (".csv", ".tsv"):
        raise InvalidArgument(f"{out}: a recorded spec is TOML; give --out a name that ends in .toml")
    require_replaceable(out, "a recorded spec", lambda head: head.startswith(_MARK.encode()))
    out, recorder, ended_well = out.absolute(), Recorder(), False  # the script may change folder
    sys.argv[:] = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        # With no table, a script's own calls of the drop-ins reach torch, and are seen too.
        with tables_in_front([], alone=True), recorder:
            runpy.run_path(str(script), run_name="__main__")
        ended_well = True
    except SystemExit as exit:
        ended_well = not exit.code
        if isinstance(exit.code, str):
            print(exit.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        if cases := recorder.cases():
            sections = (f"{case.to_toml().replace(_SEED, '')}calls = {case.calls}\n" for case in cases)
            write_whole(out, "\n".join([_MARK, *sections]))
    return cases, recorder, ended_well
