"""How a worker treats numba, Triton, torch.compile and torch's extension builder, whose time is off the clock."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce, wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from numba.core import event

from bakeoff.harness.common import clock, off_the_clock
from bakeoff.harness.common.internals import COMPILE_CONTEXTS, COMPILE_FUNCTIONS, DYNAMO, SLOW_IMPORTS
from bakeoff.harness.workers.child import build_locks, dependencies
from bakeoff.harness.workers.child.numba_cache import follow_imports

_WATCHED = {*COMPILE_FUNCTIONS, *COMPILE_CONTEXTS}


def watch_compilers() -> None:
    """Call it before the plugins are loaded. It imports no compiler: each is watched once a plugin imports it."""
    event.register("numba:compiler_lock", _NumbaListener())
    follow_imports()
    for name in _WATCHED & sys.modules.keys():
        _watch(sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def lift_recompile_limits() -> None:
    """After eight kinds of call torch.compile would run its function eagerly, and that would be checked and timed."""
    if DYNAMO in sys.modules:
        torch.compiler.config.recompile_limit = torch.compiler.config.accumulated_recompile_limit = 2**30


class _NumbaListener(event.Listener):
    def on_start(self, _: Any) -> None:
        clock.announce(True)

    def on_end(self, _: Any) -> None:
        clock.announce(False)


def _watch(module: ModuleType) -> None:
    """Wrap the module's ways of compiling. Their arguments and results pass through unseen.

    The compilers' own hooks would not do. Triton's refuse some constants and miss a compile that fails, and
    `torch.compiler.reset` drops torch's.
    """
    for names, wrap in ((COMPILE_FUNCTIONS, off_the_clock()), (COMPILE_CONTEXTS, _entered_off_the_clock)):
        for name in names.get(module.__name__, ()):
            *path, last = name.split(".")
            with suppress(AttributeError):
                owner = reduce(getattr, path, module)
                setattr(owner, last, wrap(getattr(owner, last)))
    if module.__name__ == "torch.utils.cpp_extension":
        build_locks.outlast_killed_builds(module)
        vars(module)["load"] = _noting_sources(module.load)


def _noting_sources(load: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(load)
    def noting(name: str, sources: Any, *arguments: Any, **options: Any) -> Any:
        files = [sources] if isinstance(sources, str | os.PathLike) else sources
        dependencies.extension_sources.update(Path(file).absolute() for file in files)
        return load(name, sources, *arguments, **options)

    return noting


def _entered_off_the_clock(plain: Callable[..., Any]) -> Callable[..., Any]:
    @contextmanager
    def compiling(*arguments: Any, **options: Any) -> Iterator[Any]:
        with off_the_clock(), plain(*arguments, **options) as value:
            yield value

    return compiling


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _WATCHED or ".".join(name.split(".")[:2]) in SLOW_IMPORTS:
            spec = PathFinder.find_spec(name, path, target)
            if spec is not None and type(spec.loader) is SourceFileLoader:
                spec.loader = _Loader(name, spec.loader.path)
                return spec
        return None


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with off_the_clock(), _without_garbage_collection():
            super().exec_module(module)
        if self.name in _WATCHED:
            _watch(module)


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
