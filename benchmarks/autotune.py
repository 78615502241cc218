"""`bakeoff.tune` against `triton.autotune`, on the 240 settings of examples/matmul_search.py. It needs a GPU.

python benchmarks/autotune.py autotune|tune|judge [--folder out/autotune] [--shapes 30] [--budget SECONDS]

Run the three steps in that order. The first two start from a cold cache, and `tune` gets a fifth of the time that
`autotune` took unless --budget says otherwise. `judge` times every setting on the tuned shapes and on as many unseen
ones, with the kernels that the first step compiled.
"""

import argparse
import json
import math
import os
import random
import shutil
import sys
import time
from pathlib import Path

import torch

import bakeoff

EXAMPLES = Path(__file__).parents[1] / "examples"


def shapes(count: int, seed: int) -> list[tuple[int, int, int]]:
    """As in a linear layer: any number of tokens, and widths that are multiples of 128."""
    rng = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    return [(size(8, 4096), 128 * size(4, 64), 128 * size(4, 64)) for _ in range(count)]


def spec(listed: list[tuple[int, int, int]]) -> list[dict[str, object]]:
    return [{"op": "matmul", "m": m, "k": k, "n": n, "dtype": "bfloat16"} for m, k, n in listed]


def operands(m: int, k: int, n: int) -> list[torch.Tensor]:
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in [(m, k), (k, n)]]


def autotune(listed: list[tuple[int, int, int]]) -> float:
    """It is spared the settings that `supports` declines, as the search is."""
    import triton
    from matmul_search import CONFIGS, SHARED_BYTES, multiply_tiles

    def shared_bytes(config: triton.Config) -> int:
        tiles = config.kwargs
        return 2 * (tiles["TILE_M"] + tiles["TILE_N"]) * tiles["TILE_K"] * config.num_stages

    configs = [config for config in CONFIGS if shared_bytes(config) <= SHARED_BYTES]
    kernel, start = triton.autotune(configs, key=["m", "n", "k"])(multiply_tiles), time.monotonic()
    for m, k, n in listed:
        a, b = operands(m, k, n)

        def grid(meta: dict[str, int], m: int = m, n: int = n) -> tuple[int]:
            return (triton.cdiv(m, meta["TILE_M"]) * triton.cdiv(n, meta["TILE_N"]),)

        kernel[grid](a, b, a.new_empty(m, n), m, n, k, a.stride(), b.stride(), PRECISION="ieee")
    torch.cuda.synchronize()
    print(f"triton.autotune: {len(configs)} settings on {len(listed)} shapes in {time.monotonic() - start:.0f} s")
    return time.monotonic() - start


def judge(table: Path, listed: list[tuple[int, int, int]], what: str) -> None:
    """The pick against the best of all settings, by Triton's timer."""
    from matmul_search import CONFIGS, triton_search
    from triton.runtime.errors import OutOfResources
    from triton.testing import do_bench

    loaded, picked = bakeoff.load_table(table), []
    for shape in listed:
        a, b = operands(*shape)

        def time_of(config: dict[str, int], milliseconds: float, a: torch.Tensor = a, b: torch.Tensor = b) -> float:
            try:
                return do_bench(lambda: triton_search(a, b, **config), 0, milliseconds, return_mode="median")
            except OutOfResources:
                return math.inf

        finalists = sorted((config.all_kwargs() for config in CONFIGS), key=lambda config: time_of(config, 0.3))[:12]
        _, pick = loaded.choose_params(a, b, graph=True)
        own = time_of(pick, 10) if pick else math.inf
        picked.append(own / min(own, *(time_of(config, 10) for config in finalists)))
    regret = math.exp(sum(map(math.log, picked)) / len(picked))
    print(f"regret on {len(listed)} {what} shapes: {regret:.3f} in geomean, {max(picked):.2f} at worst")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["autotune", "tune", "judge"])
    parser.add_argument("--folder", type=Path, default=Path("out/autotune"))
    parser.add_argument("--shapes", type=int, default=30)
    parser.add_argument("--budget", type=float)
    options = parser.parse_args()
    folder, tuned = options.folder.resolve(), shapes(options.shapes, 0)
    cache, table, taken = folder / f"cache-{options.step == 'tune'}", folder / "table.json", folder / "seconds.json"
    if options.step != "judge":
        shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir(parents=True, exist_ok=True)
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    sys.path.append(str(EXAMPLES))

    if options.step == "autotune":
        taken.write_text(json.dumps(autotune(tuned)))
    elif options.step == "tune":
        table.with_suffix(".db").unlink(missing_ok=True)
        budget, start = options.budget or json.loads(taken.read_text()) / 5, time.monotonic()
        # The fallback is one of the settings, so that the table is judged on its choice among those alone.
        fallback = "triton_search[TILE_M=64,TILE_N=64,TILE_K=64,num_warps=4,num_stages=4]"
        how = {"variants": "triton_search", "fallback": fallback, "plugin": EXAMPLES / "matmul_search.py"}
        print(bakeoff.tune(spec(tuned), budget=budget, out=table, **how))
        print(f"bakeoff.tune: {time.monotonic() - start:.0f} s")
    else:
        judge(table, tuned, "tuned")
        judge(table, shapes(options.shapes, 1), "unseen")


if __name__ == "__main__":
    main()
