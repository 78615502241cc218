"""`bakeoff.reference` and `bakeoff.op`, which declare an op."""

import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument, located, parse_dtypes, unknown, whole_number
from bakeoff.harness.common.dtypes import STANDARD
from bakeoff.harness.ops.axes import is_variadic, variadic_names
from bakeoff.harness.ops.case import GRAD, Case
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.keys import MAX_ELEMENTS, MAX_RANK, Arg, Count, Size, TensorSpec, plain_word
from bakeoff.harness.ops.op import Builder, Op, Oracle, Output
from bakeoff.harness.ops.registry import BASELINE, REGISTRY, F, variant
from bakeoff.harness.ops.signature import FACTS_OF_A_DIM, Signature, is_free_name
from bakeoff.harness.ops.solver import require_satisfiable
from bakeoff.harness.ops.values import FINITE_PATTERNS, PATTERNS, parse_pattern

_DEFAULT_DTYPES = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
# What a `make` function may ask for, besides sizes, arguments and other inputs.
MAKE_PARAMETERS = ("case", "generator", "shape", "dtype", "device")


@dataclass(frozen=True)
class Input:
    """One tensor of a reference, where its axes alone do not describe it.

        inputs = {"table": "vocabulary d", "ids": Input("tokens", below="vocabulary")}

    axes:    names, numbers and expressions without spaces, as in "rows 2*d"; "" for a scalar.
             "*batch" stands for any number of axes.
    dtype:   its own dtype, or a list of them; by default the case's, and int64 for an index
    values:  the value pattern or patterns that it may hold, such as "uniform+0.5"; the default first
    below:   the size that an index tensor points into
    padding: a further value of such a tensor, which stands for no element, such as -1
    inplace: whether the call writes to it
    make:    builds it. Its parameters are filled by name: sizes, arguments, other inputs, `case`, `generator`,
             `shape`, `dtype` and `device`.
    """

    axes: str
    _: KW_ONLY
    dtype: object = None
    values: str | Sequence[str] | None = None
    below: str | int | None = None
    padding: str | int | None = None
    inplace: bool = False
    make: Callable[..., Any] | None = None


def reference(
    *misplaced: object,
    inputs: Mapping[str, str | Input] | None = None,
    args: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Sequence[int] | int] | None = None,
    where: str | Iterable[str] = (),
    dtypes: object = _DEFAULT_DTYPES,
    backward: str | Iterable[str] = (),
    flops: str | int | None = None,
    oracle: Oracle | None = None,
    name: str | None = None,
    outputs: Callable[[Case], Sequence[Output]] | None = None,
    reads: Callable[[Case], int] | None = None,
    deterministic: bool = False,
    replaces: object = (),
) -> Callable[[F], F]:
    """Register the decorated function as an op, and as that op's variant `torch`.

        @bakeoff.reference(inputs={"x": "rows d", "weight": "d"}, args={"eps": 1e-6})
        def rms_norm(x, weight, eps): ...

    inputs:   each tensor's axes, as a string or an `Input`
    args:     the other arguments, each with its default or with a list of values, the default first.
              Beside a single number, the fuzzer tries others that the function takes.
    sizes:    the values that a size may take, as a list or a range; by default any from 1 up
    where:    conditions on sizes, arguments and `dtype`, such as "heads % groups == 0"
    dtypes:   the dtypes of a case, the default first
    backward: the inputs whose gradients are checked too
    flops:    an expression for the floating-point operations of a call; by default torch counts them
    oracle:   replaces the comparison: `oracle(case, *arguments)` returns `check(*outputs)`, which asserts
    name:     the op's name; by default the function's
    outputs:  the name, shape and dtype of each tensor that a case returns; by default the reference shows them
    reads:    the bytes that a case must read, for the floor; by default those that the reference reads
    deterministic: whether every call on one input must return the same bits
    replaces: the function or `nn.Module` class that it stands for in a program, or its dotted name, or a list of them
    """
    if misplaced or not isinstance(inputs, Mapping) or not inputs:
        raise InvalidArgument('a reference needs its inputs, as in @bakeoff.reference(inputs={"x": "rows d"})')
    declared = {key: value if isinstance(value, Input) else Input(value) for key, value in inputs.items()}
    targets = tuple(map(dotted_name, replaces if isinstance(replaces, list | tuple) else [replaces]))

    def register(function: F) -> F:
        op = getattr(function, "__name__", "") if name is None else name
        if not re.fullmatch(r"[\w.-]+", str(op)):
            raise InvalidArgument(f"{op!r} cannot be the name of an op; give one with name=")
        declaration = declared_op(op, function, declared, args, sizes, where, dtypes, backward, flops, oracle)
        declaration = dataclasses.replace(declaration, outputs=outputs, reads=reads, deterministic=deterministic)
        REGISTRY.add_op(dataclasses.replace(declaration, replaces=targets))
        return variant(op, name=BASELINE)(function)

    return register


def op(
    name: str,
    *,
    outputs: Callable[[Case], Sequence[Output]],
    oracle: Oracle,
    args: Iterable[Arg | Count] = (),
    call: Sequence[str] | Mapping[str, str] | None = None,
    arguments: Builder | None = None,
    reads: Callable[[Case], int] = lambda case: case.input_bytes,
    dtypes: Iterable[object] = STANDARD,
    values: Iterable[str] = PATTERNS,
    deterministic: bool = False,
    dtypes_on_request: Iterable[object] = (),
) -> Op:
    """Register an op that has no reference, on one tensor `x` with the axes "*outer n *inner".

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
    args, patterns = tuple(args), tuple(values)
    for arg in args:
        if arg.name in (*FACTS_OF_A_DIM, "x", "n", "inner", "count", "sizes") or not is_free_name(arg.name):
            raise InvalidArgument(f"{arg.name!r} cannot be the name of an op's argument")
    for pattern in patterns:
        if pattern not in PATTERNS:
            raise unknown("value pattern", pattern, PATTERNS)
    keys = ["dim", *(arg.name for arg in args if isinstance(arg, Count) or not arg.on_request)]
    parameters = dict(call) if isinstance(call, Mapping) else {key: key for key in call or keys}
    if "dim" not in parameters.values() or not set(parameters.values()) <= set(keys):
        raise InvalidArgument(f"call must hold dim, and nothing but {', '.join(keys)}")
    usual, on_request = (tuple(map(DType.parse, listed)) for listed in (dtypes, dtypes_on_request))
    signature = Signature.of_one_tensor(name, args, patterns, parameters, dtypes=usual, dtypes_on_request=on_request)
    builder = arguments or (lambda case, x, generator: (x, *(getattr(case, key) for key in parameters.values())))
    new = Op(signature, arguments=builder, outputs=outputs, oracle=oracle, reads=reads, deterministic=deterministic)
    REGISTRY.add_op(new)
    return new


def dotted_name(target: object) -> str:
    """A name is kept in place of the object, so that no worker has to import a model's library."""
    if not isinstance(target, str):
        own = getattr(target, "__name__" if inspect.isbuiltin(target) else "__qualname__", "")
        target = f"{getattr(target, '__module__', None) or ''}.{own}"
    if "." not in target or not all(part.isidentifier() for part in target.split(".")):
        raise InvalidArgument(f"{target!r} is not the dotted name of a function or a class, as in torch.nn.RMSNorm")
    return target


def declared_op(
    name: str,
    function: Callable[..., Any],
    inputs: Mapping[str, Input],
    args: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Sequence[int] | int] | None = None,
    where: str | Iterable[str] = (),
    dtypes: object = _DEFAULT_DTYPES,
    backward: str | Iterable[str] = (),
    flops: str | int | None = None,
    oracle: Oracle | None = None,
) -> Op:
    """The op that `reference` would register."""
    with located(f"the declaration of {name}"):
        signature = _signature(name, inputs, args or {}, sizes or {}, where, dtypes, backward, flops)
        _require_readable_axes(signature)
        parameters, by_keyword, defaults = _parameters(function, signature, args or {})
        signature = dataclasses.replace(signature, call=tuple((name, name) for name in parameters))
        _require_known_names(signature)
        makers = _makers(inputs, signature)
        require_satisfiable(signature)
    return Op(signature, function, by_keyword, defaults, makers, oracle=oracle)


def _signature(
    op: str,
    inputs: Mapping[str, Input],
    args: Mapping[str, Any],
    sizes: Mapping[str, Sequence[int] | int],
    where: str | Iterable[str],
    dtypes: object,
    backward: str | Iterable[str],
    flops: str | int | None,
) -> Signature:
    specs = tuple(_tensor(name, declared) for name, declared in inputs.items())
    own = [_arg(name, default) for name, default in args.items()]
    texts = [text for spec in specs for text in (*spec.factors, spec.below or "")]
    used = [
        name for text in texts if text for name in re.findall(r"\b[A-Za-z_]\w*", text) if name in expression(text).names
    ]
    size_names = [name for name in dict.fromkeys([*used, *sizes]) if name not in args]
    for arg in own:
        if arg.name in sizes:
            raise InvalidArgument(f"{arg.name} is in both args and sizes")
        if arg.name in used and not isinstance(arg.choices[0], int):
            raise InvalidArgument(f"{arg.name} stands in an axis, so it must be a whole number")
    for name in (*size_names, *args):
        if name in (*inputs, "inputs", "backward") or not is_free_name(name):
            taken = ": an input has it" if name in inputs else ""
            raise InvalidArgument(f"{name!r} cannot be the name of a size or an argument{taken}")

    gradients, case_dtypes = _listed(backward, "backward"), parse_dtypes(dtypes)
    for name in gradients:
        if name not in inputs:
            raise unknown("input in backward", name, inputs)
        if not any(dtype.is_floating_point for dtype in specs[list(inputs).index(name)].dtypes or case_dtypes):
            raise InvalidArgument(f"{name} is not floating-point, so it has no gradient")
    if gradients and GRAD in inputs:
        raise InvalidArgument(f"with backward, no input can be called {GRAD}: that name is for the outputs' gradients")
    own += (Arg(f"{spec.name}_dtype", tuple(map(str, spec.dtypes))) for spec in specs if len(spec.dtypes) > 1)
    own += [Arg.flag("backward", default=False)] if gradients else []
    return Signature(
        op,
        args=tuple(own),
        dtypes=case_dtypes,
        inputs=specs,
        sizes=tuple(_size(name, sizes[name]) if name in sizes else Size(name) for name in size_names),
        where=_listed(where, "where"),
        backward=gradients,
        flops=None if flops is None else str(flops),
    )


def _listed(value: object, what: str) -> tuple[str, ...]:
    words = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(word, str) for word in words):
        raise InvalidArgument(f"{what} must be a list of strings, not {value!r}")
    return tuple(dict.fromkeys(words))


def _tensor(name: str, declared: Input) -> TensorSpec:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
        raise InvalidArgument(f"{name!r} cannot be the name of an input")
    with located(f"input {name}"):
        if not isinstance(declared.axes, str):
            raise InvalidArgument(f'its axes must be a string such as "rows d", not {declared.axes!r}')
        axes, below = tuple(declared.axes.split()), None if declared.below is None else str(declared.below)
        if len(axes) > MAX_RANK:
            raise InvalidArgument(f"has more than {MAX_RANK} axes")
        for axis in axes:
            if is_variadic(axis) and axis[1:].isidentifier():
                continue
            if not re.fullmatch(r"[\w(](?:[\w()+*%,-]|//)*(?<=[\w)])", axis):
                raise InvalidArgument(
                    f"{axis!r} is not an axis: write names, *name, whole numbers or expressions such as 2*d and d//2, "
                    "with spaces only between axes"
                )
            if not expression(axis).names:
                whole_number(f"the axis {axis}", expression(axis).evaluate({}))
        dtypes = (DType.INT64,) * bool(below) if declared.dtype is None else parse_dtypes(declared.dtype)
        if below and any(dtype.is_floating_point or dtype == DType.BOOL for dtype in dtypes):
            raise InvalidArgument("an index tensor needs an integer dtype")
        padding = None if declared.padding is None else str(declared.padding)
        if padding and not (below and re.fullmatch(r"-?[0-9]+|[A-Za-z_]\w*", padding)):
            raise InvalidArgument("`padding` is a whole number or the name of a size, and goes with `below`")
        if declared.make and (declared.values or below):
            raise InvalidArgument("`make` builds its values, so it takes neither `values` nor `below`")
        words = [plain_word(word) for word in _listed(declared.values or (), "values")]
        words = [one for word in words for one in {"finite": FINITE_PATTERNS, "all": PATTERNS}.get(word, [word])]
        values = tuple(dict.fromkeys(str(parse_pattern(word, index=bool(below))) for word in words))
    is_made = declared.make is not None
    return TensorSpec(name, axes, dtypes, values, below, bool(declared.inplace), is_made, padding=padding)


def _arg(name: str, default: object) -> Arg:
    is_list = isinstance(default, list | range)
    choices: list[Any] = list(default) if isinstance(default, list | range) else [default]
    if any(isinstance(choice, float) for choice in choices):
        choices = [float(choice) if type(choice) is int else choice for choice in choices]
    if len({type(choice) for choice in choices}) != 1 or type(choices[0]) not in (bool, int, float, str):
        raise InvalidArgument(f"{name} must be a bool, int, float or str, or a list of one of these; not {default!r}")
    if any(isinstance(choice, float) and not math.isfinite(choice) for choice in choices):
        raise InvalidArgument(f"{name} must be finite")
    if isinstance(default, bool):
        return Arg.flag(name, default=default)
    any_value, is_varied = not is_list or isinstance(choices[0], float), isinstance(default, int | float)
    return Arg(name, tuple(dict.fromkeys(choices)), any_value, is_varied=is_varied)


def _size(name: str, values: Sequence[int] | int) -> Size:
    listed = values if isinstance(values, list | tuple | range | set) else [values]
    if not listed:
        raise InvalidArgument(f"sizes gives {name} no value")
    size = (
        Size(name, listed if listed.step > 0 else listed[::-1])
        if isinstance(listed, range)
        else Size(name, tuple(sorted({whole_number(name, value) for value in listed})))
    )
    if size.least < 0 or size.most > MAX_ELEMENTS:
        raise InvalidArgument(f"{name} must lie within 0 to {MAX_ELEMENTS:,}")
    return size


def _parameters(
    function: Callable[..., Any], signature: Signature, args: Iterable[str]
) -> tuple[tuple[str, ...], frozenset[str], dict[str, Any]]:
    """The function's parameters in order, those to pass by keyword, and the defaults of the undeclared ones."""
    tensors, args = [spec.name for spec in signature.inputs], [*(["dim"] if signature.dim else []), *args]
    try:
        found = inspect.signature(function).parameters
    except ValueError:  # a built-in such as torch.matmul does not tell
        return (*tensors, *args), frozenset(args), {}
    named = {name: p for name, p in found.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    kinds = {parameter.kind for parameter in found.values()}
    extra_tensors = [name for name in tensors if name not in named and inspect.Parameter.VAR_POSITIONAL in kinds]
    extra_args = [name for name in args if name not in named and inspect.Parameter.VAR_KEYWORD in kinds]
    for name in (*tensors, *args):
        if name not in (*named, *extra_tensors, *extra_args):
            raise unknown("parameter of the function", name, named)
    undeclared = {name: p for name, p in named.items() if name not in (*tensors, *args, *signature.size_names)}
    for name, parameter in undeclared.items():
        if parameter.default is parameter.empty:
            raise InvalidArgument(f"the parameter {name} is in neither inputs nor args")
    by_keyword = {name for name, parameter in named.items() if parameter.kind == parameter.KEYWORD_ONLY}
    defaults = {name: parameter.default for name, parameter in undeclared.items()}
    return (*named, *extra_tensors, *extra_args), frozenset({*by_keyword, *extra_args}), defaults


def _require_readable_axes(signature: Signature) -> None:
    """A call must show the lengths of every variadic axis, and the names that rules give to facts must be free."""
    dim, axes = signature.dim, [axis for spec in signature.inputs for axis in spec.axes]
    for name in signature.variadic:
        if name in (*axes, *signature.defaults):
            raise InvalidArgument(f"*{name} is variadic, so {name} cannot also be a plain axis or an argument")
    facts = {*(FACTS_OF_A_DIM if dim else ()), *(f"{name}_rank" for name in signature.variadic)}
    for name in sorted(facts & {*signature.size_names, *signature.defaults}):
        raise InvalidArgument(f"{name!r} cannot be the name of a size or an argument: it follows from the axes")
    known = {dim.outer, dim.inner} if dim else set()
    for spec in sorted(signature.inputs, key=lambda spec: len(variadic_names(spec.axes))):
        if len(new := [name for name in variadic_names(spec.axes) if name not in known]) > 1:
            raise InvalidArgument(
                f"the shape of {spec.name} does not show where *{new[0]} ends; "
                'give one of its variadic axes to another input, or write "*outer n *inner" and take a parameter `dim`'
            )
        known.update(new)


def _require_known_names(signature: Signature) -> None:
    """Every name is an axis, a parameter or an argument. One that is none of these is a misspelling."""
    strangers = set(signature.counts) - dict(signature.call).keys()
    known = {*signature.size_names, *signature.defaults} - strangers
    for name in sorted(strangers):
        raise unknown("axis", name, known)
    sample = {size.name: max(size.least, 1) for size in signature.sizes} | signature.parse_settings({})
    for text in filter(None, [*signature.where, signature.flops, *(spec.padding for spec in signature.inputs)]):
        for name in sorted(expression(text).names - known - {"dtype"}):
            raise unknown(f"axis or argument in {text!r}:", name, known)
        try:
            expression(text).evaluate(sample)
        except ArithmeticError:
            pass
        except TypeError as error:
            raise InvalidArgument(f"{text!r} cannot be worked out: {error}") from None


def _makers(inputs: Mapping[str, Input], signature: Signature) -> dict[str, Callable[..., Any]]:
    """The `make` functions. Each may use every drawn input, and the made ones that are declared before it."""
    makers = {name: declared.make for name, declared in inputs.items() if declared.make is not None}
    known = {*MAKE_PARAMETERS, *signature.size_names, *signature.own_keys, *inputs} - set(makers)
    for name, make in makers.items():
        if not callable(make):
            raise InvalidArgument(f"input {name}: make must be a function")
        for parameter in inspect.signature(make).parameters.values():
            is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if is_named and parameter.name not in known and parameter.default is parameter.empty:
                raise unknown(f"parameter of the `make` of {name}:", parameter.name, known)
        known.add(name)
    return makers
