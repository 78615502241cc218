"""Sorts torch's operators by the way in which they round."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

import torch

from bakeoff.harness.common.internals import Operator, has_composite_kernel, parameters_of


class Kind(Enum):
    EXACT = auto()  # moves, selects or compares values
    FACTORY = auto()  # reads nothing of a tensor but its shape
    POINTWISE = auto()  # one rounding for each element
    SUM = auto()  # accumulates along axes, in many lanes
    PRODUCT = auto()  # a matrix product or a convolution, which accumulates in one chain
    SCATTER = auto()  # accumulates in memory, so in the tensor's dtype
    FUSED = auto()  # any other operator: several steps, which torch may be able to decompose


_NAMES = {
    Kind.EXACT: """
        _local_scalar_dense _to_copy _unique2 _unsafe_index _unsafe_view abs all amax amin aminmax any argmax argmin
        argsort bucketize cat ceil clamp clamp_max clamp_min clone constant_pad_nd convert_element_type copy copy_to
        copysign count_nonzero cummax cummin diag_embed diagonal_backward diagonal_copy diagonal_scatter embedding eq
        equal fill flip floor fmax fmin gather ge gt hardtanh hardtanh_backward im2col index index_copy index_fill
        index_put index_select isfinite isin isinf isnan isneginf isposinf kthvalue le lift_fresh lift_fresh_copy
        logical_and logical_not logical_or logical_xor lt masked_fill masked_scatter masked_select max maximum
        max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d median min minimum mode
        nan_to_num nanmedian ne neg nonzero pixel_shuffle pixel_unshuffle put reflection_pad1d reflection_pad2d
        reflection_pad3d relu repeat replication_pad1d replication_pad2d replication_pad3d resize rev roll rot90 round
        scatter searchsorted select_backward select_scatter set sgn sign signbit slice_backward slice_scatter sort
        split_with_sizes_copy stack take threshold threshold_backward topk tril triu trunc unique_consecutive
        unique_dim unsafe_split upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero
        _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    """,
    Kind.FACTORY: "empty_like full_like new_empty new_empty_strided new_full new_ones new_zeros ones_like zeros_like",
    Kind.SUM: """
        _adaptive_avg_pool2d avg_pool2d avg_pool3d cumsum linalg_vector_norm mean nansum sum trace var var_mean std
        std_mean
    """,
    Kind.PRODUCT: """
        addbmm addmm addmv baddbmm bmm convolution convolution_backward cumprod dot mm mv prod vdot
    """,
    Kind.SCATTER: "embedding_dense_backward index_add scatter_add",
    Kind.FUSED: "addcdiv addcmul celu elu gelu hardsigmoid hardswish lerp logit mish silu softplus",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_SELECTIONS = ("argmax", "argmin", "argsort", "kthvalue", "max", "median", "min", "sort", "topk")
# Parts of the names of fused operators that multiply matrices.
_HOLD_PRODUCTS = ("attention", "cdist", "convolution", "gru", "trilinear", "lstm", "_mm", "rnn")
# The operators that add into their target only if an argument says so: its position, and the value.
_MAY_SCATTER = {
    "index_put": (3, True),
    "_index_put_impl": (3, True),
    "_unsafe_index_put": (3, True),
    "put": (3, True),
    "scatter_reduce": (4, "sum"),
}


@cache
def name_of(operator: Operator) -> str:
    """The operator's name, which is the same for every overload and for the in-place form."""
    return operator.overloadpacket.__name__.removesuffix("_")


def kind_of(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Kind:
    name = name_of(operator)
    if name in _MAY_SCATTER:
        position, adds = _MAY_SCATTER[name]
        how = args[position] if position < len(args) else False
        return Kind.SCATTER if how == adds else Kind.FUSED if how in ("mean", "prod") else Kind.EXACT
    if name == "scatter" and "reduce" in kwargs:
        return Kind.FUSED
    return _usual_kind(operator)


@cache
def _usual_kind(operator: Operator) -> Kind:
    name = name_of(operator)
    if operator.is_view or torch.Tag.inplace_view in operator.tags:
        return Kind.EXACT
    if name in _KINDS:
        return _KINDS[name]
    is_pointwise = torch.Tag.pointwise in operator.tags or operator.namespace == "prims"
    return Kind.POINTWISE if is_pointwise and not name.endswith("_backward") else Kind.FUSED


@cache
def is_selection(operator: Operator) -> bool:
    """Whether it ranks the values of each row, and returns indices of some of them."""
    has_a_dim = any(argument.name == "dim" for argument in parameters_of(operator))
    return name_of(operator) in _SELECTIONS and has_a_dim and not written_by(operator)


@cache
def multiplies_matrices(operator: Operator) -> bool:
    """Whether a GPU may use its tensor cores for it."""
    name = name_of(operator)
    return (_KINDS.get(name) is Kind.PRODUCT and "prod" not in name) or any(part in name for part in _HOLD_PRODUCTS)


@cache
def written_by(operator: Operator) -> frozenset[int | str]:
    """The positions and the names of the arguments that the operator writes."""
    # The schema of batch norm does not say that it updates its running statistics.
    undeclared = ("running_mean", "running_var") if name_of(operator).endswith("batch_norm") else ()
    written: set[int | str] = set()
    for position, argument in enumerate(parameters_of(operator)):
        if argument.name in undeclared or (argument.alias_info and argument.alias_info.is_write):
            written |= {position, argument.name}
    return frozenset(written)


@cache
def is_composite(operator: Operator) -> bool:
    """Whether the operator has no kernel, and only calls others."""
    return has_composite_kernel(operator.name())
