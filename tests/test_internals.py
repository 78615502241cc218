"""The private names of torch and Triton: where they are used, that they exist, and what losing them costs."""

import ast
import os
import pkgutil
import re
import subprocess
import sys

import pytest
import torch

from bakeoff.harness.common import internals
from tests.helpers import ROOT

COMPILERS = [
    f"{module}:{name}"
    for names in (internals.COMPILE_FUNCTIONS, internals.COMPILE_CONTEXTS, internals.BEHIND_THE_CLOCKS)
    for module in names
    for name in names[module]
]


@pytest.mark.parametrize("name", [*internals.FOUND, *COMPILERS, *internals.SLOW_IMPORTS])
def test_this_torch_has(name):
    if "_C:_cuda" in name and torch.version.cuda is None:
        pytest.skip("needs a CUDA build of torch")
    if name.endswith("_is_exporting_flag") and torch.__version__ >= "2.12":
        pytest.skip("the public function does as well")
    assert pkgutil.resolve_name(name) is not None


def test_no_other_module_names_one():
    of_objects = {"_version", "_schema", "_base", "_handle", "_buffers", "_parameters", "_torchdynamo_orig_callable"}

    def private_names(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Attribute) and node.attr in of_objects and ast.unparse(node.value) != "self":
                yield f"torch.Tensor.{node.attr}"
            elif isinstance(node, ast.Attribute | ast.alias | ast.Constant):
                yield ast.unparse(node).strip("'")

    found = [
        f"{path.name}: {name}"
        for path in (ROOT / "bakeoff").rglob("*.py")
        if path.name != "internals.py"
        for name in private_names(ast.parse(path.read_text()))
        if re.match(r"(torch|triton|forward_ad)(\.\w+)*\._[A-Za-z]", name)
    ]
    assert not found


# Has `internals` find none of the names that match a pattern.
WITHOUT = """
    import pkgutil, re
    resolve = pkgutil.resolve_name

    def hiding(name):
        if re.search({pattern!r}, name):
            raise AttributeError(name)
        return resolve(name)

    pkgutil.resolve_name = hiding
"""
PLUGIN = """
    import bakeoff

    @bakeoff.reference(inputs={"x": "n"}, dtypes="float32")
    def twice(x):
        return 2 * x

    bakeoff.variant("twice", name="mine")(lambda x: x + x)
"""
PROGRAM = """
    import sys, torch, bakeoff
    from bakeoff.dropin import routing

    x = torch.rand(100, 10_000)
    with bakeoff.routed():
        values = x.topk(3).values
    assert torch.equal(values, x.topk(3).values) and torch.equal(bakeoff.topk(x, 3).values, values)
    spec = [{"op": "sum", "shape": [8, 9]}, {"op": "twice", "n": 9}]
    rows = bakeoff.sweep(spec, variants=["numba_tiles", "mine"], plugin=sys.argv[1], device="cpu", progress=False)
    print(routing.ROUTES[0].taken.total(), *rows["status"], *rows["message"])
"""


@pytest.mark.parametrize(
    ("pattern", "printed"),
    [
        ("_empty_strided|_set_grad|_is_tracing|_has_storage|autocast|function_mode|_sleep|_mm$", "1 ok ok"),
        ("_len_torch_dispatch|_decomp|_dispatch_has", "0 ok unsupported  bakeoff needs torch._"),
        ("torch", "0 unsupported unsupported bakeoff needs torch"),
    ],
)
def test_a_missing_name_costs_a_feature_and_accuses_no_variant(pattern, printed, write, tmp_path):
    write("sitecustomize.py", WITHOUT.format(pattern=pattern))
    command = [sys.executable, write("program.py", PROGRAM), write("twice.py", PLUGIN)]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}, capture_output=True, text=True
    )
    assert done.stdout.startswith(printed), done.stdout + done.stderr
