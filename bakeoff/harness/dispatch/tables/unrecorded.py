"""A tree from before format 5 does not say what its variants were checked on. That counts as unchecked."""

import dataclasses
import re
from collections.abc import Iterator

from bakeoff.harness.dispatch.tables.tree import Tree
from bakeoff.harness.ops import BASELINE
from bakeoff.harness.ops.rules.conditions import all_of, terms
from bakeoff.harness.ops.rules.coverage import is_fuzzed

# The range of such a tree reaches this many times beyond its measured sizes.
_REACH = 4


def within_its_evidence(tree: Tree) -> Tree:
    """Its variants get dense, aligned inputs of the measured sizes, and only the default of each float argument."""
    op = tree.op
    floats = (f"{arg.name} == {arg.default!r}" for arg in op.args if arg.any_value and isinstance(arg.default, float))
    checked = all_of(*_measured_sizes(tree), *floats, *tree.facts.contiguity.values(), "aligned")
    variants = {
        name: entry._replace(limits=all_of(entry.limits, checked))
        for name, entry in tree.variants.items()
        if name != BASELINE and not is_fuzzed(op.name, name)
    }
    return dataclasses.replace(tree, variants={**tree.variants, **variants})


def _measured_sizes(tree: Tree) -> Iterator[str]:
    for term in terms(tree.measured):
        if bound := re.fullmatch(r"(\w+) ([<>]=) ([0-9]+)", term):
            name, side, size = bound[1], bound[2], int(bound[3])
            yield f"{name} {side} {size // _REACH if side == '<=' else size * _REACH if size > 1 else size}"
