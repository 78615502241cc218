"""The samplers, judged by whether each token of one call can be drawn at all.

bakeoff fuzz single_draw --plugin benchmarks/single_draws.py --cases 20000
bakeoff fuzz single_draw_per_row --plugin benchmarks/single_draws.py --cases 20000

To judge a distribution takes hundreds of calls a case. This takes one, so a long fuzz or a sanitizer reaches many more
shapes and layouts. It cannot see a bias, so fuzz `sample` and `sample_per_row` too.
"""

from dataclasses import replace

import torch

import bakeoff.variants  # noqa: F401
from bakeoff.harness.ops import REGISTRY

# How far float32 may move the edge of a top-p or a min-p.
SLACK = 1e-4


def oracle(case, logits, *settings):
    """Tokens with equal logits stand for each other."""
    (rows, n), logits = logits.shape, logits.double()
    temperature, k, top_p, min_p = ((logits.new_zeros(rows) + one)[:, None] for one in settings[:4])
    k = k.where(k > 0, n).where(temperature > 0, 1)
    values = logits.sort(descending=True).values
    weights = ((values - values[:, :1]) / temperature).exp() * (torch.arange(n, device=logits.device) < k)

    def check(tokens):
        tokens = tokens[:, None]
        drawn = logits.gather(1, tokens.clamp(0, n - 1))
        is_ahead, weight = values > drawn, ((drawn - values[:, :1]) / temperature).exp()
        is_past = {
            "a token of no weight was drawn": weight == 0,
            "a token is past the top k": is_ahead.sum(1, keepdim=True) >= k,
            "a token is past the top p": (weights * is_ahead).sum(1, True) >= (top_p + SLACK) * weights.sum(1, True),
            "a token is below the min p": weight < min_p * (1 - SLACK),
        }
        is_wrong = {"a token is out of range": (tokens < 0) | (tokens >= n)}
        is_wrong |= {rule: mask & is_ahead[:, :1] for rule, mask in is_past.items()}
        # All rules are read back at once, since workers that share a GPU pay for each wait.
        if wrong := torch.cat(list(is_wrong.values()), 1).nonzero().tolist():
            row, rule = wrong[0]
            raise AssertionError(f"{list(is_wrong)[rule]}: {int(tokens[row])}, in row {row}")

    return check


for original, name in {"sample": "single_draw", "sample_per_row": "single_draw_per_row"}.items():
    op = REGISTRY.ops[original]
    REGISTRY.add_op(replace(op, signature=replace(op.signature, name=name), oracle=oracle))
    for variant in REGISTRY.variants_of(original):
        REGISTRY.add_variant(replace(variant, op=name))
