"""Learn which kernel is right, which is fastest where, and what the dispatch rule should be.

The names below load on first use, so importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bakeoff.dropin import KernelUnavailable as KernelUnavailable
    from bakeoff.dropin import argsort as argsort
    from bakeoff.dropin import index_select as index_select
    from bakeoff.dropin import kthvalue as kthvalue
    from bakeoff.dropin import msort as msort
    from bakeoff.dropin import routed as routed
    from bakeoff.dropin import sort as sort
    from bakeoff.dropin import sum as sum
    from bakeoff.dropin import topk as topk
    from bakeoff.dropin import use_table as use_table
    from bakeoff.dropin.dispatcher import dispatcher as dispatcher
    from bakeoff.dropin.varlen import topk_varlen as topk_varlen
    from bakeoff.harness import cuda as cuda
    from bakeoff.harness import plot as plot
    from bakeoff.harness.api.checking import check as check
    from bakeoff.harness.api.comparing import compare as compare
    from bakeoff.harness.api.fuzzing import fuzz as fuzz
    from bakeoff.harness.api.gating import gate as gate
    from bakeoff.harness.api.profiling import profile as profile
    from bakeoff.harness.api.sweeping import report as report
    from bakeoff.harness.api.sweeping import sweep as sweep
    from bakeoff.harness.api.testing import assert_correct as assert_correct
    from bakeoff.harness.api.tuning import tune as tune
    from bakeoff.harness.core import Arg as Arg
    from bakeoff.harness.core import Case as Case
    from bakeoff.harness.core import InvalidArgument as InvalidArgument
    from bakeoff.harness.core import KnownFault as KnownFault
    from bakeoff.harness.core import Output as Output
    from bakeoff.harness.core import StaleTable as StaleTable
    from bakeoff.harness.core import WrongResult as WrongResult
    from bakeoff.harness.core import off_the_clock as off_the_clock
    from bakeoff.harness.core import op as op
    from bakeoff.harness.core import variant as variant
    from bakeoff.harness.core.declaration import Input as Input
    from bakeoff.harness.core.declaration import reference as reference
    from bakeoff.harness.export.render import export as export
    from bakeoff.harness.fitting.fit import fit as fit
    from bakeoff.harness.fitting.regrets import regrets as regrets
    from bakeoff.harness.fuzz.replay import replay as replay
    from bakeoff.harness.kernelbench.reader import kernelbench as kernelbench
    from bakeoff.harness.plans import planned as planned
    from bakeoff.harness.runs.frame import load as load
    from bakeoff.harness.tables.table_file import load_table as load_table
    from bakeoff.harness.tables.table_file import save_table as save_table
    from bakeoff.harness.trace_json.reader import trace_json as trace_json

__version__ = "0.1.0"

_HOMES = {
    "Arg": "harness.core",
    "Case": "harness.core",
    "Input": "harness.core.declaration",
    "InvalidArgument": "harness.core",
    "KernelUnavailable": "dropin",
    "KnownFault": "harness.core",
    "Output": "harness.core",
    "StaleTable": "harness.core",
    "WrongResult": "harness.core",
    "argsort": "dropin",
    "assert_correct": "harness.api.testing",
    "check": "harness.api.checking",
    "compare": "harness.api.comparing",
    "cuda": "harness.cuda",
    "dispatcher": "dropin.dispatcher",
    "export": "harness.export.render",
    "fit": "harness.fitting.fit",
    "fuzz": "harness.api.fuzzing",
    "gate": "harness.api.gating",
    "index_select": "dropin",
    "kernelbench": "harness.kernelbench.reader",
    "trace_json": "harness.trace_json.reader",
    "kthvalue": "dropin",
    "load": "harness.runs.frame",
    "load_table": "harness.tables.table_file",
    "msort": "dropin",
    "off_the_clock": "harness.core",
    "op": "harness.core",
    "planned": "harness.plans",
    "plot": "harness.plot",
    "profile": "harness.api.profiling",
    "reference": "harness.core.declaration",
    "regrets": "harness.fitting.regrets",
    "replay": "harness.fuzz.replay",
    "report": "harness.api.sweeping",
    "routed": "dropin",
    "save_table": "harness.tables.table_file",
    "sort": "dropin",
    "sum": "dropin",
    "sweep": "harness.api.sweeping",
    "topk": "dropin",
    "topk_varlen": "dropin.varlen",
    "tune": "harness.api.tuning",
    "use_table": "dropin",
    "variant": "harness.core",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bakeoff' has no attribute {name!r}")
    home = importlib.import_module(f"bakeoff.{_HOMES[name]}")
    globals()[name] = home if name in ("cuda", "plot") else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
