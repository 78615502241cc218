import itertools
import math
import random

import pytest

from bakeoff import InvalidArgument
from bakeoff.harness.common import DType
from bakeoff.harness.ops import Arg, Signature, expression, nearest_sizes
from bakeoff.harness.ops.intervals import enclosure, may_hold
from bakeoff.harness.ops.keys import Size, TensorSpec
from bakeoff.harness.ops.solver import require_satisfiable


def op(names, *where, **domains):
    sizes = tuple(Size(name, *([domains[name]] if name in domains else [])) for name in names.split())
    inputs = tuple(TensorSpec(f"x_{name}", (name,)) for name in names.split())
    args, dtypes = (Arg.flag("causal", default=False),), (DType.FLOAT32, DType.FLOAT16)
    return Signature("op", inputs, sizes, args, dtypes, where=where)


def solved(signature, sizes, keys=(), **options):
    target = dict(zip(signature.size_names, sizes, strict=True)) | {"causal": False, "dtype": "float32"} | dict(keys)
    found = nearest_sizes(signature, target, **options)
    return found and tuple(found[name] for name in signature.size_names)


@pytest.mark.parametrize(
    ("signature", "target", "expected"),
    [
        (op("heads groups", "heads % groups == 0"), (32, 8), (32, 8)),
        (op("heads groups", "heads % groups == 0"), (37, 5), (35, 5)),
        (op("rows d", "d % 128 == 0"), (7, 1000), (7, 1024)),
        (op("d", "d % 2**20 == 3"), (5_000_000,), (5 * 2**20 + 3,)),
        (op("h d", "h * d == 4096"), (37, 100), (32, 128)),
        (op("a b n", "a + b == n"), (10, 1000, 1000), (10, 1000, 1010)),
        (op("d", "d * d == 1522756"), (3,), (1234,)),
        (op("d", d=(64, 128, 256)), (100,), (128,)),
        (op("d", "d % 5 == 0", d=range(8, 4097, 8)), (10**6,), (4080,)),
        (op("k n", "2**k == n"), (10, 1000), (10, 1024)),
        (op("d", "d & (d - 1) == 0"), (100_000,), (131072,)),
        (op("d", "d <= 64 or d >= 4096"), (1000,), (4096,)),
        (op("a b", "a // (b - 3) == 2"), (8, 3), (8, 6)),
    ],
)
def test_sizes_move_as_little_as_it_takes(signature, target, expected):
    found = solved(signature, target)
    assert signature.broken_condition(dict(zip(signature.size_names, found, strict=True))) is None
    moved, enough = (sum(abs(math.log(a / b)) for a, b in zip(s, target, strict=True)) for s in (found, expected))
    assert moved <= enough + 1e-9


@pytest.mark.parametrize(
    "signature",
    [
        op("b heads groups q kv d", "heads % groups == 0", "q <= kv", d=(32, 64, 128)),
        op("a b n", "a + b == n", "a % 64 == 0 and b % 64 == 0"),
        op("h d", "h * d == 4096", "d >= 16"),
        op("h d e", "h * d == e", "e % 96 == 0", "e <= 8192"),
        op("rows d", "rows * d <= 2**20", "d >= 512"),
        op("h p k s", "(h + 2*p - k) // s + 1 >= 1", "p <= k // 2", k=(1, 3, 5, 7), p=range(4)),
        op("a b c", "a < b < c <= 50", "c % a == 0", "(a + b) % 7 == 3"),
        op("m n k", "m % 16 == 0", "n % m == 0", "k % n == 0", "k != n"),
        op("a b", "max(a, b) - min(a, b) == 17", "a not in (18, 19)"),
    ],
    ids=lambda signature: signature.where[0],
)
def test_any_target_gets_valid_sizes(signature):
    rng = random.Random(0)
    for _ in range(100):
        target = [int(2 ** rng.uniform(0, 22)) for _ in signature.sizes]
        found = solved(signature, target, rng=rng)
        assert found, target
        assert signature.broken_condition(dict(zip(signature.size_names, found, strict=True))) is None


def test_a_condition_may_depend_on_the_dtype_and_on_flags():
    signature = op("q kv", "dtype == 'float32' or q % 8 == 0", "not causal or q == kv")
    assert solved(signature, (15, 99)) == (15, 99)
    assert solved(signature, (15, 99), {"dtype": "float16"}) == (16, 99)
    assert solved(signature, (15, 99), {"dtype": "float16", "causal": True}, free=["q"]) is None
    assert solved(signature, (16, 99), {"dtype": "float16", "causal": True}, free=["kv"]) == (16, 16)


def test_the_caller_can_fix_sizes_and_add_limits():
    signature = op("heads groups", "heads % groups == 0")
    assert solved(signature, (1_000_003 * 7, 900), free=["groups"]) == (1_000_003 * 7, 7)
    assert solved(signature, (37, 5), free=["heads"], bounds={"heads": (36, 99)}) == (40, 5)
    assert solved(signature, (37, 5), free=["heads"], conditions=["heads % 3 == 0"]) == (45, 5)
    assert solved(signature, (4000, 5), most_elements=1000) == (995, 5)
    assert solved(signature, (37, 5), free=[]) is None
    assert solved(signature, (37, 5), bounds={"heads": (9, 3)}) is None
    assert solved(signature, (37, 5), most_elements=1) is None


def test_chance_decides_which_size_gives_way():
    signature, rng = op("q kv", "q <= kv"), random.Random(0)
    assert {solved(signature, (100, 10), rng=rng) for _ in range(20)} == {(10, 10), (100, 100)}


def test_conditions_that_nothing_meets_are_named():
    require_satisfiable(op("a b", "causal and dtype == 'float16'", "a * b == 7919 * 13", "a > 1 and b > 1"))
    with pytest.raises(InvalidArgument, match=r"no sizes meet 'a < b' and 'b < a'$"):
        require_satisfiable(op("a b c", "c % 8 == 0", "a < b", "b < a"))
    with pytest.raises(InvalidArgument, match="no sizes meet 'd % 7 == 0', with d one of 64, 128"):
        require_satisfiable(op("d", "d % 7 == 0", d=(64, 128)))


@pytest.mark.parametrize(
    "text",
    [
        "a % b == 2",
        "(a - 6) // (b - 3) == -1",
        "(a - 5) % (b + 1) > 3",
        "a / b > 1.5 and not a * (b - 4) >= -3",
        "a in (3, b) or b not in [1, 2, 3, 4, 5]",
        "(a if a > b else -b) ** 2 == 9",
        "a ** b < 9 < min(a, b) + max(a, 7)",
        "((a - 3) or b) == 4",
    ],
)
def test_intervals_never_rule_out_a_solution(text):
    condition, spans = expression(text), list(itertools.combinations_with_replacement(range(9), 2))
    bounds, ruled_out = enclosure(condition.tree), 0

    def holds(a, b):
        try:
            return condition.evaluate({"a": a, "b": b})
        except ArithmeticError:
            return False

    for a, b in itertools.product(spans, spans):
        if not may_hold(bounds, {"a": a, "b": b}):
            ruled_out += 1
            assert not any(holds(x, y) for x in range(a[0], a[1] + 1) for y in range(b[0], b[1] + 1)), (a, b)
    assert ruled_out
