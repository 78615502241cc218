"""Plugins, with the source files around them, as bytes that a node can unpack."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops.pickled_plugin import SUFFIX

SUFFIXES = (".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".inc", ".ptx", ".so", ".json", ".toml", SUFFIX)
_MOST_FILES, _MOST_BYTES = 20_000, 2**27


@dataclass(frozen=True)
class PluginArchive:
    """Paths are relative, and each plugin's folder keeps its shape."""

    plugins: tuple[str, ...]
    files: dict[str, bytes]

    @classmethod
    def of(cls, plugins: Sequence[str]) -> "PluginArchive":
        paths = [Path(plugin).resolve() for plugin in plugins]
        for plugin, path in zip(plugins, paths, strict=True):
            if not path.is_file():
                raise InvalidArgument(f"{plugin}: no such plugin file")
        sources = {source for folder in {path.parent for path in paths} for source in _sources(folder)}
        try:
            files = {str(source.relative_to("/")): source.read_bytes() for source in {*sources, *paths}}
        except OSError as error:
            raise InvalidArgument(f"{error.filename}: cannot be sent to the cluster: {error.strerror}") from None
        return cls(tuple(str(path.relative_to("/")) for path in paths), files)

    def unpack(self, folder: Path) -> tuple[str, ...]:
        """Returns where the plugins now are."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return tuple(str(folder / plugin) for plugin in self.plugins)


def _sources(root: Path) -> Iterator[Path]:
    """The source files in and below a folder, without hidden folders and virtual environments."""
    seen = size = 0
    for folder, below, names in os.walk(root):
        below[:] = [name for name in below if name[0] != "." and not Path(folder, name, "pyvenv.cfg").exists()]
        sources = [path for name in names if name.lower().endswith(SUFFIXES) and (path := Path(folder, name)).is_file()]
        seen, size = seen + len(names), size + sum(path.stat().st_size for path in sources)
        if seen > _MOST_FILES or size > _MOST_BYTES:
            raise InvalidArgument(
                f"{root} is too large to send with its plugin: the limits are {_MOST_FILES:,} files, and "
                f"{_MOST_BYTES >> 20} MB of sources; move the plugin to a folder of its own"
            )
        yield from sources
