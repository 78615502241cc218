"""Stops the `--timeout` clock while numba, Triton, torch.compile or torch's extension builder is at work."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from numba.core import event

from bakeoff.harness.core import clock, off_the_clock
from bakeoff.harness.core.numba_cache import follow_imports
from bakeoff.harness.worker import build_locks


def watch_compilers() -> None:
    """Call it before the plugins are loaded. It imports no compiler: each is watched once a plugin imports it."""
    event.register("numba:compiler_lock", _NumbaListener())
    follow_imports("")
    for name, watch in _WATCHERS.items():
        if name in sys.modules:
            watch(sys.modules[name])
    sys.meta_path.insert(0, _Finder())


class _NumbaListener(event.Listener):
    def on_start(self, _: Any) -> None:
        clock.announce(True)

    def on_end(self, _: Any) -> None:
        clock.announce(False)


def _watch_triton(knobs: Any) -> None:
    knobs.runtime.jit_cache_hook = lambda **_: clock.announce(True)
    knobs.runtime.jit_post_compile_hook = lambda **_: clock.announce(False)


def _watch_dynamo(callback: Any) -> None:
    """Not by registering callbacks, which `torch.compiler.reset` would drop."""
    plain = callback.callback_handler.install_callbacks

    @contextmanager
    def compiling(*arguments: Any, **options: Any) -> Iterator[None]:
        with off_the_clock(), plain(*arguments, **options):
            yield

    callback.callback_handler.install_callbacks = compiling


def _watch_extensions(cpp_extension: Any) -> None:
    class Baton(cpp_extension.FileBaton):
        def try_acquire(self) -> bool:
            return build_locks.acquire(self, plain)

    plain = cpp_extension.FileBaton.try_acquire
    cpp_extension.FileBaton = Baton
    for name in ("load", "load_inline"):
        setattr(cpp_extension, name, off_the_clock()(getattr(cpp_extension, name)))


_WATCHERS: dict[str, Callable[[Any], None]] = {
    "triton.knobs": _watch_triton,
    "torch._dynamo.callback": _watch_dynamo,
    "torch.utils.cpp_extension": _watch_extensions,
}
# Importing these takes seconds, and a variant's first call may be what does it.
_SLOW_IMPORTS = ("torch._dynamo", "torch._inductor", "triton")


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _WATCHERS or ".".join(name.split(".")[:2]) in _SLOW_IMPORTS:
            spec = PathFinder.find_spec(name, path, target)
            if spec is not None and type(spec.loader) is SourceFileLoader:
                spec.loader = _Loader(name, spec.loader.path)
                return spec
        return None


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with off_the_clock(), _without_garbage_collection():
            super().exec_module(module)
        if self.name in _WATCHERS:
            _WATCHERS[self.name](module)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Importing makes no garbage, and looking for it takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
