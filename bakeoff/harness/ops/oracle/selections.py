"""Records what the operators that rank values choose, such as topk and argmax, and can make them choose otherwise."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bakeoff.harness.common.internals import Operator, parameters_of
from bakeoff.harness.ops.oracle.operators import is_composite, is_selection, name_of
from bakeoff.harness.ops.oracle.widening import Reference
from bakeoff.harness.ops.reference.operator_mode import OperatorMode

# Keys are finite, so that differences between them are too. NaN lies beyond the infinities.
INFINITE_KEY, NAN_KEY = 1e300, 1e305
# The operators through which an index is followed to an output. Views need no following.
_COPIES = ("_to_copy", "clone", "cat", "stack", "flip")


class Selection(NamedTuple):
    """One call of such an operator, with its rows along the last axis."""

    keys: Tensor  # float64; the largest ranks first
    places: slice  # the part of the ranking that the operator returns
    is_stable: bool  # whether equal keys must rank by index
    is_sorted: bool  # whether the order of what it returns is defined
    chosen: Tensor  # the indices that it returns, or -1 for each that an output does not show

    def ranking(self) -> Tensor:
        """All indices of each row: the chosen ones in their places, and the others in order around them."""
        keys, chosen = self.keys, self.chosen
        if not self.is_sorted:
            order = keys.gather(-1, chosen.clamp(min=0)).masked_fill(chosen < 0, -NAN_KEY).argsort(-1, descending=True)
            chosen = chosen.gather(-1, order)
        n, natural = keys.shape[-1], keys.argsort(dim=-1, descending=True, stable=True)
        given = torch.full_like(natural, -1)
        given[..., self.places] = chosen
        is_taken = natural.new_zeros((*keys.shape[:-1], n + 1)).scatter_(-1, given % (n + 1), 1).gather(-1, natural)
        others = natural.gather(-1, is_taken.argsort(dim=-1, stable=True))
        return torch.where(given < 0, others.gather(-1, ((given < 0).cumsum(-1) - 1).clamp_(min=0)), given)


# From the number of a call and its selection to a ranking of each row, or None to leave the operator's own.
Reorder = Callable[[int, Selection], Tensor | None]


class Selections(OperatorMode):
    """`given` has, for some calls, the indices that they are to return. `reorder` may decide for the others."""

    def __init__(self, given: Mapping[int, Tensor] = {}, reorder: Reorder = lambda number, selection: None) -> None:
        super().__init__()
        self._given, self._reorder = given, reorder
        self.made: list[Selection] = []
        self._returned: list[Tensor] = []  # each call's indices, in their own shape
        # By storage: a tensor that holds it, and for each element its place among all returned indices, or -1.
        self._origins: dict[int, tuple[Tensor, Tensor]] = {}

    def around(self, run: Reference) -> Reference:
        def watched(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            self.made, self._returned, self._origins = [], [], {}
            with self:
                return run(tensors)

        return watched

    def given_by(self, results: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[int, Tensor]:
        """What each call would have to return, for the indices among the run's `results` to be those in `outputs`."""
        returned = torch.cat([indices.flatten() for indices in self._returned] or [torch.zeros(0, dtype=torch.int64)])
        wanted = torch.full_like(returned, -1)
        for result, output in zip(results, outputs, strict=False):
            origins = self._origins_of(result)
            places = origins[origins >= 0]
            if len(places) and not result.is_floating_point() and (returned[places] == result[origins >= 0]).all():
                shown = output[origins >= 0].long()
                wanted[places] = shown.masked_fill(shown < 0, torch.iinfo(torch.int64).max)
        parts = zip(wanted.split([one.numel() for one in self._returned]), self._returned, strict=False)
        return {number: part.view(one.shape) for number, (part, one) in enumerate(parts) if (part >= 0).any()}

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        result = operator(*args, **kwargs)
        if is_selection(operator) and args[0].ndim and args[0].numel():
            self._select(operator, args, kwargs, result)
        elif self._origins:
            self._follow(operator, args, kwargs, result)
        return result

    def _select(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        parameters, name = parameters_of(operator), name_of(operator)
        given = {one.name: one.default_value for one in parameters} | kwargs
        given |= {one.name: value for one, value in zip(parameters, args, strict=False)}
        x, dim, (*values, indices) = args[0], given["dim"], result if isinstance(result, tuple) else [result]

        def in_rows(tensor: Tensor) -> Tensor:
            if dim is None:
                return tensor.reshape(-1)
            return tensor.movedim(dim, -1) if tensor.ndim == x.ndim else tensor.unsqueeze(-1)

        is_extreme, count = name.endswith(("max", "min")), in_rows(indices).shape[-1]
        start = given["k"] - 1 if name == "kthvalue" else (x.shape[dim] - 1) // 2 if name == "median" else 0
        is_descending = name.endswith("max") or bool(given.get("largest") or given.get("descending"))
        keys = _keys(in_rows(x), is_descending, nan_is_first=is_descending or is_extreme)
        is_stable, number = is_extreme or bool(given.get("stable")), len(self.made)
        made = Selection(keys, slice(start, start + count), is_stable, given.get("sorted", True), in_rows(indices))
        chosen = None
        if (wanted := self._given.get(number)) is not None and wanted.shape == indices.shape:
            made = made._replace(chosen=in_rows(wanted))
            # An index that is out of range is a finding, and must not be followed.
            valid = made._replace(chosen=made.chosen.masked_fill(made.chosen >= keys.shape[-1], -1))
            chosen = torch.where(valid.chosen < 0, valid.ranking()[..., made.places], valid.chosen)
        elif (ranking := self._reorder(number, made)) is not None:
            chosen = ranking[..., made.places]
        if chosen is not None:
            in_rows(indices).copy_(chosen)
            for tensor in values:
                in_rows(tensor).copy_(in_rows(x).gather(-1, chosen))
        self.made.append(made)
        first = sum(one.numel() for one in self._returned)
        self._returned.append(indices.clone())
        self._note(indices, torch.arange(first, first + indices.numel(), device=indices.device).view(indices.shape))

    def _follow(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        name = name_of(operator)
        if name not in (*_COPIES, "copy"):
            return
        read = args[1] if name == "copy" else args[0]
        if not any(_storage(x) in self._origins for x in (read if isinstance(read, list | tuple) else [read])):
            return
        if isinstance(read, list | tuple):
            self._note(result, operator(list(map(self._origins_of, read)), *args[1:], **kwargs))
        else:
            origins = self._origins_of(read)
            self._note(result, operator(origins, *args[1:]) if name == "flip" else origins)

    def _note(self, tensor: Tensor, origins: Tensor) -> None:
        if _storage(tensor) not in self._origins:
            length = tensor.untyped_storage().nbytes() // tensor.itemsize
            self._origins[_storage(tensor)] = tensor, torch.full([length], -1, device=tensor.device)
        self._origins_of(tensor).copy_(origins)

    def _origins_of(self, tensor: Tensor) -> Tensor:
        holder, origins = self._origins.get(_storage(tensor), (None, None))
        if holder is None or origins is None or holder.itemsize != tensor.itemsize:
            return torch.full(tensor.shape, -1, device=tensor.device)
        return origins.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _keys(x: Tensor, is_descending: bool, *, nan_is_first: bool) -> Tensor:
    # Large integers that differ may be equal as floats.
    keys = x.double() if x.is_floating_point() else x.unique(return_inverse=True)[1].double()
    keys = (keys if is_descending else -keys).clamp(-INFINITE_KEY, INFINITE_KEY)
    return keys.nan_to_num(NAN_KEY if nan_is_first else -NAN_KEY)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
