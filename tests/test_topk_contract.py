"""The oracle on hand-worked answers: it must take every right one and name the fault of each wrong one."""

import math

import pytest
import torch

from bakeoff import WrongResult
from bakeoff.variants.topk.contract import oracle

NAN, INF = math.nan, math.inf


def judge(x, indices, *, values=None, largest=True, sorted=True, dtype=torch.float32):
    x, indices = torch.tensor(x, dtype=dtype), torch.tensor(indices)
    values = x[indices] if values is None else torch.tensor(values, dtype=dtype)
    oracle(None, x, len(indices), 0, largest, sorted)(values, indices)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_right_answers_pass(dtype):
    judge([1, 5, 5, 5, 0], [3, 1], dtype=dtype)
    judge([1, 5, 3], [2, 1], sorted=False, dtype=dtype)
    judge([INF, -NAN, 1, NAN], [1, 3, 0], dtype=dtype)
    judge([-NAN, -INF, 2], [1, 2], largest=False, dtype=dtype)
    judge([0.0, -0.0, -1], [1, 0], values=[0.0, -0.0], dtype=dtype)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"x": [1, 2], "indices": [2], "values": [2]}, "out of range: indices[0] is 2, and n is 2"),
        ({"x": [1, 2], "indices": [-1]}, "out of range"),
        ({"x": [5, 5, 1], "indices": [0, 0]}, "an index is repeated"),
        ({"x": [1, -2], "indices": [1], "values": [1]}, "values[0] is 1.0, and x[1] is -2.0"),
        ({"x": [1, 3, 2], "indices": [1, 0]}, "left out: x[2] is 2.0, and ranks ahead of the chosen 1.0"),
        ({"x": [1, 3, 2], "indices": [2, 1]}, "out of order: values[0] is 2.0, and the next is 3.0"),
        ({"x": [INF, -NAN], "indices": [0]}, "left out: x[1] is nan"),
        ({"x": [-NAN, 1], "indices": [0], "largest": False}, "left out"),
        ({"x": [2**62, 2**62 + 1], "indices": [0], "dtype": torch.int64}, "left out"),
        ({"x": [-(2**31), 0], "indices": [1], "largest": False, "dtype": torch.int32}, "x[0] is -2147483648"),
    ],
)
def test_a_wrong_answer_is_named(answer, message):
    with pytest.raises(WrongResult) as fault:
        judge(**answer)
    assert message in str(fault.value)
