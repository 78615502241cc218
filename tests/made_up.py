"""Runs and tables that no measurement made, so that the right answer is known."""

import dataclasses
import random

import torch

from bakeoff.harness.common import Status
from bakeoff.harness.common.machine.environment import hardware_name
from bakeoff.harness.dispatch.tables import Leaf, Table, Tree
from bakeoff.harness.dispatch.tables.tree import Entry
from bakeoff.harness.ops import MAX_ELEMENTS, NO_CONCESSIONS, REGISTRY, Result
from bakeoff.harness.ops.rules.coverage import Record, rank_traits, size_traits
from bakeoff.harness.ops.rules.limits import trace_limits
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.writer import RunWriter
from bakeoff.harness.workers import VariantInfo
from tests.helpers import SIGNATURES, case

ENVIRONMENT = {"hardware": "Abacus", "device": "cpu", "threads": 2, "torch": "2.13", "timer": "wall"}


def ok(case, variant, time_us, code="1", **figures):
    figures = {"time_us": time_us, "low_us": time_us, "high_us": time_us, "floor_us": 1.0, "peak_bytes": 8} | figures
    return Result(case, variant, code, Status.OK, samples_us=[time_us], **figures)


def every_kind(op, key):
    """The records of a variant that has passed every kind of call."""
    kinds = {"dtype": [str(dtype) for dtype in op.with_all_dtypes().dtypes], "elements": [MAX_ELEMENTS]}
    kinds |= {name: [1, MAX_ELEMENTS] for name in (*size_traits(op), *rank_traits(op))}
    kinds |= {size.name: size.values for size in op.sizes if isinstance(size.values, tuple)}
    for arg in op.args:
        is_a_number = arg.any_value and not isinstance(arg.default, str)
        kinds[arg.name] = [type(arg.default)(value) for value in (-1e9, 3, 1e9)] if is_a_number else arg.choices
    for spec in op.inputs:
        kinds |= {f"strides.{spec.name}": ["gaps", "other"], f"address.{spec.name}": ["misaligned"]}
    return [Record(trait, value, key) for trait, values in kinds.items() for value in values]


def store(path, results, supports=None, ops=SIGNATURES, coverage=every_kind, **environment):
    """`supports` maps a variant to its function. The others take every case."""
    codes = {(result.case.op, result.variant, result.source_hash): result.case.key for result in results}
    limits = [
        (op, name, code, *trace_limits((supports or {}).get(name, lambda case: True), ops[op]))
        for op, name, code in codes
    ]
    with open_run(path, create=True) as connection:
        run = RunWriter(connection, ENVIRONMENT | environment, lambda: {"bytes_per_us": 1e4, "launch_us": 0})
        run.describe(ops.values(), limits)
        run.weigh({result.case for result in results})
        run.add(*results)
        for code, key in codes.items():
            run.cover(code, coverage(ops[code[0]], key))
    return path


def topk_cases(count, seed=0, **keys):
    rng = random.Random(seed)
    sizes = [(int(2 ** rng.uniform(0, 10)), int(2 ** rng.uniform(4, 20))) for _ in range(count)]
    return list({case("topk", [rows, n], k=int(min(n, 2048) ** rng.random()), **keys): 0 for rows, n in sizes})


def modelled(cases, models, supports=None):
    """`models` maps a variant to a function that gives a case's time, or a status."""

    def result(one, name):
        outcome = models[name](one) if (supports or {}).get(name, bool)(one) else Status.UNSUPPORTED
        return Result(one, name, "1", outcome, "it failed") if isinstance(outcome, Status) else ok(one, name, outcome)

    return [result(one, name) for one in cases for name in models]


def forced(names, device="cpu", modes=("eager", "graph"), **changes):
    """A table of this machine that picks one registered variant for each op, wherever that takes the call."""
    device, trees = torch.device(device), []
    environment = {"device": device.type, "hardware": hardware_name(device), "threads": torch.get_num_threads()}
    for op, name in names.items():
        variant, signature = REGISTRY.variants[op, name], REGISTRY.ops[op].signature
        entries = {name: Entry(variant.source_hash, trace_limits(variant.supports, signature).condition)}
        for mode in modes:
            tree = Tree(signature, environment | {"timer": "wall"}, mode, entries, "torch", (), "True", Leaf(name))
            trees.append(dataclasses.replace(tree, **changes))
    return Table(trees)


def variant_info(op, name):
    """A variant that runs anywhere, as a worker would describe it."""
    return VariantInfo(op, name, name.partition("[")[0], None, True, None, "1", False, None, NO_CONCESSIONS, (), (), "")
