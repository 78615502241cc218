"""The samplers against probabilities that are worked out token by token. The CUDA ones run in the emulator too."""

import math
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

import bakeoff
from bakeoff.dropin.choice import tables_in_front
from bakeoff.harness.ops import REGISTRY
from tests.made_up import forced

LOGITS = [1.0, -math.inf, 2.5, 0.0, 2.0, -1.0, 1.0, -math.inf, 0.5, 3.0, -6.0, 1.0]
# A temperature, k, top_p and min_p. The second cuts through equal logits by their count, and the third by their mass.
SETTINGS = [(1.0, 12, 1.0, 0.0), (2.0, 5, 1.0, 0.0), (1.0, 12, 0.85, 0.0), (3.0, 8, 0.7, 0.0), (1.5, 12, 0.99, 0.17)]


def probabilities(logits, temperature, k, top_p, min_p):
    order = sorted(range(len(logits)), key=lambda token: -logits[token])[:k]
    weights = {token: math.exp((logits[token] - max(logits)) / temperature) for token in order}
    kept = {}
    for token, weight in weights.items():
        if sum(kept.values()) < top_p * sum(weights.values()) and weight >= min_p and weight:
            kept[token] = weight
    return {token: weight / sum(kept.values()) for token, weight in kept.items()}


def assert_drawn_from(tokens, logits, settings):
    """Tokens with equal logits stand for each other, but only so many of them may occur."""
    wanted, drawn = probabilities(logits, *settings), tokens.tolist()
    levels = sorted({logits[token] for token in wanted})
    seen, kept = (Counter(logits[token] for token in tokens) for tokens in (set(drawn), wanted))
    assert Counter(logits[token] for token, p in wanted.items() if p * len(drawn) > 12) <= seen <= kept
    counts = [sum(logits[token] == level for token in drawn) for level in levels]
    expected = [len(drawn) * sum(p for token, p in wanted.items() if logits[token] == level) for level in levels]
    assert sum(counts) == len(drawn) and chisquare(counts, expected).pvalue > 1e-5


def check_the_distribution(name, device, rows):
    torch.manual_seed(0)
    logits, draw = torch.tensor(LOGITS, device=device).repeat(rows, 1), REGISTRY.variants["sample", name].call
    for settings in SETTINGS:
        assert_drawn_from(draw(logits, *settings), LOGITS, settings)
    for settings in [
        (0.0, 12, 0.5, 0.0),
        (1.0, 1, 1.0, 0.0),
        (1.0, 12, 0.0, 0.0),
        (1.0, 12, 1.0, 1.0),
        (1e-44, 5, 1, 0),
    ]:
        assert set(draw(logits[:20], *settings).tolist()) == {9}
    # Whatever a row holds, the token is one of the row's.
    rows = torch.tensor(
        [[-math.inf] * 3, [0, math.inf, 1], [math.nan, 0, 1], [-math.inf, -3e38, -math.inf]], device=device
    )
    for k in (2, 3):
        first, *others = draw(rows, 0.7, k, 0.9, 0.1).tolist()
        assert first in range(3) and others == [1, 0, 1]


def test_the_distribution_of_the_reference():
    torch.manual_seed(0)
    logits = torch.tensor(LOGITS).repeat(20_000, 1)
    for settings in SETTINGS:
        assert_drawn_from(REGISTRY.variants["sample", "torch"].call(logits, *settings), LOGITS, settings)
    check_settings_for_each_row(REGISTRY.variants["sample_per_row", "torch"].call, "cpu", 4000)


def test_the_distribution_on_a_cpu():
    check_the_distribution("numba_rejection", "cpu", 50_000)


@pytest.mark.parametrize("name", ["rejection", "in_cluster"])
def test_the_distribution_on_a_gpu(name, gpu):
    check_the_distribution(name, gpu, 50_000 if gpu.type == "cuda" else 400)


def check_long_rows(name, device, dtype, calls):
    """The tokens of LOGITS lie far apart among unlikely ones, and so in different blocks."""
    torch.manual_seed(0)
    places, draw = torch.arange(len(LOGITS), device=device) * 1499 + 3, REGISTRY.variants["sample", name].call
    logits = (torch.randn(1, 17_000, device=device) - 200).to(dtype)
    logits[:, places] = torch.tensor(LOGITS, device=device, dtype=dtype)
    tokens = torch.cat([draw(logits, *SETTINGS[3]) for _ in range(calls)])
    assert torch.isin(tokens, places).all()
    assert_drawn_from(tokens // 1499, LOGITS, SETTINGS[3])


@pytest.mark.parametrize(("name", "dtype"), [("rejection", torch.bfloat16), ("in_cluster", torch.float32)])
def test_long_rows_on_a_gpu(name, dtype, gpu):
    check_long_rows(name, gpu, dtype, 2000 if gpu.type == "cuda" else 50)


@pytest.mark.parametrize(("n", "k"), [(300, 65), (300, 299), (1100, 1023)])
def test_a_top_p_whose_edge_lies_among_many_winners(n, k, gpu):
    """Several warps hold the winners. All are about as likely, so the draws come close to the edge."""
    torch.manual_seed(0)
    ranks = torch.randperm(n)
    logits, settings = ranks * -1e-4, (1.0, k, 0.7, 0.0)
    kept = len(probabilities(logits.tolist(), *settings))
    tokens = REGISTRY.variants["sample", "in_cluster"].call(logits.to(gpu).expand(120, n), *settings)
    drawn = ranks[tokens.cpu()]
    assert drawn.min() < 0.1 * kept and 0.9 * kept < drawn.max() < kept


def test_long_rows_on_a_cpu():
    check_long_rows("numba_rejection", "cpu", torch.float32, 2000)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    name = "numba_rejection" if request.param == "cpu" else "rejection"
    with tables_in_front([forced({"sample": name, "sample_per_row": name}, request.param)], alone=True):
        yield request.param


def check_settings_for_each_row(draw, device, rows):
    logits = torch.tensor(LOGITS, device=device).repeat(rows * len(SETTINGS), 1)
    tokens = draw(logits, *(torch.tensor(column, device=device).repeat(rows) for column in zip(*SETTINGS, strict=True)))
    for own, settings in zip(tokens.view(rows, -1).T, SETTINGS, strict=True):
        assert_drawn_from(own, LOGITS, settings)


def test_settings_for_each_row_in_the_kernel(gpu):
    torch.manual_seed(0)
    check_settings_for_each_row(REGISTRY.variants["sample_per_row", "rejection"].call, gpu, 400)


def test_settings_for_each_row_in_the_drop_in(device):
    def draw(logits, temperature, k, top_p, min_p):
        return bakeoff.sample(
            logits, temperature=temperature.double(), top_k=k.int(), top_p=top_p, min_p=min_p[:, None]
        )

    torch.manual_seed(0)
    check_settings_for_each_row(draw, device, 4000)
    logits, temperature = torch.randn(2, 3, 50, device=device), torch.zeros(2, 3, device=device)
    assert torch.equal(bakeoff.sample(logits, temperature=temperature, top_p=0.5), logits.argmax(-1))


def test_a_seed_repeats_and_a_generator_of_its_own_leaves_the_global_one(device):
    logits = torch.randn(64, 3000, device=device, requires_grad=True)

    def draws(generator=None):
        return [bakeoff.sample(logits, top_k=5000, top_p=0.9, generator=generator).tolist() for _ in range(2)]

    torch.manual_seed(1)
    first = draws()
    torch.manual_seed(1)
    own = draws(torch.Generator(device).manual_seed(2))
    assert first == draws() and first[0] != first[1] and own == draws(torch.Generator(device).manual_seed(2)) != first
    assert bakeoff.sample(logits[0]).shape == () and bakeoff.sample(logits[:0]).shape == (0,)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rejection", "in_cluster", "torch"])
def test_a_graph_draws_anew_on_each_replay(name):
    logits, draw = torch.randn(8, 128_256, device="cuda"), REGISTRY.variants["sample", name].call
    draw(logits, 1.0, 50, 0.9, 0.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tokens = draw(logits, 1.0, 50, 0.9, 0.0)
    assert len({tuple(graph.replay() or tokens.tolist()) for _ in range(5)}) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature must lie within"),
        ({"top_p": math.nan}, "top_p must lie within"),
        ({"top_k": 0}, "top_k must lie within"),
        ({"top_k": 2.0}, "top_k must be a whole number"),
        ({"min_p": "0.1"}, "min_p must be a number"),
        ({"top_k": torch.ones(2)}, "top_k must hold whole numbers"),
        ({"top_p": torch.ones(3)}, r"top_p has the shape \[3\], and logits \[2, 5\]"),
        ({"generator": 0}, "must be a torch.Generator"),
        ({"logits": torch.ones(2, 5).long()}, "not torch.int64"),
        ({"logits": torch.ones(2, 0)}, "must have 1 to"),
    ],
)
def test_a_bad_call_names_its_cause(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bakeoff.sample(**{"logits": torch.ones(2, 5)} | settings)
