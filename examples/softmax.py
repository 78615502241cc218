"""Softmax over rows: torch against two Triton kernels.

    bakeoff fuzz softmax --plugin examples/softmax.py --out found
    bakeoff sweep examples/softmax.toml --plugin examples/softmax.py --out softmax.db

With TRITON_INTERPRET=1, Triton's interpreter runs the kernels on a CPU, slowly.
"""

import os
from importlib.util import find_spec

import torch

import bakeoff


@bakeoff.reference(inputs={"x": "rows n"}, dtypes=["float32", "float16", "bfloat16"])
def softmax(x):
    return torch.softmax(x, -1)


@bakeoff.variant("softmax")
def unfused(x):
    powers = (x.float() - x.amax(-1, keepdim=True)).exp_()
    return powers.div_(powers.sum(-1, keepdim=True)).to(x.dtype)


if find_spec("triton"):
    import triton
    import triton.language as tl

    DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
    MOST_PROGRAMS = 2**31 - 1

    @triton.jit
    def rows_in_registers(x, out, rows, n, row_stride, stride, ROWS: tl.constexpr, WIDTH: tl.constexpr):
        row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        column = tl.arange(0, WIDTH)[None, :].to(tl.int64)
        inside = (row < rows) & (column < n)
        values = tl.load(x + row * row_stride + column * stride, mask=inside, other=-float("inf")).to(tl.float32)
        powers = tl.exp(values - tl.max(values, 1)[:, None])
        tl.store(out + row * n + column, powers / tl.sum(powers, 1)[:, None], mask=inside)

    @bakeoff.variant("softmax", devices=DEVICE, supports=lambda case: case.n <= 32768 and case.rows <= MOST_PROGRAMS)
    def triton_one_read(x):
        """A program holds whole rows, so each element is read once."""
        (rows, n), out = x.shape, x.new_empty(x.shape)
        width = max(32, triton.next_power_of_2(n))
        together, warps = max(1, 1024 // width), min(16, max(4, width // 1024))
        grid = (triton.cdiv(rows, together),)
        rows_in_registers[grid](x, out, rows, n, *x.stride(), together, width, num_warps=warps)
        return out

    @triton.jit
    def load_chunk(x, n, chunks, row_stride, stride, WIDTH: tl.constexpr):
        program = tl.program_id(0).to(tl.int64)
        row, column = program // chunks, program % chunks * WIDTH + tl.arange(0, WIDTH)
        values = tl.load(x + row * row_stride + column * stride, mask=column < n, other=-float("inf"))
        return row, column, values.to(tl.float32)

    @triton.jit
    def summarize_chunks(x, tops, totals, n, chunks, row_stride, stride, WIDTH: tl.constexpr):
        _, _, values = load_chunk(x, n, chunks, row_stride, stride, WIDTH)
        top = tl.max(values, 0)
        # A chunk that is masked out altogether adds nothing.
        total = tl.sum(tl.exp(values - tl.where(top == -float("inf"), 0.0, top)), 0)
        tl.store(tops + tl.program_id(0), top)
        tl.store(totals + tl.program_id(0), total)

    @triton.jit
    def normalize_chunks(x, tops, totals, out, n, chunks, row_stride, stride, WIDTH: tl.constexpr, MOST: tl.constexpr):
        row, column, values = load_chunk(x, n, chunks, row_stride, stride, WIDTH)
        chunk = tl.arange(0, MOST)
        chunk_tops = tl.load(tops + row * chunks + chunk, mask=chunk < chunks, other=-float("inf"))
        chunk_totals = tl.load(totals + row * chunks + chunk, mask=chunk < chunks, other=0.0)
        top = tl.max(chunk_tops, 0)
        total = tl.sum(chunk_totals * tl.exp(chunk_tops - top), 0)
        tl.store(out + row * n + column, tl.exp(values - top) / total, mask=column < n)

    CHUNK, MOST_CHUNKS = 4096, 256

    def fits_in_chunks(case):
        return case.n <= CHUNK * MOST_CHUNKS and case.rows <= MOST_PROGRAMS // MOST_CHUNKS

    @bakeoff.variant("softmax", devices=DEVICE, supports=fits_in_chunks)
    def triton_split_rows(x):
        """Many programs share a row, so that a few long rows fill the GPU. Each element is read twice."""
        (rows, n), out = x.shape, x.new_empty(x.shape)
        chunks = triton.cdiv(n, CHUNK)
        tops, totals = (x.new_empty(rows * chunks, dtype=torch.float32) for _ in range(2))
        summarize_chunks[(rows * chunks,)](x, tops, totals, n, chunks, *x.stride(), CHUNK)
        normalize_chunks[(rows * chunks,)](x, tops, totals, out, n, chunks, *x.stride(), CHUNK, MOST_CHUNKS)
        return out
