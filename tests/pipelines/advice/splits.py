"""Errors about dividing rows into splits."""

from tests.pipelines.advice.case import HALVES, TABLE, Case, Follow, jsonl, table, without

LISTS = {"a.jsonl": jsonl(*({"x": [n], "shop": n % 4} for n in range(8)))}

CASES = {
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
