"""Top-k of rows with lengths: its oracle, its baseline, its kernels and its drop-in."""

import ctypes
import itertools
import math
import mmap
import random

import pytest
import torch

import bakeoff
from bakeoff.harness.common import WrongResult
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.variants.topk_varlen.contract import oracle
from tests.helpers import CPU, LAYOUTS, run

OP = REGISTRY.ops["topk_varlen"]
KERNELS = ["in_cluster", "fused_block[threads=1024]"]


def call(name, *arguments):
    return REGISTRY.variants["topk_varlen", name].call(*arguments)


def check_every_pattern(name, dtype, device):
    rng = random.Random(dtype)
    for values in PATTERNS:
        n, k = rng.choice([(4099, 1), (4099, 40), (9000, 512), (50_001, 2048), (700, 1000)])
        keys = {"rows": 7, "n": n, "k": k, "dtype": dtype, "values": values, "layout": rng.choice(LAYOUTS)}
        x = Arguments(OP, OP.signature.case(keys), device).tensors["x"]
        lengths = torch.tensor([0, k, k + 1, n, rng.randint(0, n), n + 5, -3], device=device)
        lengths = lengths.int().repeat_interleave(2)[::2] if dtype == "float32" else lengths
        indices = call(name, x, lengths, k)
        assert (indices.shape, indices.dtype) == ((7, k), torch.int32)
        oracle(None, x, lengths, k)(indices)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_the_baseline(dtype):
    check_every_pattern("torch", dtype, CPU)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_kernels(name, dtype, gpu):
    check_every_pattern(name, dtype, gpu)


@pytest.mark.parametrize("name", KERNELS)
def test_nothing_is_read_past_a_length(name, emulated):
    """The row goes on into pages that cannot be read."""
    readable, n = 2**17, 2**16
    memory = mmap.mmap(-1, readable + 4 * n)
    floats = torch.frombuffer(memory, dtype=torch.float32)
    floats[: readable // 4].normal_()
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(floats.data_ptr() + readable), ctypes.c_size_t(4 * n), 0) == 0
    for length, k in itertools.product([0, 3, 513, 4001, 32767], [8, 512]):
        x, lengths = floats[readable // 4 - length :][None, :n], torch.tensor([length])
        valid = torch.cat([x[:, :length], torch.zeros(1, 1)], 1)
        oracle(None, valid, lengths, k)(call(name, x, lengths, k))


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([[1, 2], [0, 0]], "the padding is not -1"),
        ([[1, 3], [0, -1]], "out of range"),
        ([[1, 2], [-1, 0]], "out of range"),
        ([[2, 2], [0, -1]], "repeated"),
        ([[0, 2], [0, -1]], "a winner was left out"),
    ],
)
def test_the_oracle_rejects(indices, message):
    check = oracle(None, torch.tensor([[1.0, 2, 3, 9], [-math.inf, 9, 9, 9]]), torch.tensor([3, 1]), 2)
    check(torch.tensor([[2, 1], [0, -1]], dtype=torch.int32))
    with pytest.raises(WrongResult, match=message):
        check(torch.tensor(indices, dtype=torch.int32))


def test_the_floor_counts_only_what_decides_the_result():
    case = OP.signature.case({"rows": 40, "n": 1000, "k": 300})
    arguments = Arguments(OP, case, CPU)
    lengths = arguments.tensors["lengths"]
    assert arguments.work.bytes_read == 4 * lengths[lengths > 300].sum() + lengths.nbytes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_drop_in(device):
    for (rows, n), k in itertools.product([(3, 20_000), (0, 5), (2, 0), (2, 9)], [0, 4, 600]):
        x, lengths = torch.randn(rows, n, device=device), torch.randint(n + 1, [rows], device=device)
        indices = bakeoff.topk_varlen(x.requires_grad_(), lengths, k)
        assert (indices.shape, indices.dtype) == ((rows, k), torch.int32)
        assert torch.equal((indices >= 0).sum(1), lengths.clamp(max=k))
        if indices.numel() and n:
            oracle(None, x.detach(), lengths, k)(indices)


@pytest.mark.gpu
def test_the_drop_in_follows_new_lengths_in_a_graph():
    x, lengths = torch.randn(8, 131_072, device="cuda"), torch.zeros(8, dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        indices = bakeoff.topk_varlen(x, lengths, 2048)
    for _ in range(5):
        lengths.random_(131_073)
        graph.replay()
        oracle(None, x, lengths, 2048)(indices)


@pytest.mark.parametrize(
    ("x", "lengths", "k", "message"),
    [
        (torch.ones(2, 3).long(), torch.ones(2).int(), 1, "floating-point"),
        (torch.ones(2, 3), [1, 1], 1, "not list"),
        (torch.ones(2, 3), torch.ones(3).int(), 1, r"not \[2, 3\] and \[3\]"),
        (torch.ones(2, 3), torch.ones(2, device="meta").int(), 1, "lengths on meta"),
        (torch.ones(2, 3), torch.ones(2).int(), -1, "are -1"),
    ],
)
def test_a_bad_call_names_its_cause(x, lengths, k, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bakeoff.topk_varlen(x, lengths, k)


def test_a_plugins_op_of_the_same_name_wins(write):
    plugin = """
        import bakeoff

        bakeoff.variant("topk_varlen", name="torch")(lambda x, dim: x.clone())
        outputs = lambda case: [bakeoff.Output("y", case.shape, case.dtype.torch)]
        bakeoff.op("topk_varlen", outputs=outputs, oracle=lambda case, x, dim: lambda y: None)
    """
    spec = write("spec.toml", 'op = "topk_varlen"\n[[case]]\nshape = [4, 5]')
    run("sweep", spec, "--plugin", write("mine.py", plugin), "--out", spec + ".db")
    assert bakeoff.load(spec + ".db")[["variant", "status"]].values.tolist() == [["torch", "ok"]]
