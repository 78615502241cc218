"""A worker's setup for a git revision. The revision is unpacked and built elsewhere, so the checkout is only read."""

import dataclasses
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.git import git, repository
from bakeoff.harness.gate.builds import Build
from bakeoff.harness.workers import Setup

# A gate needs two trees at once, and the next gate often has one of them again.
_MOST_KEPT = 3
_SUBMODULE = "160000"


@dataclass(frozen=True)
class Preparation:
    """What is done to every revision after it is unpacked."""

    build: str | None = None  # a shell command
    from_working_tree: tuple[Path, ...] = ()  # files and folders that replace its own

    def __bool__(self) -> bool:
        return bool(self.build or self.from_working_tree)


class Checkouts:
    """The trees of the revisions that were last asked for. They are removed on leaving."""

    def __init__(self, setup: Setup, preparation: Preparation, say: Callable[[str], None]) -> None:
        self.root, self.preparation, self._setup = repository(setup.plugins), preparation, setup
        self._build = Build(preparation.build, setup.python, say) if preparation.build else None
        self._kept: dict[str | None, tuple[tempfile.TemporaryDirectory[str], Setup]] = {}
        for plugin in setup.plugins:
            if not Path(plugin).is_file() and not git(self.root, "rev-list", "-1", "--all", "--", self._inside(plugin)):
                raise InvalidArgument(f"{plugin}: no such plugin file")
        for path in preparation.from_working_tree:
            if not path.exists():
                raise InvalidArgument(f"--from-working-tree {path}: no such file or folder")
            if self.root not in path.resolve().parents:
                raise InvalidArgument(f"--from-working-tree {path}: it must be a part of {self.root}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for folder, _setup in self._kept.values():
            folder.cleanup()

    def working_tree(self) -> Setup:
        """With a build command it is a built copy, since what was built in the checkout may be out of date."""
        return self._prepared(None, False) if self._build else self._in_tree(self.root)

    def at(self, commit: str, *, adds_plugins: bool = False) -> Setup:
        """Raises InvalidArgument if it does not build. A plugin that it lacks is left out, unless `adds_plugins`."""
        return self._prepared(commit, adds_plugins)

    def borrowed_files(self) -> list[Path]:
        """What every commit gets from the working tree."""
        parts = [path.resolve() for path in self.preparation.from_working_tree]
        for plugin in (path for name in self._setup.plugins if self.root in (path := Path(name).resolve()).parents):
            parts += [] if self._first_version(plugin) else [plugin]
        return [file for part in parts for file in _working_files(self.root, part) if file.is_file()]

    def without_folders(self, message: str) -> str:
        """With the paths of the unpacked trees' files as the repository has them."""
        for _, setup in self._kept.values():
            message = message.replace(setup.import_path[0] + os.sep, "")
        return message

    def _prepared(self, commit: str | None, adds_plugins: bool) -> Setup:
        if commit in self._kept:
            self._kept[commit] = self._kept.pop(commit)
            return self._kept[commit][1]
        if len(self._kept) >= _MOST_KEPT:
            self._kept.pop(next(iter(self._kept)))[0].cleanup()
        folder = tempfile.TemporaryDirectory()
        try:
            tree = Path(folder.name).resolve() / self.root.name
            self._fill(tree, commit)
            if commit and adds_plugins:
                self._add_plugins(tree)
        except BaseException:
            folder.cleanup()
            raise
        self._kept[commit] = folder, self._in_tree(tree)
        return self._kept[commit][1]

    def _fill(self, tree: Path, commit: str | None) -> None:
        if commit is None:
            assert self._build
            _copy_working_files(self.root, self.root, tree)
            self._build.run(tree, "the working tree")
            return
        if self._build:
            built = self._build.cached(commit, self.root.name, lambda place: _unpack(self.root, commit, place))
            shutil.copytree(built, tree, symlinks=True)
        else:
            _unpack(self.root, commit, tree)
        for path in self.preparation.from_working_tree:
            _copy_working_files(self.root, path.resolve(), tree)

    def _add_plugins(self, tree: Path) -> None:
        """Each comes in its first committed version, so that the commit which added it is no change."""
        for path in (Path(plugin).resolve() for plugin in self._setup.plugins):
            if path.is_relative_to(self.root) and not (place := tree / path.relative_to(self.root)).exists():
                _clear(tree, place)
                first = self._first_version(path)
                place.write_bytes(
                    os.fsencode(git(self.root, "cat-file", "blob", first)) if first else path.read_bytes()
                )

    def _first_version(self, path: Path) -> str:
        """As git names it, or "" if it was never committed."""
        name = self._inside(path)
        first = git(self.root, "rev-list", "--reverse", "HEAD", "--", name).partition("\n")[0]
        return first and f"{first}:{name}"

    def _inside(self, path: str | Path) -> str:
        resolved = Path(path).resolve()
        if not resolved.is_relative_to(self.root):
            raise InvalidArgument(f"{path}: no such plugin file")
        return resolved.relative_to(self.root).as_posix()

    def _in_tree(self, tree: Path) -> Setup:
        """The repository's plugins and packages come from `tree`."""

        def moved(path: str) -> Path:
            resolved = Path(path).resolve()
            return tree / resolved.relative_to(self.root) if resolved.is_relative_to(self.root) else resolved

        plugins = [moved(plugin) for plugin in self._setup.plugins if moved(plugin).exists()]
        # PYTHONPATH or an editable install may name folders of the repository. An environment may lie in it too.
        named = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path[1:]]
        own = [path for path in named if path and not Path(path).is_relative_to(sys.prefix)]
        folders = [tree, tree / "src", *(moved(path) for path in own if moved(path).is_relative_to(tree))]
        import_path = tuple(dict.fromkeys(map(str, folders)))
        return dataclasses.replace(self._setup, plugins=tuple(map(str, plugins)), import_path=import_path)


def _unpack(root: Path, commit: str, tree: Path) -> None:
    """With those submodules whose commit the checkout has."""
    tree.mkdir(parents=True, exist_ok=True)
    # Through an index of its own, unlike `git archive`, which would drop the files marked export-ignore.
    with tempfile.TemporaryDirectory() as folder:
        index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        plain = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
        git(root, *plain, "read-tree", commit, **index)
        git(root, *plain, "checkout-index", "--all", f"--prefix={tree}/", **index)
    for entry in git(root, "ls-tree", "-r", "-z", commit).split("\0"):
        about, _, name = entry.partition("\t")
        is_cloned = about.startswith(_SUBMODULE) and (root / name / ".git").exists()
        if is_cloned and git(root / name, "rev-list", "--ignore-missing", "-1", own := about.split()[2], "--"):
            _unpack(root / name, own, tree / name)


def _working_files(root: Path, part: Path) -> Iterator[Path]:
    """Of a folder, those that git does not ignore. So what was built there stays behind."""
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", str(part)).split("\0")
    for path in sorted(root / name for name in listed if name) if part.is_dir() else [part]:
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():
            yield from _working_files(path, path)


def _copy_working_files(root: Path, part: Path, tree: Path) -> None:
    for source in _working_files(root, part):
        _clear(tree, place := tree / source.relative_to(root))
        shutil.copy2(source, place, follow_symlinks=False)


def _clear(tree: Path, place: Path) -> None:
    """Make room for a file. A link in the revision must not lead the writing out of its tree."""
    for step in (*reversed(place.parents), place):
        if tree in step.parents and (step.is_symlink() or step.is_file()):
            step.unlink()
    shutil.rmtree(place, ignore_errors=True)
    place.parent.mkdir(parents=True, exist_ok=True)
