"""Judges results whose shapes depend on a comparison that rounding can turn, as those of `nonzero` do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.ops import Accuracy, shape_text

_OPEN = "rounding or the order of ties decides its shape"


def require_shapes(outputs: Sequence[Tensor], shapes: Sequence[Sequence[int]], names: Sequence[str]) -> None:
    for output, shape, name in zip(outputs, shapes, names, strict=False):
        if tuple(output.shape) != tuple(shape):
            found, wanted = shape_text(output.shape), shape_text(shape)
            message = f"an output has the wrong shape: {name} is {found}, not {wanted}"
            raise WrongResult(message, Kind.SHAPE, tensor=name)


def judge_among(runs: Sequence[Sequence[Tensor]], outputs: Sequence[Tensor], names: Sequence[str]) -> Accuracy:
    """`runs` are the results of valid runs. Each output is taken as a list of slices, along the axis that varies.

    It passes with every slice that all runs have, in their order, and none that no run has. One choice may lead to
    another, so it is wrong only if it has more such differences than the runs have among themselves.
    """
    unjudged, slices, doubts = 0, 0, []
    for at, (output, name) in enumerate(zip(outputs, names, strict=False)):
        results = [run[at] for run in runs]
        pairs = (enumerate(zip(result.shape, results[0].shape, strict=False)) for result in results)
        axes = {axis for own in pairs for axis, (one, other) in own if one != other}
        if len(axes) > 1 or len({result.ndim for result in results}) > 1:
            doubts.append(name)
            continue
        lengths = dict(enumerate(output.shape))
        shape = [lengths.get(axis, n) if axis in axes else n for axis, n in enumerate(results[0].shape)]
        require_shapes([output], [shape], [name])
        *listed, own = _numbered([*results, output], min(axes, default=0))
        kinds = max(int(one.max()) + 1 if len(one) else 0 for one in (*listed, own))
        *counted, count = (one.bincount(minlength=kinds) for one in (*listed, own))
        least, most = torch.stack(counted).amin(0), torch.stack(counted).amax(0)
        differences, movable = int((count - count.clamp(least, most)).abs().sum()), int((most - least).sum())
        shortest, longest = min(map(len, listed)), max(map(len, listed))
        # Floats may differ by rounding alone.
        is_far = abs(2 * len(own) - shortest - longest) > 3 * (longest - shortest)
        if is_far if output.is_floating_point() else differences > movable:
            details = f"it has {len(own)} entries, of which {differences} are missing or in no valid result"
            details += f"; valid results have {shortest} to {longest}, and differ in {movable}"
            raise WrongResult(f"{name} has other entries than a valid result: {details}", Kind.NUMBERS, tensor=name)
        is_fixed = least == most
        if differences or not any(torch.equal(own[is_fixed[own]], one[is_fixed[one]]) for one in listed):
            doubts.append(name)
        unjudged += 0 if any(torch.equal(own, one) for one in listed) else movable
        slices += int(most.sum())
    if doubts:
        return Accuracy(unjudged=1.0, inconclusive=True, note=f"{doubts[0]} is not judged, since {_OPEN}")
    note = f"{unjudged} of {slices} entries are not judged, since {_OPEN}" if unjudged else ""
    return Accuracy(unjudged=unjudged / max(slices, 1), note=note)


def _numbered(tensors: Sequence[Tensor], axis: int) -> Sequence[Tensor]:
    """For each tensor a number for each slice, which equal slices share. Slices are told apart by a 64-bit hash."""
    hashes = []
    for tensor in tensors:
        rows = torch.atleast_1d(tensor).movedim(axis, 0).unsqueeze(-1).flatten(1).cpu()
        words = rows.double().add(0.0).contiguous().view(torch.int64) if rows.is_floating_point() else rows.long()
        factors = torch.empty(rows.shape[1], dtype=torch.int64).random_(generator=torch.Generator().manual_seed(0))
        hashes.append(((words ^ (words >> 32)) * (factors | 1)).sum(1))
    return torch.cat(hashes).unique(return_inverse=True)[1].split(list(map(len, hashes)))
