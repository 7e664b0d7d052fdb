"""Errors about one bad row, and about a fault that every row has."""

from tests.pipelines.advice.case import HALVES, SKIP, Case, Follow, jsonl, schema, table, without

OR_SKIP = ", or pass --on-bad-row skip."
NO_GOOD_ROW = "rows that were read is good"
SET_THE_TYPE = "Set the column's type with"
LATIN = {"a.txt": "café\nnaïve\n".encode("cp1252")}
WORDS = {"a.csv": "x,y\none,1\ntwo,2\n"}
HUGE = {"a.csv": f"x,y\n{10**20},1\n{10**21},2\n"}
COMMAS = {"a.txt": "1,5 2,5\n3,5 4,5\n"}
UNLABELLED = {"a.csv": table(4), "b.csv": "x,kind,shop\n1,,s1\n2,,s2\n"}
MIXED_LISTS = {"x": 1, "y": [1, [2]]}

CASES = {
    "short row": Case(OR_SKIP, {"a.csv": table(20) + "1.5,a\n"}, "a.csv", Follow(SKIP, 20)),
    "short row in a small file": Case(
        OR_SKIP, {"a.csv": table(9) + "1.5,a\n"}, "a.csv", Follow(SKIP, Follow("--max-bad-share 0.1", 9))
    ),
    "too many bad rows": Case(
        "Fix them, or raise it", {"a.csv": table(9) + "1.5,a\n"}, f"a.csv {SKIP}", Follow("--max-bad-share 0.1", 9)
    ),
    "fraction": Case(
        "choose another type with",
        {"a.csv": "x\n" + "1\n" * 20 + "1.5\n"},
        "a.csv --type x=int64",
        Follow("--type x=float32", 21),
        Follow(SKIP, 20),
    ),
    "huge integer": Case(
        "Keep the column as a string",
        {"a.csv": "x\n" + "1\n" * 20 + f"{10**20}\n"},
        "a.csv --type x=int64",
        Follow("--type x=string", 21),
        Follow(SKIP, 20),
    ),
    "text after a quote": Case(
        "if quotes are plain text in this file",
        {"a.csv": table(20) + '1.5,"a" b,c\n'},
        "a.csv",
        Follow("--no-quotes", 21),
        Follow(SKIP, 20),
    ),
    "escaped quote": Case(
        "if a backslash escapes each quote",
        {"a.csv": table(20) + '1.5,"a \\"b\\" c",d\n'},
        "a.csv",
        Follow("--escape backslash", 21),
        Follow(SKIP, 20),
    ),
    "one row not in utf-8": Case(
        "Try --encoding cp1252",
        {"a.txt": b"tea\n" * 20 + b"caf\xe9\n"},
        "a.txt",
        Follow("--encoding cp1252", 21),
        Follow("--encoding latin-1", 21),
        Follow(SKIP, 20),
    ),
    "mixed list": Case(
        "leave the column out with",
        {"a.jsonl": jsonl(*[{"x": 1, "y": [1]}] * 20, MIXED_LISTS)},
        "a.jsonl",
        Follow("--drop y", 21),
        Follow(SKIP, 20),
    ),
    "word in a matrix": Case(
        "set --decimal or --format",
        {"a.txt": "1 2 3\n" * 20 + "1 two 3\n"},
        "a.txt --format matrix",
        Follow("--format text", 21),
        Follow(SKIP, 20),
    ),
    "all of another width": Case(
        ("Check --delimiter and --skip-rows", "No row is good"),
        {"a.csv": "x,y,z\n1,2\n3,4\n"},
        f"a.csv {SKIP}",
        Follow("--skip-rows 1", 2),
        every_row=True,
    ),
    "all with another delimiter": Case(
        "Check --delimiter and --skip-rows",
        {"a.csv": "x;y,z\n1;2\n3;4,5,6\n"},
        "a.csv --delimiter , --header",
        Follow("--delimiter ';'", 2),
        every_row=True,
    ),
    "all words": Case(
        (SET_THE_TYPE, NO_GOOD_ROW),
        WORDS,
        "a.csv --type x=int64",
        Follow("--type x=string", 2),
        Follow("--drop x", 2, remove="--type x=int64", features="y"),
        every_row=True,
    ),
    "all words, and the type is from a schema": Case(
        "or in the schema, or remove the feature there",
        WORDS | {"s.json": schema(x={"dtype": "int64"}, y={})},
        "a.csv --schema s.json",
        Follow("--type x=string", 2),
        every_row=True,
    ),
    "all words, and a schema chooses the columns": Case(
        "is not a number",
        WORDS | {"s.json": schema(x={"dtype": "int64"}, y={})},
        "a.csv --schema s.json",
        Follow("", 2, files={"s.json": schema(y={})}),
        every_row=True,
        never="--drop",
    ),
    "all fractions": Case(
        "Choose another type with",
        {"a.csv": "x\n1.5\n2.5\n"},
        "a.csv --type x=int64",
        Follow("--type x=float32", 2),
        every_row=True,
    ),
    "all huge integers": Case(
        "Keep the column as a string", HUGE, "a.csv --type x=int64", Follow("--type x=string", 2), every_row=True
    ),
    "all of another shape": Case(
        SET_THE_TYPE,
        {"a.jsonl": jsonl(*[{"x": [1, 2]}] * 2)},
        "a.jsonl --type x=int64[3]",
        Follow("--type x=int64[2]", 2),
        every_row=True,
    ),
    "all with a repeated key": Case(
        "the key appears twice",
        {"a.jsonl": '{"x": 1, "x": 2, "y": 3}\n' * 2},
        "a.jsonl",
        Follow("", 2, files={"a.jsonl": jsonl({"x": 1}, {"x": 2})}),
        every_row=True,
        never="--type",
    ),
    "all without the group": Case(
        ("the group is missing", "Choose another --group"),
        {"a.csv": "x,shop\n1,\n2,\n"},
        f"a.csv --group shop {HALVES}",
        Follow("--group x", 2),
        every_row=True,
    ),
    "all mixed lists": Case(
        "Leave the column out with",
        {"a.jsonl": jsonl(MIXED_LISTS, MIXED_LISTS)},
        "a.jsonl",
        Follow("--drop y", 2),
        every_row=True,
    ),
    "all not json": Case(
        "Write the file with a JSON library",
        {"a.jsonl": "{'x': 1}\n{'x': 2}\n"},
        "a.jsonl",
        Follow("", 2, files={"a.jsonl": jsonl({"x": 1}, {"x": 2})}),
        every_row=True,
    ),
    "all with a huge float": Case(
        "is good. Check --format",
        {"a.jsonl": '{"x": 1e999}\n' * 2},
        "a.jsonl",
        Follow("--format text", 2),
        every_row=True,
    ),
    "all with text after a quote": Case(
        "if quotes are plain text in this file",
        {"a.csv": 'x,y\n1,"a" b\n2,"c" d\n'},
        "a.csv",
        Follow("--no-quotes", 2),
        every_row=True,
    ),
    "matrix below a title": Case(
        "and the rows below it have",
        {"a.txt": "my own data\n1 2\n3 4\n"},
        "a.txt --format matrix",
        Follow("--skip-rows 1", 2),
        every_row=True,
    ),
    "matrix below a line of sizes": Case(
        "and the rows below it have",
        {"a.txt": "3 3\n1 2 3\n4 5 6\n7 8 9\n"},
        "a.txt",
        Follow("--skip-rows 1", 3),
        every_row=True,
    ),
    "matrix with labels": Case(
        "If that value is the label",
        {"a.txt": "1 2 cat\n3 4 dog\n"},
        "a.txt",
        Follow("--label last", 2, features="features label"),
        every_row=True,
    ),
    "matrix with decimal commas": Case(
        "is not a number",
        COMMAS,
        "a.txt",
        Follow("--decimal ,", 2),
        every_row=True,
    ),
    "labelled matrix with decimal commas": Case(
        "is not a number", COMMAS, "a.txt --label first", Follow("--decimal ,", 2), every_row=True
    ),
    "words as a matrix": Case(
        "Set --decimal or",
        {"a.txt": "a b c\nd e f\n"},
        "a.txt --format matrix",
        Follow("--format text", 2),
        every_row=True,
    ),
    "no labels": Case(
        "Every row of train needs one",
        UNLABELLED,
        "b.csv --label kind",
        Follow("--input test=b.csv", 2, remove="b.csv"),
        every_row=True,
    ),
    "no labels in one of two small files": Case(
        "Every row of train needs one",
        UNLABELLED,
        "a.csv b.csv --label kind",
        Follow("--input test=b.csv", 6, remove="b.csv"),
        every_row=True,
    ),
    "only labels": Case(
        "Give each line one label",
        {"a.txt": "cat\ndog\n"},
        "a.txt --format text --label first",
        without("--label first", 2),
        every_row=True,
    ),
    "all not in utf-8": Case(
        "Try --encoding cp1252",
        LATIN,
        "a.txt",
        Follow("--encoding cp1252", 2),
        Follow("--encoding latin-1", 2),
        every_row=True,
    ),
    "all not in ascii": Case(
        "is good. Pass the right --encoding",
        LATIN,
        "a.txt --encoding ascii",
        Follow("--encoding cp1252", 2),
        every_row=True,
    ),
}
