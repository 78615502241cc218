"""A source hash follows behaviour, and what older releases stored stays usable."""

import ast
import functools
import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import bakeoff
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.hashing.canonical import canonical_c, canonical_python
from bakeoff.harness.common.hashing.source_hash import digest, earlier_hashes
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.plugins import load_plugins
from tests.helpers import ROOT, run

# The hash of each built-in variant when hashes were of bytes.
OLDER = json.loads((ROOT / "tests/fixtures/content-hashes.json").read_text())
HASHES = """import json, bakeoff.variants, bakeoff.harness.ops as ops
print(json.dumps({" ".join(key): v.source_hash for key, v in ops.REGISTRY.variants.items()}))"""


def built_in():
    return {key: variant for key, variant in REGISTRY.variants.items() if variant.is_built_in}


def python(text):
    return canonical_python(ast.parse(text))


@pytest.mark.parametrize(
    ("canonical", "one", "other", "same"),
    [
        (python, "def f(a,b): return 'x'", '"""Doc."""\ndef f(\n  a, b,\n):\n  "doc"\n  return ("x")  # c', True),
        (python, "class A: pass", 'class A:\n  """Doc."""', True),
        (python, "x = 1000, f'a{b}cd'", 'x = (1_000, f"a{ b }c" "d")', True),
        (python, "x = 1", "x = 1.0", False),
        (python, "x = 1", "x = True", False),
        (python, "x = '# a'", "x = '# b'", False),
        (python, "if a:\n  b()\n  c()", "if a:\n  b()\nc()", False),
        (python, "x[a:]", "x[:a]", False),
        (python, "'a'\nbuild(__doc__)", "'b'\nbuild(__doc__)", False),
        (canonical_c, "int f(int*a){return a[0]+1;}", "// it's\nint f(int *a) { /* b\n */ return a[0] + 1;\r\n}", True),
        (canonical_c, "#define A(x) x+1\n#define B\n", "  # define A(x) \\\n x + 1 // c\n\n#define B // c", True),
        (canonical_c, "#define A(x) x", "#define A (x) x", False),
        (canonical_c, "#define A 1\n+ 2", "#define A 1 + 2", False),
        (canonical_c, "a++ + b", "a + ++b", False),
        (canonical_c, 'asm("a // b");', 'asm("a // c");', False),
        (canonical_c, 'R"x(" // a\n)x"', 'R"x(" // b\n)x"', False),
        (canonical_c, "1'000; // a'", "1'000; // b'", True),
    ],
)
def test_only_behaviour_counts(canonical, one, other, same):
    assert (canonical(one) == canonical(other)) == same


def test_every_python_has_one_form():
    """Versions differ in their trees of f-strings, functions and classes, and in which characters they print."""
    text = "class A:\n def f(a, /, *b, c=u'\\U0001fae8'): return f'{a!r:>{c}} {b=}' 'x' f'{a:}', {**b}, ..., 1j"
    assert digest(python(text).encode()) == "573de86a4e5dffe4"


@pytest.fixture
def copy(tmp_path):
    """Runs a script against a copy of the package, after appending to or replacing in its files."""
    shutil.copytree(ROOT / "bakeoff", tmp_path / "bakeoff", ignore=shutil.ignore_patterns("__pycache__"))

    def edited(script, *edits):
        for name, old, new in edits:
            path = tmp_path / "bakeoff" / name
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new, 1))
        return json.loads(subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path))

    return edited


def test_the_launcher_counts_and_comments_do_not(copy):
    after = copy(
        HASHES,
        ("variants/common/rows.py", "import math", "import math  # a comment"),
        ("variants/common/device/rows.cuh", "#pragma once", "/* a comment */\n#pragma once"),
        (
            "harness/launch/cuda/driver.py",
            "        if 0 in grid:",
            "        __import__('time').sleep(1)\n        if 0 in grid:",
        ),
    )
    for key, source in after.items():
        variant = REGISTRY.variants[tuple(key.split())]
        assert (source != variant.source_hash) == (variant.devices == ("cuda",)), key


def test_a_folder_can_move(copy, tmp_path):
    package = tmp_path / "bakeoff"
    (package / "harness/common").rename(package / "harness/moved")
    for path in package.rglob("*.py*"):
        path.write_text(path.read_text().replace("harness.common", "harness.moved"))
    assert copy(HASHES) == {" ".join(key): variant.source_hash for key, variant in built_in().items()}


def test_kernels_import_nothing_of_the_harness():
    files = (ROOT / "bakeoff/variants").rglob("*.py")
    assert [path.name for path in files if "bakeoff.harness" in path.read_text()] == []


def test_every_earlier_hash_is_of_a_variant_of_today():
    assert set(earlier_hashes()) <= {variant.source_hash for variant in built_in().values()}


def test_numba_runs_the_edited_helper(copy):
    script = """import torch
from bakeoff.variants.common.packed import rank
print(rank(torch.tensor([2.0, 1.0, 3.0]), 0, 3, False, True)[1].tolist())"""
    assert copy(script) == [1, 0, 2]
    assert copy(script, ("variants/common/packed.py", "else bits) ^ flip)", "else bits) ^ ~flip)")) == [2, 0, 1]


def test_older_hashes_hold_for_the_variants_that_behave_as_then():
    holding = {key.split()[1] for key, code in OLDER.items() if REGISTRY.variants[tuple(key.split())].has_hash(code)}
    assert holding == {"torch", "contiguous_first", "divide_conquer", "divide_conquer_any", "sort_slice"}


@pytest.mark.parametrize("path", sorted((ROOT / "bakeoff/dropin/tables").glob("*.json")), ids=lambda path: path.stem)
def test_the_shipped_tables_are_of_this_code(path):
    for tree in json.loads(path.read_text())["trees"]:
        for name, entry in tree["variants"].items():
            assert REGISTRY.variants[tree["op"]["name"], name].has_hash(entry["source_hash"]), name


def test_a_run_with_an_older_hash_resumes(write, tmp_path):
    text = "import bakeoff\nbakeoff.variant('sum', name='mine')(lambda x, dim: x.sum(dim))\n"
    older = hashlib.sha256(f"mine\n{hashlib.sha256(text.encode()).hexdigest()[:16]}".encode()).hexdigest()[:16]
    spec, out = write("spec.toml", 'op = "sum"\n[[case]]\nshape = [8]'), tmp_path / "run.db"
    sweep = ["sweep", spec, "--plugin", write("mine.py", text), "--variant", "mine", "--device", "cpu", "--out", out]
    run(*sweep)
    with closing(sqlite3.connect(out)) as connection, connection:
        for table in ("results", "variants", "limits"):
            connection.execute(f"UPDATE {table} SET source_hash = ?", [older])
    done = run(*sweep)
    assert "already holds 1 of the 1 cases" in done.stdout + done.stderr


def test_runs_that_hold_one_code_under_two_hashes_are_loaded_together(tmp_path):
    variant = REGISTRY.variants["sum", "torch"]
    for half, code in enumerate([variant.earlier_hashes[-1], variant.source_hash]):
        path = shutil.copy(ROOT / "results" / "h100-sum-named.db", tmp_path / f"{half}.db")
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("DELETE FROM results WHERE variant != 'torch'")
            connection.execute("DELETE FROM results WHERE id IN (SELECT id FROM results LIMIT 6 OFFSET ?)", [6 * half])
            for table in ("results", "variants", "limits"):
                connection.execute(f"UPDATE {table} SET source_hash = ? WHERE variant = 'torch'", [code])
    rows = bakeoff.load(tmp_path / "0.db", tmp_path / "1.db")
    assert len(rows) == 12 and set(rows["source_hash"]) == {variant.source_hash}


def test_a_plugin_that_launches_from_inside_a_function_covers_the_launcher(write, own_registry, monkeypatch):
    from bakeoff.harness.common.hashing import source_hash as hashing

    monkeypatch.setattr(sys, "path", list(sys.path))
    text = "import bakeoff\nbakeoff.variant('sum', name='lazy')(lambda x, dim: bakeoff.cuda.Program('f.cu'))"
    load_plugins([write("lazy_launch.py", text)])
    files = hashing.files_of(REGISTRY.variants["sum", "lazy"].function, ())
    assert hashing._of_file(Path(bakeoff.cuda.driver.__file__)) in files


class Plan:
    def step(self):
        pass


def halves(x, parts=2):
    pass


def names_for(params):
    bakeoff.variant("sum", name="v", params=params)(lambda x, dim, **params: None)
    return [variant.name for variant in REGISTRY.variants.values() if variant.family == "v"]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([halves, python], ["halves", "python"]),
        ([lambda: 1, lambda: 2, lambda: 3], ["lambda", "lambda#2", "lambda#3"]),
        ([Plan(), Plan(), object(), Plan().step], ["Plan", "Plan#2", "object", "step"]),
        ([functools.partial(halves, parts=4), (halves, 2)], ["functools.partial(halves, parts=4)", "(halves, 2)"]),
        ([{"b", "c", "a"}], ["{'a', 'b', 'c'}"]),
        ([1, "at 0x10", (2, 3), None, abs], ["1", "at 0x10", "(2, 3)", "None", "<built-in function abs>"]),
    ],
)
def test_params_have_stable_and_distinct_names(values, labels, own_registry):
    assert names_for({"how": values}) == [f"v[how={label}]" for label in labels]


@pytest.mark.parametrize("value", [1, halves])
def test_one_setting_given_twice_is_refused(value, own_registry):
    with pytest.raises(InvalidArgument, match="already has a variant named"):
        names_for({"how": [value, value]})


def test_an_inherited_method_is_hashed_with_the_class_that_it_belongs_to(tmp_path):
    script = """
import torch
from bakeoff.harness.common.hashing.source_hash import source_hash

class Scale(torch.autograd.Function):
    forward = staticmethod(lambda context, x: {} * x)

print(source_hash(Scale.apply, (), salt=""))
"""

    def hash_with(factor):
        (tmp_path / "scale.py").write_text(script.format(factor))
        return subprocess.check_output([sys.executable, tmp_path / "scale.py"])

    assert hash_with(2) != hash_with(3)
