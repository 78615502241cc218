"""NVRTC compiles every kernel, with no GPU."""

import os
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import bakeoff.variants
from bakeoff import cuda
from bakeoff.harness.common.hashing.source_hash import source_hash
from bakeoff.harness.launch.cuda.source import Source
from bakeoff.variants.common.ordering import block, ranges
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import Task
from bakeoff.variants.sample import kernels as sampling
from bakeoff.variants.sort import radix, two_levels
from bakeoff.variants.topk import cluster, finish

# A cubin counts this too, and a GPU's limit for one block does not.
RESERVED_SHARED_BYTES = 1024
OURS = [source for source in Source.declared if source.path.is_relative_to(bakeoff.variants.__path__[0])]
# These declare more than a shape sets aside, so each of their launches is added up.
BEYOND_SPARE_BYTES = [radix.PROGRAM, two_levels.PROGRAM, sampling.IN_CLUSTER]


@pytest.mark.parametrize("source", [s for s in OURS if isinstance(s, cuda.Program)], ids=lambda s: s.path.stem)
@pytest.mark.parametrize(("arch", "dtype"), [("sm_80", "bfloat16"), ("sm_90", "float32"), ("sm_100", "int64")])
def test_nvrtc_compiles(source, arch, dtype):
    """The widest dtype also shows what a block of 1024 threads declares in shared memory."""
    settings = [defines for defines in source.ahead if defines.get("DTYPE", dtype) == dtype] or source.ahead
    widest = (one for one in settings[::-1] if dtype == "int64" and one.items() >= Shape(1024, 8).defines.items())
    setting = next(widest, settings[-1] if "CLUSTERED" in settings[0] and arch == "sm_90" else settings[0])
    sizes = section_sizes(source.build(arch, setting).read_bytes())
    assert any(name.startswith(".text.") for name in sizes)
    if setting.keys() >= {"THREADS", "EACH"} and source not in BEYOND_SPARE_BYTES:
        declared = [size for name, size in sizes.items() if name.startswith(".nv.shared.")]
        assert max(declared) <= Shape(setting["THREADS"], setting["EACH"]).spare_bytes + RESERVED_SHARED_BYTES


def section_sizes(cubin):
    (start,), (each, count, of_names) = struct.unpack_from("Q", cubin, 40), struct.unpack_from("3H", cubin, 58)
    headers = [struct.unpack_from("<I20xQQ", cubin, start + at * each) for at in range(count)]
    names = cubin[headers[of_names][1] :]
    return {names[name : names.index(0, name)].decode(): size for name, _, size in headers}


def test_a_gpu_with_99_kb_of_shared_memory_gets_no_block_that_needs_more():
    """An RTX 4090 or an L4 has that much. A block of 1024 threads and 8192 items needs 103 KB."""
    small = type("Gpu", (), {"shared_bytes": 99 * 1024})()
    for shapes in (cluster.SHAPES, ranges.SHAPES):
        assert block.fitting(shapes, 4, small)[-1] == Shape(512, 8)
    assert finish.fitting_shapes(4, small)[-1] == block.largest_shape(4, small) == Shape(512, 16)


@pytest.mark.parametrize("kilobytes", [99, 163, 227], ids=["sm_89", "sm_80", "sm_90"])
def test_the_largest_blocks_fit_with_all_that_their_kernels_declare(kilobytes, emulated, monkeypatch):
    needs = {program: [] for program in BEYOND_SPARE_BYTES}

    def load(task, program, **defines):
        sizes = section_sizes(program.build("sm_90", task.defines | defines).read_bytes())

        def launch(kernel, *arguments, shared=0, **options):
            needs[program].append(shared + sizes[f".nv.shared.{kernel}"] - RESERVED_SHARED_BYTES)

        return SimpleNamespace(launch=launch)

    monkeypatch.setattr(Task, "load", load)
    monkeypatch.setattr(emulated, "shared_bytes", kilobytes * 1024)
    monkeypatch.setattr(emulated, "multiprocessors", 132)
    monkeypatch.setattr(sampling.among_top_k, "_plans", {})
    n = 2**22
    radix.sort(Task(torch.empty(n, dtype=torch.bfloat16), 0, n, False))
    for x in (torch.empty(n), torch.empty(n, dtype=torch.int64)):
        two_levels.sort(Task(x, 0, n, False), (block.fitting(two_levels.SHAPES, x.itemsize, emulated)[-1], 64))
    sampling.among_top_k(torch.empty(1, n), torch.zeros(1, dtype=torch.int64), 1.0, 1024, 1.0, 0.0)
    for program, sums in needs.items():
        assert max(sums) <= kilobytes * 1024, program.path


def test_a_compile_error_names_its_line(write):
    with pytest.raises(cuda.CompileError, match=r'bad\.cu\(2\): error: identifier "oops" is undefined'):
        cuda.Program(write("bad.cu", "__global__ void f() {\n oops; }")).build("sm_90", {})


@pytest.mark.parametrize(
    ("arch", "instruction"), [("sm_90", "wgmma.fence.sync.aligned"), ("sm_100", "tcgen05.fence::before_thread_sync")]
)
def test_a_gpus_own_instructions_compile(arch, instruction, write):
    program = cuda.Program(write("own.cu", f'extern "C" __global__ void f() {{ asm volatile("{instruction};"); }}'))
    assert program.build(arch, {}) == program.build(f"{arch}a", {})
    with pytest.raises(cuda.CompileError):
        program.build("sm_80", {})


def test_the_cache_follows_headers_macros_and_architecture(write):
    path = write("k.cu", '#include "k.cuh"\nextern "C" __global__ void f(int* x) { *x = A + B; }')
    write("k.cuh", "constexpr int A = 1;")
    first = cuda.Program(path).build("sm_90", {"B": 1})
    assert cuda.Program(path).build("sm_90", {"B": 1}) == first
    others = {cuda.Program(path).build("sm_90", {"B": 2}), cuda.Program(path).build("sm_80", {"B": 1})}
    write("k.cuh", "constexpr int A = 2;")
    assert len({first, *others, cuda.Program(path).build("sm_90", {"B": 1})}) == 4


def test_a_variants_hash_covers_its_headers_and_no_other_variant(monkeypatch, request):
    from bakeoff.harness.common.hashing import source_hash as hashing
    from bakeoff.variants.topk import radix_multi_block, sort_slice

    def hashes():
        hashing._digests.cache_clear()
        return [source_hash(f, (), salt="") for f in (radix_multi_block.radix_multi_block, sort_slice.sort_slice)]

    request.addfinalizer(hashing._digests.cache_clear)  # or later tests would hash the edited text
    before, program = hashes(), block.PROGRAM
    monkeypatch.setattr(program, "_texts", program._texts | {program.paths()[-1]: "int edited;"})
    assert [old == new for old, new in zip(before, hashes(), strict=True)] == [False, True]


def test_arguments_take_the_declared_sizes(write, gpu):
    source = """
        struct Pair { int a, b; };
        extern "C" __global__ void f(double* out, short s, float f, long long l, double d, Pair p, int* none) {
          out[0] = s, out[1] = f, out[2] = l, out[3] = d, out[4] = p.b, out[5] = none == nullptr;
        }"""
    out = torch.zeros(6, dtype=torch.float64, device=gpu)
    module = cuda.Program(write("f.cu", source)).load(out)
    module.launch("f", 1, 32, out, -3, 0.5, 2**40, 0.1, struct.pack("ii", 1, 2), None)
    assert out.tolist() == [-3, 0.5, 2**40, 0.1, 2, 1]
    with pytest.raises(TypeError, match="70000 does not fit parameter 2, of 2 bytes"):
        module.launch("f", 1, 32, out, 70000, 0.5, 1, 0.1, bytes(8), None)
    with pytest.raises(TypeError, match="takes 7 arguments, not 1"):
        module.launch("f", 1, 32, out)
    with pytest.raises(cuda.CudaError, match="grid"):
        module.launch("f", (1, 65536), 32, out, -3, 0.5, 1, 0.1, bytes(8), None)


def test_several_threads_can_make_the_first_compile_of_a_process(write, tmp_path):
    source = write("f.cu", 'extern "C" __global__ void f(int* out) { *out = N; }')
    script = f"""if True:
        import time
        from concurrent.futures import ThreadPoolExecutor
        from bakeoff.harness.launch.cuda import Program

        def build(number):
            time.sleep(0.02 * number)
            return Program({source!r}).build("sm_90", {{"N": number}})

        assert len(set(ThreadPoolExecutor(24).map(build, range(24)))) == 24
    """
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"BAKEOFF_CACHE": str(tmp_path)})
