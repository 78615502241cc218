"""What stored runs and tables rest on, as a release computed it. Never regenerate these fixtures."""

import hashlib
import json
import runpy
import sys
from collections import defaultdict

import pytest
import torch

import bakeoff
from bakeoff.harness.ops import REGISTRY, Case, inputs_of
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.runs.specs import read_specs
from tests.helpers import CPU, ROOT, SIGNATURES

PINS = ROOT / "tests" / "fixtures" / "pins"
EXAMPLES = "softmax add_rms_norm matmul attention scatter_add cumsum_op"
SPECS = ["topk-random", "sort-random", "sum-random", "index-select-random"]


def digest_of_tensors(case):
    digest = hashlib.sha256()
    for x in Arguments(REGISTRY.ops[case.op], case, CPU)._tensors:
        digest.update(repr((x.shape, x.stride(), x.storage_offset(), x.dtype)).encode())
        digest.update(x.detach().contiguous().flatten().clone().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]


def picks_of(table):
    """For each op and mode, the numbers of the cases that go to each variant."""
    picks = defaultdict(lambda: defaultdict(list))
    for number, case in enumerate(read_specs(SPECS, SIGNATURES, seed=5)[::5]):
        (x,) = inputs_of(case).values()
        tensor = torch.empty_strided(x.shape, x.strides, dtype=x.dtype.torch, device="meta")
        arguments = [getattr(case, key) for _, key in SIGNATURES[case.op].call[1:]]
        for graph in (False, True):
            picks[f"{case.op}, {graph=}"][table.choose(tensor, *arguments, op=case.op, graph=graph)].append(number)
    return picks


@pytest.mark.usefixtures("own_registry")
def test_a_stored_case_keeps_its_key_and_its_tensors():
    for example in EXAMPLES.split():
        runpy.run_path(ROOT / "examples" / f"{example}.py")
    pinned = json.loads((PINS / "tensors.json").read_text())
    stored = (Case.from_data(json.loads(key)) for key in pinned)
    assert {case.key: digest_of_tensors(case) for case in stored} == pinned


@pytest.mark.usefixtures("own_registry")
def test_a_seed_draws_the_cases_that_it_drew_before(monkeypatch):
    monkeypatch.chdir(ROOT)
    for example in EXAMPLES.split():
        runpy.run_path(f"examples/{example}.py")
    ops = {name: op.signature for name, op in REGISTRY.ops.items()}
    for spec, digest in json.loads((PINS / "specs.json").read_text()).items():
        keys = "".join(case.key for seed in (0, 3) for case in read_specs([spec], ops, seed=seed))
        assert hashlib.sha256(keys.encode()).hexdigest()[:16] == digest, spec


@pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
@pytest.mark.parametrize("device", ["h100", "cpu"])
def test_a_released_table_keeps_its_picks(device):
    pinned = json.loads((PINS / "picks.json").read_text())
    assert picks_of(bakeoff.load_table(PINS / f"{device}.json")) == pinned[device]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds the byte code of Python 3.11")
@pytest.mark.parametrize("name", ["lookup", "roll"])
def test_a_released_reproducer_with_pickled_ops_still_shows_its_fault(name, capsys):
    folder = PINS / "reproducers"
    finding = json.loads((folder / f"{name}.json").read_text())
    assert bakeoff.replay(finding | {"plugins": [str(folder / "carried.py")]}) == 1
    assert finding["problem"].removeprefix("wrong: ")[:20] in capsys.readouterr().out
