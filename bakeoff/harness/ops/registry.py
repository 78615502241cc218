"""The ops and variants of this process, and the function that adds a variant."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from bakeoff.harness.common import InvalidArgument, located, parse_dtypes, unknown
from bakeoff.harness.common.hashing.project_modules import is_interactive
from bakeoff.harness.ops.case import GRAD, Case, inputs_of, setting_of
from bakeoff.harness.ops.concessions import Concessions
from bakeoff.harness.ops.layouts import overlaps, step_names
from bakeoff.harness.ops.op import Op
from bakeoff.harness.ops.params import Params, settings_of, with_setting
from bakeoff.harness.ops.variants import KnownFault, Variant

# The variant that speed-ups are measured against. It is under test like any other.
BASELINE = "torch"
# The variant that `bakeoff check --compile` adds.
COMPILED = "torch.compile"

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Registry:
    ops: dict[str, Op] = field(default_factory=dict)
    variants: dict[tuple[str, str], Variant] = field(default_factory=dict)
    # Plugins' variants with the names of built-in ones. That is a mistake, unless a plugin goes on to declare their op.
    waiting: dict[tuple[str, str], Variant] = field(default_factory=dict)

    def variants_of(self, op: str) -> list[Variant]:
        return [variant for variant in self.variants.values() if variant.op == op]

    def add_op(self, op: Op) -> None:
        """A plugin's op shadows a built-in op of its name, along with that op's variants, whichever came first."""
        name = op.signature.name
        old = self.ops.get(name)
        if old is not None and old.is_built_in == op.is_built_in:
            functions = old.function or old.oracle, op.function or op.oracle
            if not (all(map(is_interactive, functions)) or is_redefinition(*functions)):
                raise InvalidArgument(f"there already is an op named {name!r}; give this one another name")
        if old is None or not op.is_built_in:
            self.put_op(op)

    def put_op(self, op: Op) -> None:
        name = op.signature.name
        self.ops[name] = op
        for variant in self.variants_of(name):
            if variant.is_built_in and not op.is_built_in:
                del self.variants[name, variant.name]
                if twin := self.waiting.pop((name, variant.name), None):
                    self.variants[name, variant.name] = twin

    def add_variant(self, new: Variant) -> None:
        if new.is_built_in and new.op in self.ops and not self.ops[new.op].is_built_in:
            return
        old = self.variants.get(key := (new.op, new.name))
        if old is not None and old.is_built_in != new.is_built_in:
            self.variants[key], self.waiting[key] = (old, new) if old.is_built_in else (new, old)
        elif old is None or is_redefinition(old.function, new.function):
            self.variants[key] = new
        elif new.only_prints_like(old):
            self.add_variant(replace(new, number=new.number + 1))
        else:
            raise InvalidArgument(f"{new.op} already has a variant named {new.name!r}")

    def require_none_waiting(self) -> None:
        if self.waiting:
            (op, name), _ = self.waiting.popitem()
            raise InvalidArgument(f"{op} already has a variant named {name!r}")

    def takes(self, variant: Variant, case: Case) -> bool:
        if self.not_asked_for(variant, case) or (variant.dtypes is not None and case.dtype not in variant.dtypes):
            return False
        return bool(variant.supports(self.ops[variant.op].signature.with_defaults(case)))

    def not_asked_for(self, variant: Variant, case: Case) -> str:
        """A message if the variant has not asked for a case like this one, and else "".

        That is one with a dtype or an argument on request, or with no memory of its own for what the variant
        overwrites. The baseline gets every case.
        """
        if variant.name == BASELINE:
            return ""
        signature = self.ops[variant.op].signature
        if case.dtype in signature.dtypes_on_request and variant.dtypes is None:
            return f"a variant gets {case.dtype} only if it lists that in `dtypes`"
        for arg in signature.args:
            if arg.on_request and arg.name in dict(case.args) and arg.name not in variant.accepts:
                return f"a variant gets another {arg.name} only if it lists {arg.name} in `accepts`"
        for name in variant.overwrites:
            if _has_overlapping_elements(case, name):
                return f"the variant overwrites {name}, whose elements overlap here"
        return ""

    def validate(self) -> None:
        """Run once all plugins are in, since a variant may be registered before its op."""
        self.require_none_waiting()
        for variant in self.variants.values():
            home = getattr(getattr(inspect.unwrap(variant.function), "__code__", None), "co_filename", "a plugin")
            with located(f"{home}: variant {variant.name!r}"):
                if variant.op not in self.ops:
                    raise unknown("op", variant.op, self.ops)
                on_request = [arg.name for arg in self.ops[variant.op].signature.args if arg.on_request]
                for name in set(variant.accepts) - set(on_request):
                    raise unknown(f"argument on request of {variant.op}", name, on_request)
                for name in set(variant.overwrites) - set(tensors := self.ops[variant.op].signature.tensor_names):
                    raise unknown("input in overwrites:", name, tensors)


def _has_overlapping_elements(case: Case, name: str) -> bool:
    if x := inputs_of(case).get(name):
        return overlaps(x.shape, x.strides)
    return "expanded" in step_names(setting_of(case, "layout", GRAD))


REGISTRY = Registry()


def variant(
    op: str,
    *,
    name: str | None = None,
    supports: Callable[..., bool] = lambda case: True,
    devices: str | Iterable[str] | None = None,
    params: Params = None,
    unavailable: Callable[[], str | None] = lambda: None,
    known_faults: Iterable[KnownFault] = (),
    sources: Iterable[str | PathLike[str]] = (),
    dtypes: object = None,
    precision: object = None,
    overwrites: str | Iterable[str] = (),
    accepts: str | Iterable[str] = (),
    deterministic: bool = True,
) -> Callable[[F], F]:
    """Register the decorated function as an implementation of `op`.

        @bakeoff.variant("sum", params={"block": [64, 256]}, supports=lambda case, block: case.n >= block)
        def mine(x, dim, block): ...

    supports:     whether it takes a case; the others get the status `unsupported`. It gets the params that it names.
    devices:      the device types that it runs on, such as "cuda"; by default all
    params:       keyword arguments; one variant for each combination, or for each dict or triton.Config of a list
    unavailable:  returns why it cannot run on this machine, or None
    known_faults: failures that are on record, and so no finding
    sources:      further files whose change makes its stored times stale
    dtypes:       the dtypes that it takes; by default those of its op, except any that the op has on request
    precision:    "tf32" or a dtype, if it computes at less than a case's precision and is to be judged at that
    overwrites:   the inputs that it may destroy; "grad" is the gradient that arrives at its outputs
    accepts:      the op's arguments on request that it takes, such as "index_dtype" of index_select
    deterministic: False if two calls on one input may give other bits. The drop-ins then pass it over.
    """
    if not isinstance(op, str):
        raise InvalidArgument('bakeoff.variant needs the name of an op, as in @bakeoff.variant("topk")')
    for option, given in {"supports": supports, "unavailable": unavailable}.items():
        if not callable(given):
            raise InvalidArgument(f"{option} must be a function, such as a lambda, not {given!r}")
    device_types = None if devices is None else (devices,) if isinstance(devices, str) else tuple(devices)
    faults, files = tuple(known_faults), tuple(Path(path).resolve() for path in sources)
    taken = None if dtypes is None else parse_dtypes(dtypes)
    asked = Concessions.parse(precision, overwrites)
    accepted = (accepts,) if isinstance(accepts, str) else tuple(accepts)
    for path in files:
        if not path.is_file():
            raise InvalidArgument(f"sources names {path}, which is not a file")

    def register(function: F) -> F:
        family = getattr(function, "__name__", None) if name is None else name
        if not (isinstance(family, str) and family.strip() and family.isprintable()):
            raise InvalidArgument(f"a variant's name must be one line of text, not {family!r}")
        if is_interactive(function):  # a cell that is run again replaces what it had registered
            for earlier in REGISTRY.variants_of(op):
                if earlier.family == family and not earlier.is_built_in:
                    del REGISTRY.variants[op, earlier.name]
        for setting in settings_of(params, function):
            takes = with_setting(supports, setting)
            new = Variant(op, family, function, setting, takes, device_types, unavailable, faults, files)
            new = replace(new, dtypes=taken, accepts=accepted, deterministic=deterministic)
            REGISTRY.add_variant(replace(new, precision=asked.precision, overwrites=asked.overwrites))
        return function

    return register


def is_redefinition(old: Any, new: Any) -> bool:
    """Whether the same `def` ran again, as it does when a module is reloaded."""
    if is_interactive(old) and is_interactive(new) and old is not new:
        return True
    old, new = inspect.unwrap(old), inspect.unwrap(new)
    if not (inspect.isfunction(old) and inspect.isfunction(new)) or old.__code__ is new.__code__:
        return False
    places = {(f.__code__.co_filename, f.__code__.co_firstlineno) for f in (old, new)}
    return len(places) == 1
