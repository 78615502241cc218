"""Six programs with random weights, each as it is, under `bakeoff run` and inside `bakeoff.routed()`: are the results
equal, and how much faster?

python benchmarks/programs.py [NAME]... [--rounds N] [--processes N]

It needs transformers, torchvision, torchmetrics and sentence-transformers. Each side has several processes, since two
processes of one program can differ by some percent. They take turns on the same cores, so that a drift in the machine's
speed reaches all. A ratio comes with its standard error over the processes. On a CPU the sizes are smaller.

On a GPU, a profile of the plain program gives the device time of the operators that can be routed. If those took no
time at all, the program would gain no more than the bound that is printed.
"""

import argparse
import contextlib
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time

import torch

import bakeoff

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def generating(experts=False, **how):
    import transformers

    sizes = {"hidden_size": 512 if ON_GPU else 64, "intermediate_size": 1024 if ON_GPU else 128, "num_hidden_layers": 4}
    sizes |= {"vocab_size": 128_256, "num_attention_heads": 8, "num_key_value_heads": 4, "eos_token_id": None}
    config = transformers.MixtralConfig(**sizes) if experts else transformers.LlamaConfig(**sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).eval()
    prompt = torch.randint(128_256, (8, 16), device=DEVICE)
    return lambda: [model.generate(prompt, max_new_tokens=32 if ON_GPU else 6, pad_token_id=0, **how)]


def detecting():
    import torchvision

    side = 800 if ON_GPU else 160
    make = torchvision.models.detection.fasterrcnn_resnet50_fpn
    sizes = {"min_size": side, "rpn_post_nms_top_n_test": 1000 if ON_GPU else 100}
    model = make(weights=None, weights_backbone=None, box_score_thresh=0.0, **sizes).to(DEVICE).eval()
    images = [torch.rand(3, side, side, device=DEVICE) for _ in range(2)]
    return lambda: [found["scores"] for found in model(images)]


def auroc():
    from torchmetrics.functional.classification import multiclass_auroc

    count = 100_000 if ON_GPU else 30_000
    scores, labels = torch.randn(count, 10, device=DEVICE).softmax(1), torch.randint(10, (count,), device=DEVICE)
    return lambda: [multiclass_auroc(scores, labels, 10, average=None)]


def searching():
    from sentence_transformers.util import semantic_search

    corpus = torch.randn(1_000_000 if ON_GPU else 100_000, 384 if ON_GPU else 32, device=DEVICE)
    queries = torch.randn(500 if ON_GPU else 100, corpus.shape[1], device=DEVICE)
    return lambda: [torch.tensor([[hit["corpus_id"] for hit in hits] for hits in semantic_search(queries, corpus)])]


PROGRAMS = {
    "sampling": lambda: generating(do_sample=True, top_k=50, top_p=0.9),
    "beams": lambda: generating(num_beams=4),
    "experts": lambda: generating(experts=True),
    "faster-rcnn": detecting,
    "auroc": auroc,
    "search": searching,
}


def routable_seconds(program):
    with torch.profiler.profile() as profile:
        program()
        torch.cuda.synchronize()
    names = {f"aten::{name}" for name in ("topk", "kthvalue", "sort", "sum", "index_select")}
    return sum(event.device_time_total for event in profile.key_averages() if event.key in names) / 1e6


def serve(context):
    """Runs the program that each line names, and answers with its time and its results, or else with its profile."""
    built = {}
    for name in map(str.strip, sys.stdin):
        if name == "profile":
            with torch.no_grad():
                print(routable_seconds(*built.values()), flush=True)
            continue
        with torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
            if name not in built:
                torch.manual_seed(0)
                built = {name: PROGRAMS[name]()}
            torch.manual_seed(1)
            start = time.perf_counter()
            with context():
                results = [result.cpu() for result in built[name]()]
        print(json.dumps([time.perf_counter() - start, [result.tolist() for result in results]]), flush=True)


def ask(side, name):
    side.stdin.write(f"{name}\n")
    side.stdin.flush()
    return json.loads(side.stdout.readline())


def are_equal(ours, theirs):
    return all(torch.allclose(torch.tensor(a), torch.tensor(b), atol=0) for a, b in zip(ours, theirs, strict=True))


def compare(sides, name, rounds):
    """`sides` has the processes of each way of running. Returns the plain program's time."""
    processes = [process for own in sides.values() for process in own]
    for process in processes:  # they build it at the same time
        print(name, file=process.stdin, flush=True)
    for process in processes:
        process.stdout.readline()
    for process in processes if ON_GPU else ():
        os.sched_setaffinity(process.pid, sorted(os.sched_getaffinity(0))[-4:])
    theirs, *others = (ask(process, name)[1] for process in processes)
    order = random.Random(0)
    times = [{one: ask(one, name)[0] for one in order.sample(processes, len(processes))} for _ in range(rounds)]
    # A process's time in each round, as a log, against the middle one of that round.
    own = {one: statistics.median(math.log(t[one] / statistics.median(t.values())) for t in times) for one in processes}
    means = {way: statistics.mean(map(own.get, sides[way])) for way in sides}
    variance = statistics.mean(statistics.variance(map(own.get, sides[way])) for way in sides)
    gains = ", ".join(f"{math.exp(means['plain'] - means[way]):.3f}x under {way}" for way in ("run", "routed()"))
    error = math.sqrt(2 * variance / len(sides["plain"]))
    results = "equal" if all(are_equal(ours, theirs) for ours in others) else "DIFFERENT"
    for process in processes:
        os.sched_setaffinity(process.pid, os.sched_getaffinity(0))
    seconds = statistics.median(t[one] for t in times for one in sides["plain"])
    print(f"{name}: {1000 * seconds:.1f} ms, {gains}, +-{error:.3f}, results {results}", flush=True)
    return seconds


def main():
    os.environ["BAKEOFF_WAIT"] = "1"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", metavar="NAME", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--processes", type=int, default=3, help="for each side; 2 or more")
    parser.add_argument("--serve", choices=["plain", "routed"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(bakeoff.routed if options.serve == "routed" else contextlib.nullcontext)
    commands = {
        "plain": [sys.executable, __file__, "--serve=plain"],
        "run": [sys.executable, "-m", "bakeoff", "run", "--", __file__, "--serve=plain"],
        "routed()": [sys.executable, __file__, "--serve=routed"],
    }
    how = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    how["env"] = os.environ | {"PYTHONHASHSEED": "0"}
    with contextlib.ExitStack() as stack:
        sides = {
            way: [stack.enter_context(subprocess.Popen(command, **how)) for _ in range(options.processes)]
            for way, command in commands.items()
        }
        times = {name: compare(sides, name, options.rounds) for name in options.names}
        for name in options.names if ON_GPU else ():  # last, since a profiler slows its process for good
            ask(sides["plain"][0], name)
            share = ask(sides["plain"][0], "profile") / times[name]
            print(
                f"{name}: those operators keep the GPU busy for {share:.1%} of the time: at most {1 / (1 - share):.2f}x"
            )
    return None


if __name__ == "__main__":
    main()
