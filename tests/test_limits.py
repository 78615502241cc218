"""A `supports` function becomes a condition that says the same, or less, and never more."""

import itertools
import math
import random

import pytest

from bakeoff import InvalidArgument, cuda
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.rules.conditions import holds
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.ops.rules.limits import trace_limits
from bakeoff.variants.topk import finish, fused_block
from tests.helpers import LAYOUTS, SIGNATURES, case

TOPK = SIGNATURES["topk"]
FACTS = call_facts(TOPK)


def edgy_cases(op, count):
    rng = random.Random(0)
    for _ in range(count):
        shape = [max(2 ** rng.choice([0, 1, 2, 3, 5]) + rng.choice([-1, 0, 1]), 1) for _ in range(rng.randint(0, 3))]
        n, dim = 2 ** rng.randint(1, 23) + rng.choice([-1, 0, 0, 1]), rng.randint(0, len(shape))
        shape.insert(dim, n)
        count = min(2 ** rng.randint(0, 14) + rng.choice([0, 1]), n)
        args = dict.fromkeys(SIGNATURES[op].counts, count) | {
            a.name: rng.choice(a.choices) for a in SIGNATURES[op].args
        }
        yield case(op, shape, dim=dim, dtype=rng.choice(SIGNATURES[op].dtypes), layout=rng.choice(LAYOUTS), **args)


CASES = {op: list(edgy_cases(op, 1500)) for op in ("topk", "sort", "sum", "index_select")}


@pytest.mark.parametrize("op", CASES)
def test_every_built_in_variants_limits_are_exact(op, gpu):
    known = list(map(call_facts(SIGNATURES[op]).of_case, CASES[op]))
    for variant in REGISTRY.variants_of(op):
        condition, caveat = trace_limits(variant.supports, SIGNATURES[op])
        assert call_facts(SIGNATURES[op]).checked(condition) == condition and not caveat
        assert [holds(condition, one) for one in known] == list(map(variant.supports, CASES[op])), variant.name


@pytest.mark.parametrize(
    "supports",
    [
        lambda c: c.k <= 256 and c.largest is True,
        lambda c: c.k in (1, 2, 4) or not c.sorted,
        lambda c: c.n & (c.n - 1) == 0,
        lambda c: not c.n % 4 and 2 <= c.rows < 9,
        lambda c: c.k / c.n < 0.01 or (5 - c.n) // 2 > -9,
        lambda c: c.dim == len(c.shape) - 1 and c.dtype in {"float16", "int64"},
        lambda c: c.shape[-1] <= 64 and c.strides[c.dim] == 1,
        lambda c: math.prod(c.shape[c.dim + 1 :]) * c.dtype.itemsize >= 16,
        lambda c: max(c.k, 32) << 3 <= min(c.n, c.elements >> 1),
    ],
)
def test_a_users_rule_carries_over_exactly(supports):
    condition, caveat = trace_limits(supports, TOPK)
    wanted = [bool(supports(one)) for one in CASES["topk"]]
    assert [bool(holds(condition, FACTS.of_case(one))) for one in CASES["topk"]] == wanted
    assert FACTS.checked(condition) == condition
    assert not caveat and len(set(wanted)) == 2


def swallows(one):
    try:
        return one.k in {1, 2}
    except Exception:
        return True


@pytest.mark.parametrize(
    ("supports", "condition"),
    [
        (lambda c: c.k == 1 or math.log2(c.n) < 9, "k == 1"),
        (lambda c: c.values != "nan", "False"),
        (lambda c: c.layout != "expanded", "contiguous and aligned"),
        (lambda c: "7" not in f"{c.n}", "False"),
        (lambda c: c.n.bit_count() == 1, "False"),
        (swallows, "False"),
    ],
)
def test_what_cannot_be_followed_counts_as_unsupported(supports, condition):
    found = trace_limits(supports, TOPK)
    assert found.condition == condition and found.caveat


@pytest.mark.parametrize(
    "text", ["__import__('os')", "n.real", "9 ** 9 ** 9", "'a' * n", "dtype == 'x'", "m > 1", "n <", "n ** n", 5]
)
def test_no_other_code_passes_for_a_condition(text):
    with pytest.raises(InvalidArgument, match="is not a condition"):
        FACTS.checked(text)


@pytest.mark.parametrize("itemsize", [4, 8])
def test_fused_block_has_a_plan_for_all_that_it_supports(itemsize, gpu):
    shapes, rng = finish.fitting_shapes(itemsize, cuda.current_gpu()), random.Random(0)
    for most_k, most_n in fused_block.reach(shapes[-1].capacity):
        inside = [(int(most_k ** rng.random()), int(most_n ** rng.random() ** 0.1)) for _ in range(30)]
        for k, n in [(most_k, most_n), (1, most_n), *inside, *((most_k, max(n, most_k)) for _, n in inside)]:
            for rows, threads in itertools.product([1, 100_000], [128, 512, 1024]):
                assert fused_block.choose_block(n, min(k, n), rows, shapes, threads), (k, n)
