"""`bakeoff check`, on definitions in the JSON of FlashInfer-Trace and SOL-ExecBench."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import bakeoff
from bakeoff.harness.check.trace_json.definition import read_definition
from bakeoff.harness.check.trace_json.inputs import draw_inputs
from bakeoff.harness.check.trace_json.solution import read_solution
from bakeoff.harness.check.trace_json.workloads import read_workloads
from tests.helpers import CPU, run

NORM = {
    "name": "scaled_norm",
    "axes": {
        "batch": {"type": "var"},
        "seed": {"type": "var"},  # a case has a key of that name too
        "tokens": {"type": "expr", "expression": "batch * seed"},
        "half": {"type": "const", "value": 24},
        "width": {"type": "expr", "expression": "half * 4 / 2"},
    },
    "inputs": {
        "x": {"shape": ["tokens", "width"], "dtype": "float32"},
        "eps": {"shape": None, "dtype": "float32"},
        "norm_weight": {"shape": ["width"], "dtype": "float32"},
    },
    "outputs": {
        "y": {"shape": ["tokens", "width"], "dtype": "float32"},
        "top": {"shape": ["batch"], "dtype": "float32"},
    },
    "constraints": ["width % 2 == 0", "batch <= x.shape[0]"],
    "reference": textwrap.dedent("""
        import torch

        def run(x, eps, norm_weight):
            y = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * norm_weight
            return {"top": y.view(-1, 3 * 48).amax(1), "y": y}
    """),
}
NORM_WORKLOADS = [
    {"uuid": f"w{batch}", "axes": {"batch": batch, "seed": 3}, "inputs": {"eps": {"type": "scalar", "value": eps}}}
    for batch, eps in [(8, 1e-6), (2, 0.5), (64, 1e-6)]
]
RETURNING = """
import torch
from helper import normed

def run(x, eps, weight):
    y = normed(x, eps, weight)
    return y, y.view(-1, 3 * 48).amax(1)
"""
HELPER = "import torch\nnormed = lambda x, eps, weight: torch.nn.functional.rms_norm(x, [48], {}, {})"
PASSED_IN = """
import torch

def run(x, eps, weight, y, top):
    y {} torch.nn.functional.rms_norm(x, [48], weight, eps)
    top.copy_(y.view(len(top), -1).amax(1))
"""
BAGS = {
    "name": "bag_sums",
    "op_type": "segments",
    "axes": {"n": {"type": "var"}, "edges": {"type": "var"}, "bags": {"type": "expr", "expression": "edges - 1"}},
    "inputs": {"values": {"shape": ["n"], "dtype": "float32"}, "offsets": {"shape": ["edges"], "dtype": "int32"}},
    "outputs": {"sums": {"shape": ["bags"], "dtype": "float32"}},
    "constraints": ["n == offsets[-1].item()"],
    "reference": "import torch\nrun = lambda x, at: torch.stack([x[a:b].sum() for a, b in zip(at[:-1], at[1:])])",
}
BAGS_IN_CPP = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
using tvm::ffi::TensorView;
void sums(TensorView values, TensorView offsets, TensorView out) {
  const int* at = static_cast<int*>(offsets.data_ptr());
  for (int bag = 0; bag < out.size(0); bag++) {
    double sum = 0;
    for (int i = at[bag]; i < at[bag + 1]; i++) sum += static_cast<float*>(values.data_ptr())[i];
    static_cast<float*>(out.data_ptr())[bag] = sum;
  }
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, sums);
"""


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in data) if isinstance(data, list) else json.dumps(data))
    return path


def solution(path, definition, sources, **spec):
    """In FlashInfer's dialect if it has a `language`."""
    spec = {"entry_point": f"{next(iter(sources))}::run", "target_hardware": ["LOCAL"]} | spec
    spec = spec if "language" in spec else {"languages": ["pytorch"]} | spec
    listed = [{"path": name, "content": text} for name, text in sources.items()]
    return save(path, {"name": path.stem, "definition": definition["name"], "spec": spec, "sources": listed})


def returning(path, weight="weight", eps="eps"):
    sources = {"kernel.py": RETURNING, "helper.py": HELPER.format(weight, eps)}
    return solution(path, NORM, sources, destination_passing_style=False)


@pytest.fixture
def norm(tmp_path):
    save(tmp_path / "norm" / "workload.jsonl", NORM_WORKLOADS)
    return save(tmp_path / "norm" / "definition.json", NORM)


@pytest.fixture
def dataset(tmp_path):
    """As FlashInfer lays one out."""
    root, traces = tmp_path / "dataset", []
    (root / "blob").mkdir(parents=True)
    for name, edges in [("short", [0, 3, 3, 10]), ("long", [0, 500, 1001])]:
        save_file({"at": torch.tensor(edges, dtype=torch.int32)}, root / "blob" / f"{name}.safetensors")
        offsets = {"type": "safetensors", "path": f"./blob/{name}.safetensors", "tensor_key": "at"}
        workload = {"uuid": name, "axes": {"n": edges[-1], "edges": len(edges)}, "inputs": {"offsets": offsets}}
        traces.append({"definition": "bag_sums", "workload": workload, "solution": None, "evaluation": None})
    save(root / "workloads" / "segments" / "bag_sums.jsonl", traces)
    save(root / "definitions" / "segments" / "bag_sums.json", BAGS)
    return root


def test_verdicts_and_evaluations(norm, tmp_path):
    folder = tmp_path / "solutions"
    returning(folder / "right.json")
    returning(folder / "no_weight.json", weight="None")
    returning(folder / "fixed_eps.json", eps="1e-6")
    solution(folder / "passed_in.json", NORM, {"kernel.py": PASSED_IN.format("[:] =")})
    solution(folder / "adds_to_zeros.json", NORM, {"kernel.py": PASSED_IN.format("+=")})
    solution(folder / "syntax.json", NORM, {"kernel.py": "def run(:"})
    solution(folder / "lacking.json", NORM, {"kernel.py": "import no_such_library"})
    solution(folder / "on_a_gpu.json", NORM, {"kernel.cu": "kernel"}, languages=["cuda_cpp"])
    solution(folder / "for_another.json", BAGS, {"kernel.py": ""})
    out, lines = tmp_path / "traces.jsonl", tmp_path / "verdicts.jsonl"
    options = {"evaluations": out, "jsonl": lines, "reproducers": tmp_path / "found", "device": "cpu"}
    found = {Path(one.solution).stem: one for one in bakeoff.check(norm, folder, **options)}

    assert {name: (one.verdict, one.passes_own_check) for name, one in found.items()} == {
        "right": ("right", True),
        "passed_in": ("right", True),
        "adds_to_zeros": ("right", True),
        "no_weight": ("wrong", True),  # the format's weight is all ones
        "fixed_eps": ("wrong", False),
        "syntax": ("wrong", False),
        "lacking": ("inconclusive", None),
        "on_a_gpu": ("inconclusive", None),
    }
    assert found["fixed_eps"].case.startswith("workload w2 batch=2 seed=3 data=given")
    assert "no_such_library" in found["lacking"].reason and "GPU" in found["on_a_gpu"].reason
    assert found["right"].speedup > 0 and found["right"].sizes == "3 workloads"
    assert subprocess.run([sys.executable, found["no_weight"].reproducer], capture_output=True).returncode == 1

    traces = list(map(json.loads, out.read_text().splitlines()))
    assert [one["workload"] for one in traces if one["solution"] == "right"] == NORM_WORKLOADS
    forms = {
        (one["solution"], (own := one["evaluation"])["status"], "correctness" in own, "performance" in own)
        for one in traces
    }
    assert forms == {
        *((name, "PASSED", True, True) for name in ("right", "passed_in", "adds_to_zeros")),
        *((name, "INCORRECT_NUMERICAL", True, False) for name in ("no_weight", "fixed_eps")),
        ("syntax", "COMPILE_ERROR", False, False),
    }
    again = bakeoff.check(norm, folder, **options)
    assert [one.time_us for one in again] == [one.time_us for one in found.values()]
    with pytest.raises(bakeoff.InvalidArgument, match="no such file of workloads"):
        bakeoff.check(norm, folder, workload=tmp_path / "missing.jsonl")
    with pytest.raises(bakeoff.InvalidArgument, match="left as it is"):
        bakeoff.check(norm, folder, evaluations=norm.with_name("workload.jsonl"))


def test_a_dataset_with_tensors_from_files_and_compiled_solutions(dataset):
    folder = dataset / "solutions"
    by_differences = "from .tools import totals\ndef run(x, at, out): out.copy_(totals(x)[at.long()].diff())"
    totals = "import torch\ntotals = lambda x: torch.cat([x.new_zeros(1), x]).double().cumsum(0)"
    solution(folder / "relative.json", BAGS, {"src/main.py": by_differences, "src/tools.py": totals}, language="python")
    solution(folder / "ffi.json", BAGS, {"sums.cpp": BAGS_IN_CPP}, language="cpp")
    solution(folder / "typo.json", BAGS, {"sums.cpp": "int broken("}, language="cpp")
    extension = """
        #include <pybind11/pybind11.h>
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.def("run", [](pybind11::object, pybind11::object, pybind11::object out) { out.attr("zero_")(); });
        }"""
    solution(folder / "zeros.json", BAGS, {"main.cpp": extension}, language="cpp", binding="torch")
    found = {Path(one.solution).stem: one for one in bakeoff.check(dataset, dataset, timed=False, device="cpu")}
    assert {name: one.verdict for name, one in found.items()} == {
        "relative": "right",
        "ffi": "right",
        "typo": "wrong",
        "zeros": "wrong",
    }
    assert "BuildError: sums.cpp:1" in found["typo"].reason and "workload short" in found["zeros"].case
    assert "FlashInfer's own check: passes" in str(found["ffi"])


def test_on_ray_the_files_travel_and_a_crash_is_a_verdict(dataset, norm, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
    texts = {
        "right": "run = lambda x, at: x.new_tensor([x[a:b].sum() for a, b in zip(at, at[1:])])",
        "dies": "import os\nrun = lambda x, at: os.abort()",
    }
    for name, text in texts.items():
        solution(dataset / f"{name}.json", BAGS, {"k.py": text}, language="python", destination_passing_style=False)
    returning(norm.with_name("norm.json"))
    options = ["--ray", "local", "--device", "cpu", "--threads", 1, "--reproducers", tmp_path / "found"]
    run("check", tmp_path, tmp_path, *options, "--jsonl", tmp_path / "verdicts.jsonl", expect=1)
    found = {Path(one["solution"]).stem: one for one in map(json.loads, (tmp_path / "verdicts.jsonl").open())}
    assert {name: (one["verdict"], one["status"], bool(one["time_us"])) for name, one in found.items()} == {
        "right": ("right", "", True),
        "norm": ("right", "", True),
        "dies": ("wrong", "crash", False),
    }
    assert repr(str(dataset / "dies.json")) in Path(found["dies"]["reproducer"]).read_text()


def test_custom_inputs_a_reference_that_writes_and_one_that_is_random(tmp_path):
    reference = """
        import torch

        def make(axes, device):
            used = int(torch.randint(1, axes["n"], []))
            return {"state": torch.randn(axes["n"]), "at": torch.randperm(axes["n"])[:4] % used, "used": used}

        def run(state, at, used):
            assert at.max() < used
            state[at] = 0
            return state[:used].sum()
    """
    forms = {"state": (["n"], "float32"), "at": (["4"], "int64"), "used": (None, "int32")}
    definition = {
        "name": "clear",
        "axes": {"n": {"type": "var"}},
        "inputs": {name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in forms.items()},
        "outputs": {"total": {"shape": [], "dtype": "float32"}},
        "reference": textwrap.dedent(reference),
        "custom_inputs_entrypoint": "make",
    }
    problem = save(tmp_path / "clear.json", definition)
    inputs = {name: {"type": "custom"} for name in forms}
    workloads = save(tmp_path / "sizes.txt", [{"uuid": "a", "axes": {"n": 5000}, "inputs": inputs}])
    texts = {
        "right": "run = lambda state, at, used: float(state.index_fill_(0, at, 0)[:used].sum())",
        "leaves_state": "run = lambda state, at, used: state.index_fill(0, at, 0)[:used].sum()",
    }
    files = [
        solution(tmp_path / f"{name}.json", definition, {"k.py": text}, destination_passing_style=False)
        for name, text in texts.items()
    ]
    said = run("check", problem, *files, "--workload", workloads, "--set", "n=100", "--untimed", expect=1).stdout
    assert "right.json for clear.json: right" in said and "leaves_state.json for clear.json: wrong" in said
    assert "n=100" in said
    save(problem, definition | {"reference": definition["reference"].replace("= 0", "= torch.rand([])")})
    assert "wrong" in run("check", problem, files[0], "--workload", workloads, expect=1).stdout


def test_a_definition_is_an_ordinary_op(dataset, write):
    def with_sums(text):
        return solution(dataset / "mine.json", BAGS, {"k.py": text}, language="python", destination_passing_style=False)

    mine = with_sums("run = lambda x, at: x.new_tensor([x[a : min(b, a + 256)].sum() for a, b in zip(at, at[1:])])")
    definition = dataset / "definitions" / "segments" / "bag_sums.json"
    plugin = write("plugin.py", f"import bakeoff\nbakeoff.trace_json({str(definition)!r}, {str(mine)!r})")
    spec = write("spec.toml", 'op = "bag_sums"\n[[case]]\nworkload = 1\nn = 10\nedges = 4')
    run("sweep", spec, "--plugin", plugin, "--out", spec + ".db", "--device", "cpu")
    assert bakeoff.load(spec + ".db")["status"].tolist() == ["ok", "ok"]
    said = run("fuzz", "bag_sums", "--plugin", plugin, "--cases", 40, "--device", "cpu", expect=1).stdout
    assert "mine" in said and "n=1001" in said


def test_inputs_that_the_format_tells_by_their_names_stay_valid(tmp_path):
    names = ["rstd", "attention_mask", "cos", "attn_weights", "up_proj"]
    inputs = {name: {"shape": ["64", "64"], "dtype": "bfloat16"} for name in names}
    definition = read_definition(save(tmp_path / "d.json", NORM | {"axes": {}, "inputs": inputs, "outputs": {}}))
    (workload,) = read_workloads(definition, None, {}).values()
    drawn = draw_inputs(definition, workload, {}, "negated", None, CPU)
    assert drawn["rstd"].min() > 0 and drawn["cos"].abs().max() <= 1
    assert torch.equal(drawn["attention_mask"] == 0, torch.ones(64, 64).tril().bool())
    assert drawn["attn_weights"].float().sum(-1).tolist() == pytest.approx([1] * 64, abs=0.02)
    assert drawn["up_proj"].float().std().item() == pytest.approx(1 / 8, rel=0.1)


@pytest.mark.parametrize("path", ["../outside.py", "/tmp/outside.py", "src/../../outside.py", "."])
def test_a_source_cannot_leave_its_folder(path, tmp_path):
    with pytest.raises(bakeoff.InvalidArgument, match="own folder"):
        read_solution(solution(tmp_path / "s.json", NORM, {"kernel.py": "", path: "x = 1"}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {"x": {"shape": ["tokens"], "dtype": "int4"}}}, "int4 is not supported"),
        ({"inputs": {"x": {"shape": ["tokns"], "dtype": "float32"}}}, "tokens"),
        ({"axes": {"a": {"type": "expr", "expression": "a + 1"}}}, "derived from itself"),
        ({"axes": {"a": {"type": "const"}}}, "axis a: the field 'value' is missing"),
        ({"axes": NORM["axes"] | {"heads": {"type": "var"}}}, "line 1: the axis heads has no value"),
        ({"reference": "def run(x, eps, weight):\n    return x.no_such_method()"}, "its reference, line 2"),
        ({"name": "another"}, "is for scaled_norm"),
    ],
)
def test_a_bad_definition_names_its_fault(change, message, norm, tmp_path):
    with pytest.raises(bakeoff.InvalidArgument, match=message):
        bakeoff.check(save(norm, NORM | change), returning(tmp_path / "right.json"), device="cpu")


def test_a_batch_goes_on_past_solutions_that_are_not_well_formed(norm, tmp_path):
    folder, traces = tmp_path / "solutions", tmp_path / "traces.jsonl"
    (folder / "cut_short.json").write_text(returning(folder / "right.json").read_text()[:-30])
    no_entry = solution(folder / "no_entry.json", NORM, {"kernel.py": ""}, entry_point="run")
    found = bakeoff.check(norm, folder, evaluations=traces, other_sizes=False, device="cpu")
    by_name = {Path(one.solution).stem: one for one in found}
    assert {name: one.verdict for name, one in by_name.items()} == {
        "right": "right",
        "no_entry": "wrong",
        "cut_short": "wrong",
    }
    assert "entry_point" in by_name["no_entry"].reason and len(traces.read_text().splitlines()) == len(NORM_WORKLOADS)
    with pytest.raises(bakeoff.InvalidArgument, match="entry_point"):
        bakeoff.check(norm, no_entry, device="cpu")
