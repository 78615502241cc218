"""Judges each call that a variant answers in a running program, and says where the first wrong one was."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from torch import nn

from bakeoff.dropin.programs.binding import Bound
from bakeoff.dropin.programs.live import LiveCall, stored, with_files
from bakeoff.dropin.programs.swapping import THREAD
from bakeoff.harness.common import Failure, InvalidArgument
from bakeoff.harness.common.hashing.project_modules import is_library
from bakeoff.harness.fuzz.findings import write_reproducer
from bakeoff.harness.ops import Op, Trial, Variant
from bakeoff.harness.workers import Setup


class Verifier:
    """`folder` gets a reproducer for each variant that is wrong, and `say` is told at once."""

    def __init__(self, folder: Path, plugins: Sequence[str], say: Callable[[str], None]) -> None:
        self._folder, self._plugins, self._say = folder, tuple(plugins), say
        self.wrong: Counter[str] = Counter()
        self._judged, self._doubts = 0, Counter[str]()

    def __call__(self, op: Op, variant: Variant | None, bound: Bound, original: Callable[[], Any]) -> Any:
        if variant is None or bound is None:
            return original()
        call = LiveCall(op, *bound)
        THREAD.is_inside = True
        try:
            result = variant.call(*bound[0], **bound[1])
        finally:
            THREAD.is_inside = False
        failure = call.failure_of(result, variant) if call.inputs else None
        self._judged += call.inputs is not None
        self._doubts.update([] if call.inputs else [call.doubt])
        if failure:
            self.wrong[name := f"{op.signature.name} {variant.name}"] += 1
            if self.wrong[name] == 1:
                self._report(call, variant, failure)
        return result

    def summary(self) -> list[str]:
        wrong = "".join(f"; {count:,} of {name} were wrong" for name, count in self.wrong.items())
        doubts = [f"{count:,} calls were not verified: {why}" for why, count in self._doubts.most_common(3)]
        return [f"verified {self._judged:,} calls{wrong or '; none was wrong' * bool(self._judged)}", *doubts]

    def _report(self, call: LiveCall, variant: Variant, failure: Failure) -> None:
        assert call.inputs is not None
        op, which = call.op.signature, "the first wrong call" if self.wrong.total() == 1 else "a later wrong call"
        self._say(f"{which} is {op.name} by {variant.name}, {_place()}: {failure.message}")
        try:
            inputs = dict(zip(call.inputs.tensors, call.inputs.originals(), strict=False))
            case = with_files(op, call.keys, {name: stored(x, self._folder) for name, x in inputs.items()})
            setup = Setup(call.inputs.device.type, self._plugins)
            self._say(f"reproducer: {write_reproducer(self._folder, variant.name, failure, [Trial(case)], setup)}")
        except (InvalidArgument, OSError) as error:
            self._say(f"its reproducer cannot be written: {error}")


def _place() -> str:
    """The layer that is running, by its name in the outermost module, and the program's own line."""
    modules, line = list[nn.Module](), ""
    frame: FrameType | None = sys._getframe()
    while frame:
        if isinstance(module := frame.f_locals.get("self"), nn.Module):
            modules.append(module)
        home = sys.modules.get(frame.f_globals.get("__name__", ""))
        is_own = home and not home.__name__.startswith("bakeoff") and not is_library(home)
        if is_own and not line and frame.f_code.co_qualname != "outer.<locals>.replaced":
            line = f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
        frame = frame.f_back
    names = (name for outer in reversed(modules) for name, one in outer.named_modules() if one is modules[0])
    layer = f"in {next(names, '') or type(modules[0]).__name__}" if modules else "outside any module"
    return f"{layer} ({line})" if line else layer
