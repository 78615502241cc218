"""Where the fuzzer spends its time: on every rare pair, inside a variant's limits, and at their edges."""

import itertools
import random

import pytest

from bakeoff.harness.common.dtypes import STANDARD
from bakeoff.harness.fuzz.cases.draws import planned_rounds
from bakeoff.harness.ops.values import PATTERNS, SPAN_PATTERNS
from tests.helpers import SIGNATURES, batch_of, fuzz_space, run

TOPK = SIGNATURES["topk"]


def planned(supports=lambda case: True, rounds=1):
    endless = planned_rounds(fuzz_space(TOPK, supports), random.Random(0), 21, 20_000)
    return [trial.case for trials in itertools.islice(endless, rounds) for trial in trials]


def test_long_rows_meet_every_pattern_at_once_and_then_every_dtype_and_count():
    assert {case.values for case in planned() if case.n > 2**16} == set(PATTERNS)
    long = [case for case in planned(rounds=6) if case.n > 2**16]
    wanted = {(d, p) for d in STANDARD for p in PATTERNS if p not in SPAN_PATTERNS or not d.is_floating_point}
    assert {(case.dtype, case.values) for case in long} == wanted
    for least, most in [(1, 8), (9, 128), (500, 2**16)]:
        assert {case.values for case in long if least <= case.k <= most} == set(PATTERNS)


@pytest.mark.parametrize(
    "supports",
    [
        lambda c: c.n == 50_257 and c.k == 40 and c.dtype == "bfloat16" and c.layout == "contiguous",
        lambda c: c.n % 384 == 0 and 1000 <= c.k <= c.n // 100,
        lambda c: len(c.shape) == 3 and c.dim == 1 and c.shape[0] == 12 and not c.sorted,
        lambda c: c.rows >= 100_000 and c.n in (3, 5),
        lambda c: c.n > 3_000_000 and c.n & (c.n - 1) == 0,
        lambda c: c.strides[-1] == 1 and c.elements % 1000 == 7,
    ],
)
def test_most_draws_lie_inside_narrow_limits(supports):
    for cases in (planned(supports), [trial.case for trial in batch_of(fuzz_space(TOPK, supports), 80).draw()]):
        inside = [case for case in cases if supports(case)]
        assert len(inside) >= 25 and len({case.values for case in inside}) >= 10


def test_the_thresholds_of_a_limit_are_drawn():
    cases = planned(lambda c: 777 < c.n <= 12_345 and c.k < 100 and c.elements <= 500_001, rounds=3)
    assert {778, 12_345} <= {case.n for case in cases} and 99 in {case.k for case in cases}
    assert any(0 <= 500_001 - case.elements < case.n for case in cases)


def test_a_variant_that_takes_no_case_is_exit_3(write):
    plugin = "import bakeoff, torch\nbakeoff.variant('sum', name='none', supports=lambda c: c.n < 0)(torch.sum)"
    options = ["--plugin", write("mine.py", plugin), "--variant=none", "--device=cpu", "--cases=20"]
    assert "no case was checked" in run("fuzz", "sum", *options, expect=3).stdout
