"""From which size on it pays to route an unchanged program's calls by a tree."""

from collections.abc import Mapping

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import Array, Costs
from bakeoff.harness.dispatch.tables import EAGER, Tree
from bakeoff.harness.ops import BASELINE, Case, Signature

# What the host spends on a call that reaches Python, and on the first call of a shape that a kernel takes.
_INTERCEPTION_US, _PLAN_US = 10, 200
# A program is not to become slower, so a loss counts this many times as much as a gain.
_LOSS_WEIGHT = 10


def routed_from(tree: Tree, costs: Costs, picked: Array, baseline_us: Mapping[str, float]) -> int:
    """The power of two at which the cases from that size on gain most. A case's `calls` share the cost of its plan."""
    if tree.mode != EAGER:
        return 0
    plain_us = np.array([baseline_us.get(case.key, np.nan) for case in costs.cases])
    kernel_us = costs.or_worst(costs.us)[np.arange(len(picked)), picked] + _PLAN_US / costs.calls
    routed_us = _INTERCEPTION_US + np.where(np.array(costs.names)[picked] == BASELINE, plain_us, kernel_us)
    loss = np.nan_to_num(np.log(routed_us / plain_us)) * costs.calls
    loss *= np.where(loss > 0, _LOSS_WEIGHT, 1)
    sizes = np.array([_size(tree.op, case) for case in costs.cases])
    candidates = [2**power for power in range(int(sizes.max()).bit_length(), -1, -1)]
    return min(candidates, key=lambda size: loss[sizes >= size].sum())


def _size(op: Signature, case: Case) -> int:
    """The elements of the inputs or, for an op that selects along a dim by an index, of the selection."""
    indices = [key for name, key in op.call if name != key and key in op.counts]
    return case.rows * getattr(case, indices[0]) if indices else case.elements
