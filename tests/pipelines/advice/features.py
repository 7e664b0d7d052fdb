"""Errors about columns, labels and schemas."""

import pyarrow as pa
import pyarrow.feather

from tests.pipelines.advice.case import NUMBERS, TABLE, TEXT, VOCABULARY, Case, Follow, jsonl, schema, table, without

LABELS = {"y.txt": "p\nq\np\n"}
HAS_LABEL = {"a.csv": "x,label\n1,a\n2,b\n3,a\n"}
MATRIX = {"a.csv": "1,2,0\n3,4,1\n5,6,0\n"}


def intervals(name):
    pa.feather.write_feather(pa.table({"x": [1], "y": [pa.MonthDayNano([1, 2, 3])]}), name)


CASES = {
    "too many columns": Case(
        "columns. Choose some with", TABLE, "a.csv", Follow("--columns x,kind", 20), limits={"build.infer.COLUMNS": 2}
    ),
    "column in one file": Case(
        "has one. Add it, or leave it out",
        NUMBERS | {"b.csv": "x\n7\n"},
        "a.csv b.csv",
        Follow("--drop y", 4, features="x"),
    ),
    "no column left": Case(
        "No column is left", NUMBERS, "a.csv --columns x --drop x", without("--drop x", 3), without("--columns x", 3)
    ),
    "join with a taken name": Case(
        "needs a name that no other feature has",
        NUMBERS,
        "a.csv --join x=y",
        Follow("--join both=x,y", 3, remove="--join x=y"),
    ),
    "companion's name": Case(
        "for a companion feature",
        {"a.csv": "x,x_present\n1,2\n,4\n"},
        "a.csv",
        Follow("--drop x_present", 2, features="x x_present"),
    ),
    "unsupported type": Case(
        "cannot be stored as a feature", {"a.feather": intervals}, "a.feather", Follow("--drop y", 1)
    ),
    "decimal mark": Case(
        "depends on the decimal mark",
        {"a.csv": "x;y\n1,234;a\n5,678;b\n"},
        "a.csv",
        Follow("--decimal .", 2),
        Follow("--decimal ,", 2),
        Follow("--type x=string", 2),
    ),
    "length without sequences": Case(
        "and no feature is a sequence",
        TEXT,
        "a.txt --max-length 2",
        Follow("--vocab auto", 3),
        without("--max-length 2", 3),
    ),
    "length without sequences in a table": Case(
        "and no feature is a sequence",
        {"a.csv": "x,note\n1,a b c\n2,d e\n"},
        "a.csv --pad-to 2",
        Follow("--vocab auto", 2),
    ),
    "length above the padding": Case(
        "cuts longer sequences",
        TEXT,
        "a.txt --vocab auto --max-length 4 --pad-to 2",
        without("--max-length 4", 3),
        Follow("--pad-to 4", 3),
    ),
    "large sequence": Case(
        "Break the row up",
        {"a.jsonl": jsonl({"x": [1]}, {"x": list(range(200))})},
        "a.jsonl",
        Follow("--max-length 5", 2),
        limits={"core.limits.RECORD_BYTES": 100},
    ),
    "large text": Case(
        "Break the row up",
        {"a.txt": "word " * 50},
        "a.txt",
        Follow("--max-length 5", Follow("--vocab auto", 1)),
        limits={"core.limits.RECORD_BYTES": 100},
    ),
    "mistyped label": Case("is not a column", TABLE, "a.csv --label kinds", Follow("--label kind", 20)),
    "too many classes": Case(
        "too many for classes",
        TABLE,
        "a.csv --label shop",
        Follow("--label kind", 20),
        limits={"columns.profile.MAX_CLASSES": 3},
    ),
    "label and labels": Case(
        "error: --label and --labels are two sources of labels. Choose one.",
        NUMBERS | LABELS,
        "a.csv --label y --labels y.txt",
        without("--label y", 3),
        without("--labels y.txt", 3),
    ),
    "labels and file names": Case(
        "--labels and --label-from-name are two",
        NUMBERS | LABELS,
        "a.csv --labels y.txt --label-from-name file",
        without("--labels y.txt", 3),
        without("--label-from-name file", 3),
    ),
    "too few labels files": Case(
        "Give one each, in order",
        NUMBERS | LABELS | {"b.csv": "x,y\n7,8\n", "z.txt": "q\n"},
        "a.csv b.csv --labels y.txt",
        Follow("--labels z.txt", 4),
    ),
    "labels for a labelled file": Case(
        "already has a column `label`",
        HAS_LABEL | LABELS,
        "a.csv --labels y.txt",
        Follow("--label label", 3, remove="--labels y.txt"),
    ),
    "file name for a labelled file": Case(
        "already has a column `label`",
        HAS_LABEL,
        "a.csv --label-from-name file",
        Follow("--label label", 3, remove="--label-from-name file"),
    ),
    "named label of a matrix": Case(
        "does not fit a matrix of", MATRIX, "a.csv --label y", Follow("--label last", 3), Follow("--label first", 3)
    ),
    "matrix whose first row holds names": Case(
        ("does not fit a matrix of", "if the first row holds names"),
        MATRIX,
        "a.csv --label 0 --no-header",
        Follow("--header", 2),
    ),
    "named label of a matrix with spaces": Case(
        "does not fit a matrix of",
        {"a.txt": "7 8 9\n3 4 1\n5 6 0\n"},
        "a.txt --label 9",
        Follow("--label last", 3),
        never="--header",
    ),
    "label's column in one file": Case(
        "which is the label",
        NUMBERS | {"b.csv": "x\n7\n"},
        "a.csv b.csv --label y",
        Follow("--input test=b.csv", 4, remove="b.csv"),
    ),
    "named label of text": Case(
        "Plain text has no columns",
        TEXT | LABELS,
        "a.txt --format text --label kind",
        Follow("--label first", 3),
        Follow("--labels y.txt", 3, remove="--label kind"),
        Follow("--label-from-name file", 3, remove="--label kind"),
    ),
    "name or extension as the label": Case(
        "differ only in their extensions",
        {"d/a.pos": "good", "d/a.neg": "bad", "d/b.pos": "fine"},
        "d --label-from-name file",
        Follow(
            "--label-from-name folder",
            3,
            files=dict.fromkeys(["d/a.pos", "d/a.neg", "d/b.pos"])
            | {"d/pos/a.pos": "good", "d/neg/a.neg": "bad", "d/pos/b.pos": "fine"},
        ),
    ),
    "type without a name": Case(
        "needs a name and a value", NUMBERS, "a.csv --type string", Follow("--type x=string", 3, remove="--type string")
    ),
    "schema and drop": Case(
        "says which columns to use",
        NUMBERS | {"s.json": schema(x={})},
        "a.csv --schema s.json --drop y",
        without("--drop y", 3, features="x"),
    ),
    "schema of tokens": Case(
        "has a feature of tokens",
        TABLE | VOCABULARY | {"s.json": schema(kind={"tokens": True})},
        "a.csv --schema s.json",
        Follow("--vocab auto", 20),
        Follow("--vocab v.txt", 20),
    ),
    "schema file exists": Case(
        "may hold your edits",
        {"a.csv": table(3), "s.json": "{}"},
        "infer-schema a.csv --output s.json",
        Follow("--overwrite", 3),
    ),
    "schema's label for text": Case(
        "plain text has no column for it",
        TEXT | LABELS | {"s.json": schema("label", text={}, label={})},
        "a.txt --format text --schema s.json",
        Follow("--label first", 3),
        Follow("--labels y.txt", 3),
        Follow("--label-from-name file", 3),
    ),
}
