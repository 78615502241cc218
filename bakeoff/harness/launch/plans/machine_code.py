"""Turns LLVM IR into machine code, and loads that. llvmlite does both, so no compiler need be installed."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

_OF_THE_C_LIBRARY = {"memcpy", "memmove", "memset"}
# Loaded code lives as long as its engine.
_engines: list[Any] = []


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host() -> tuple[Any, ...]:
    """What machine code depends on besides its IR: the processor, its features and the version of LLVM."""
    llvm = _llvm()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), llvm.llvm_version_info


def _machine() -> Any:
    name, features, _ = host()
    return _llvm().Target.from_default_triple().create_target_machine(name, features, opt=3, jit=True)


def _parsed(ir: str, context: Any = None) -> Any:
    """Parse IR in a context of its own, since numba may be using the global context in another thread."""
    return _llvm().parse_assembly(ir, context or _llvm().create_context())


def compiled(ir: str) -> bytes:
    """An object file for this processor."""
    module = _parsed(ir)
    module.verify()
    return _machine().emit_object(module)


def linked(texts: Iterable[str], names: Collection[str]) -> bytes:
    """An object file with these functions of several modules of IR, and what they call. It needs only the C library."""
    llvm, context = _llvm(), _llvm().create_context()
    whole, *others = (_parsed(text, context) for text in texts)
    for other in others:
        whole.link_in(other)
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.name not in names:
            value.linkage = "internal"
    machine = _machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(whole, builder)
    needed = {value.name for value in (*whole.functions, *whole.global_variables) if value.is_declaration}
    if foreign := sorted(name for name in needed - _OF_THE_C_LIBRARY if not name.startswith("llvm.")):
        raise RuntimeError(f"a kernel needs numba's runtime, for {', '.join(foreign)}")
    return machine.emit_object(whole)


def load(object_file: bytes) -> Callable[[str], int]:
    """Load an object file. Returns a function that gives the address of one of its functions by name."""
    engine = _llvm().create_mcjit_compiler(_parsed(""), _machine())
    engine.add_object_file(_llvm().ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    _engines.append(engine)

    @cache
    def address_of(name: str) -> int:
        if not (address := engine.get_function_address(name)):
            raise LookupError(f"there is no function named {name}")
        return address

    return address_of


def from_file(path: Path, name: str) -> int:
    """The address of a function in a file of IR."""
    return load(compiled(path.read_text()))(name)
