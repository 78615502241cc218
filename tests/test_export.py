"""The exports are run, and must agree with their table."""

import ast
import csv
import dataclasses
import io
import itertools
import random
import re
import subprocess

import pytest
import torch

import bakeoff
from bakeoff.harness.dispatch.tables import Leaf, Split, Table, Tree
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.dispatch.tables.tree import Entry
from bakeoff.harness.ops.rules.conditions import holds
from bakeoff.harness.ops.rules.coverage import is_fuzzed
from tests.helpers import ROOT, SIGNATURES, case, run
from tests.made_up import ENVIRONMENT

NASTY = ['=cmd|"); */ exit(1); //\\', "new", "New", "é <b>*x* ??/ '''", "9", "..."]
LIMITS = [
    "(5 - n) // 4 % 3 != 1 and n & n - 1 != 0",
    "k / n <= 0.125 or not largest",
    "dtype not in ('float16', 'int64') and rank in (1, 2) and shape[rank - 1] > 3",
    "contiguous and aligned",
    "-k + 2 * itemsize < 0 or strides[dim] == 1",
    "rows <= 512 and elements * elements * (n * k) > 9",
]


def by_hand():
    """Every construct of the language, names that could break out, and a fallback that has limits."""
    leaves = [Leaf(name) for name in NASTY]
    middle = Split("inner <= 1", leaves[2], Split("not sorted", leaves[3], leaves[5]))
    root = Split(
        "n <= 1024", Split("dtype == 'float32'", leaves[0], leaves[1]), Split("stride <= 2", middle, leaves[4])
    )
    variants = {name: Entry("*/ \n", limits) for name, limits in zip(NASTY, LIMITS, strict=True)}
    environment = ENVIRONMENT | {"hardware": "@Abacus\n*/ \\"}
    measured = "n >= 1 and elements <= 99999999"
    eager = Tree(SIGNATURES["topk"], environment, "eager", variants, NASTY[5], (NASTY[3],), measured, root)
    return Table([eager, dataclasses.replace(eager, mode="graph", root=middle, backups=())])


TABLES = {"by hand": by_hand()}
TABLES |= {path.stem: bakeoff.load_table(path) for path in sorted((ROOT / "bakeoff/dropin/tables").glob("*.json"))}
CUTS = [(name, op) for name, table in TABLES.items() for op in sorted({tree.op.name for tree in table.trees})]
CUTS = [(name, op) for name, op in CUTS if TABLES[name].signature(op).dim]
RAGGED = ("h100", "topk_varlen")  # it has named sizes, and no dim
# In the order of the C++ enum, where complex64 stands for kOther.
DTYPES = ["float32", "float64", "float16", "bfloat16", "int32", "int64", "complex64", "int8", "uint8", "int16"]


def calls(table, op):
    """Random ones, with sizes on and beside every number in the rules. Each has the table's answer."""
    rng, signature = random.Random(0), table.signature(op)
    trees = [tree for tree in table.trees if tree.op.name == op]
    texts = [t for tree in trees for t in (tree.measured, *dict(tree.rules()), *map(tree.limits, tree.names))]
    bounds = {int(number) for number in re.findall(r"(?<![.\w])\d+(?![.\w])", " ".join(texts))}
    edges = sorted(
        {b // by + step for b in bounds for by in (1, 4) for step in (-1, 0, 1) if 0 <= b // by + step < 2**33}
    )

    def size():
        return rng.choice(edges) if rng.random() < 0.6 else int(2 ** rng.uniform(0, 16))

    def answered(x, dim, args, graph):
        shape, dtype, offset = list(x.shape), str(x.dtype).removeprefix("torch."), x.storage_offset()
        tree = table.find(op, "graph" if graph else "eager") or trees[0]
        given = {"shape": shape, "strides": x.stride(), "dim": dim, "dtype": dtype, "aligned": not offset}
        answer = tree.decide(tree.facts.evaluate(given | args))
        is_far = Call(signature, [x], {"dim": dim, **args}).has_far_strides and not is_fuzzed(op, answer)
        assert table.choose(x, op=op, graph=graph, dim=dim, **args) == ("torch" if is_far else answer)
        return (shape, list(x.stride()), dim, dtype, *args.values(), not offset, graph), answer

    if op == "topk":  # the H100's leaf for a few rows side by side and k = 1 is too narrow for random calls
        yield answered(torch.empty(100_000, 8, device="meta"), 0, {"k": 1, "largest": True, "sorted": True}, True)
    while True:
        shape = [rng.choice([1, size(), min(size(), 64)]) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        dim = rng.choice([len(shape), rng.randint(0, len(shape))])
        shape.insert(dim, size())
        if torch.Size(min(s, 2**20) for s in shape).numel() > 2**36 or sorted([0, *shape])[-2] > 2**20:
            continue
        args = {name: min(size(), shape[dim] + 1) if name == "k" else size() for name in signature.counts}
        args |= {arg.name: rng.choice(arg.choices) for arg in signature.args if arg.name not in signature.hidden}
        dtype, offset, graph = rng.choice(DTYPES[:1] * 4 + DTYPES), rng.choice([0, 0, 0, 1]), rng.random() < 0.5
        x = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
        x = x.as_strided(shape, [step * rng.choice([1, 1, 1, 1, 2]) for step in x.stride()], offset)
        dim -= len(shape) * rng.randint(0, 1)
        yield answered(x, dim, args, graph)


@pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
@pytest.mark.parametrize(("name", "op"), CUTS)
def test_python_and_cpp_agree_with_the_table(name, op, tmp_path):
    table = TABLES[name]
    inputs, answers = zip(*itertools.islice(calls(table, op), 3000), strict=True)
    assert set(answers) == {name for tree in table.trees if tree.op.name == op for name in tree.names}

    source, module = bakeoff.export(table, "python"), {}
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(ast.parse(source)))
    exec(source, module)
    assert tuple(module[f"choose_{op}"](*call) for call in inputs) == answers

    (tmp_path / "table.h").write_text(bakeoff.export(table, "cpp", namespace="at::native"))
    count, kind = len(inputs[0]) - 4, op.title().replace("_", "")
    passed = "".join(f", rest[{i}]" for i in range(count))
    (tmp_path / "main.cpp").write_text(f"""
        #include "table.h"
        #include <iostream>
        using namespace at::native;
        constexpr std::int64_t ones[] = {{1, 1}};
        static_assert(int(choose_{op}(ones, ones, 2, 1, DType::kFloat32{", 1" * count})) >= 0);
        int main() {{
          for (std::int64_t rank, dim, dtype, shape[4], strides[4], rest[9]; std::cin >> rank >> dim >> dtype;) {{
            for (int i = 0; i < rank; i++) std::cin >> shape[i] >> strides[i];
            for (int i = 0; i < {count}; i++) std::cin >> rest[i];
            const auto chosen = choose_{op}(shape, strides, rank, dim, DType(dtype){passed});
            std::cout << k{kind}VariantNames[int(chosen)] << "\\n";
          }}
        }}""")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pedantic", "-ftrapv"]
    subprocess.run(["g++", *flags, "main.cpp"], cwd=tmp_path, check=True)
    numbers = [
        [len(shape), dim, DTYPES.index(dtype), *itertools.chain(*zip(shape, strides, strict=True)), *map(int, rest)]
        for shape, strides, dim, dtype, *rest in inputs
    ]
    text = " ".join(map(str, itertools.chain(*numbers)))
    assert tuple(subprocess.check_output([tmp_path / "a.out"], input=text, encoding="utf-8").splitlines()) == answers


@pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
def test_the_exports_of_the_ragged_top_k_agree_with_the_table(tmp_path):
    (name, op), rng = RAGGED, random.Random(0)
    table = TABLES[name]
    inputs = [(*(int(2 ** rng.uniform(0, bits)) for bits in (15, 22, 15)), rng.random() < 0.5) for _ in range(500)]

    def answer(rows, n, k, graph):
        x, lengths = torch.empty(rows, n, device="meta"), torch.empty(rows, dtype=torch.int32, device="meta")
        return table.choose(x, lengths, k, op=op, graph=graph)

    answers = [answer(*call) for call in inputs]
    assert len(set(answers)) > 1
    exec(bakeoff.export(table, "python"), module := {})
    assert [module[f"choose_{op}"](*sizes, "float32", graph=graph) for *sizes, graph in inputs] == answers

    (tmp_path / "table.h").write_text(bakeoff.export(table, "cpp"))
    (tmp_path / "main.cpp").write_text("""
        #include "table.h"
        #include <iostream>
        using namespace bakeoff;
        int main() {
          for (std::int64_t rows, n, k, graph; std::cin >> rows >> n >> k >> graph;) {
            const auto chosen = choose_topk_varlen(rows, n, k, DType::kFloat32, DType::kInt32, true, true, true, graph);
            std::cout << kTopkVarlenVariantNames[int(chosen)] << "\\n";
          }
        }""")
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", "main.cpp"], cwd=tmp_path, check=True)
    text = " ".join(str(int(number)) for call in inputs for number in call)
    assert subprocess.check_output([tmp_path / "a.out"], input=text, encoding="utf-8").split() == answers


def test_the_csv_has_a_rule_for_every_call_and_no_formula():
    table = by_hand()
    rows = list(csv.DictReader(io.StringIO(bakeoff.export(table, "csv"))))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    known = table.trees[0].facts.of_case(case("topk", [4, 90], k=3))
    (rule,) = (row for row in rows if row["mode"] == "eager" and holds(row["when"], known))
    assert (rule["variant"], rule["limits"]) == (f"'{NASTY[0]}", LIMITS[0])


def test_markdown_keeps_names_as_text():
    text = bakeoff.export(by_hand(), "markdown")
    assert r"é \<b\>\*x\*" in text and r"=cmd\|" in text and "<b>" not in text
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines() if line.startswith("|")} == {4}


def test_the_command_writes_a_file_but_over_no_other(tmp_path, write):
    table = ROOT / "tests" / "fixtures" / "table-format-1.json"
    for _ in range(2):
        run("export", table, "--format", "cpp", "--out", tmp_path / "table.h")
    assert (tmp_path / "table.h").read_text() == run("export", table, "--format", "cpp").stdout
    assert "left as it is" in run("export", table, "--out", write("mine.md", "my notes"), expect=2).stderr
    assert "C++ namespace" in run("export", table, "--format", "cpp", "--namespace", "a{} int", expect=2).stderr
