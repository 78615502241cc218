import math
from collections import Counter

import pytest
import torch

from bakeoff import InvalidArgument
from bakeoff.harness.runs.specs import built_in_specs, parse_overrides, read_specs
from bakeoff.harness.runs.specs.sizes import next_prime
from tests.helpers import SIGNATURES, case


@pytest.fixture
def cases_of(write):
    return lambda text, **options: read_specs([write("spec.toml", 'op = "topk"\n' + text)], SIGNATURES, **options)


def test_a_case_gets_its_defaults(cases_of):
    (one,) = cases_of("[[case]]\nshape = [39, 222075]\nk = 4")
    assert one.to_data() == {
        **{"op": "topk", "shape": [39, 222075], "dim": 1, "k": 4, "largest": True, "sorted": True},
        **{"dtype": "float32", "layout": "contiguous", "values": "normal", "seed": 0},
    }
    assert (one.rows, one.n) == (39, 222075)


def test_a_dtype_equals_its_name_and_torchs():
    dtype = case("topk", [4], k=1, dtype="torch.HALF").dtype
    assert dtype == "float16" and dtype == torch.float16 and torch.float16 == dtype
    assert dtype != torch.bfloat16 and dtype in (torch.float32, torch.float16) and dtype in {"float16"}


@pytest.mark.parametrize(("name", "count"), [("topk-named", 29), ("topk-grid", 280), ("topk-random", 1000)])
def test_built_in_specs_have_their_size(name, count):
    assert len(read_specs([name], SIGNATURES)) == count


def test_every_built_in_spec_reads_and_says_what_it_is():
    for name, path in built_in_specs().items():
        assert read_specs([name], SIGNATURES)
        assert path.read_text().startswith("# ")


def test_a_grid_is_every_combination(cases_of):
    cases = cases_of('[[grid]]\nrows = [1, 3]\nn = [10, 20]\nk = [2, "n/2"]\ndtypes = ["fp16"]')
    assert [(c.shape, c.k) for c in cases] == [((r, n), k) for r in (1, 3) for n in (10, 20) for k in (2, n // 2)]
    assert {c.dtype for c in cases} == {"float16"}


def test_a_grid_can_skip_what_does_not_fit(cases_of):
    cases = cases_of("[[grid]]\nshape = [[4], [8], [99]]\nk = [2, 6]\nskip_invalid = true\nmax_elements = 50")
    assert [(c.n, c.k) for c in cases] == [(4, 2), (8, 2), (8, 6)]


def test_the_seed_draws_shapes_and_data(cases_of):
    text = "[random]\ncount = 50"
    assert cases_of(text, seed=1) == cases_of(text, seed=1)
    assert {c.shape for c in cases_of(text, seed=1)} != {c.shape for c in cases_of(text, seed=2)}
    assert {c.seed for c in cases_of(text, seed=2)} == {2}


def test_random_cases_keep_to_their_ranges_and_mix_kinds(cases_of):
    cases = cases_of("[random]\ncount = 300\nrows = [2, 500]\nn = [50, 90000]\nk = [3, 700]\nmax_elements = 1000000")
    assert len(cases) == 300
    assert all(2 <= c.rows <= 500 and 50 <= c.n <= 90000 and 3 <= c.k <= min(700, c.n) for c in cases)
    assert max(c.elements for c in cases) <= 1_000_000
    kinds = Counter()
    for c in cases:
        kinds["two"] += c.n.bit_count() == 1
        kinds["ten"] += math.log10(c.n).is_integer()
        kinds["prime"] += next_prime(c.n) == c.n
        kinds["off by one"] += (c.n + 1).bit_count() == 1 or (c.n - 1).bit_count() == 1
    assert min(kinds.values()) >= 10


def test_random_cases_vary_what_is_listed(cases_of):
    cases = cases_of(
        '[random]\ncount = 200\nranks = [1, 4]\ndim = [0, -1]\nlayout = ["padded", "stepped"]\nsorted = [true, false]'
    )
    assert {(len(c.shape), c.dim) for c in cases} == {(1, 0), (4, 0), (4, 3)}
    assert {(c.layout, c.sorted) for c in cases} == {(a, b) for a in ("padded", "stepped") for b in (True, False)}


def test_set_overrides_every_case(cases_of):
    overrides = parse_overrides(["sorted=False", "dtype = bf16", "k=3", "shape=0x5"])
    (one,) = cases_of("[[case]]\nshape = [9]\nk = 1\nsorted = true", overrides=overrides)
    assert (one.sorted, one.dtype, one.k, one.shape) == (False, "bfloat16", 3, (0, 5))


CLEAN_CSV = "op,shape,dim,k,dtype,sorted\ntopk,39x222075,1,2048,float16,false\nsum,7,,,,\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace(",", ";").replace("\n", "\r\n").upper(),
        CLEAN_CSV.replace(",", "\t"),
        "My shapes,,\n\n" + CLEAN_CSV.replace(",", " , ").replace("\nsum", "\n,,,\nsum"),
        'note,op,shape,k,dtype,sorted\n"a, b",topk,"[39, 222075]","2,048",half,no\n,sum,"(7,)"\n',
        "op,shape,k,dtype,sorted\ntopk,(39, 222075),2048.0,torch.float16,0\nsum,[7]\n",
        "op;shape;dim;k;dtype;sorted\ntopk;39 x 222075;1E+00;2\xa0048;fp16;FALSE\nsum;7\n",
    ],
)
def test_a_csv_reads_the_same_however_it_is_saved(tmp_path, text):
    (tmp_path / "spec.csv").write_bytes(text.encode())
    expected = [case("topk", [39, 222075], k=2048, dtype="float16", sorted=False), case("sum", [7])]
    assert read_specs([str(tmp_path / "spec.csv")], SIGNATURES) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op,shape,k\ntopk,8,1\n\ntopk,8,9", "row 4: k <= n does not hold for k = 9"),
        ('op,shape,k\ntopk,"39,222",1', "row 2: shape '39,222' may be one size or several"),
        ("op;shape;k\ntopk;9000;2.000", "row 2: k '2.000' may have decimals or thousands"),
        ("op,shape,k\ntopk,39,222,1", "row 2: has more cells than the header"),
        ("op,shape,k,dtpye\ntopk,8,1,fp16", "unknown column 'dtpye'; did you mean 'dtype'?"),
        ("op,shape,k,K\ntopk,8,1,2", "the column 'k' twice"),
        ("shape,k\n8,1", "row 2: op is missing"),
        ("topk,8,1", "has no header"),
        ('op,shape,note\nsum,1,\nsum,2,"oops\nsum,3,\n', "row 3: a quote is never closed"),
        ('op,shape,note,dtype\nsum,1,"oops,fp16', "row 2: a quote is never closed"),
        ('"Title\nop,shape\nsum,1', "row 1: a quote is never closed"),
        ('op;shape;note\nsum;1;"a\nSUM;2;b"\nsum;3;', "row 2: a quote is not closed on its line"),
        pytest.param('op,shape,note\nsum,1,"a\n' + "sum,2,\n" * 30_000, "row 2: a quote is never", id="long"),
        ("op,shape\nsum,1\n#REF!,2", "row 3: unknown op '#ref!'"),
        ("op,shape\nsum,1\n#REF!,", "row 3: unknown op '#ref!'"),
        ("shape,op\n#1,sum\n2,sum", "row 2: "),
        ("shape,op\n#N/A,sum\n2,sum", "row 2: "),
    ],
)
def test_a_doubtful_csv_is_refused_with_its_row(write, text, message):
    with pytest.raises(InvalidArgument, match=r"spec\.csv: ") as refusal:
        read_specs([write("spec.csv", text)], SIGNATURES)
    assert message in str(refusal.value)


def test_a_csv_loses_no_row_or_column_in_silence(write, caplog):
    def sizes(text):
        caplog.clear()
        return [one.n for one in read_specs([write("spec.csv", text)], SIGNATURES)]

    assert sizes('id,op,shape\n#1,sum,1\n#REF!,sum,2\n#big,sum,3\n# a remark\n"two\nlines, too",sum,4') == [1, 2, 3, 4]
    assert sizes('op,shape,note\nsum,1,5" wide\nsum,2,"so-called" big') == [1, 2]
    assert sizes("op,shape\n# a remark\nsum,1\n") == [1] and not caplog.text
    assert sizes("op,shape\nsum,1\n#sum,2\n") == [1] and "start with #: 3" in caplog.text
    assert sizes("op,shape,Data type,axis,,\nsum,1,fp16,0,x,") == [1]
    assert "ignored columns: 'Data type', 'axis', column 5. " in caplog.text


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_csv_of_a_million_rows_is_refused_before_its_cells_are_read(write, delimiter):
    text = "op,shape\nnonsense,1\n" + "sum,1\n" * 1_000_000 + 'sum,"never closed'
    with pytest.raises(InvalidArgument, match="holds more than 200,000 cases"):
        read_specs([write("spec.csv", text.replace(",", delimiter))], SIGNATURES)


def test_a_file_saved_on_windows_reads_the_same(tmp_path, cases_of):
    path = tmp_path / "windows.toml"
    path.write_bytes(b'\xef\xbb\xbfop = "topk"\r\n[[case]]\r\nshape = [9]\r\nk = 1\r\n')
    assert read_specs([str(path)], SIGNATURES) == cases_of("[[case]]\nshape = [9]\nk = 1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[[case]]\nshape = [4]\nk = 1\n[[case]]\nshape = [4]\nk = 5",
            "case 2: k <= n does not hold for k = 5, n = 4",
        ),
        ("[[case]]\nshape = [4]\nk = 1\ndim = 1", "dim = 1 is out of range for shape 4"),
        ("[[case]]\nshape = [4]\nk = 1\nlargets = true", "unknown key 'largets'; did you mean 'largest'?"),
        ('[[case]]\nshape = [4]\nk = 1\ndtype = "flaot32"', "did you mean 'float32'?"),
        ('[[case]]\nshape = [4]\nk = 1\nlayout = "transpose"', "did you mean 'transposed'?"),
        ('[[case]]\nshape = [4]\nk = 1\nsorted = "false"', "sorted must be true or false, not 'false'"),
        ("[[case]]\nshape = [4]\nk = true", "k must be a whole number"),
        ("[[case]]\nshape = [4]", "k is missing"),
        ("[[case]]\nshape = [-4]\nk = 0", "at least 0"),
        ("[[case]]\nshape = [1e9, 1e9]\nk = 0", "past the limit"),
        ('[[case]]\nop = "top_k"\nshape = [4]\nk = 1', "did you mean 'topk'?"),
        ("[[cases]]\nshape = [4]", "did you mean 'case'?"),
        ("[[grid]]\nn = [4]\nk = [5]", "grid 1: k <= n does not hold"),
        (
            f"[[grid]]\nn = {list(range(10**4))}\nrows = {list(range(10**4))}\nk = {list(range(10**4))}",
            "1,000,000,000,000",
        ),
        ('[random]\ncount = 1\ndtype = ["float32", "flot16"]', "unknown dtype 'flot16'"),
        ("[random]\ncount = 5\nn = [9, 3]", "n must be a range"),
        ("[random]\ncount = 5\nn = [1, 3]\nk = [5, 9]", "no shape fits"),
        ("", "holds no case"),
        ("shape = [", "not valid TOML"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_refused_with_its_place_and_cause(cases_of, text, message):
    with pytest.raises(InvalidArgument, match=r"spec\.toml: ") as refusal:
        cases_of(text)
    assert message in str(refusal.value)
