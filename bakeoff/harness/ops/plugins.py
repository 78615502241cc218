"""Fills the registry from the built-in variants, installed entry points and plugin files."""

import importlib
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import pickled_plugin
from bakeoff.harness.ops.registry import REGISTRY
from bakeoff.harness.ops.variants import BUILT_IN

ENTRY_POINT_GROUP = "bakeoff.plugins"


def load_plugins(files: Iterable[str | Path] = ()) -> None:
    importlib.import_module(BUILT_IN)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _reporting(f"installed plugin {entry.value}"):
            entry.load()
    for file in files:
        _load_file(Path(file))
    REGISTRY.validate()


def _load_file(file: Path) -> None:
    path = file.resolve()
    if not path.is_file():
        raise InvalidArgument(f"{file}: no such plugin file")
    if (pickled := path.with_suffix(pickled_plugin.SUFFIX)).is_file():
        with _reporting(file):
            pickled_plugin.unpack(str(pickled))
        return
    if any(vars(module).get("__file__") == str(path) for module in list(sys.modules.values()) if module):
        return
    # As for a script, the modules beside it can be imported. They come last, to shadow no library.
    sys.path.append(str(path.parent))
    name = path.stem
    while name in sys.modules or not name.isidentifier() or _names_another_module(name, path):
        name = "plugin_" + "".join(letter if letter.isalnum() else "_" for letter in name)
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    if spec is None or path.suffix.lower() != ".py":
        raise InvalidArgument(f"{file}: a plugin must be a .py file")
    module = sys.modules[name] = module_from_spec(spec)
    with _reporting(file, path):
        # Not through the loader: its bytecode cache misses an edit made within the same second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))


def _names_another_module(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin != str(path)


@contextmanager
def _reporting(plugin: object, path: Path | None = None) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
        place = f"{plugin}, line {lines[-1]}" if lines else plugin
        cause = error if isinstance(error, InvalidArgument) else f"{type(error).__name__}: {error}"
        raise InvalidArgument(f"{place}: the plugin failed to load: {cause}") from None
