"""Asks the compiler what kind each parameter of a kernel is. The driver tells only their sizes.

The question is appended to the source as an assertion that fails. The compiler then names the kinds in its message,
whatever macros and aliases stand for them, and stops before the slow work of generating code.
"""

import re
from collections.abc import Sequence

from bakeoff.harness.launch.cuda.parameters import Kind

_TYPES = {
    Kind.SIGNED: ("signed char", "short", "int", "long", "long long"),
    Kind.UNSIGNED: ("unsigned char", "unsigned short", "unsigned", "unsigned long", "unsigned long long"),
    Kind.BOOL: ("bool",),
    Kind.FLOAT: ("__half", "float", "double"),
    Kind.BFLOAT16: ("__nv_bfloat16",),
}
KIND_OF = "\n".join(
    [
        "struct __half; struct __nv_bfloat16;",
        f"template <class T> struct bakeoff_kind {{ enum {{ is = __is_enum(T) ? {Kind.ENUM} : {Kind.STRUCT} }}; }};",
        f"template <class T> struct bakeoff_kind<T*> {{ enum {{ is = {Kind.POINTER} }}; }};",
        "template <class T> struct bakeoff_kind<T* __restrict__> : bakeoff_kind<T*> {};",
        f"template <> struct bakeoff_kind<char> {{ enum {{ is = char(-1) < 0 ? {Kind.SIGNED} : {Kind.UNSIGNED} }}; }};",
        *(
            f"template <> struct bakeoff_kind<{name}> {{ enum {{ is = {kind} }}; }};"
            for kind, names in _TYPES.items()
            for name in names
        ),
    ]
)
_QUESTION = """
template <int... bakeoff_answer> struct bakeoff_kinds { static_assert(sizeof...(bakeoff_answer) == 0, ""); };
template <int bakeoff_number, class... bakeoff_types>
bakeoff_kinds<bakeoff_number, bakeoff_kind<bakeoff_types>::is...> bakeoff_ask(void (*)(bakeoff_types...));
"""
_ANSWER = re.compile(r"bakeoff_answer ?= ?<([0-9, ]+)>")
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*\{")
_KERNEL_SECTION = re.compile(rb"\0\.text\.(?!_Z)([A-Za-z_]\w*)(?=\0)")


def kernels_in(cubin: bytes) -> list[str]:
    """The names of the kernels that are `extern "C"`."""
    return sorted({name.decode() for name in _KERNEL_SECTION.findall(cubin)})


def question(kernels: Sequence[str], source: str) -> str:
    """The namespaces that `source` opens are made visible first, each after the one around it."""
    usings = "".join(f"using namespace {name};\n" for name in dict.fromkeys(_NAMESPACE.findall(source)))
    asks = (f'static_assert(sizeof(decltype(bakeoff_ask<{at}>({name}))), "");\n' for at, name in enumerate(kernels))
    return f"\n\n{KIND_OF}{_QUESTION}{usings}{''.join(asks)}"


def answers(kernels: Sequence[str], log: str) -> dict[str, list[int]]:
    """The kinds of each kernel's parameters. A kernel that the question could not name is missing."""
    found = ([int(number) for number in text.split(",")] for text in _ANSWER.findall(log))
    return {kernels[at]: kinds for at, *kinds in found}
