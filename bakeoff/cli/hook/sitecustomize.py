"""Python imports this as it starts a script for `bakeoff run` or `record`. scripts.py puts its folder on the path.

It leaves the path and the environment as they would have been, and loads nothing of bakeoff until the script imports
torch. Importing torch any sooner would ignore variables that the script sets first, such as OMP_NUM_THREADS. Even a
module of the standard library, if loaded now, would hide the script's own module of that name.
"""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = __file__.rpartition("/")[0]
_REQUEST, _LOADS_PLUGINS = os.environ.pop("BAKEOFF_REQUEST"), os.environ.pop("BAKEOFF_LOADS_PLUGINS")
_PROCESS = os.getpid()
_guests: "list[Any]" = []


def _hide() -> None:
    sys.path.remove(_FOLDER)
    sys.path_importer_cache.pop(_FOLDER, None)
    _, was_set, os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)
    if not was_set:
        del os.environ["PYTHONPATH"]


def _start() -> None:
    sys.meta_path.remove(_Finder)
    sys.path.insert(0, root := _FOLDER.rsplit("/", 3)[0])
    try:
        __import__("bakeoff")  # the very package that the command belongs to
    finally:
        sys.path.remove(root)
    from bakeoff.dropin.guest import Guest

    _guests.append(Guest(_REQUEST))


def _finish() -> None:
    """The first function that was given to `atexit`, and so the last to run, after the script's own threads too."""
    if os.getpid() == _PROCESS:
        for guest in _guests:
            guest.finish()
        if not _guests:
            os.write(2, b"bakeoff: the program made no call that can be routed\n")


class _Finder:
    """Waits for bakeoff too, whose modules could not be loaded while one of them is importing torch."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in ("torch", "bakeoff"):
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not _Finder)
        spec: Any = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_start(module: "Any") -> None:
                spec.loader.exec_module = execute
                execute(module)
                if _Finder in sys.meta_path:
                    _start()

            spec.loader.exec_module = execute_and_start
        return spec


_hide()
atexit.register(_finish)
sys.meta_path.insert(0, _Finder)
try:
    # This one has hidden the environment's own. If there is none, Python takes the error to mean just that.
    del sys.modules[__name__]
    __import__(__name__)
finally:
    if _LOADS_PLUGINS and _Finder in sys.meta_path:
        _start()
