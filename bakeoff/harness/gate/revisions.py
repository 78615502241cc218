"""A worker's setup for a git revision. The revision is unpacked elsewhere, so the checkout is only read."""

import dataclasses
import os
import subprocess
from pathlib import Path

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.workers import Setup

# git sets these for a hook, and they would override the folder that it is run in.
_PLACING = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_PREFIX", "GIT_INDEX_FILE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)


def repository(setup: Setup) -> Path:
    """The repository of the first plugin, or else of the current folder."""
    folder = Path(setup.plugins[0]).resolve().parent if setup.plugins else Path.cwd()
    return Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()


def in_working_tree(setup: Setup, root: Path) -> Setup:
    return _in_tree(setup, root, root)


def commit_of(root: Path, revision: str) -> str:
    try:
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InvalidArgument:
        raise InvalidArgument(f"{root} has no revision {revision!r}; a shallow clone may need to fetch it") from None


def working_commit(setup: Setup) -> str:
    """What the working tree holds, or "" outside a repository."""
    try:
        root = repository(setup)
        commit, changes = commit_of(root, "HEAD"), _git(root, "--no-optional-locks", "status", "--porcelain")
    except InvalidArgument:
        return ""
    return f"{commit} with uncommitted changes" if changes else commit


def at_commit(setup: Setup, root: Path, commit: str, folder: Path) -> Setup:
    """The setup for a commit, which is unpacked into `folder`. That must be empty, and outlive the workers."""
    # Through an index of its own, unlike `git archive`, which would drop the files marked export-ignore.
    index, tree = {"GIT_INDEX_FILE": str(folder / "index")}, folder / root.name
    tree.mkdir()
    plain = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
    _git(root, *plain, "read-tree", commit, **index)
    _git(root, *plain, "checkout-index", "--all", f"--prefix={tree}/", **index)
    return _in_tree(setup, root, tree)


def _in_tree(setup: Setup, root: Path, tree: Path) -> Setup:
    """The repository's plugins and packages come from `tree`. A plugin that is not yet in it is left out."""

    def moved(path: str) -> Path:
        resolved = Path(path).resolve()
        return tree / resolved.relative_to(root) if resolved.is_relative_to(root) else resolved

    plugins = [moved(plugin) for plugin in setup.plugins if moved(plugin).exists() or not Path(plugin).exists()]
    inherited = [moved(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    variables = {**setup.variables, "PYTHONPATH": os.pathsep.join(map(str, [tree, tree / "src", *inherited]))}
    return dataclasses.replace(setup, plugins=tuple(map(str, plugins)), variables=variables)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    """Run git in the repository that holds `folder`. GIT_DIR is heeded only if there is none."""
    environment = dict(os.environ)
    if any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        environment = {name: value for name, value in environment.items() if name not in _PLACING}
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, env=environment | variables)
    except OSError as error:
        raise InvalidArgument(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        raise InvalidArgument(f"git, in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")
