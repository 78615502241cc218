"""The bytes and FLOPs that any kernel needs for a call, found by watching the reference's aten operators."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bakeoff.harness.common.internals import parameters_of, tree_leaves
from bakeoff.harness.ops.layouts import span
from bakeoff.harness.ops.reference.flops import CausalShare, count_flops
from bakeoff.harness.ops.reference.operator_mode import OperatorMode

Arguments = Mapping[str, Any]


class Work(NamedTuple):
    """The bytes and FLOPs that no implementation can avoid."""

    bytes_read: int
    bytes_written: int
    flops: int = 0


def changes_only_metadata(operator: Any) -> bool:
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    return is_view or operator.overloadpacket.__name__ == "_unsafe_view"


def trace_cost(call: Callable[[], Any], inputs: Sequence[Tensor], *, counts_weights: bool = True) -> Work:
    """Runs `call` once. It reads `inputs`, may write to them, and returns its results.

    Each element counts once, however often it is used. Intermediate tensors do not count. A weight is any other
    tensor that was there before the call.
    """
    with CausalShare() as causal, _Tracer(inputs, causal, counts_weights) as tracer:
        results = _tensors(call())
    fresh = _footprints(result for result in results if _storage(result) not in tracer.read)
    for result in results:
        if _storage(result) in fresh:
            fresh[_storage(result)].add(result)
    return Work(
        sum(footprint.bytes for footprint in tracer.read.values()),
        sum(footprint.bytes for footprint in (*tracer.written.values(), *fresh.values())),
        tracer.flops,
    )


def _along(mask: Tensor, given: Arguments) -> Tensor:
    return mask.index_fill_(given["dim"], given["index"].long(), True)


def _scattered(mask: Tensor, given: Arguments) -> Tensor:
    return mask.scatter_(given["dim"], given["index"], True)


def _indexed(mask: Tensor, given: Arguments) -> Tensor:
    return torch.ops.aten.index_put_(mask, given["indices"], mask.new_ones(()))


def _rows(mask: Tensor, given: Arguments) -> Tensor:
    return mask.index_fill_(0, given["indices"].flatten().long(), True)


def _flat(mask: Tensor, given: Arguments) -> Tensor:
    return mask.put_(given["index"], torch.ones_like(given["index"], dtype=torch.bool))


def _masked(mask: Tensor, given: Arguments) -> Tensor:
    return mask.logical_or_(given["mask"])


def _unmasked(mask: Tensor, given: Arguments) -> Tensor:
    hidden = given["mask"]
    return mask.logical_or_(~hidden) if torch.broadcast_shapes(mask.shape, hidden.shape) == mask.shape else ~mask


# Operators that touch only part of their first argument, and how to mark that part in a mask of its shape.
_PARTIAL: dict[str, Callable[[Tensor, Arguments], Tensor]] = {
    **dict.fromkeys(("index_select", "index_add_", "index_reduce_", "index_copy_", "index_fill_"), _along),
    **dict.fromkeys(("gather", "scatter_", "scatter_add_", "scatter_reduce_"), _scattered),
    **dict.fromkeys(("index", "_unsafe_index", "index_put_", "_index_put_impl_"), _indexed),
    **dict.fromkeys(("embedding", "_embedding_bag", "_embedding_bag_forward_only"), _rows),
    **dict.fromkeys(("take", "put_"), _flat),
    **dict.fromkeys(("masked_fill_", "masked_scatter_"), _masked),
    "masked_fill": _unmasked,
}
# Operators that do not read their first argument, unless told to accumulate or reduce.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "index_copy_", "index_fill_", "index_put_", "_index_put_impl_", "scatter_", "put_"),
    *("masked_fill_", "masked_scatter_"),
}


class _Footprint:
    """The elements of one storage that were touched."""

    def __init__(self, owner: Tensor) -> None:
        self._owner = _distinct(owner)
        self._whole = False
        self._mask: Tensor | None = None  # one flag for each element of the storage, made only for a partial access

    def add(self, view: Tensor, part: Tensor | None = None) -> None:
        """`part` is a mask of the view's shape."""
        owner, distinct = self._owner, _distinct(view)
        if view.itemsize != owner.itemsize or (part is None and _geometry(distinct) == _geometry(owner)):
            self._whole = True
            return
        if self._mask is None:
            self._mask = owner.new_zeros(owner.untyped_storage().nbytes() // owner.itemsize, dtype=torch.bool)
        flags = self._flags(distinct)
        if part is None:
            flags.fill_(True)
        else:
            expanded = [axis for axis in range(view.ndim) if view.shape[axis] != distinct.shape[axis]]
            flags.logical_or_(part.any(expanded, keepdim=True) if expanded else part)

    @property
    def bytes(self) -> int:
        owner = self._owner
        if self._mask is None:
            return min(owner.numel(), span(owner.shape, owner.stride())) * owner.itemsize * self._whole
        if self._whole:
            self._flags(owner).fill_(True)
        return int(self._mask.count_nonzero()) * owner.itemsize

    def _flags(self, view: Tensor) -> Tensor:
        assert self._mask is not None
        return self._mask.as_strided(view.shape, view.stride(), view.storage_offset())


class _Tracer(OperatorMode):
    def __init__(self, inputs: Sequence[Tensor], causal: CausalShare, counts_weights: bool) -> None:
        super().__init__()
        self.read, self.written = _footprints(inputs), _footprints(inputs)
        self.flops = 0
        self._causal, self._counts_weights = causal, counts_weights
        self._made: set[int] = set()

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self:  # composite operators arrive whole in inference mode
            result = operator.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        # A constant that the call builds, as torch.tensor does, first shows as the argument of lift_fresh.
        if self._counts_weights and operator is not torch.ops.aten.lift_fresh.default:
            for tensor in _tensors((args, kwargs)):
                if (storage := _storage(tensor)) not in self._made and storage not in self.read:
                    self.read[storage], self.written[storage] = _Footprint(tensor), _Footprint(tensor)
        result = operator(*args, **kwargs)
        self._made.update(map(_storage, _tensors(result)))
        name = operator.overloadpacket.__name__
        given = dict(zip((argument.name for argument in parameters_of(operator)), args, strict=False)) | kwargs
        self.flops += count_flops(operator, args, kwargs, given, result, self._causal.share)
        if not (changes_only_metadata(operator) or name.startswith("new_") or name.endswith("_like")):
            self._record(name, parameters_of(operator), given)
        return result

    def _record(self, name: str, schema: Sequence[Any], given: Arguments) -> None:
        overwrites = name in _OVERWRITING and not (given.get("accumulate") or given.get("reduce"))
        for position, argument in enumerate(schema):
            for tensor in _tensors(given.get(argument.name)):
                if (storage := _storage(tensor)) not in self.read:
                    continue
                part = None
                if position == 0 and name in _PARTIAL:
                    part = _PARTIAL[name](tensor.new_zeros(tensor.shape, dtype=torch.bool), given)
                if argument.alias_info and argument.alias_info.is_write:
                    self.written[storage].add(tensor, part)
                if not (argument.is_out or (position == 0 and overwrites)):
                    self.read[storage].add(tensor, part)


def _tensors(value: Any) -> list[Tensor]:
    leaves = (leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor))
    return [leaf for leaf in leaves if leaf.layout == torch.strided and leaf.numel()]


def _footprints(tensors: Iterable[Tensor]) -> dict[int, _Footprint]:
    return {_storage(tensor): _Footprint(tensor) for tensor in _tensors(list(tensors))}


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _distinct(tensor: Tensor) -> Tensor:
    """The view with each expanded axis cut to one element."""
    sizes = [size if step else 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.detach().as_strided(sizes, tensor.stride())


def _geometry(tensor: Tensor) -> tuple[int, list[tuple[int, int]]]:
    """A key that is equal for views which differ only by a permutation or a reshape."""
    axes: list[tuple[int, int]] = []
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if axes and step == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0], axes[-1][1] * size)
        elif size > 1:
            axes.append((step, size))
    return int(tensor.storage_offset()), axes
