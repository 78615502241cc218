"""The fuzzer, called from a user's own test."""

import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from bakeoff.harness.core import REGISTRY, Case, InvalidArgument, Status, Variant
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT, Runner
from bakeoff.harness.fuzz.steering import Steering
from bakeoff.harness.worker import Setup, Worker
from bakeoff.harness.worker.sanitizer import under_sanitizer

# A plugin that brings the variant into the worker. A test module is not always importable by its name.
_CARRIER = """
import importlib, importlib.util, pickle, sys
from bakeoff.harness.core import REGISTRY

with open(__file__.removesuffix(".py") + ".pickle", "rb") as file:
    paths, home, home_file, payload = pickle.load(file)
sys.path[:0] = paths
if home_file:
    try:
        importlib.import_module(home)
    except ModuleNotFoundError:
        spec = importlib.util.spec_from_file_location(home, home_file)
        sys.modules[home] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[home])
ops, variants = pickle.loads(payload)
REGISTRY.ops.update(ops | REGISTRY.ops)
REGISTRY.variants.update({(variant.op, variant.name): variant for variant in variants})
"""


def assert_correct(
    op: str,
    variant: str | Callable[..., Any],
    *,
    supports: Callable[[Case], bool] | None = None,
    set: Mapping[str, Any] | None = None,
    spec: str | Path | None = None,
    device: str | None = None,
    cases: int = 500,
    budget: float = 60,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    large: bool = False,
    sanitize: str | None = None,
) -> None:
    """Fuzz one variant in a worker, and raise an AssertionError that lists each fault with its smallest case.

    `variant` is a registered name or a function, registered or not; `supports` goes with one that is not.
    `set` pins keys, as in {"d": 4096, "layout.weight": "stepped"}, and `spec` gives the sizes to draw from.
    It stops after `cases` cases or `budget` seconds.
    """
    __tracebackhide__ = True
    carried = _variants(op, variant, supports)
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(device, (_write_carrier(Path(folder), op, carried),))
        with Worker(under_sanitizer(setup, sanitize) if sanitize else setup) as worker:
            catalogue = worker.catalogue()
            signature = catalogue.signature(op)
            names = [v.name for v in catalogue.select([op], [v.name for v in carried] or [str(variant)])]
            runner = Runner(worker, timeout=timeout, sanitize=sanitize)
            steering = Steering.read(signature, catalogue.ops, set or {}, str(spec) if spec else None, seed)
            hunt = Hunt(runner, signature, names, None, lambda line: None, steering=steering)
            hunt.run(budget=budget, most_trials=cases, seed=seed, large=large)
    if hunt.found:
        raise AssertionError("\n".join(hunt.report()))
    if not all(runner.tally[name][Status.OK] for name in names):
        raise AssertionError("\n".join(["no case passed", *hunt.report()]))


def _variants(op: str, wanted: str | Callable[..., Any], supports: Callable[[Case], bool] | None) -> list[Variant]:
    """What the worker must be sent. A name that this process does not know is left for the worker to find."""
    registered = [v for v in REGISTRY.variants_of(op) if v.function is wanted or wanted in (v.name, v.family)]
    if isinstance(wanted, str) or registered:
        if supports is not None:
            raise InvalidArgument("a registered variant has its own `supports`; give it there")
        return registered
    name = getattr(wanted, "__name__", "variant")
    return [Variant(op, name, wanted, {}, supports or (lambda case: True), None, lambda: None, (), ())]


def _write_carrier(folder: Path, op: str, variants: list[Variant]) -> str:
    home = getattr(variants[0].function, "__module__", "__main__") if variants else "__main__"
    home_file = None if home == "__main__" else getattr(sys.modules.get(home), "__file__", None)
    ops = {op: REGISTRY.ops[op]} if op in REGISTRY.ops else {}
    try:
        payload = cloudpickle.dumps((ops, variants))
    except Exception as error:
        raise InvalidArgument(f"the variant cannot be sent to a worker ({error}); define it at top level") from None
    (folder / "carrier.pickle").write_bytes(cloudpickle.dumps((sys.path, home, home_file, payload)))
    (folder / "carrier.py").write_text(_CARRIER)
    return str(folder / "carrier.py")
