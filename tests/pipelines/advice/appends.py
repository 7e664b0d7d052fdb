"""Errors about a dataset that is already there: appending to it, copying its recipe, replacing it and reading it."""

import gzip
from pathlib import Path

from PIL import Image

from tests.pipelines.advice.case import HALVES, TEXT, VOCABULARY, Case, Follow, jsonl, schema, table, without
from tests.pipelines.running import Written, edit_manifest

TWO = {"a.csv": table(4), "b.csv": table(2, start=4)}
TEXTS = TEXT | VOCABULARY | {"b.txt": "the cow\n"}
TRANSFORMS = TWO | {"t.py": "def same(batch):\n    return batch\n\ndef alike(batch):\n    return batch.slice(0)\n"}
COUNTING = TWO | {"count": "2", "t.py": "def first(batch):\n    return batch[: int(open('count').read())]\n"}
START_AGAIN = Follow("--overwrite", 6, remove="--append")


def packed(count):
    return {"a.csv.gz": gzip.compress(table(count).encode())}


def painted(shade):
    return lambda name: Image.new("L", (2, 2), shade).save(name)


def forget_first_rows():
    edit_manifest("out", lambda fields: [entry.pop("first_rows") for entry in fields["inputs"]])


def delete_a_shard():
    Path("out", Written("out").shards()[0]["path"]).unlink()


CASES = {
    "another dataset": Case(
        ("another dataset is there", "to add to it"),
        TWO,
        "b.csv",
        Follow("--overwrite", 2),
        Follow("--append", 6),
        Follow("--output new", 2),
        first=["a.csv"],
    ),
    "damaged dataset": Case(
        "with files missing or cut", TWO, "a.csv", Follow("--overwrite", 4), first=["a.csv", delete_a_shard]
    ),
    "verifying a damaged dataset": Case(
        "prepare the dataset again with",
        TWO,
        "verify out",
        Follow("a.csv --overwrite", 4, remove="verify out"),
        first=["a.csv", delete_a_shard],
    ),
    "append and overwrite": Case(
        "adds to a dataset as it is",
        TWO,
        "b.csv --append --overwrite",
        without("--overwrite", 6),
        without("--append", 2),
        first=["a.csv"],
    ),
    "like and schema": Case(
        "both give the features",
        TWO | {"s.json": schema(x={})},
        "b.csv --like old --schema s.json",
        without("--like old", 2),
        without("--schema s.json", 2),
        first=["a.csv --output old"],
    ),
    "grown file": Case(
        "to add only the rows that it lacks",
        TWO,
        "a.csv --append",
        Follow("--dedupe", 6),
        Follow("--allow-overlap", 10),
        START_AGAIN,
        first=["a.csv", {"a.csv": table(6)}],
    ),
    "grown compressed file": Case(
        "its first rows are in the dataset",
        TWO | packed(4),
        "a.csv.gz --append",
        Follow("--dedupe", 6),
        first=["a.csv.gz", packed(6)],
    ),
    "grown file that only its rows show": Case(
        "about 4 of its 6 rows",
        packed(4),
        "a.csv.gz --append",
        Follow("--dedupe", 6),
        Follow("--allow-overlap", 10),
        START_AGAIN,
        first=["a.csv.gz", forget_first_rows, packed(6)],
    ),
    "transform that gives other rows": Case(
        "the transform now makes other rows",
        COUNTING,
        "a.csv --transform t.py:first",
        Follow("--overwrite", 3),
        first=["a.csv --transform t.py:first", {"count": "3"}],
    ),
    "transform that gives an append other rows": Case(
        "start again with --overwrite in place of --append",
        COUNTING,
        "a.csv b.csv --transform t.py:first --append",
        Follow("--overwrite", 5, remove="--append"),
        first=["a.csv --transform t.py:first", {"count": "3"}],
    ),
    "named file that changed": Case(
        "a file that it names has changed",
        {"a.csv": "file\na.png\n", "a.png": painted(0)},
        "a.csv",
        Follow("--overwrite", 1),
        first=["a.csv", {"a.png": painted(9)}],
    ),
    "list to keep in packed rows": Case(
        "A packed row keeps one number or string",
        {"a.jsonl": jsonl({"text": "a", "tags": [1, 2]})},
        "a.jsonl --text text --tokenizer byte --pack 4 --keep tags",
        without("--keep tags", 1),
    ),
    "kept column named as the tokens": Case(
        "Packed rows need the name",
        {"a.csv": "text,ids\na,1\n", "t.py": "def named(batch):\n    return batch.rename_columns(['text', 'ids2'])\n"},
        "a.csv --text text --tokenizer byte --pack 4 --keep ids*",
        Follow("--transform t.py:named", 1),
    ),
    "dataset of another release": Case(
        "does not hold the rows that this job gives now",
        TWO,
        "a.csv --label kind",
        Follow("--overwrite", 4),
        first=["a.csv", lambda: edit_manifest("out", lambda fields: fields["options"].pop("release"))],
    ),
    "other splits than the groups have": Case(
        "and new rows join those splits",
        TWO,
        "b.csv --like old --split train=0.5,test=0.5",
        Follow(HALVES, 2),
        Follow("--split-by row", 2),
        first=[f"a.csv --group shop {HALVES} --output old"],
    ),
    "only duplicates of another dataset": Case(
        "Every row is a duplicate",
        TWO,
        f"a.csv --like old {HALVES}",
        without(HALVES, 4),
        first=[f"a.csv --group shop --dedupe {HALVES} --output old"],
    ),
    "dates in two orders": Case(
        "shows which part is the day",
        {"a.csv": "day\n01/02/2024\n02/01/2024\n"},
        f"a.csv --time day {HALVES}",
        Follow("--date-order dmy", 2),
        Follow("--date-order mdy", 2),
    ),
    "order without times": Case(
        "says how to read times", TWO, f"a.csv --date-order dmy {HALVES}", Follow("--time x", 4)
    ),
    "copies that cannot be traced": Case(
        "A row and its copies must stay",
        TWO | {"t.py": "def twice(batch):\n    return batch.select(['kind']).take([0, 1, 2, 3] * 2)\n"},
        f"a.csv --transform t.py:twice {HALVES}",
        Follow("--group kind", 8),
    ),
    "other option": Case(
        ", and this job has ",
        TWO,
        "b.csv --append --label shop",
        without("--label shop", 6),
        first=["a.csv --label kind"],
    ),
    "other vocabulary": Case(
        "is not the vocabulary that the dataset has",
        TEXTS,
        "b.txt --like old --vocab v.txt",
        without("--vocab v.txt", 1),
        first=["a.txt --vocab auto --output old"],
    ),
    "new transform": Case(
        "was made with no transform",
        TRANSFORMS,
        "b.csv --append --transform t.py:same",
        without("--transform t.py:same", 6),
        first=["a.csv"],
    ),
    "no transform": Case(
        "must go through it too",
        TRANSFORMS,
        "b.csv --append",
        Follow("--transform t.py:same", 6),
        first=["a.csv --transform t.py:same"],
    ),
    "other transform": Case(
        "the values that it uses differ",
        TRANSFORMS,
        "b.csv --append --transform t.py:alike",
        Follow("--transform-version v1", 6),
        first=["a.csv --transform t.py:same --transform-version v1"],
    ),
    "unknown classes": Case(
        "Prepare all the files in one job",
        TWO | {"b.csv": "x,kind,shop\n1,c,s1\n2,d,s2\n"},
        "b.csv --append",
        Follow("a.csv --overwrite", 6, remove="--append"),
        first=["a.csv --label kind"],
        every_row=True,
    ),
    "record past the end": Case(
        "so there is no record", TWO, "head out --json --start 4", Follow("--start 3", 1), first=["a.csv"]
    ),
    "report that is no page": Case(
        "is not the name of a page",
        TWO,
        "report out --output report",
        Follow("--output report.html", 1),
        first=["a.csv"],
    ),
    "file that a log replaced": Case(
        "log has since replaced the file",
        {"d/a.csv": table(4)},
        "d --append",
        START_AGAIN,
        first=["d", {"d/b.csv": table(6), "d/_committed_1": '{"removed": ["a.csv"]}'}],
    ),
}
