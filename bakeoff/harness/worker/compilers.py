"""Stops the `--timeout` clock while numba or Triton compiles."""

import sys
from typing import Any

from numba.core import event

from bakeoff.harness.core import clock


class _NumbaListener(event.Listener):
    def on_start(self, _: Any) -> None:
        clock.announce(True)

    def on_end(self, _: Any) -> None:
        clock.announce(False)


def watch_compilers() -> None:
    """Call it after the plugins are loaded: Triton is watched only if one of them uses it."""
    event.register("numba:compiler_lock", _NumbaListener())
    if knobs := sys.modules.get("triton.knobs"):
        knobs.runtime.jit_cache_hook = lambda **_: clock.announce(True)
        knobs.runtime.jit_post_compile_hook = lambda **_: clock.announce(False)
