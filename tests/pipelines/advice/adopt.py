"""Errors about adopting TFRecord files that another program wrote."""

from tests.foreign import example, write_records
from tests.pipelines.advice.case import HALVES, VOCABULARY, Case, Follow, schema, table, without


def records(*rows):
    return lambda name: write_records(name, [example(**row) for row in rows])


ONE = {"a.tfrecord": records({"ids": [2, 3], "x": 1}, {"ids": [4], "x": 2})}
TWO = ONE | {"b.tfrecord": records({"ids": [3], "x": 3})}
TWO_LISTS = {"a.tfrecord": records({"ids": [2, 3], "steps": [70, 80]}, {"ids": [4], "steps": [90]})}
ADOPT = "adopt a.tfrecord"

CASES = {
    "schema and drop": Case(
        "says which features to use",
        ONE | {"s.json": schema(x={})},
        f"{ADOPT} --schema s.json --drop ids",
        without("--drop ids", 2, features="x"),
    ),
    "schema of tokens": Case(
        "The schema says that",
        ONE | VOCABULARY | {"s.json": schema(ids={"tokens": True})},
        f"{ADOPT} --schema s.json",
        Follow("--vocab v.txt", 2),
    ),
    "no feature left": Case(
        "No feature is left", ONE, f"{ADOPT} --drop '*'", Follow("--drop x", 2, remove="--drop '*'")
    ),
    "too many sequences": Case(
        "features vary in length",
        TWO_LISTS | {"s.json": schema(ids={})},
        ADOPT,
        Follow("--schema s.json", 2),
        Follow("--drop steps", 2),
        limits={"adopt.deduction._MAX_SEQUENCES": 1},
    ),
    "absent label": Case(
        "Adopt files without labels separately",
        ONE | {"b.tfrecord": records({"ids": [3]})},
        f"{ADOPT} b.tfrecord --label x",
        without("b.tfrecord", 2),
        Follow("b.tfrecord", 1, remove="a.tfrecord b.tfrecord --label x"),
    ),
    "two kinds in two files": Case(
        "Adopt the files separately",
        ONE | {"b.tfrecord": records({"ids": [3], "x": "three"})},
        f"{ADOPT} b.tfrecord",
        Follow("--drop x", 3),
        without("b.tfrecord", 2),
    ),
    "two kinds in one file": Case(
        "Check the feature's type",
        {"a.tfrecord": records({"x": 1, "y": 1}, {"x": "two", "y": 2})},
        ADOPT,
        Follow("--drop x", 2),
    ),
    "wrong type": Case(
        "Check the feature's type",
        ONE,
        f"{ADOPT} --type x=string",
        Follow("--drop x", 2, remove="--type x=string"),
    ),
    "not records": Case(
        "Check that it is a TFRecord file, or leave it out.",
        ONE | {"b.tfrecord": table(4)},
        f"{ADOPT} b.tfrecord",
        without("b.tfrecord", 2),
    ),
    "which ids": Case(
        "Say which feature holds", TWO_LISTS | VOCABULARY, f"{ADOPT} --vocab v.txt", Follow("--text ids", 2)
    ),
    "ids beyond the vocabulary": Case(
        "Check --vocab and --text",
        TWO_LISTS | VOCABULARY | {"w.txt": "[PAD]\n[UNK]\n" + "".join(f"w{n}\n" for n in range(99))},
        f"{ADOPT} --vocab v.txt --text steps",
        Follow("--text ids", 2, remove="--text steps"),
        Follow("--vocab w.txt", 2),
    ),
    "new vocabulary": Case(
        "hold their ids already", ONE | VOCABULARY, f"{ADOPT} --vocab auto", Follow("--vocab v.txt", 2)
    ),
    "tokenizer without a vocabulary": Case(
        "Token ids need the vocabulary that made them",
        ONE | VOCABULARY,
        f"{ADOPT} --text ids",
        Follow("--vocab v.txt", 2),
        never="--vocab auto",
    ),
    "counts": Case(
        "so exact counts cannot be met", TWO, f"{ADOPT} b.tfrecord --split train=2,dev=1", Follow(HALVES, 3)
    ),
    "too few files": Case("and train has", ONE, f"{ADOPT} {HALVES}", without(HALVES, 2)),
    "uneven files": Case(
        "The files are too uneven to divide",
        {"a.tfrecord": records({"x": 1}), "b.tfrecord": records(*[{"x": 2}] * 9)},
        "adopt b.tfrecord --split train=0.9,dev=0.1 a.tfrecord --seed 1",
        Follow("--seed 0", 10),
        Follow("--input dev=a.tfrecord", 10, remove="--split train=0.9,dev=0.1 a.tfrecord"),
    ),
    "withheld labels": Case(
        "so it seems to mark records that have none",
        ONE | {"b.tfrecord": records({"ids": [3], "x": -1})},
        f"{ADOPT} --label x --input test=b.tfrecord",
        Follow("", 3, remove="--label x"),
    ),
    "other files": Case("a dataset of other files", TWO, "adopt b.tfrecord", Follow("--overwrite", 1), first=[ADOPT]),
    "the output's own shards": Case(
        "and would be deleted with it",
        {"a.csv": table(4)},
        "adopt 'out/**/*.tfrecord*'",
        Follow("--output new", 4),
        first=["a.csv"],
    ),
    "like an adopted dataset": Case(
        ("there is no recipe to repeat", "Use --schema in place of --like"),
        ONE | {"a.csv": table(4), "s.json": schema(x={})},
        "a.csv --like old",
        Follow("--schema s.json", 4, remove="--like old"),
        first=[f"{ADOPT} --output old"],
    ),
    "appending to an adopted dataset": Case(
        ("there is no recipe to repeat", "Leave out --append, and choose another"),
        ONE | {"a.csv": table(1)},
        "a.csv --append",
        Follow("--output new", 1, remove="--append"),
        first=[ADOPT],
    ),
}
