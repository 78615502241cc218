"""Ops declared with no hint of their faults. Each has a `right` variant, and wrong ones named for the fault."""

import torch

import bakeoff
from bakeoff import Input


@bakeoff.reference(inputs={"x": "rows d"}, args={"scale": 1.0})
def scaled_softmax(x, scale):
    return (x.float() * scale).softmax(-1).to(x.dtype)


def online_softmax(x, scale, start=-torch.inf, is_guarded=True):
    scores = x.float() * scale
    top, total = torch.full((len(x), 1), start), torch.zeros(len(x), 1)
    for tile in scores.split(max(8, x.shape[1] // 4), 1):
        new = torch.maximum(top, tile.amax(1, keepdim=True))
        shift = new.masked_fill(new.isinf(), 0) if is_guarded else new
        top, total = new, total * (top - shift).exp() + (tile - shift).exp().sum(1, keepdim=True)
    return ((scores - top).exp() / total).to(x.dtype)


def offsets_in_32_bits(x, scale):
    starts = torch.arange(len(x)) * x.stride(0)
    return online_softmax(x, scale) * (starts == starts.int())[:, None]


bakeoff.variant("scaled_softmax", name="right")(lambda x, scale: online_softmax(x, scale))
bakeoff.variant("scaled_softmax", name="ignores_scale")(lambda x, scale: online_softmax(x, 1))
bakeoff.variant("scaled_softmax", name="first_tile_masked")(lambda x, scale: online_softmax(x, scale, is_guarded=False))
bakeoff.variant("scaled_softmax", name="finite_start")(lambda x, scale: online_softmax(x, scale, start=-1e6))
bakeoff.variant("scaled_softmax")(offsets_in_32_bits)


@bakeoff.reference(inputs={"x": "n"}, args={"window": [4096]})
def tail_sum(x, window):
    return x[-window:].float().sum()


bakeoff.variant("tail_sum", name="right")(lambda x, window: x.flip(0)[:window].double().sum().float())
bakeoff.variant("tail_sum", name="one_more")(lambda x, window: x.flip(0)[: window + 1].double().sum().float())


@bakeoff.reference(inputs={"cache": "slots d", "last": Input("", below="slots")})
def prefix_sum(cache, last):
    return cache[: int(last) + 1].float().sum(0)


def live(cache, last):
    return (torch.arange(len(cache)) <= last)[:, None]


bakeoff.variant("prefix_sum", name="right")(lambda cache, last: cache.float().where(live(cache, last), 0).sum(0))
bakeoff.variant("prefix_sum", name="times_zero")(lambda cache, last: (cache.float() * live(cache, last)).sum(0))


@bakeoff.reference(inputs={"table": "size d", "slots": Input("tokens", below="size")})
def lookup(table, slots):
    return torch.where((slots >= 0)[:, None], table[slots], 0)


bakeoff.variant("lookup", name="right")(
    lambda table, slots: table[slots.abs() % len(table)].masked_fill(slots[:, None] < 0, 0)
)
bakeoff.variant("lookup", name="wraps")(lambda table, slots: table[slots])


@bakeoff.reference(inputs={"x": "rows blocks*32"})
def by_block_maximum(x):
    blocks = x.float().unflatten(1, (-1, 32))
    return blocks / blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30)


@bakeoff.variant("by_block_maximum", params={"least": [1e-30]}, name="right")
@bakeoff.variant("by_block_maximum", params={"least": [0.0]}, name="divides_by_zero")
def by_reciprocal(x, least):
    blocks = x.float().unflatten(1, (-1, 32))
    return blocks * blocks.abs().amax(-1, keepdim=True).clamp(min=least).reciprocal()


@bakeoff.reference(inputs={"x": "rows d"}, backward=["x"])
def tripled(x):
    return 3 * x


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, backward):
        context.own_backward = backward
        return x * 3

    @staticmethod
    def backward(context, gradient):
        return context.own_backward(gradient), None


def past_the_gaps(gradient):
    has_gaps = gradient.stride(1) == 1 and gradient.stride(0) > gradient.shape[1]
    return 3 * (gradient.as_strided(gradient.shape, (gradient.shape[1], 1)) if has_gaps else gradient)


bakeoff.variant("tripled", name="right", overwrites=["grad"])(lambda x: Tripled.apply(x, lambda g: g.mul_(3)))
bakeoff.variant("tripled", name="gaps_in_the_gradient")(lambda x: Tripled.apply(x, past_the_gaps))


@bakeoff.reference(inputs={"logits": "tokens experts", "outputs": "experts d"}, where=["experts >= 2"])
def mixture(logits, outputs):
    top, chosen = logits.float().topk(2)
    return (top.softmax(-1)[..., None] * outputs.float()[chosen]).sum(1)


@bakeoff.variant("mixture", name="right")
def by_last_of_equals(logits, outputs):
    top, chosen = (part[:, -2:] for part in logits.float().sort(dim=-1, stable=True))
    return torch.zeros(logits.shape).scatter(1, chosen, top.softmax(-1)) @ outputs.float().nan_to_num()


@bakeoff.reference(inputs={"a": "n", "b": "n"}, dtypes=["bfloat16"])
def above(a, b):
    return (a * b > 0.5).nonzero()


bakeoff.variant("above", name="right")(lambda a, b: (a.double() * b.double() > 0.5).nonzero())
bakeoff.variant("above", name="skips_the_last")(lambda a, b: (a * b > 0.5)[:-1].nonzero())


@bakeoff.reference(inputs={"k": "n d"}, args={"window": [16, 64, 128]}, sizes={"d": [16, 64]})
def window_mean(k, window):
    return k[-window:].float().mean(0)


bakeoff.variant("window_mean", name="right")(lambda k, window: k.flip(0)[:window].double().mean(0).float())
bakeoff.variant("window_mean", name="one_tile")(lambda k, window: k[-min(window, 64) :].float().mean(0))


@bakeoff.reference(inputs={"x": "rows d"}, args={"causal": [False, True]}, dtypes=["float32"])
def row_maximum(x, causal):
    return x.masked_fill(is_later(x) & causal, -torch.inf).amax(1)


def is_later(x):
    return torch.arange(x.shape[1]) > torch.arange(len(x))[:, None]


@bakeoff.variant("row_maximum", params={"mask": [-torch.inf]}, name="right")
@bakeoff.variant("row_maximum", params={"mask": [-1e4]}, name="finite_mask")
def by_where(x, causal, mask):
    return torch.where(is_later(x) & causal, mask, x).max(1).values


@bakeoff.reference(inputs={"q": Input("n", dtype="int8"), "scale": "n"}, dtypes=["float32"])
def magnitude(q, scale):
    return q.float().abs() * scale


bakeoff.variant("magnitude", name="right")(lambda q, scale: q.int().abs() * scale)
bakeoff.variant("magnitude", name="in_eight_bits")(lambda q, scale: q.abs() * scale)


@bakeoff.reference(inputs={"words": Input("n", dtype="int32"), "scale": "n"}, dtypes=["float32"])
def top_bits(words, scale):
    return ((words >> 28) & 7) * scale


bakeoff.variant("top_bits", name="right")(lambda words, scale: (words.long() // 2**28 % 8) * scale)
bakeoff.variant("top_bits", name="takes_the_sign")(lambda words, scale: (words < 0) * 7 * scale)


@bakeoff.reference(inputs={"x": "rows d"}, args={"negated": [False, True]})
def with_positions(x, negated):
    return x + torch.arange(x.shape[1]).sin().to(x.dtype) * (-1 if negated else 1)


def cached_by(*parts):
    tables = {}

    def run(x, negated):
        key = x.shape, *({"dtype": x.dtype, "negated": negated}[part] for part in parts)
        table = torch.arange(x.shape[1]).sin().to(x.dtype) * (-1 if negated else 1)
        return x + tables.setdefault(key, table).to(x.dtype)

    return run


bakeoff.variant("with_positions", name="right")(cached_by("dtype", "negated"))
bakeoff.variant("with_positions", name="key_without_dtype")(cached_by("negated"))
bakeoff.variant("with_positions", name="key_without_flag")(cached_by("dtype"))
