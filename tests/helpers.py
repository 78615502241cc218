import json
import subprocess
import sys
import time
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import bakeoff.variants  # noqa: F401 - registers the built-in ops
from bakeoff.cli import main
from bakeoff.harness.common.bits import bits
from bakeoff.harness.fuzz.cases import draws
from bakeoff.harness.fuzz.cases.batch import Batch
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.cases.steering import UNSTEERED
from bakeoff.harness.fuzz.cases.work import WorkModel
from bakeoff.harness.ops import REGISTRY, pickled_plugin
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.rules.limits import trace_limits

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")
COMMAND = [sys.executable, "-m", "bakeoff"]
LAYOUTS = ["contiguous", "transposed", "permuted", "stepped", "sliced", "padded", "offset:3", "expanded"]
SIGNATURES = {name: op.signature for name, op in REGISTRY.ops.items()}


def case(op, shape, **keys):
    return REGISTRY.ops[op].signature.case({"shape": shape, **keys})


def check(variant, case, device=CPU):
    """Run a variant, given by name or as a function, against the op's oracle."""
    if isinstance(variant, str):
        registered = REGISTRY.variants[case.op, variant]
        assert registered.supports(case), f"{variant} does not support {case}"
        variant = registered.call
    op = REGISTRY.ops[case.op]
    inputs = Arguments(op, case, device, margin=256).protect()
    result = variant(*inputs.bound()[0])
    outputs = (result,) if isinstance(result, torch.Tensor) else tuple(result)
    try:
        assert [(o.shape, o.dtype) for o in outputs] == [(o.shape, o.dtype) for o in op.outputs(case)]
        inputs.judge(outputs)
        assert not inputs.changed()
    except AssertionError as error:
        raise AssertionError(f"{case} seed={case.seed}: {error}") from error
    return inputs.bound()[0], outputs


def check_bit_for_bit(variant, case, device=CPU):
    """As `check`, and the values keep a zero's sign and a NaN's payload."""
    (x, *_), (values, indices) = check(variant, case, device)
    assert torch.equal(bits(values), bits(x).gather(case.dim, indices)), str(case)


def check_supported(name, cases, device, check=check_bit_for_bit):
    supported = [one for one in cases if REGISTRY.variants[one.op, name].supports(one)]
    assert supported
    for one in supported:
        check(name, one, device)


def sample_positions(count, n):
    """As sample_position in base.cuh, for row 0."""
    i, (width, wider) = np.arange(count, dtype=np.uint32), divmod(n, count)
    x = (i + np.uint32(0x632BE5AB)) * np.uint32(0x9E3779B1)
    x = (x ^ x >> 15) * np.uint32(0x85EBCA77)
    x = ((x ^ x >> 13) * np.uint32(0xC2B2AE3D)).astype(np.int64)
    return torch.from_numpy(i.astype(np.int64) * width + np.minimum(i, wider) + (x * (width + (i < wider)) >> 32))


def run(*arguments, expect=0, folder=None):
    """The real command. It runs in this process, whose commands share a fork server, unless it needs its own."""
    words, folder = list(map(str, arguments)), folder or ROOT
    if words[0] in ("run", "record", "compile") or "--ray" in words:
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, cwd=folder, timeout=900)
    else:
        # A command's own process would have none of the ops that other tests register in this one.
        with chdir(folder), mock.patch.object(pickled_plugin, "registered_here", lambda: ({}, [])):
            result = CliRunner().invoke(main, words, prog_name="bakeoff", catch_exceptions=False)
        done = subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def shown(*runs):
    return json.loads(run("show", *runs, "--format", "json").stdout)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def op_info(name):
    """From torch's OpInfo database. A plain import would forbid all later tests to set a flag of `torch.backends`."""
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    (info,) = (info for info in op_db if (info.name, info.variant_test_name) == (name, ""))
    return info


def fuzz_space(op, supports=lambda case: True):
    """What the fuzzer draws from for one variant, where the work is that of the inputs."""
    return Space(op, UNSTEERED, {"mine": trace_limits(supports, op)}, WorkModel(op))


def batch_of(space, count, seed=0):
    return Batch(partial(draws.trial, space, 2**21), seed, count)


def large_cases(space, count):
    return [trial.case for trial in Batch(partial(draws.large_trial, space), 0, count).draw()]


def save_a_small_language_model(folder):
    """It has random weights, and the words w0 to w49."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).save_pretrained(str(folder))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{at}": at for at in range(50)}, "w9"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(str(folder))


def dtypes_to_try(op, name, device, dtypes):
    """The settings of a family share their source. The emulator is slow, so there only the first gets every dtype."""
    family = REGISTRY.variants[op, name].family
    first = next(variant.name for variant in REGISTRY.variants_of(op) if variant.family == family)
    return dtypes if device.type == "cuda" or name == first else dtypes[:1]
