"""The two native functions that every replayed call goes through, as built-in functions of Python.

They are native because the host's time for a small call is its run time. Between kernel launches the processor's
caches are cold, and each Python frame or look at a tensor costs some tenths of a microsecond.
"""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int, c_uint32, c_void_p, py_object
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from bakeoff.harness.common import Unsupported, cached_file
from bakeoff.harness.common.internals import dlpack_exchange_api, has_storage
from bakeoff.harness.launch.plans import machine_code

Allocation = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]

_METH_FASTCALL = 0x80
_RAW_BITS = (torch.bits1x8, torch.bits2x4, torch.bits4x2, torch.bits8, torch.bits16)
_new_built_in = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Replay(NamedTuple):
    """All that is needed to run a plan on a call's tensors. bindings.ll depends on the order of the fields."""

    image: bytes  # for launcher.ll, whose addresses are the stream, the counters, and those of the tensors
    allocations: tuple[Allocation, ...]  # of the tensors that follow the call's own
    declines: Callable[[], bool]
    otherwise: Callable[..., Any]  # takes the call if it is declined, or if `counters` gives 0
    stream: Callable[[], int]
    counters: Callable[[int], int] | None
    empty: Callable[[Any, Any, Any], Tensor]
    pick: Callable[[tuple[Tensor, ...]], Any]  # the result, from all the tensors
    raise_for: Callable[[int], NoReturn]  # what launcher.ll returns when a step fails

    def function(self) -> Callable[..., Any]:
        """The built-in function that runs the plan.

        It takes the call's tensors, and releases the GIL while the steps run.
        """
        return _new_built_in(ctypes.addressof(_definition("run")), self, None)


class _Native:
    @cached_property
    def fingerprint(self) -> Callable[..., bytes | None]:
        """A function of a call's arguments, whose result is equal for the calls that one plan serves.

        It takes None, bools, ints and floats, which it tells apart by type. Of a plain dense tensor it sees the shape,
        the strides, the dtype, the device and the address modulo 16. For anything else it returns None.
        """
        return _new_built_in(ctypes.addressof(_definition("fingerprint")), None, None)


NATIVE = _Native()


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


class _ExchangeApi(ctypes.Structure):
    """DLPackExchangeAPI, as far as the function that fills in a DLTensor."""

    _fields_ = (("major", c_uint32), ("minor", c_uint32), ("others", c_void_p * 4), ("describe", c_void_p))


_definitions: list[_MethodDef] = []  # built-in functions point to theirs, so none is ever freed


@cache
def _definition(name: str) -> _MethodDef:
    _definitions.append(definition := _MethodDef(name.encode(), _loaded()(name), _METH_FASTCALL, None))
    return definition


@cache
def _loaded() -> Callable[[str], int]:
    api = _ExchangeApi.from_address(_pointer_in(dlpack_exchange_api(), b"dlpack_exchange_api"))
    if api.major != 1:
        raise Unsupported(f"torch {torch.__version__} has DLPack {api.major}.{api.minor}, and bakeoff knows version 1")
    replay, address_of = _load("launcher.ll")("replay"), _load("bindings.ll")
    objects: dict[str, object] = {"tensor_type": Tensor, "parameter_type": torch.nn.Parameter}
    objects |= {"data_ptr": Tensor.data_ptr, "can_describe": _can_describe}
    addresses = {"describe": api.describe, "replay": replay} | {name: id(one) for name, one in objects.items()}
    for name, address in addresses.items():
        c_void_p.from_address(address_of(name)).value = address
    return address_of


def _load(name: str) -> Callable[[str], int]:
    """Compiling takes some tens of milliseconds, so it is cached where the cache can be written."""
    text = Path(__file__).with_name(name).read_text()
    with suppress(OSError):
        recipe = [text, machine_code.host()]
        path = cached_file("plans", ".o", recipe, lambda target: target.write_bytes(machine_code.compiled(text)))
        return machine_code.load(path.read_bytes())
    return machine_code.load(machine_code.compiled(text))


def _can_describe(x: Tensor) -> bool:
    return has_storage(x) and not (x.is_meta or x.is_nested or x.is_quantized or x.dtype in _RAW_BITS)
