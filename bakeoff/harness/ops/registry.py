"""The ops and variants of this process, and the two functions that add to them."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from bakeoff.harness.common import DType, InvalidArgument, located, unknown
from bakeoff.harness.common.dtypes import STANDARD, parse_dtypes
from bakeoff.harness.common.hashing.project_modules import is_interactive
from bakeoff.harness.ops.case import Case
from bakeoff.harness.ops.op import Arguments, Op, Oracle, Output, ReferenceOp
from bakeoff.harness.ops.params import Params, settings_of, with_setting
from bakeoff.harness.ops.signature import Arg, Signature, require_free_name
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.harness.ops.variants import KnownFault, Variant

# The variant that speed-ups are measured against. It is under test like any other.
BASELINE = "torch"
# The variant that `bakeoff check --compile` adds.
COMPILED = "torch.compile"
# Built-in ops that are newer than the first release. If a plugin has an op of the same name, that one counts.
_YIELDING_OPS = ("topk_varlen",)

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Registry:
    ops: dict[str, Op | ReferenceOp] = field(default_factory=dict)
    variants: dict[tuple[str, str], Variant] = field(default_factory=dict)

    def variants_of(self, op: str) -> list[Variant]:
        return [variant for variant in self.variants.values() if variant.op == op]

    def make_room(self, op: str) -> None:
        """Remove a newer built-in op of this name, with its variants, so that a plugin can register its own."""
        home = getattr(getattr(self.ops.get(op), "oracle", None), "__module__", None) or ""
        if op in _YIELDING_OPS and home.startswith("bakeoff.variants."):
            del self.ops[op]
            for variant in self.variants_of(op):
                if variant.is_built_in:
                    del self.variants[op, variant.name]

    def takes(self, variant: Variant, case: Case) -> bool:
        if self.not_asked_for(variant, case) or (variant.dtypes is not None and case.dtype not in variant.dtypes):
            return False
        return bool(variant.supports(self.ops[variant.op].signature.with_defaults(case)))

    def not_asked_for(self, variant: Variant, case: Case) -> str:
        """A message if the case has a dtype or an argument on request that the variant did not ask for, and else "".

        The baseline gets every case.
        """
        if variant.name == BASELINE:
            return ""
        signature = self.ops[variant.op].signature
        if case.dtype in signature.dtypes_on_request and variant.dtypes is None:
            return f"a variant gets {case.dtype} only if it lists that in `dtypes`"
        for arg in signature.args:
            if arg.on_request and arg.name in dict(case.args) and arg.name not in variant.accepts:
                return f"a variant gets another {arg.name} only if it lists {arg.name} in `accepts`"
        return ""

    def validate(self) -> None:
        """Run once all plugins are in, since a variant may be registered before its op."""
        for variant in self.variants.values():
            home = getattr(getattr(inspect.unwrap(variant.function), "__code__", None), "co_filename", "a plugin")
            with located(f"{home}: variant {variant.name!r}"):
                if variant.op not in self.ops:
                    raise unknown("op", variant.op, self.ops)
                on_request = [arg.name for arg in self.ops[variant.op].signature.args if arg.on_request]
                for name in set(variant.accepts) - set(on_request):
                    raise unknown(f"argument on request of {variant.op}", name, on_request)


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
    accepts:      the op's arguments on request that it takes, such as "index_dtype" of index_select
    deterministic: False if two calls on one input may give other bits. The drop-ins then pass it over.
    """
    if not isinstance(op, str):
        raise InvalidArgument('bakeoff.variant needs the name of an op, as in @bakeoff.variant("topk")')
    device_types = None if devices is None else (devices,) if isinstance(devices, str) else tuple(devices)
    faults, files = tuple(known_faults), tuple(Path(path).resolve() for path in sources)
    taken = None if dtypes is None else parse_dtypes(dtypes)
    judged_at = parse_precision(precision)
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
            new = replace(new, dtypes=taken, precision=judged_at, accepts=accepted, deterministic=deterministic)
            old = REGISTRY.variants.get((op, new.name))
            if old is not None and op in _YIELDING_OPS and old.is_built_in != new.is_built_in:
                REGISTRY.variants[op, new.name] = new if old.is_built_in else old
                continue
            while old is not None and not is_redefinition(old.function, function) and new.only_prints_like(old):
                new = replace(new, number=new.number + 1)
                old = REGISTRY.variants.get((op, new.name))
            if old is not None and not is_redefinition(old.function, function):
                raise InvalidArgument(f"{op} already has a variant named {new.name!r}")
            REGISTRY.variants[op, new.name] = new
        return function

    return register


def parse_precision(precision: object) -> str | None:
    if precision is None:
        return None
    if str(precision).lower() == "tf32":
        return "tf32"
    with located('precision must be "tf32" or a floating-point dtype'):
        dtype = DType.parse(precision)
        if not dtype.is_floating_point:
            raise InvalidArgument(f"{dtype} is neither")
    return str(dtype)


def is_redefinition(old: Callable[..., Any], new: Callable[..., Any]) -> bool:
    """Whether the same `def` ran again, as it does when a module is reloaded."""
    if is_interactive(old) and is_interactive(new) and old is not new:
        return True
    old, new = inspect.unwrap(old), inspect.unwrap(new)
    if not (inspect.isfunction(old) and inspect.isfunction(new)) or old.__code__ is new.__code__:
        return False
    places = {(f.__code__.co_filename, f.__code__.co_firstlineno) for f in (old, new)}
    return len(places) == 1


def op(
    name: str,
    *,
    outputs: Callable[[Case], Sequence[Output]],
    oracle: Oracle,
    args: Iterable[Arg] = (),
    call: Sequence[str] | Mapping[str, str] | None = None,
    arguments: Arguments | None = None,
    reads: Callable[[Case], int] = lambda case: case.input_bytes,
    dtypes: Iterable[object] = STANDARD,
    values: Iterable[str] = PATTERNS,
    deterministic: bool = False,
    dtypes_on_request: Iterable[object] = (),
) -> Op:
    """Register an op. Specs, sweeps and the fuzzer then take it like a built-in one.

        bakeoff.op("cumsum", outputs=lambda case: [Output("sums", case.shape, case.dtype.torch)], oracle=my_oracle)

    outputs:       the name, shape and dtype of each tensor that a variant returns for a case
    oracle:        `oracle(case, *arguments)` returns `check(*outputs)`, which raises an AssertionError
    args:          the op's own keys in a case
    call:          a variant's parameters after `x`; by default `dim`, then `args`. To give them other names, map
                   each parameter to a key of the case. A tensor parameter maps to the key that holds its length.
    arguments:     `arguments(case, x, generator)` builds a call; by default it passes the keys of `call`
    reads:         the bytes that must be read, for the floor; by default the whole input
    dtypes:        the dtypes that it takes, the default first
    values:        the value patterns that it takes, the default first
    deterministic: whether every call on one input must return the same bits
    dtypes_on_request: further dtypes, which reach only the baseline and the variants that list them
    """
    REGISTRY.make_room(name)
    if name in REGISTRY.ops and not (is_interactive(oracle) and is_interactive(REGISTRY.ops[name].oracle)):
        raise InvalidArgument(f"there already is an op named {name!r}")
    args = tuple(args)
    keys = ["dim", *(arg.name for arg in args if not arg.on_request)]
    parameters = dict(call) if isinstance(call, Mapping) else {key: key for key in call or keys}
    if "dim" not in parameters.values() or not set(parameters.values()) <= set(keys):
        raise InvalidArgument(f"call must hold dim, and nothing but {', '.join(keys)}")
    usual, on_request = (tuple(map(DType.parse, listed)) for listed in (dtypes, dtypes_on_request))
    signature = Signature(name, args, usual, tuple(values), tuple(parameters.items()), on_request)
    for arg in signature.args:
        require_free_name(arg.name)
    for pattern in signature.patterns:
        if pattern not in PATTERNS:
            raise unknown("value pattern", pattern, PATTERNS)
    arguments = arguments or (lambda case, x, generator: (x, *(getattr(case, key) for key in parameters.values())))
    registered = REGISTRY.ops[name] = Op(signature, arguments, outputs, oracle, reads, deterministic)
    return registered
