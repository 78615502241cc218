"""Loads the pickle beside a stored reproducer, which may name our classes as they were in an earlier release."""

import importlib
import pickle
from typing import Any

import bakeoff
from bakeoff.harness.ops.op import Op
from bakeoff.harness.ops.signature import Signature

_MOVED = ("bakeoff.harness.core", "bakeoff.harness.cuda", "bakeoff.harness.plans")
# Where the classes and functions from those packages are now.
_HOMES = "ops ops.keys ops.declaration common common.hashing.pickling launch.plans launch.plans.structs launch.cuda"


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport":  # how cloudpickle refers to a module
            return _module
        if module.startswith(_MOVED):
            homes = (vars(importlib.import_module(f"bakeoff.harness.{home}")) for home in _HOMES.split())
            for home in (_REPLACED, *homes):
                if name in home:
                    return home[name]
        return super().find_class(module, name)


def _module(name: str) -> Any:
    is_moved = name in ("bakeoff.harness.cuda", "bakeoff.harness.plot")
    return getattr(bakeoff, name.rpartition(".")[2]) if is_moved else importlib.import_module(name)


def _become(earlier: Any, present: object) -> None:
    vars(earlier).update(vars(present))
    earlier.__class__ = type(present)


class _EarlierOp:
    def __setstate__(self, state: dict[str, Any]) -> None:
        _become(self, Op(**{name: value for name, value in state.items() if name != "source_hash"}))


class _EarlierSignature:
    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = {key: list(map(vars, state[key])) for key in ("args", "inputs") if key in state}
        _become(self, Signature.from_data(state | parts | {"sizes": [one.to_data() for one in state.get("sizes", ())]}))


_REPLACED: dict[str, type] = dict.fromkeys(["Op", "ReferenceOp"], _EarlierOp)
_REPLACED |= dict.fromkeys(["Signature", "NamedSignature"], _EarlierSignature)
