"""CSV, matrices and JSON Lines, as people and spreadsheets save them."""

import csv
import json

import numpy as np
import pytest

from tests.pipelines.running import write, write_jsonl
from tests.pipelines.samples import delimited, table

CLEAN = "name,price,count\nAna,12.5,1200\nBjörn,0.25,3\nChen,1250.75,4\n"
RECORDS = [
    {"name": "Ana", "price": 12.5, "count": 1200},
    {"name": "Björn", "price": 0.25, "count": 3},
    {"name": "Chen", "price": 1250.75, "count": 4},
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "points in thousands": EUROPEAN.replace("1250", "1.250").replace("1200", "1.200"),
    "commas in thousands": CLEAN.replace("1250.75", '"1,250.75"').replace("1200", '"1,200"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "stated separator": "sep=;\n" + EUROPEAN,
    "title": "Sales report\n" + CLEAN,
    "padded title": "Sales report,,\nMade on,Monday,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("Chen", "name,price,count\nChen"),
    "all quoted": delimited(RECORDS, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "bom": CLEAN.encode("utf-8-sig"),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("size", ["1MB", "30"])
def test_every_way_of_saving_a_table_gives_the_same_records(prep, way, size):
    assert prep.convert(f"{write('a.csv', SAVED[way])} --shard-size {size}").records() == RECORDS


def test_a_quoted_line_break_stays_in_one_record_wherever_a_file_is_divided(prep):
    rows = table(7)
    assert prep.convert(write("a.csv", delimited(rows, lineterminator="\r\n")) + " --shard-size 2").records() == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\nx;1,234\ny;2,500\n", 'a.csv:2: column "b": "1,234" depends on the decimal mark'),
        ('a,b\nx,"1,5"\ny,"2,25"\n', "--decimal"),
        ("a;b\n1.5;2,5\n2.25;3,5\n", "--decimal"),
        ("country,2019,2020\nPeru,1,2\n", "a.csv:1: this row could be column names or data"),
        ("0,1,2\n5,6,7\n", "--header or --no-header"),
        ("a,b,A\n1,2,3\n", 'a.csv:1: columns 1 and 3 are both named "A"'),
        ('a,b\n1,2\n3,"open\n4,5\n', "a.csv:3: a quote in this row is not closed"),
        ('a,b\n1,"x" y\n', "a.csv:2: text follows a closing quote"),
        ('a,b\n1,"two\nlines"\n3,4,5\n', "a.csv:4: line 1 has 2 cells, and this row has 3"),
        ("a,b\n1,2\n3\n4,5\n", "a.csv:3: line 1 has 2 cells, and this row has 1"),
        ("a\n1\n9223372036854775808\n", 'a.csv:3: column "a": "9223372036854775808" does not fit int64'),
        ("a\n1.5\n1e999\n", 'a.csv:3: column "a": "1e999" is too large for any float'),
        ("a,a_present\n,1\n2,3\n", 'needs the name "a_present"'),
        ("a,b\n", "a.csv: there are no rows"),
    ],
)
def test_an_invalid_or_ambiguous_table_gives_a_specific_error(prep, text, message):
    assert message in prep.refuse(write("a.csv", text))


def test_options_resolve_an_ambiguous_table(prep):
    write("a.csv", "a;b\nx;1,250\n")
    assert prep.convert("a.csv --decimal ,", "comma").column("b") == [1.25]
    assert prep.convert("a.csv --decimal .", "point").column("b") == [1250]
    write("b.tsv", 'a\tb\n"Hi" she said\t5" nails\n')
    assert prep.convert("b.tsv --no-quotes").records() == [{"a": '"Hi" she said', "b": '5" nails'}]
    write("c.csv", "Peru,1\nChad,2\n")
    assert prep.convert("c.csv --no-header", "unnamed").records()[1] == {"column_1": "Chad", "column_2": 2}


def test_numbers_with_leading_zeros_stay_text(prep):
    assert prep.convert(write("a.csv", "zip,n\n007,1\n010,2\n123,3\n")).column("zip") == ["007", "010", "123"]


def test_files_are_matched_by_column_name_in_any_order_or_case(prep):
    write("in/1.csv", "a,b,y\n1,x,p\n")
    write("in/2.csv", " Y ,B,A\nq,z,2\n")
    assert prep.convert("in --label Y").records() == [{"a": 1, "b": "x", "y": 0}, {"a": 2, "b": "z", "y": 1}]
    write("in/3.csv", "a,y\n3,p\n")
    assert 'in/3.csv: there is no column "b", and in/1.csv has one' in prep.refuse("in --label y")


@pytest.mark.parametrize(
    ("last", "dtype", "value"),
    [("2.5", "float32", 2.5), ("x17", "string", "x17"), ("16777217.0", "float64", 16777217), ("1e39", "float64", 1e39)],
)
def test_the_last_row_of_a_long_file_still_decides_the_type(prep, last, dtype, value):
    written = prep.convert(write("a.csv", "a\n" + "1\n" * 3000 + last) + " --shard-size 4KB")
    assert (written.features["a"]["dtype"], written.column("a")[-1]) == (dtype, value)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1.5 2.5 12x 4", 'a.csv:4: column "y" is mostly numbers, but "12x" is not one'),
        ("5\u00a0kg 7\u00a0kg", "is not a plain number"),
        ("1.0 0.0", "means regression"),
    ],
)
def test_a_type_that_was_probably_not_meant_comes_with_a_warning(prep, cells, message):
    write("a.csv", "x,y\n" + "".join(f"1,{cell}\n" for cell in cells.split(" ")))
    assert message in prep.run("to-tfrecord a.csv --label y --output out").stderr


def test_rounding_is_counted_and_overflow_is_an_error(prep):
    write("a.csv", "x\n0.5\n16777217.0\n")
    narrow = prep.convert("a.csv --type x=float32")
    assert (narrow.column("x"), narrow.statistics("x")["narrowed"]) == ([0.5, 16777216.0], 1)
    lossless = prep.convert(write("b.csv", "x\n0.1\n") + " --type x=float64", "lossless")
    assert lossless.column("x") == [0.1] and "narrowed" not in lossless.statistics("x")
    assert 'c.csv:2: column "x": "1e39" is too large for float32' in prep.refuse(
        write("c.csv", "x\n1e39\n") + " --type x=float32"
    )
    assert '"256" does not fit uint8' in prep.refuse(write("d.csv", "x\n256\n") + " --type x=uint8")
    assert '"1.5" is not a whole number' in prep.refuse(write("e.csv", "x\n1.5\n") + " --type x=int64")


def test_missing_values_are_marked_and_counted(prep):
    written = prep.convert(write("a.csv", "n,s,b\n1,NA,true\nNA,,\n,x,False\n5,y,true\n"))
    assert written.types()["n"] == ("int64", []) and written.types()["b"] == ("bool", [])
    assert (written.column("n"), written.column("n_present")) == ([1, 0, 0, 5], [1, 0, 0, 1])
    assert (written.column("s"), written.column("s_present")) == (["NA", "", "x", "y"], [1, 0, 1, 1])
    assert written.statistics("n")["missing"] == 2
    assert (written.statistics("n")["moments"]["mean"], written.statistics("n")["moments"]["std"]) == ([3], [2])
    assert written.statistics("s")["value_counts"] == {"NA": 1, "x": 1, "y": 1}


def test_an_empty_list_is_a_value_and_null_or_no_key_is_missing(prep):
    written = prep.convert(write_jsonl("a.jsonl", [{"v": [1, 2]}, {"v": []}, {"v": None}, {"w": [[1, 2]]}]))
    assert (written.column("v"), written.column("v_present")) == ([[1, 2], [], [], []], [1, 1, 0, 0])
    assert (written.column("w")[2:], written.column("w_present")) == ([[[0, 0]], [[1, 2]]], [0, 0, 0, 1])
    assert (written.statistics("v")["missing"], written.statistics("v")["lengths"]["min"]) == (2, 0)


def test_only_training_rows_need_a_label(prep):
    write("train.csv", "x,y\n1,a\n2,\n")
    write("test.csv", "x\n3\n")
    assert 'train.csv:3: column "y": the label is missing' in prep.refuse("train.csv --label y")
    written = prep.convert("train.csv --input test=test.csv --label y --on-bad-row skip --max-bad-share 0.5")
    assert written.records("test") == [{"x": 3, "y": 0, "y_present": 0}]
    assert written.statistics("y", "test")["class_counts"] == {}


def test_columns_are_chosen_dropped_and_joined(prep):
    write("a.csv", "id,x1,x2,note,y\n1,0.5,,a,cat\n2,1.5,3,b,ant\n")
    written = prep.convert("a.csv --label y --drop id,note --join 'x=x*'")
    assert written.records() == [
        {"y": 1, "x": [0.5, 0], "x_present": [1, 0]},
        {"y": 0, "x": [1.5, 3], "x_present": [1, 1]},
    ]
    assert written.statistics("x")["moments"]["count"] == [2, 1]
    assert list(prep.convert("a.csv --label y --columns note", "chosen").features) == ["note", "y"]
    assert 'Did you mean "note"?' in prep.refuse("a.csv --drop nota")
    assert 'a.csv:2: column "note": "a" is not a number' in prep.refuse("a.csv --join x=x1,note")


def test_sequences_are_padded_with_a_mask(prep):
    write_jsonl("a.jsonl", [{"f": [[1.5, 2]]}, {"f": [[1, 2], [3, 4], [5, 6]]}])
    assert prep.convert("a.jsonl", "plain").types()["f"] == ("float32", [None, 2])
    written = prep.convert("a.jsonl --pad-to 2")
    assert written.records() == [{"f": [[1.5, 2], [0, 0]], "f_mask": [1, 0]}, {"f": [[1, 2], [3, 4]], "f_mask": [1, 1]}]
    statistics = written.statistics("f")
    assert (statistics["lengths"]["truncated"], statistics["moments"]["count"]) == (1, [3])


def test_inner_objects_become_dotted_names(prep):
    write_jsonl("a.jsonl", [{"user": {"id": 1, "tags": ["a"]}, "junk": [{"x": 1}]}, {"user": {"id": 2, "tags": []}}])
    assert prep.convert("a.jsonl --drop junk").records() == [
        {"user.id": 1, "user.tags": ["a"]},
        {"user.id": 2, "user.tags": []},
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"v": [[1, 2, 3]]}', "its shape is [1, 3], and the feature's is [null, 2]"),
        ('{"v": [[1, 2], [3]]}', "its inner lists differ in length"),
        ('{"v": 5}', "its shape is []"),
        ('{"v": [[1, null]]}', "one of its values is missing"),
        ('{"v": [[1, "a"]]}', "numbers and strings"),
        ('{"v": [[1, true]]}', "numbers and truth values"),
        ('{"v": [[1, 99999999999999999999]]}', "cannot be stored exactly"),
        ('{"v": [[1, 1e999]]}', "too large for any float"),
        ('{"v": [], "v": []}', "the key appears twice"),
        ('{"v": [], "s": "\\ud800"}', "surrogate"),
        ('{"v": ' + "[" * 50 + "]" * 50 + "}", "nested more than"),
        ('{"v": ' + "[" * 100_000, "nested more than"),
        ('{"v": [[1, 2]]', "is not valid JSON"),
        ("[1]", "not an object"),
    ],
    ids=lambda value: value[:30],
)
def test_a_json_row_that_does_not_fit_is_reported_or_skipped(prep, line, message):
    good = [json.dumps({"v": [[n, n]] * (1 + n % 2)}) for n in range(30)]
    write("a.jsonl", "\n".join([*good[:20], line, *good[20:]]))
    error = prep.refuse("a.jsonl")
    assert "a.jsonl:21: " in error and message in error
    written = prep.convert("a.jsonl --on-bad-row skip --split train=20,dev=10")
    assert sorted(v[0][0] for split in ("train", "dev") for v in written.column("v", split)) == list(range(30))
    assert [(reject["file"], reject["line"]) for reject in written.rejects()] == [("a.jsonl", 21)]


@pytest.mark.parametrize("size", ["1MB", "200"])
def test_bad_rows_are_listed_and_counted_or_the_first_stops_the_job(prep, size):
    rows = [f"{n},{n}.5" for n in range(100)]
    rows[17], rows[60], rows[90] = '17,"12,5x"', "60", "90,1,2"
    write("sales.csv", "\n".join(["id,price", *rows]))
    arguments = f"sales.csv --type price=float32 --shard-size {size}"
    assert prep.refuse(arguments) == (
        'error: sales.csv:19: column "price": "12,5x" is not a number. Fix the row, or pass --on-bad-row skip.'
    )
    assert "3 of 100 rows are bad" in prep.refuse(f"{arguments} --on-bad-row skip --max-bad-share 0.02")
    written = prep.convert(f"{arguments} --on-bad-row skip")
    assert [reject["line"] for reject in written.rejects()] == [19, 62, 92]
    assert written.rejects()[0]["column"] == "price" and written.rejects()[2]["text"] == "90,1,2"
    assert (written.manifest["rows"]["read"], written.manifest["rows"]["rejected"]) == (100, 3)
    assert written.column("id") == [n for n in range(100) if n not in (17, 60, 90)]


@pytest.mark.parametrize(
    "text",
    ["# x y label\n0.5  1\t2 rock\n\n1.5 3 4 mine\n", "0.5,1,2,rock\n1.5,3,4,mine\n", "0,5;1;2;rock\n1,5;3;4;mine\n"],
)
def test_a_matrix_gives_features_and_a_label(prep, text):
    written = prep.convert(write("a.data", text) + " --label last")
    assert written.records() == [{"features": [0.5, 1, 2], "label": 1}, {"features": [1.5, 3, 4], "label": 0}]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2", "a.txt:41: line 1 has 3 values, and this row has 2"),
        ("1 x 3", 'a.txt:41: column "features": value 2: "x"'),
    ],
)
def test_a_bad_matrix_row_has_the_right_line_number_in_any_work_partition(prep, row, message):
    assert message in prep.refuse(write("a.txt", "1 2 3\n" * 40 + row + "\n1 2 3\n") + " --label last --shard-size 100")


def test_matrices_of_different_widths_are_refused(prep):
    write("in/a.txt", "1 2 3\n4 5 6\n")
    write("in/b.txt", "1 2\n")
    assert "in/b.txt:1: " in prep.refuse("in")


def test_statistics_equal_numpys_across_many_partitions(prep):
    random = np.random.default_rng(0)
    values, labels = random.normal(1e9, 2, (500, 4)), random.integers(-1, 3, 500)
    np.savetxt("a.txt", np.c_[values, labels])
    written = prep.convert("a.txt --label last --shard-size 10KB")
    moments = written.statistics("features")["moments"]
    np.testing.assert_allclose(moments["mean"], values.mean(axis=0), rtol=1e-14)
    np.testing.assert_allclose(moments["std"], values.std(axis=0), rtol=1e-6)
    assert (moments["min"], moments["max"], moments["count"]) == (values.min(), values.max(), [500])
    assert written.statistics("label")["class_counts"] == {str(n): (labels == n).sum() for n in range(-1, 3)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label y --label-from-name file", "--label and --label-from-name are two sources"),
        ("--label y --labels a.csv", "--label and --labels are two sources"),
        ("--like out --schema any.json", "--like and --schema both"),
        ("--max-bad-share nan", "--max-bad-share cannot be nan"),
    ],
)
def test_conflicting_or_invalid_options_are_refused(prep, options, message):
    prep.convert(write("a.csv", "x,y\n1,a\n"))
    assert message in prep.refuse(f"a.csv {options}", 2)
