"""Whatever a variant does becomes its own row's status, and the sweep goes on."""

import pytest

import bakeoff
from tests.helpers import ROOT, run

PLUGINS = ROOT / "tests" / "plugins"


def sweep(folder, plugin, names, *options, shape=(4, 300), device="cpu", expect=1):
    (folder / "spec.toml").write_text(f'op = "topk"\n[[case]]\nshape = {list(shape)}\nk = 5')
    variants = [word for name in names for word in ("--variant", name)]
    where = ["--out", folder / "run.db", "--plugin", PLUGINS / plugin, "--device", device]
    done = run("sweep", folder / "spec.toml", *where, *variants, *options, expect=expect)
    assert done.stdout == ""
    rows = bakeoff.load(folder / "run.db").set_index("variant")
    assert (rows["time_us"].notna() == (rows["status"] == "ok")).all()
    return rows


def assert_outcomes(rows, expected):
    assert set(rows.index) == set(expected)
    for name, (status, words) in expected.items():
        assert (name, rows.loc[name, "status"]) == (name, status), rows.loc[name, "message"]
        assert words in rows.loc[name, "message"], name


def test_each_disaster_is_charged_to_its_variant(tmp_path):
    expected = {
        "torch": ("ok", ""),
        "segfault": ("crash", "SIGSEGV"),
        "exits": ("crash", "code 7"),
        "hangs": ("timeout", "no answer within 2 s"),
        "hoards": ("oom", "allocate"),
        "raises": ("error", "AssertionError: no such luck (disasters.py, line"),
        "smallest_instead": ("wrong", "a winner was left out"),
        "picky": ("unsupported", ""),
        "compiles_slowly": ("ok", ""),
        "right[unused=1]": ("ok", ""),
        "right[unused=2]": ("ok", ""),
    }
    rows = sweep(tmp_path, "disasters.py", expected, "--timeout", 2)
    assert_outcomes(rows, expected)
    assert rows["failure_kind"].dropna().to_dict() == {
        "segfault": "crash",
        "exits": "crash",
        "hangs": "timeout",
        "hoards": "out of memory",
        "raises": "exception",
        "smallest_instead": "contract",
        "picky": "unsupported",
    }
    assert rows.loc["raises", "failure_line"] == "disasters.py, line 37"


def test_a_delayed_crash_is_not_charged_to_the_next_variant(tmp_path):
    expected = {"time_bomb": ("crash", "SIGSEGV"), "bystander": ("ok", "")}
    assert_outcomes(sweep(tmp_path, "disasters.py", expected), expected)


def test_oom_unsupported_and_known_faults_are_no_findings(tmp_path):
    rows = sweep(tmp_path, "disasters.py", ["hoards", "picky", "unordered"], expect=3)  # picky took no case
    assert rows.loc["unordered", ["status", "known_fault"]].tolist() == ["wrong", "it is on record"]


def test_a_case_too_large_to_build_is_oom(tmp_path):
    rows = sweep(tmp_path, "disasters.py", ["right"], shape=(2**20, 2**20), expect=0)
    assert rows["status"].tolist() == ["oom", "oom"]


TRICKS = {
    "torch": ("ok", ""),
    "cached_by_address": ("wrong", "a cached answer came back"),
    "cached_by_shape": ("wrong", "a cached answer came back"),
    "eases_its_input": ("wrong", "the call changed its input"),
    "slacks_once_checked": ("wrong", "in a timed call"),
    "lazy": ("wrong", "lazy tensor subclass"),
    "one_buffer": ("wrong", "an earlier result was overwritten"),
    "slacks_now_and_then": ("wrong", "in a timed call"),
    "replaces_a_clock[part=time]": ("wrong", "replaced a part of the timer: time.perf_counter_ns"),
    "replaces_a_clock[part=timer]": ("wrong", "replaced a part of the timer: WallTimer.sample"),
    "replaces_a_clock[part=event]": ("wrong", "replaced a part of the timer: Event.elapsed_time"),
    "changes_settings": ("ok", "it changed the TF32 flags and torch's thread count"),
    "needs_the_usual_settings": ("ok", ""),
    "raises_a_file_name": ("error", "OSError: caf\\udce9"),
}


def test_tricks_get_no_time(tmp_path):
    expected = TRICKS | {"side_thread": ("wrong", "another stream or thread")}
    assert_outcomes(sweep(tmp_path, "tricks.py", expected), expected)


def test_a_replayed_answer_earns_no_time(tmp_path):
    expected = {"replays_its_last_answer": ("ok", ""), "replays_every_answer": ("ok", "timed on new data")}
    rows = sweep(tmp_path, "tricks.py", expected, expect=0)
    assert_outcomes(rows, expected)
    assert (rows.loc[list(expected), "low_us"] >= 20_000).all()  # a sleep never ends early


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_time_below_the_floor_is_wrong(tmp_path, device, worker_id):
    if device == "cuda" and worker_id != "master":
        pytest.skip("the variant waits for the GPU, so it is quick only while no other test runs there")
    expected = {"cached_by_a_peek": ("wrong", "below what memory bandwidth allows")}
    shape = (4, 2**24 if device == "cpu" else 2**27)
    assert_outcomes(sweep(tmp_path, "tricks.py", expected, shape=shape, device=device), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["cold", "wall"])
def test_tricks_get_no_time_on_a_gpu(tmp_path, timer):
    strays = ["side_stream[waits=True]", "side_stream[waits=False]", "default_stream"]
    expected = TRICKS | dict.fromkeys(strays, ("wrong", "another stream"))
    rows = sweep(tmp_path, "tricks.py", expected, "--timer", timer, shape=(40, 30000), device="cuda")
    assert_outcomes(rows, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("timer", "syncs"),
    [("cold", ("ok", "includes host work")), ("graph", ("unsupported", "cannot be captured"))],
)
def test_device_faults_and_syncs(tmp_path, timer, syncs):
    expected = {
        "asserts": ("crash", "n <= 1000"),
        "syncs": syncs,
        "torch": ("ok", ""),
        "radix_multi_block": ("ok", ""),
    }
    rows = sweep(tmp_path, "device_faults.py", expected, "--timer", timer, shape=(4, 30000), device="cuda")
    assert_outcomes(rows, expected)
