"""How a delimited file or a file of labelled lines is taken to be laid out, and what the user is told."""

import csv

import pytest

from tests.pipelines.running import write
from tests.pipelines.samples import delimited


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    "values",
    [
        ["good film; loved it", "slow start; fine end", "warm; funny"],
        ["plain", "also plain", "a|b", "c;d"],
        ["one, two", "three, four"],
        ["x", "", "y"],
    ],
)
def test_a_table_of_one_column_stays_one_column(prep, name, values):
    write(name, delimited([{"text": value} for value in values], "\t" if name == "a.tsv" else ","))
    assert prep.convert(name).column("text") == values


@pytest.mark.parametrize(
    ("text", "records", "note"),
    [
        ("Sales\nname;n\nAna;1\nBo;2\n", [("Ana", 1), ("Bo", 2)], '";" as the delimiter, and line 1 as a title'),
        ("Sales\n\nname|n\nAna|x\n", [("Ana", "x")], "line 3 as the header"),
        ("Sales, 2020\nname;n\nAna;1,5\nBo;2,5\n", [("Ana", 1.5), ("Bo", 2.5)], "comma as the decimal mark"),
        ("name,n\nAna;Bo,1\nCy;Di,2\n", [("Ana;Bo", 1), ("Cy;Di", 2)], "line 1 as the header"),
        ("name,n\n,n\nAna,x\n", [("", "n"), ("Ana", "x")], "line 1 as the header"),
    ],
)
def test_a_guess_that_accounts_for_every_line_is_taken_and_stated(prep, text, records, note):
    assert note in prep.notes(write("a.csv", text))
    assert [(record["name"], record["n"]) for record in prep.convert("a.csv").records()] == records


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", "tags\na|b\nc|d\n", "Pass --skip-rows 1 for the table, or --delimiter , for the one column"),
        ("a.csv", "text\ngood, warm\nslow, long\n", "could be a title"),
        ("a.csv", "x\n1,5\n2,25\n", "could be a title"),
        ("a.csv", "a;b,c\nd;e,f\n", "Pass --delimiter , or --delimiter ';'"),
        ("a.csv", "a;b\n1;2\n3\n4;5\n", 'a.csv:3: the delimiter may be ";"'),
        ("a.csv", "name,price\nAna,12,5\nBo,3,25\n", "each row from line 2 on has 3"),
        ("a.csv", "id,text\n1,hello, world\n2,so, long\n", "each row from line 2 on has 3"),
        ("a.csv", "id,price\n1,2,5\n2,3,75\n", "each row from line 2 on has 3"),
        ("a.tsv", 'a\tb\n"open\t0\nclose"\t1\nx\t1\t\n', "Pass --quotes for one row"),
        ("a.csv", 't,y\nx,0\n"a \\", b",1\n', "--escape backslash"),
        ("a.csv", "# by Ana, 2020\n# a, b\nx,y,z\n1,2,3\n4,5,6\n", "--skip-rows 2"),
        ("a.csv", "fine,pos\ndull,neg\ngood,pos\nwarm,pos\n", '"pos" is like the values below it'),
        ("a.csv", "2020-01-01,a\n2020-01-02,b\n", "--header or --no-header"),
        ("a.csv", "a,\nb,1\n", "--header or --no-header"),
        ("a.tsv", 'text\ty\n"so it began\t1\nto the end"\t3\n', "Pass --quotes for one row, or --no-quotes"),
        ("a.csv", 'text,y\n"so it began,1\nto "the" end,3\n', "lines 2 to 3 are one row if"),
        ("a.csv", 'text,y\n"say \\"hi\\"",1\nplain,2\n', "--escape backslash"),
        ("a.dat", "1 2\n3 4\nand then words\n", "a.dat:3: the first lines look like matrix"),
        ("a.log", '{"a": 1}\nplain words\n', "a.log:2: the first lines look like jsonl"),
    ],
)
def test_where_two_readings_fit_the_error_names_the_options(prep, name, text, words):
    assert words in prep.refuse(write(name, text))


TREES = ["alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "yew"]


@pytest.mark.parametrize(
    "text",
    [
        "alder,north\nbirch,south\ncedar,north\n",
        "alder,north\nbirch,south\ncedar,east\n",
        "alder,y\nbirch,n\ncedar,n\n",
        "alder\nbirch\ncedar\n",
        "Ana,Oslo\nBo,New York\nCy,San Jose\n",
        "Berlin,city\nRhine,river\nParis,city\n",
        "How are you?,question\nFine.,remark\nGo!,order\n",
        "good product,pos\nbroke at once,neg\n",
        "2020-01-01,unknown\n2020-01-02,5\n2020-01-03,6\n",
        "".join(f"{tree},{tree[::-1]}\n" for tree in TREES),
    ],
)
def test_a_first_row_that_may_be_data_is_not_taken_for_a_header(prep, text):
    write("spark/_SUCCESS", "")
    write("spark/part-00000.csv", text)
    assert "Pass --header or --no-header" in prep.refuse("spark")
    assert prep.convert("spark --no-header").manifest["rows"]["written"] == text.count("\n")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("text,label\ngood film,pos\ndull,neg\n", ""),
        ("First Name,Town\nAna,Oslo\n", ""),
        ("sentence1,sentence2\nIt rains.,It is wet.\n", ""),
        ("Baum,Tag\nErle,2020-01-01\nBirke,2020-01-02\n", ""),
        ("Baum,Seite\n" + "".join(f"{tree},{tree[::-1]}\n" for tree in TREES), ""),
        ("tree,side\n" + "".join(f"{tree},{['north', 'south'][n % 2]}\n" for n, tree in enumerate(TREES)), ""),
        ("english,french\n" + "".join(f"the {tree},le {tree}\n" for tree in TREES), ""),
        ("tree,side\nalder,north\nbirch,south\n", "--categorical side"),
    ],
)
def test_an_ordinary_header_above_text_needs_no_option(prep, text, options):
    written = prep.convert(f"{write('a.csv', text)} {options}")
    assert list(written.features) == text.partition("\n")[0].split(",")
    assert written.manifest["rows"]["written"] == text.count("\n") - 1


def test_a_header_is_known_by_the_dataset_that_it_joins_or_by_the_number_of_labels(prep):
    prep.convert(write("a.csv", "tree,side\nalder,north\n") + " --header")
    assert prep.convert(write("b.csv", "tree,side\nbirch,south\n") + " --like out", "like").column("tree") == ["birch"]
    labels = write("labels.csv", "tree\nalder\nbirch\n")
    assert prep.convert(write("c.txt", "one\ntwo\n") + f" --labels {labels}", "labelled").column("label") == [0, 1]


def test_stray_quotes_are_found_anywhere_in_a_file_and_either_option_settles_them(prep):
    write("a.tsv", "text\ty\n" + "plain\t0\n" * 20_000 + '"so it began\t1\nand went on\t2\nto the end"\t3\n')
    assert "a.tsv:20002: lines 20002 to 20004" in prep.refuse("a.tsv --on-bad-row skip")
    assert prep.convert("a.tsv --no-quotes").manifest["rows"]["written"] == 20_003
    assert prep.convert("a.tsv --quotes", "quoted").manifest["rows"]["written"] == 20_001


def test_a_cell_of_two_lines_needs_no_option_where_other_rows_show_that_quotes_are_meant(prep):
    rows = [{"text": "a,b", "y": 0}, {"text": "c,\nd", "y": 1}]
    assert prep.convert(write("a.csv", delimited(rows))).records() == rows


def test_quotes_that_are_escaped_as_spark_writes_them(prep):
    rows = [{"text": 'say "hi"', "path": "a\\b\\"}, {"text": '"', "path": "c,\n"}]
    write("a.csv", delimited(rows, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"))
    assert prep.convert("a.csv --escape backslash --shard-size 8").records() == rows


@pytest.mark.parametrize("size", ["1MB", "4"])
@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("a.csv", 'x,y\n1,"a\nb"\n2,c\n', {"x": 1, "y": "a\nb"}),
        ("a.txt", "one\ntwo\n", {"text": "one"}),
        ("a.jsonl", '{"x": 1}\n{"x": 2}\n', {"x": 1}),
        ("a.dat", "1 2\n3 4\n", {"features": [1, 2]}),
    ],
)
def test_skipped_lines_may_hold_anything_and_are_counted(prep, size, name, text, first):
    top = '\ufeffa "title, with\r\n\r\n{ more\r\n'
    written = prep.convert(f"{write(name, top + text)} --skip-rows 3 --shard-size {size}")
    assert (written.records()[0], written.manifest["rows"]["written"]) == (first, 2)
    assert written.manifest["rows"]["skipped_because"] == {"line at the top": 3}
    error = prep.refuse(f"{write(name, (top + text).encode() + bytes([255]))} --skip-rows 3 --shard-size {size}")
    assert f"{name}:{4 + text.count(chr(10))}: " in error


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("a.csv", '"x","y"\n"1",1.5,"a"\n"2",2.5,"b"\n', "column_1"),
        ("a.csv", '"x"\n"1",1.5\n"2",2.5\n', "column_1"),
        ("a.csv", '"x","y"\n"1",1.5,\n"2",2.5,\n', "column_1"),
        ("a.tsv", "x\ty\ngene1\t1.5\ta\ngene2\t2.5\tb\n", "column_1"),
        ("a.csv", '"","x","y"\n"Mazda",1.5,"a"\n"Fiat",2.5,"b"\n', "column_1"),
        ("a.csv", ",x,y\n0,1.5,a\n1,2.5,b\n", "column_1"),
        ("a.csv", "Unnamed: 0,x\n0,1.5\n1,2.5\n", "Unnamed: 0"),
    ],
)
def test_row_names_are_stored_but_are_no_input_unless_asked_for(prep, name, text, column):
    assert f'Column "{column}" only names or numbers the rows' in prep.notes(write(name, text))
    written = prep.convert(name)
    assert written.column("x") == [1.5, 2.5] and len(set(written.column(column))) == 2
    assert [name for name, feature in written.features.items() if feature.get("input") is False] == [column]
    assert "input" not in prep.convert(f"{name} --columns '{column},x'", "asked").features[column]
    prep.run(f"infer-schema {name} --output schema.json")
    assert prep.convert(f"{name} --schema schema.json", "declared").features == written.features


@pytest.mark.parametrize("prefix", ["", "__label__"])
def test_a_label_and_then_text_on_each_line(prep, prefix):
    write("questions.all", f"{prefix}2 where , then ?\n {prefix}10\t who is  it\n{prefix}2 why\n")
    assert prep.convert("questions.all --label first").records() == [
        {"text": "where , then ?", "label": 2},
        {"text": "who is  it", "label": 10},
        {"text": "why", "label": 2},
    ]
    assert prep.convert("questions.all --label first --vocab auto", "ids").tokens()[2] == ["why"]
    assert "8 distinct" in prep.run("build-vocab questions.all --label first --output vocab.txt").stdout
    assert not prefix or "--label first to make those the label" in prep.refuse("questions.all")


@pytest.mark.parametrize(
    ("line", "words"), [("__label__a __label__b x", "more than one label"), ("__label__a ", "no text")]
)
def test_a_labelled_line_has_one_label_and_some_text(prep, line, words):
    error = prep.refuse(write("a.txt", f"__label__a fine\n{line}\n") + " --label first")
    assert "a.txt:2: " in error and words in error


def test_a_fasttext_line_without_its_mark_has_no_label(prep):
    write("train.txt", "__label__a hi there\n__label__b yo you\n")
    written = prep.convert(f"train.txt --input test={write('test.txt', 'no label here')} --label first")
    assert written.records("test") == [{"text": "no label here", "label": 0, "label_present": 0}]
    assert 'test.txt:1: column "label": the label is missing' in prep.refuse(
        "train.txt --input train=test.txt --label first"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("very good\tnice film\nbad one\tawful\tfilm\nnot bad\tok\nso so\tyes\n", "a.txt:2: "),
        ("full name,x\nbob jones,y,z\ncy doe,w\n", "a.txt:2: "),
        ("pos great, loved it\nneg awful, hated it\n", "--format text or --format csv"),
    ],
)
def test_a_table_with_a_bad_row_is_not_taken_for_labelled_lines(prep, text, words):
    assert words in prep.refuse(write("a.txt", text) + " --label first")


def test_dasks_parts_are_tables_and_one_that_lacks_the_header_is_not_lost(prep):
    write("in/0.part", "text,u\na,b\n")
    write("in/1.part", "text,u\n")
    assert prep.convert("in").records() == [{"text": "a", "u": "b"}]
    write("in/2.part", "e,f\n")
    assert "in/2.part and in/0.part have no column in common" in prep.refuse("in")


@pytest.mark.parametrize("size", ["1MB", "64"])
def test_when_every_row_is_bad_the_advice_is_not_to_fix_one(prep, size):
    write("a.csv", "x,y\n" + "a,1\n" * 30)
    for options in ("", "--on-bad-row skip"):
        error = prep.refuse(f"a.csv --type x=int64 --shard-size {size} {options}")
        assert "a.csv:2: " in error and "--type" in error and "Fix" not in error and "skip" not in error
