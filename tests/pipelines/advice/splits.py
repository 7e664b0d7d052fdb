"""Errors about dividing rows into splits, and about what paths say of splits and labels."""

from tests.media import encoded, pixels, tar
from tests.pipelines.advice.case import HALVES, SKIP, TABLE, Case, Follow, jsonl, table, without
from tests.pipelines.samples import parquet

LISTS = {"a.jsonl": jsonl(*({"x": [n], "shop": n % 4} for n in range(8)))}
NAMED = {"in/train.csv": table(20), "in/test.csv": table(4, start=20)}
PNG, OTHER_PNG = encoded(pixels(8, 8)), encoded(pixels(8, 8, 1))
PICTURES = {"in/a.png": PNG, "in/b.png": OTHER_PNG}

CASES = {
    "doubtful name": Case(
        ("but not every input is plainly named", "Give each input its split"),
        NAMED | {"in/more.csv": table(2, start=30)},
        "in/",
        Follow("--input train=in", 26, remove="in/"),
    ),
    "split that paths give": Case(
        "would also draw from",
        NAMED,
        "in/ --split train=0.5,test=0.5",
        Follow(HALVES, 24),
        Follow("--input train=in", 24, remove="in/"),
    ),
    "held-out names in train": Case(
        "Add the new files to",
        NAMED,
        "in/ --append",
        Follow("--input train=in", 26, remove="in/"),
        Follow("--overwrite", 26, remove="--append"),
        first=["--input train=in", {"in/test2.csv": table(2, start=30)}],
    ),
    "tar of two splits": Case(
        "and all its rows would go to one",
        {"a.tar": tar({"train/1.png": PNG, "train/1.txt": b"a", "val/1.png": PNG, "val/1.txt": b"b"})},
        "a.tar",
        Follow("--input train=a.tar", 2, remove="a.tar"),
    ),
    "two classes in a path": Case(
        "are classes of the dataset",
        {"in/cat/a.png": PNG, "in/dog/b.png": PNG},
        "more --append",
        Follow("--label-from-name folder", 3),
        Follow("--label-pattern '^([^/]+)/'", 3),
        first=["in", {"more/cat/dog/c.png": OTHER_PNG}],
    ),
    "metadata of no file": Case(
        ". Fix the row, or pass --on-bad-row skip.",
        PICTURES | {"in/metadata.csv": "file_name,x\na.png,1\nb.png,2\nc.png,3\n"},
        "in",
        Follow(SKIP, 2),
    ),
    "metadata with two rows for a file": Case(
        "Keep one row for each file",
        PICTURES | {"in/metadata.csv": "file_name,x\na.png,1\nb.png,2\na.png,3\n"},
        "in/",
        Follow("in/metadata.csv --type file_name=image", 3, remove="in/"),
    ),
    "metadata in Parquet": Case(
        "only metadata in CSV or JSON Lines",
        PICTURES | {"in/metadata.parquet": parquet({"file_name": ["a.png", "b.png"]})},
        "in/",
        Follow("in/metadata.parquet --type file_name=image", 2, remove="in/"),
    ),
    "metadata of two types": Case(
        "has values of several types",
        PICTURES | {"in/metadata.jsonl": jsonl({"file_name": "a.png", "x": 1}, {"file_name": "b.png", "x": [1]})},
        "in",
        Follow("--drop x", 2),
    ),
    "no shares": Case("says how to split", TABLE, "a.csv --group shop", Follow("--split train=0.8,dev=0.2", 20)),
    "two ways": Case(
        "are two ways to split",
        TABLE,
        f"a.csv {HALVES} --label kind --stratify --group shop",
        without("--stratify", 20),
        without("--group shop", 20),
    ),
    "percentages": Case(
        "Give each split once", TABLE, "a.csv --split train=80%,dev=20%", Follow("--split train=0.8,dev=0.2", 20)
    ),
    "count and fraction": Case(
        "takes all fractions or all counts",
        TABLE,
        "a.csv --split train=0.8,dev=4",
        Follow(HALVES, 20),
        Follow("--split train=16,dev=4", 20),
    ),
    "fractions below one": Case(
        "they must make 1",
        TABLE,
        "a.csv --split train=0.5,dev=0.2",
        Follow(HALVES, 20),
        Follow("--split train=rest,dev=0.2", 20),
    ),
    "counts that disagree": Case(
        "Make them agree",
        TABLE,
        "a.csv --split train=10,dev=5",
        Follow("--split train=15,dev=5", 20),
        Follow("--split train=rest,dev=5", 20),
        Follow(HALVES, 20),
    ),
    "no train": Case(
        "divides the rows of train",
        TABLE | {"b.csv": table(20, start=20)},
        f"--input test=b.csv {HALVES}",
        Follow("a.csv", 40),
        without(HALVES, 20),
    ),
    "counts of groups": Case(
        "Whole groups cannot meet", TABLE, "a.csv --group shop --split train=15,dev=5", Follow(HALVES, 20)
    ),
    "too few groups": Case(
        " groups for ", TABLE, "a.csv --group kind --split train=0.6,dev=0.2,test=0.2", Follow("--group shop", 20)
    ),
    "list as a group": Case(
        "must be one string or number", LISTS, f"a.jsonl {HALVES} --group x", Follow("--group shop", 8)
    ),
    "no time": Case("a column of times", TABLE, f"a.csv {HALVES} --time kind", Follow("--time x", 20), every_row=True),
    "one time": Case(
        "too few distinct times", {"a.csv": "day,x\n1,1\n1,2\n"}, f"a.csv {HALVES} --time day", Follow("--time x", 2)
    ),
    "dates and numbers": Case(
        "both dates and plain numbers",
        {"a.csv": "day,x\n2024-01-01,1\n5,2\n"},
        f"a.csv {HALVES} --time day",
        Follow("--time x", 2),
    ),
    "buckets without categories": Case(
        "is for rare categories", TABLE, "a.csv --hash-buckets 3", Follow("--categorical shop", 20)
    ),
    "stratify without a label": Case(
        "keeps the classes' shares", TABLE, f"a.csv {HALVES} --stratify", Follow("--label kind", 20)
    ),
    "stratify by floats": Case(
        "one class a row",
        TABLE,
        f"a.csv {HALVES} --stratify --label x",
        without("--stratify", 20),
        Follow("--label kind", 20),
    ),
}
