import pytest

from bakeoff.harness.common import InvalidArgument, parse_toml
from bakeoff.harness.runs.specs.overrides import parse_overrides
from tests.helpers import run

DEEP, LONG = "[" * 3000 + "]" * 3000, "9" * 5000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"a = {DEEP}", "deep"),
        ("a = " + "[" * 300 + "]" * 300, "deep"),
        ("a = " + "{b = " * 3000 + "1" + "}" * 3000, "deep"),
        ("a" + ".a" * 900 + " = 1", "deep"),
        (f"a = {LONG}", "digits"),
        (f"a = [0x{LONG}]", "digits"),
        (f"a = -{LONG[:400]}", "digits"),
    ],
    ids=range(7),
)
def test_toml_that_python_cannot_handle_is_refused(text, message):
    with pytest.raises(InvalidArgument, match=message):
        parse_toml(text)


def test_such_a_setting_is_a_mere_word():
    assert parse_overrides([f"shape={DEEP}", f"k={LONG}"]) == {"shape": DEEP, "k": LONG}


def test_such_a_spec_is_exit_2(write, tmp_path):
    spec = write("deep.toml", f'op = "sum"\n[[case]]\nshape = {DEEP}')
    assert "deep.toml" in run("sweep", spec, "--out", tmp_path / "run.db", expect=2).stderr
