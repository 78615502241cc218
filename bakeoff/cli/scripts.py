"""Runs a user's script or module in this process, as `python` would."""

import importlib.util
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from bakeoff.cli.options import EXIT_INTERRUPTED
from bakeoff.harness.core import InvalidArgument


def prepare(target: str, is_module: bool, arguments: Sequence[str]) -> Callable[[], int]:
    """Returns a function that runs the script and returns its exit code."""
    path = Path(target).resolve()
    folder = Path.cwd() if is_module else path.parent
    if not is_module and not path.exists():
        raise InvalidArgument(f"{target}: no such script; give the Python file itself, without `python`")
    sys.path.insert(0, str(folder))
    if is_module and not importlib.util.find_spec(target.partition(".")[0]):
        raise InvalidArgument(f"there is no module named {target}")

    def run() -> int:
        sys.argv[:] = [target, *arguments]
        try:
            if is_module:
                runpy.run_module(target, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(str(path), run_name="__main__")
        except SystemExit as exit:
            if exit.code is None or isinstance(exit.code, int):
                return exit.code or 0
            print(exit.code, file=sys.stderr)
            return 1
        except (Exception, KeyboardInterrupt) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        return 0

    return run


def once_torch_is_imported(action: Callable[[], None]) -> None:
    """Call back once the script has imported torch.

    Importing torch any sooner would ignore variables that the script sets first, such as OMP_NUM_THREADS.
    """
    if "torch" in sys.modules:
        action()
        return

    class Finder:
        @staticmethod
        def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
            if name != "torch":
                return None
            others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not Finder)
            spec = next(filter(None, others), None)
            if spec is not None and spec.loader is not None:
                execute = spec.loader.exec_module

                def execute_and_act(module: ModuleType) -> None:
                    execute(module)
                    sys.meta_path.remove(Finder)
                    action()

                spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
            return spec

    sys.meta_path.insert(0, Finder)
