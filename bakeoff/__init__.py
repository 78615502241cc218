"""Learn which kernel is right, and which is fastest where.

The names below load on first use, so importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bakeoff.harness import cuda as cuda
    from bakeoff.harness import plot as plot
    from bakeoff.harness.core import Arg as Arg
    from bakeoff.harness.core import Case as Case
    from bakeoff.harness.core import InvalidArgument as InvalidArgument
    from bakeoff.harness.core import KnownFault as KnownFault
    from bakeoff.harness.core import Output as Output
    from bakeoff.harness.core import WrongResult as WrongResult
    from bakeoff.harness.core import off_the_clock as off_the_clock
    from bakeoff.harness.core import op as op
    from bakeoff.harness.core import variant as variant
    from bakeoff.harness.fuzz.replay import replay as replay
    from bakeoff.harness.fuzz.testing import assert_correct as assert_correct
    from bakeoff.harness.runs.frame import load as load

__version__ = "0.1.0"

_HOMES = {
    "Arg": "core",
    "Case": "core",
    "InvalidArgument": "core",
    "KnownFault": "core",
    "Output": "core",
    "WrongResult": "core",
    "assert_correct": "fuzz.testing",
    "cuda": "cuda",
    "load": "runs.frame",
    "off_the_clock": "core",
    "op": "core",
    "plot": "plot",
    "replay": "fuzz.replay",
    "variant": "core",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bakeoff' has no attribute {name!r}")
    home = importlib.import_module(f"bakeoff.harness.{_HOMES[name]}")
    globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
