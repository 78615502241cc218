"""Puts a stand-in into a function or a module class, wherever the program has imported it to.

A Python function keeps its identity and gets other code. Any other callable is replaced in each module that holds it.
A stand-in is never removed.
"""

import inspect
import itertools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from types import FrameType, FunctionType, ModuleType
from typing import Any

Function = Callable[..., Any]
# From the original to its stand-in.
Wrap = Callable[[Function], Function]

_pending: list[tuple[str, Wrap]] = []
_lock, _numbers = threading.RLock(), itertools.count()


def replace(name: str, wrap: Wrap) -> None:
    """It happens now, or else once the program has imported or defined the target. Nothing is imported for it."""
    with _lock:
        _pending.append((name, wrap))
        _replace_what_is_there()
        if _pending and _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        if name.startswith("__main__.") and (name, wrap) in _pending and sys.gettrace() is None:
            sys.settrace(_watch_the_script)


def not_found() -> set[str]:
    return {name for name, _ in _pending}


def _replace_what_is_there() -> None:
    with _lock:
        for entry in list(_pending):
            if (target := _resolved(entry[0])) is not None and entry in _pending:
                _pending.remove(entry)
                _install(target, entry[1])


def _resolved(name: str) -> Any:
    """It lies in a module, or in a class there."""
    parts = name.split(".")
    for inside in (1, 2):
        with suppress(Exception):  # a lazy module may raise anything
            target = sys.modules[".".join(parts[:-inside])]
            for part in parts[-inside:]:
                target = getattr(target, part)
            return target if callable(target) else None
    return None


def _install(target: Any, wrap: Wrap) -> None:
    if inspect.isclass(target) and isinstance(forward := getattr(target, "forward", None), FunctionType):
        if "forward" not in vars(target):  # the class that it inherits from is not meant
            target.forward = forward = _copy_of(forward)  # type: ignore[attr-defined]
        target = forward
    if isinstance(target, FunctionType):
        _redirect(target, wrap(original := _copy_of(target)))
        target.__wrapped__ = original  # type: ignore[attr-defined]  # for those who ask for its signature or source
        return
    stand_in = update_wrapper(wrap(target), target, updated=())
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and "._" not in str(vars(module).get("__name__")):  # no library's inner parts
            vars(module).update({name: stand_in for name, value in list(vars(module).items()) if value is target})


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(copy).update(vars(function))
    return copy


def _redirect(function: FunctionType, stand_in: Function) -> None:
    """New code must have as many free variables as the old. Only identifiers go into its source."""
    name, free = f"__bakeoff_{next(_numbers)}__", [f"cell{at}" for at in range(len(function.__closure__ or ()))]
    made: dict[str, Any] = {}
    exec(
        f"def outer({', '.join(free)}):\n"
        f"    def replaced(*given, **named): return {name}(*given, **named) if True else [{', '.join(free)}]\n"
        f"    return replaced",
        made,
    )
    function.__globals__[name] = stand_in
    old, new = function.__code__, made["outer"](*free).__code__
    function.__code__ = new.replace(co_name=old.co_name, co_filename=old.co_filename, co_firstlineno=old.co_firstlineno)


class _Finder:
    """Looks again after each import of a module that a target may lie in."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if not any(wanted.startswith(f"{name}.") for wanted, _ in _pending):
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not _Finder)
        spec: Any = next(filter(None, others), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_look(module: ModuleType) -> None:
                spec.loader.exec_module = execute
                execute(module)
                _replace_what_is_there()

            spec.loader.exec_module = execute_and_look
        return spec


def _watch_the_script(frame: FrameType, event: str, _: object) -> Any:
    """A trace function, which looks again before each top-level line of the script, until it has found all there."""
    if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") != "__main__":
        return None
    _replace_what_is_there()
    if not any(name.startswith("__main__.") for name in not_found()):
        sys.settrace(None)
    return _watch_the_script
