"""Loads the pickle beside a stored reproducer, which may name our classes as they were in an earlier release."""

import importlib
import pickle
from typing import Any

import bakeoff
from bakeoff.harness.ops.op import Op
from bakeoff.harness.ops.signature import Signature

# Where the classes and functions of ours that a pickle can hold are now.
_HOMES = "ops ops.keys ops.declaration common common.hashing.pickling launch.plans launch.plans.structs launch.cuda"


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport":  # how cloudpickle refers to a module
            return _module
        if not module.startswith(("bakeoff.harness.core", "bakeoff.harness.cuda", "bakeoff.harness.plans")):
            return super().find_class(module, name)
        renamed = {"ReferenceOp": Op, "Signature": _EarlierSignature, "NamedSignature": _EarlierSignature}
        homes = (vars(importlib.import_module(f"bakeoff.harness.{home}")) for home in _HOMES.split())
        return (
            renamed.get(name)
            or next((home[name] for home in homes if name in home), None)
            or super().find_class(module, name)
        )


def _module(name: str) -> Any:
    is_moved = name in ("bakeoff.harness.cuda", "bakeoff.harness.plot")
    return getattr(bakeoff, name.rpartition(".")[2]) if is_moved else importlib.import_module(name)


class _EarlierSignature:
    def __setstate__(self, state: dict[str, Any]) -> None:
        data = state | {key: list(map(vars, state[key])) for key in ("args", "inputs") if key in state}
        data["sizes"] = [size.to_data() for size in state.get("sizes", ())]
        vars(self).update(vars(Signature.from_data(data)))
        self.__class__ = Signature  # type: ignore[assignment]
