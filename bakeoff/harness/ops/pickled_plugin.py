"""Brings what the calling process has registered into a worker, as a pickle beside an empty plugin file."""

import dataclasses
import importlib.util
import inspect
import io
import linecache
import pickle
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from bakeoff.harness.common import InvalidArgument, OutputKind, make_folder
from bakeoff.harness.common.hashing.project_modules import is_library, is_python
from bakeoff.harness.ops import REGISTRY, Variant
from bakeoff.harness.ops.earlier_pickles import Unpickler

SUFFIX = ".carried"
_SCRIPT_MODULE = "__bakeoff_main__"
_PLUGIN = (
    '''"""Registers the ops and variants in the pickle beside it, which a script or a notebook had defined."""\n'''
)

# What the last unpacking replaced in this worker's registry, with None for what was not there.
_replaced: list[tuple[dict[Any, Any], Any, Any]] = []


def registered_here() -> tuple[dict[str, Any], list[Variant]]:
    """The ops and variants of this process, except the built-in ones."""
    REGISTRY.require_none_waiting()
    ops = {name: op for name, op in REGISTRY.ops.items() if not op.is_built_in}
    return ops, [variant for variant in REGISTRY.variants.values() if not variant.is_built_in]


def project_files() -> dict[str, str]:
    """The loaded modules that are the user's own, which a worker imports by name."""
    modules = ((name, module) for name, module in list(sys.modules.items()) if inspect.ismodule(module))
    own = ((name, module) for name, module in modules if "__file__" in vars(module) and is_python(module))
    wanted = ((name, module) for name, module in own if name.partition(".")[0] not in ("__main__", "bakeoff"))
    return {name: str(module.__file__) for name, module in wanted if not _is_library(module)}


_libraries: dict[str, bool] = {}


def _is_library(module: Any) -> bool:
    if module.__file__ not in _libraries:
        _libraries[module.__file__] = is_library(module)
    return _libraries[module.__file__]


def pack(folder: Path, ops: Mapping[str, Any], variants: Iterable[Variant]) -> str:
    """Returns the plugin's path."""
    from bakeoff.harness.common.hashing.pickling import Pickler

    payload = io.BytesIO()
    pickler = Pickler(payload)
    # A copy works out its hash afresh, since a notebook may have changed what the function calls.
    copies = [dataclasses.replace(variant) for variant in variants]
    op_copies = [(f"the op {name}", dataclasses.replace(op)) for name, op in ops.items()]
    for what, value in [*op_copies, *((variant.name, variant) for variant in copies)]:
        try:
            _ = value.source_hash, isinstance(value, Variant) and value.earlier_hashes
            pickler.dump(value)
        except Exception as error:
            raise InvalidArgument(
                f"{what} cannot be sent to a worker ({error}); define it at the top level of a module, and import that"
            ) from None
    pickler.dump(pickler.script_globals)
    count = len(ops) + len(copies) + 1
    head = [str(Path(entry).resolve()) for entry in sys.path], project_files(), pickler.sources, count
    make_folder(folder)
    plugin = folder / "carried.py"
    OutputKind("the plugin of a script's variants", lambda text: text.startswith(_PLUGIN)).write(plugin, _PLUGIN)
    plugin.with_suffix(SUFFIX).write_bytes(pickle.dumps(head) + payload.getvalue())
    return str(plugin)


class _ByFile:
    """Finds the caller's modules that are not on its path, as a test module may not be."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_there = name in self.files and Path(self.files[name]).is_file()
        return importlib.util.spec_from_file_location(name, self.files[name]) if is_there else None


_BY_FILE = _ByFile()


def unpack(path: str) -> None:
    """Register in a worker what was packed. It takes the place of whatever was sent before."""
    while _replaced:
        entries, key, before = _replaced.pop()
        entries.pop(key, None)
        entries.update({} if before is None else {key: before})
    with Path(path).open("rb") as file:
        paths, _BY_FILE.files, sources, count = pickle.load(file)
        sys.path[:0] = [entry for entry in paths if entry not in sys.path]
        sys.meta_path += [_BY_FILE] * (_BY_FILE not in sys.meta_path)
        for name, lines in sources.items():
            linecache.cache[name] = 0, None, lines, name
        unpickler = Unpickler(file)
        values = [unpickler.load() for _ in range(count)]
    registries: list[dict[Any, Any]] = [REGISTRY.ops, REGISTRY.variants]
    earlier = list(map(dict, registries))
    for value in values:
        if isinstance(value, dict):
            _publish(value)
        elif isinstance(value, Variant):
            REGISTRY.variants[value.op, value.name] = value
        else:
            REGISTRY.put_op(value)
    for now, then in zip(registries, earlier, strict=True):
        _replaced.extend((now, key, then.get(key)) for key in now | then if now.get(key) is not then.get(key))


def _publish(script_globals: dict[str, Any]) -> None:
    """torch.compile looks up a function's globals in the module that they name, and `__main__` is another one here."""
    script_globals["__name__"] = _SCRIPT_MODULE
    vars(sys.modules.setdefault(_SCRIPT_MODULE, ModuleType(_SCRIPT_MODULE))).update(script_globals, __file__=None)
