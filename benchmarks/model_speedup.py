"""Takes a language model through record, fuzz, tune and run, and measures a training step and a generation.

    python benchmarks/model_speedup.py FOLDER [--rounds 12]

The model is transformers' T5, with the sizes of Flan-T5 base and random weights in bfloat16. Its norm, activation and
loss get the kernels of model_kernels.py. FOLDER keeps the spec and the table, which a second run reuses.
With TRITON_INTERPRET=1 a tiny model runs on the CPU, and the times mean nothing.
"""

import argparse
import contextlib
import copy
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers

PLUGIN = Path(__file__).resolve().with_name("model_kernels.py")
ON_GPU = not os.environ.get("TRITON_INTERPRET")
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)


def build(layers):
    torch.manual_seed(0)
    sizes = {"d_model": 768, "d_ff": 2048, "num_heads": 12} if ON_GPU else {"d_model": 32, "d_ff": 64, "vocab_size": 99}
    config = transformers.T5Config(
        **sizes, num_layers=layers, feed_forward_proj="gated-gelu", dropout_rate=0, decoder_start_token_id=0
    )
    with torch.device(DEVICE):
        tokens = torch.randint(config.vocab_size, (2, 32, 256) if ON_GPU else (2, 2, 4))
        return transformers.T5ForConditionalGeneration(config).to(DTYPE).eval(), tokens


def training_step(model, tokens):
    """The weights are stepped by a rate of 0, so that every step does the same."""
    model.zero_grad()
    loss = model(tokens[0], labels=tokens[1]).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0).step()
    return loss


def generation(model, tokens):
    count = 32 if ON_GPU else 2
    return model.generate(tokens[0, :8], min_new_tokens=count, max_new_tokens=count, do_sample=False)


def prepare(folder):
    """The commands of docs/speed-up-a-model.md, on a model of two layers, which makes the same calls."""

    def command(name, *words):
        return [sys.executable, "-m", "bakeoff", name, f"--plugin={PLUGIN}", *words]

    program, spec = ["--", __file__, str(folder), "--plain"], str(folder / "calls.toml")
    subprocess.run(command("record", f"--out={spec}", *program), check=True)
    ops = ["rms_norm", "gelu", "cross_entropy"]
    options = f"--spec={spec}", "--variant=triton", "--budget=30", "--cases=100"
    fuzzes = [subprocess.Popen(command("fuzz", op, *options)) for op in ops]
    if {fuzz.wait() for fuzz in fuzzes} != {0}:
        sys.exit("a fuzz failed")
    subprocess.run(command("tune", spec, "--budget=30", f"--out={folder / 'table.json'}"), check=True)
    subprocess.run(command("run", f"--table={folder / 'table.json'}", "--verify", *program), check=True)


def compare_times(name, work, ways, rounds):
    times = {way: [] for way in ways}
    for number in range(1 + rounds):
        for way in sorted(ways, reverse=number % 2):
            start = time.perf_counter()
            with ways[way]():
                work().cpu()
                torch.cuda.synchronize() if ON_GPU else None
            times[way].append(time.perf_counter() - start)
    plain, routed = times["plain"][1:], times["routed"][1:]
    logs = [math.log(a / b) for a, b in zip(plain, routed, strict=True)]
    ratio, error = math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(rounds)
    medians = f"{1000 * statistics.median(plain):.1f} ms plain, {1000 * statistics.median(routed):.1f} ms routed"
    print(f"{name}: {medians}, {ratio:.3f}x with a standard error of {ratio * error:.3f}", flush=True)


def compare_results(model, tokens, ways):
    """Against the plain model in float32, since two right runs in bfloat16 differ."""

    def results(model):
        loss = training_step(model, tokens).item()
        gradients = torch.cat([weight.grad.flatten().float() for weight in model.parameters()])
        return loss, gradients, generation(model, tokens)

    exact_loss, exact_gradients, exact_tokens = results(copy.deepcopy(model).float())
    for way, context in ways.items():
        with context():
            loss, gradients, generated = results(model)
        error, same = (gradients - exact_gradients).norm() / exact_gradients.norm(), (generated == exact_tokens).sum()
        print(
            f"{way}, against float32: a loss of {loss:.4f} for {exact_loss:.4f}, gradients off by {error:.2%},", end=" "
        )
        print(f"{same} of {generated.numel()} tokens equal", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--plain", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        model, tokens = build(2)
        training_step(model, tokens)
        generation(model, tokens)
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    if not (table := options.folder / "table.json").exists():
        prepare(options.folder)
    import model_kernels  # noqa: F401 - declares the ops

    import bakeoff

    model, tokens = build(12 if ON_GPU else 2)
    ways = {"plain": contextlib.nullcontext, "routed": lambda: bakeoff.routed(table)}
    compare_results(model, tokens, ways)
    compare_times("A training step", lambda: training_step(model, tokens), ways, options.rounds)
    compare_times("A generation", lambda: generation(model, tokens), ways, options.rounds)


if __name__ == "__main__":
    main()
