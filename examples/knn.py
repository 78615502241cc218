"""A brute-force nearest-neighbour classifier, in plain torch. With --table, the same code runs through bakeoff."""

import argparse
import contextlib
import statistics
import time

import torch


def classify(queries, points, labels, k, batch):
    """The label with the most weight among each query's k nearest points, and the mean similarity of those."""
    winners, similarity = [], 0
    for part in queries.split(batch):
        nearest = (part @ points.T).topk(k)
        votes = torch.index_select(labels, 0, nearest.indices.flatten()).view(len(part), k, -1)
        winners.append((votes * nearest.values.unsqueeze(-1)).sum(1).argmax(-1))
        similarity += nearest.values.double().mean() * len(part) / len(queries)
    return torch.cat(winners), float(similarity)


def main():
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000 if on_gpu else 200_000)
    parser.add_argument("--queries", type=int, default=10_000 if on_gpu else 300)
    parser.add_argument("--batch", type=int, default=512 if on_gpu else 64)
    parser.add_argument("--k", type=int, default=100)
    parser.add_argument("--table", help="a table from `bakeoff tune`")
    options = parser.parse_args()

    torch.manual_seed(0)
    like = {"device": "cuda", "dtype": torch.float16} if on_gpu else {}
    points, queries = (torch.randn(count, 64, **like) / 8 for count in (options.points, options.queries))
    labels = torch.nn.functional.one_hot(points[:, :16].argmax(-1), 16).to(points.dtype)

    routing = contextlib.nullcontext()
    if options.table:
        import bakeoff

        routing = bakeoff.routed(options.table)
    seconds = []
    with routing:
        for _ in range(6):  # the first compiles
            start = time.perf_counter()
            predicted, similarity = classify(queries, points, labels, options.k, options.batch)
            accuracy = (predicted == queries[:, :16].argmax(-1)).double().mean().item()
            seconds.append(time.perf_counter() - start)
    print(f"{1000 * statistics.median(seconds[1:]):.1f} ms, accuracy {accuracy:.3f}, similarity {similarity:.6f}")


if __name__ == "__main__":
    main()
