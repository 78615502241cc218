"""`bakeoff.sample` in the generation of a transformers model, timed in turns with the library's own sampling.

python examples/generation.py [--model NAME] [--batch 16] [--tokens 32] [--top-k K] [--top-p 0.9] [--rounds 6]
"""

import argparse
import math
import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor

import bakeoff


class Sampler(LogitsProcessor):
    """Leaves only the token that it drew, for greedy decoding to take."""

    def __init__(self, **settings):
        self.settings = settings

    def __call__(self, input_ids, scores):
        tokens = bakeoff.sample(scores, **self.settings)
        return torch.full_like(scores, -math.inf).scatter_(1, tokens[:, None], 0.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()

    device, dtype = ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(device)
    prompts = tokenizer(["Once upon a time"] * options.batch, return_tensors="pt").to(device)
    lengths = {"min_new_tokens": options.tokens, "max_new_tokens": options.tokens}
    settings = {"temperature": 0.8, "top_k": options.top_k, "top_p": options.top_p}
    ways = {
        "transformers": settings | {"do_sample": True, "top_k": options.top_k or 0},
        "bakeoff.sample": {"do_sample": False, "logits_processor": [Sampler(**settings)]},
    }

    rates = {name: [] for name in ways}
    for turn in range(options.rounds + 1):
        for name, way in ways.items():
            start = time.perf_counter()
            tokens = model.generate(prompts.input_ids, attention_mask=prompts.attention_mask, **lengths, **way).cpu()
            if turn:  # the first one warms up
                rates[name].append(options.batch * options.tokens / (time.perf_counter() - start))
    print(tokenizer.decode(tokens[0]))
    for name, own in rates.items():
        print(f"{name}: {statistics.median(own):,.1f} tokens a second ({min(own):,.1f} to {max(own):,.1f})")


if __name__ == "__main__":
    main()
