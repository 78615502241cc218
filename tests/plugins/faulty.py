"""A deliberately faulty variant for each kind of fault that a CPU can show, and right ones to set beside them."""

import ctypes
import random
import time

import torch

import bakeoff

# The name of each faulty variant, with its op and its kind of fault.
KINDS = {}


def faulty(kind, op="topk", **options):
    def register(function):
        KINDS[function.__name__] = op, kind
        return bakeoff.variant(op, devices="cpu", **options)(function)

    return register


def ranked_by(scores, x, k, dim, largest, sorted):
    indices = torch.topk(scores, k, dim, largest, sorted).indices
    return x.gather(dim, indices), indices


@bakeoff.variant("topk")
def prefers_first(x, k, dim, largest, sorted):
    return tuple(output.narrow(dim, 0, k) for output in torch.sort(x, dim=dim, descending=largest, stable=True))


@bakeoff.variant("topk")
def prefers_last(x, k, dim, largest, sorted):
    values, indices = prefers_first(x.flip(dim), k, dim, largest, sorted)
    return (values, x.shape[dim] - 1 - indices) if sorted else (values.flip(dim), x.shape[dim] - 1 - indices.flip(dim))


@faulty("strides and rank")
def assumes_dense_rows(x, k, dim, largest, sorted):
    dense = x.ndim == 2 and dim == 1 and x.stride(1) == 1 and x.stride(0) > x.shape[1]
    return torch.topk(x.as_strided(x.shape, (x.shape[1], 1)) if dense else x, k, dim, largest, sorted)


@faulty("strides and rank")
def swaps_outer_axes_at_rank_5(x, k, dim, largest, sorted):
    if x.ndim == 5 and dim == 2:
        x = x.transpose(0, 1).reshape(x.shape)
    return torch.topk(x, k, dim, largest, sorted)


@faulty("NaN and infinity")
def negative_nan_ranks_low_on_long_rows(x, k, dim, largest, sorted):
    careless = x.dtype == torch.bfloat16 and x.shape[dim] > 4096
    scores = x.masked_fill(x.isnan() & (x.view(torch.int16) < 0), -torch.inf) if careless else x
    return ranked_by(scores, x, k, dim, largest, sorted)


@faulty("NaN and infinity")
def marks_taken_with_minus_infinity(x, k, dim, largest, sorted):
    values, indices = torch.topk(x, k, dim, largest, sorted)
    return values, indices.masked_fill(values == -torch.inf, 0) if largest else indices


@faulty("races")
def loses_a_tie_now_and_then(x, k, dim, largest, sorted):
    values, indices = torch.topk(x, k, dim, largest, sorted)
    if k > 1 and x.shape[dim] > 256 and random.SystemRandom().random() < 0.05:
        tied = values.narrow(dim, 0, 1) == values.narrow(dim, 1, 1)
        indices.narrow(dim, 1, 1).copy_(torch.where(tied, indices.narrow(dim, 0, 1), indices.narrow(dim, 1, 1)))
    return values, indices


@faulty("launch limits")
def skips_rows_past_65535(x, k, dim, largest, sorted):
    outputs = [output.movedim(dim, -1).contiguous() for output in torch.topk(x, k, dim, largest, sorted)]
    if k:
        outputs[0].view(-1, k)[65535:] = 0
    return tuple(output.movedim(-1, dim) for output in outputs)


workspace = {}


@faulty("stale workspace")
def keeps_the_tail_of_a_longer_call(x, k, dim, largest, sorted):
    """Fails only after a call with a longer row."""
    if x.ndim != 1:
        return torch.topk(x, k, dim, largest, sorted)
    if len(workspace.get(x.dtype, ())) < len(x):
        workspace[x.dtype] = torch.empty_like(x, memory_format=torch.contiguous_format)
    workspace[x.dtype][: len(x)] = x
    return torch.topk(workspace[x.dtype][: -(-len(x) // 8) * 8], k, dim, largest, sorted)


@faulty("stale workspace")
def trusts_empty_to_be_zero(x, k, dim, largest, sorted):
    values, indices = torch.topk(x, k, dim, largest, sorted)
    return values, torch.empty_like(indices).add_(indices) if k > 512 else indices


@faulty("candidate overflow")
def keeps_4096_candidates(x, k, dim, largest, sorted):
    """Picks by the leading 16 bits, and refines only the first 4096 candidates."""
    if x.dtype != torch.float32 or not largest or not k or not x.isfinite().all():
        return torch.topk(x, k, dim, largest, sorted)
    coarse = (x.view(torch.int32) & -65536).view(torch.float32)
    edge = coarse.topk(k, dim).values.amin(dim, keepdim=True)
    candidates = coarse == edge
    dropped = candidates & (candidates.cumsum(dim) > max(4096, k))
    return ranked_by(x.masked_fill(dropped, -torch.inf), x, k, dim, largest, sorted)


@faulty("empty")
def returns_one_for_k_0(x, k, dim, largest, sorted):
    return torch.topk(x, min(max(k, 1), x.shape[dim]), dim, largest, sorted)


@faulty("empty")
def divides_by_zero_rows(x, k, dim, largest, sorted):
    1 // (x.numel() // x.shape[dim] if x.shape[dim] else 1)
    return torch.topk(x, k, dim, largest, sorted)


@faulty("tails and padding")
def pads_with_the_minimum(x, k, dim, largest, sorted):
    if x.is_floating_point() or not largest:
        return torch.topk(x, k, dim, largest, sorted)
    padding = list(x.shape)
    padding[dim] = -x.shape[dim] % 32
    return prefers_last(torch.cat([x, x.new_full(padding, torch.iinfo(x.dtype).min)], dim), k, dim, largest, sorted)


@faulty("tails and padding")
def drops_the_last_of_2049(x, k, dim, largest, sorted):
    return torch.topk(x.narrow(dim, 0, 2048) if x.shape[dim] == 2049 and k < 2049 else x, k, dim, largest, sorted)


@faulty("tails and padding")
def writes_one_past_the_end(x, k, dim, largest, sorted):
    found, indices = torch.topk(x, k, dim, largest, sorted)
    values = torch.empty_like(found).copy_(found)
    if k % 4 == 3 and values.numel() and values.untyped_storage().nbytes() == values.nbytes:
        ctypes.memset(values.data_ptr() + values.nbytes, 0, 2)
    return values, indices


@faulty("narrow accumulator")
def compares_int64_as_doubles(x, k, dim, largest, sorted):
    return ranked_by(x.double() if x.dtype == torch.int64 else x, x, k, dim, largest, sorted)


@faulty("alignment")
def crashes_on_a_misaligned_vector(x, k, dim, largest, sorted):
    if x.itemsize == 2 and x.shape[dim] >= 64 and x.stride(dim) == 1 and x.data_ptr() % 16:
        ctypes.string_at(8)
    return torch.topk(x, k, dim, largest, sorted)


outputs = {}


@faulty("stale workspace")
def reuses_its_outputs(x, k, dim, largest, sorted):
    found = torch.topk(x, k, dim, largest, sorted)
    if outputs.get("key") != (found[0].shape, x.dtype):
        outputs.update(key=(found[0].shape, x.dtype), kept=found)
    return tuple(kept.copy_(new) for kept, new in zip(outputs["kept"], found, strict=True))


@faulty("hang")
def spins_on_nan(x, k, dim, largest, sorted):
    while x.dtype == torch.float64 and x.shape[dim] > 100 and x.isnan().any():
        time.sleep(1)
    return torch.topk(x, k, dim, largest, sorted)


@faulty("two faults with one symptom")
def twice_wrong(x, k, dim, largest, sorted):
    """Backwards on float16, and on any dtype from n = 3000 on."""
    return torch.topk(x, k, dim, largest != (x.dtype == torch.float16 or x.shape[dim] >= 3000), sorted)


@faulty("tails and padding")
def pads_a_short_last_tile(x, k, dim, largest, sorted):
    """Each tile of 8192 lists its own k winners. A last tile shorter than k fills its list with (-inf, -1)."""
    rest = x.shape[dim] % 8192
    if x.shape[dim] <= 8192 or not 0 < rest < k or not largest or not x.is_floating_point():
        return torch.topk(x, k, dim, largest, sorted)
    values, indices = torch.topk(x, k, dim, largest, sorted)
    last = indices.narrow(dim, k - 1, 1)
    last.masked_fill_(values.narrow(dim, k - 1, 1) == -torch.inf, -1)
    return values, indices


def sorted_by(keys, x, dim, descending):
    indices = torch.sort(keys, dim=dim, descending=descending, stable=True).indices
    return x.gather(dim, indices), indices


def packed_if(fits, width, x, dim, descending):
    """Sorts integers by `width` bits of their distance from the smallest, if `fits(smallest, largest)`."""
    if x.is_floating_point() or not x.numel() or not fits(low := int(x.min()), int(x.max())):
        return sorted_by(x, x, dim, descending)
    return sorted_by((x.long() - low) & (2**width - 1), x, dim, descending)


@faulty("integer ranges", "sort")
def packs_a_range_of_2_to_the_16(x, dim, descending):
    return packed_if(lambda low, high: high - low <= 2**16, 16, x, dim, descending)


@faulty("integer ranges", "sort")
def packs_long_rows_up_to_plus_128(x, dim, descending):
    return packed_if(lambda low, high: x.shape[dim] > 1000 and low >= -128 and high <= 128, 8, x, dim, descending)


@faulty("integer ranges", "sort")
def packs_minus_1_into_32_bits(x, dim, descending):
    return packed_if(lambda low, high: low >= -1 and high < 2**32, 32, x, dim, descending)


@faulty("narrow integers", dtypes=["float32", "int8", "uint8", "int16"])
def ranks_int16_as_unsigned(x, k, dim, largest, sorted):
    return ranked_by(x.int() & 0xFFFF if x.dtype == torch.int16 else x, x, k, dim, largest, sorted)


@faulty("narrow integers", "sort", dtypes="int8")
def ranks_int8_as_unsigned(x, dim, descending):
    return sorted_by(x.view(torch.uint8), x, dim, descending)


@faulty("the other tensors", "index_select", accepts="index_layout")
def takes_its_index_for_contiguous(x, dim, index):
    return torch.index_select(x, dim, index.as_strided(index.shape, [1]))


@faulty("the other tensors", "index_select", accepts="index_dtype")
def takes_its_index_for_int64(x, dim, index):
    if index.dtype == torch.int32 and len(index) % 2 == 0:
        index = index.repeat(2).view(torch.int64) & 0xFFFFFFFF
    return torch.index_select(x, dim, index)


def is_narrow(case):
    return case.n % 1000 == 0 and 70_000 <= case.n <= 90_000 and case.k == 37 and case.dtype == "bfloat16"


@faulty("limits", supports=is_narrow)
def wrong_inside_narrow_limits(x, k, dim, largest, sorted):
    return torch.topk(x, k, dim, True, sorted)


@faulty("limits", supports=lambda case: case.n <= 12_345)
def wrong_at_its_own_limit(x, k, dim, largest, sorted):
    return torch.topk(x, k, dim, largest != (x.shape[dim] == 12_345), sorted)


@bakeoff.variant("topk", devices="cpu")
def wraps_offsets_at_32_bits(x, k, dim, largest, sorted):
    """Needs --large."""
    reach = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    if x.numel() and reach * x.itemsize >= 2**31:
        x = x.as_strided(x.shape, [step if step == 1 else 0 for step in x.stride()])
    return torch.topk(x, k, dim, largest, sorted)
