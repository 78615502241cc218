"""The workers of an API call: where they run, what this process sends them, and the one that is kept warm."""

import atexit
import dataclasses
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypedDict

from bakeoff.harness.common import InvalidArgument, unknown
from bakeoff.harness.ops import REGISTRY, Variant, pickled_plugin
from bakeoff.harness.workers import Setup, Worker, worker_for
from bakeoff.harness.workers.cluster.pool import Pool
from bakeoff.harness.workers.process import inheritance

PathLike = str | os.PathLike[str]
# Names, functions, or functions by name. A function need not be registered.
Variants = str | Callable[..., Any] | Iterable[str | Callable[..., Any]] | Mapping[str, Callable[..., Any]]


class Where(TypedDict, total=False):
    """The options that every function here takes."""

    device: Any  # one, or a list for a worker on each
    plugin: PathLike | Iterable[PathLike]
    threads: int | None
    python: PathLike | None
    ray: str | None
    verbose: bool


def listed(given: Any) -> list[Any]:
    """The values of an option that takes one value or several."""
    is_one = isinstance(given, str | os.PathLike) or callable(given) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def pool_of(where: Where) -> Pool:
    for key in where.keys() - Where.__annotations__.keys():
        raise unknown("option", key, Where.__annotations__)
    plugins = tuple(map(os.fspath, listed(where.get("plugin"))))
    threads, python = where.get("threads"), where.get("python")
    if threads is not None and (type(threads) is not int or threads < 1):
        raise InvalidArgument(f"threads must be a whole number from 1 up, not {threads!r}")
    setup = Setup(None, plugins, os.fspath(python) if python else None, threads, bool(where.get("verbose")))
    return Pool(setup, tuple(map(str, listed(where.get("device")))), where.get("ray"))


def op_name(op: Any) -> Any:
    """The name of an op that is given by its name or by its reference function."""
    return next((name for name, one in REGISTRY.ops.items() if one.function and one.function is op), op)


def named(variants: Variants | None) -> tuple[list[str], dict[str, Callable[..., Any]]]:
    """The names to select, and a dict by name of the given functions that are not registered."""
    pairs = variants.items() if isinstance(variants, Mapping) else ((None, one) for one in listed(variants))
    names, functions = [], {}
    for name, one in pairs:
        if isinstance(one, str) and name is None:
            names.append(one)
        elif not callable(one):
            raise InvalidArgument(f"a variant is a name or a function, not {one!r}")
        elif name is None and (families := [v.family for v in REGISTRY.variants.values() if v.function is one]):
            names += dict.fromkeys(families)
        else:
            name = name or getattr(one, "__name__", type(one).__name__).strip("<>")
            if name in functions:
                raise InvalidArgument(f'two variants are named {name!r}; name them, as in {{"mine": f, "other": g}}')
            names.append(name)
            functions[name] = one
    return names, functions


def unregistered(op: str, name: str, function: Callable[..., Any], **fields: Any) -> Variant:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InvalidArgument(f"a variant's name must be one line of text, not {name!r}")
    plain = Variant(op, name, function, {}, lambda case: True, None, lambda: None, (), (), is_registered=False)
    return dataclasses.replace(plain, **fields)


class Session:
    """`workers` know this process's ops and variants. `send` sends them more, for this session only.

    `folder` and `kept` last as long as the workers do.
    """

    def __init__(self, workers: Sequence[Worker], folder: Path, kept: dict[object, Any]) -> None:
        self.workers, self.folder, self.kept = workers, folder, kept

    def send(self, variants: Sequence[Variant], ops: Mapping[str, Any] | None = None) -> None:
        if not (variants or ops):
            return
        if self.workers[0].is_remote:
            raise InvalidArgument("with ray, register each function with @bakeoff.variant")
        own_ops, own_variants = pickled_plugin.registered_here()
        plugin = pickled_plugin.pack(self.folder, {**own_ops, **(ops or {})}, [*own_variants, *variants])
        for worker in self.workers:
            worker.send(plugin)


class _Warm:
    """The worker of the last call, which the next one gets if nothing that it depends on has changed."""

    lock = threading.Lock()
    worker: Worker | None = None
    key: object = None
    files: dict[str, int] = {}  # noqa: RUF012 - replaced, never changed
    stack = ExitStack()
    folder = Path()
    kept: dict[object, Any] = {}  # noqa: RUF012 - belongs to the worker

    @classmethod
    def close(cls) -> None:
        cls.worker = None
        cls.stack.close()

    @classmethod
    def leave_to_the_parent(cls) -> None:
        cls.worker = None
        cls.stack.pop_all()


atexit.register(_Warm.close)
os.register_at_fork(after_in_child=_Warm.leave_to_the_parent)


@contextmanager
def session(pool: Pool, *, sanitize: str | None = None, folder: Path | None = None) -> Iterator[Session]:
    """Start or reuse the workers. With a `folder`, what is sent to them is kept there, since reproducers need it."""
    if pool.is_spread or sanitize or folder or not _Warm.lock.acquire(blocking=False):
        with (
            with_pickled_plugin(pool.setup, folder) as (setup, folder),
            dataclasses.replace(pool, setup=setup).workers(sanitize) as workers,
        ):
            yield Session(workers, folder, {})
        return
    is_sound = False
    try:
        worker = _warm_worker(dataclasses.replace(pool.setup, device=next(iter(pool.devices), None)))
        try:
            yield Session([worker], _Warm.folder, _Warm.kept)
        except InvalidArgument:
            is_sound = True
            raise
        worker.rest()
        is_sound = True
    finally:
        if not is_sound:  # after Ctrl-C, say, the worker may be in the middle of a job
            if _Warm.worker is not None:
                _Warm.worker.close()
            _Warm.close()
        _Warm.lock.release()


@contextmanager
def with_pickled_plugin(setup: Setup, folder: Path | None = None) -> Iterator[tuple[Setup, Path]]:
    """The setup with this process's ops and variants as one more plugin, if it has any."""
    ops, variants = pickled_plugin.registered_here()
    with tempfile.TemporaryDirectory(prefix="bakeoff-") as temporary:
        place = folder or Path(temporary)
        carried = [pickled_plugin.pack(place, ops, variants)] if ops or variants else []
        yield dataclasses.replace(setup, plugins=(*setup.plugins, *carried)), place


def _warm_worker(setup: Setup) -> Worker:
    key, files = (setup, inheritance()), _changes(pickled_plugin.project_files().values())
    if key != _Warm.key or _changes(_Warm.files) != _Warm.files:
        _Warm.close()
    if _Warm.worker is None:
        _Warm.folder = Path(_Warm.stack.enter_context(tempfile.TemporaryDirectory(prefix="bakeoff-")))
        _Warm.worker, _Warm.key, _Warm.kept = _Warm.stack.enter_context(worker_for(setup)), key, {}
    elif setup.plugins:  # they may read any file as they load, and any may have been edited
        _Warm.worker.restart(setup.plugins)
        _Warm.kept = {}
    elif not setup.python:
        _Warm.worker.retire_if_outdated()
    _Warm.files = files
    if setup.is_refereed:  # it judges files, and has no use for what this process has defined
        return _Warm.worker
    _Warm.worker.rest()  # which also finds out if it has died
    ops, variants = pickled_plugin.registered_here()
    if ops or variants or _Warm.worker.setup.plugins != setup.plugins:
        _Warm.worker.send(pickled_plugin.pack(_Warm.folder, ops, variants))
    _Warm.worker.catalogue()
    return _Warm.worker


def _changes(paths: Iterable[str]) -> dict[str, int]:
    return {path: Path(path).stat().st_mtime_ns for path in paths if Path(path).exists()}
