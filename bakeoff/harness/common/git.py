"""Asks git about a repository. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bakeoff.harness.common.errors import InvalidArgument

# git sets these for a hook, and they would override the folder that it is run in.
_PLACING = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_PREFIX", "GIT_INDEX_FILE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)


class Commit(NamedTuple):
    hash: str
    date: str  # the committer's, in ISO 8601
    subject: str

    def __str__(self) -> str:
        return f"{short(self.hash)} ({self.subject})"


class WorkingTree(NamedTuple):
    commit: Commit
    is_dirty: bool


def short(commit: str) -> str:
    return commit[:9]


def outside_any_hook() -> dict[str, str]:
    """The environment, without what ties git to one repository."""
    return {name: value for name, value in os.environ.items() if name not in _PLACING}


def git(folder: Path, *arguments: str, **variables: str) -> str:
    """Run git in the repository that holds `folder`. GIT_DIR is heeded only if there is none."""
    environment = (outside_any_hook() if _lies_in_a_repository(folder) else dict(os.environ)) | variables
    command = ["git", "-C", str(folder), "--no-optional-locks", "--literal-pathspecs", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, env=environment)
    except OSError as error:
        raise InvalidArgument(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        raise InvalidArgument(f"git, in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _lies_in_a_repository(folder: Path) -> bool:
    return any((parent / ".git").exists() for parent in (folder, *folder.parents))


def repository(plugins: Sequence[str]) -> Path:
    """That of the first plugin if it lies in one, and else that of the current folder."""
    folders = [Path(plugin).resolve().parent for plugin in plugins[:1]]
    folder = next((one for one in folders if one.is_dir() and _lies_in_a_repository(one)), Path.cwd())
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def commits(root: Path, *selection: str) -> list[Commit]:
    """What `git rev-list` selects."""
    lines = git(root, "rev-list", "--format=%H%x00%cI%x00%s", *selection, "--").split("\n")
    text = (os.fsencode(line).decode(errors="replace") for line in lines if "\0" in line)
    return [Commit(*line.split("\0", 2)) for line in text]


def commit_of(root: Path, revision: str) -> Commit:
    try:
        found = git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return commits(root, "--max-count=1", found)[0]
    except (InvalidArgument, IndexError):
        raise InvalidArgument(f"{root} has no revision {revision!r}; a shallow clone may need to fetch it") from None


def working_tree(plugins: Sequence[str]) -> WorkingTree | None:
    """None outside a repository. Of the files that git does not track, only a plugin makes it dirty."""
    try:
        root = repository(plugins)
        own = [str(path) for plugin in plugins if (path := Path(plugin).resolve()).is_relative_to(root)]
        changes = git(root, "status", "--porcelain", "--untracked-files=no")
        return WorkingTree(commit_of(root, "HEAD"), bool(changes or (own and git(root, "ls-files", "-o", "--", *own))))
    except InvalidArgument:
        return None
