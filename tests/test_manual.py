"""The manual, followed as it is written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bakeoff.cli import main
from bakeoff.harness.gate.accepted import read_acceptances
from bakeoff.harness.runs.specs import read_specs
from tests.helpers import ROOT, SIGNATURES, run, save_a_small_language_model

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Saves each block that starts with a file's name, applies each diff, and runs the others. Returns the outputs."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"):
        monkeypatch.setenv(name, "tests")
    if not torch.cuda.is_available():
        monkeypatch.setenv("TRITON_INTERPRET", "1")

    def execute(words, expect=0):
        if words[0] == "bakeoff" and "--" not in words:
            return run(*words[1:], expect=expect, folder=tmp_path).stdout
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == expect, f"{words}\n{done.stdout}{done.stderr}"
        return done.stdout

    def outputs(page):
        for language, block in BLOCK.findall(page.read_text()):
            first, *rest = lines = block.splitlines()
            file = tmp_path / first.removeprefix("# ").removeprefix("// ")
            if language == "diff":
                old, new = (line[1:] for line in rest)
                assert old in file.read_text()
                file.write_text(file.read_text().replace(old, new))
            elif language == "sh":
                # test_wheel.py installs the package, and test_examples.py runs the demo.
                for line in (line for line in lines if not line.startswith(("pip ", "make "))):
                    words = shlex.split(re.sub(r"--budget \d\d+", "--budget 8", line), comments=True)
                    yield execute(words, expect=int("# exits with 1" in line))
            elif first.startswith(("# ", "// ")):
                file.write_text(block)
            elif language != "text":
                assert language == "python"
                (tmp_path / "snippet.py").write_text(block)
                yield execute(["python", "snippet.py"])

    return lambda name: list(outputs(DOCS / name))


def test_the_readme(follow):
    (fuzzed,) = follow("../README.md")
    assert "the gradient of logits" in fuzzed and "transposed" in fuzzed


def test_check_a_kernel(follow, tmp_path):
    _, faulty, fixed, _ = follow("check-a-kernel.md")
    assert "weight=" in faulty and "0 findings" in fixed and list((tmp_path / "found").glob("*.py"))


def test_time_a_kernel(follow, tmp_path):
    _, shown, _, compared, _, profiled = follow("time-a-kernel.md")
    assert "geomean" in shown and re.search(r"^mine .*  ok\b", compared, re.MULTILINE) and "bound by" in profiled
    assert "sum on" in (tmp_path / "report.html").read_text()


def test_guard_it_in_ci_and_find_a_regression(follow, tmp_path):
    assert "1 broken" in follow("guard-in-ci.md")[-1]
    _, commit, history = follow("find-a-regression.md")
    assert commit == subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=tmp_path, text=True)
    assert "turned wrong" in history


def test_speed_up_a_model(follow, tmp_path):
    save_a_small_language_model(tmp_path / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    profiled, recorded, fuzzed, _, routed = follow("speed-up-a-model.md")
    assert "LlamaRMSNorm" in profiled and "0 findings" in fuzzed and routed == recorded != ""
    assert 'op = "rms_norm"' in (tmp_path / "calls.toml").read_text()


def test_ship_a_dispatch_rule(follow, tmp_path):
    *_, called = follow("ship-a-dispatch-rule.md")
    assert f'"{called.split()[0]}"' in (tmp_path / "choose.h").read_text() and "tensor(" in called


def test_judge_generated_kernels(follow):
    judged, _ = follow("judge-generated-kernels.md")
    assert "wrong" in judged and "only the problem's own inputs" in judged


def test_use_our_kernels(follow, tmp_path):
    listed, *_ = follow("use-our-kernels.md")
    assert "topk" in listed and 'op = "topk"' in (tmp_path / "calls.toml").read_text()


def test_the_reference(follow, tmp_path):
    for page in sorted(DOCS.glob("reference/*.md")):
        follow(page)
    assert len(read_specs([str(tmp_path / name) for name in ("spec.toml", "spec.csv")], SIGNATURES)) == 1 + 8 + 5 + 1
    assert read_acceptances(tmp_path / "accepted.toml", SIGNATURES)


@pytest.mark.quick
@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_scripts_targets_and_options_that_a_page_names_exist(page):
    """This covers the commands that need a GPU, or hours."""
    text = page.read_text()
    known = " ".join(name for one in main.commands.values() for p in one.params for name in p.opts + p.secondary_opts)
    for script in re.findall(r"[`\n](?:python )?((?:benchmarks|examples)/\w+\.(?:py|sh))", text):
        known += (ROOT / script).read_text()
    of_other_programs = {"--quiet", "--message", "--all", "--inplace", "--report-api-errors"}
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) <= {*re.findall(r"--[\w-]+", known), *of_other_programs}
    assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in re.findall(r"[`\n]make ([\w-]+)", text))
