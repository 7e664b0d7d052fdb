"""A build followed by appends, or by `like`, keeps the promises of one build."""

import collections
import datetime
import itertools
import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.pipelines.running import Written, write
from tests.tiers import slow

RELEASED = Path(__file__).parents[2] / "fixtures/dataset-v2"
SHARES = {"train": 0.8, "dev": 0.2}
WAYS = {"row": {}, "group": {"group": "user"}, "time": {"time": "at"}, "stratify": {"stratify": True}}
NUMBER_SPELLINGS = ["{:g}", "{:.1f}", "{:.3f}", "{:+g}", "{:e}"]
DATE_SPELLINGS = ["%Y-%m-%d", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y", "%Y/%m/%d %H:%M"]
Row = collections.namedtuple("Row", "user x day kind")


def random_rows(rng, has_duplicates):
    """Each distinct row has an `x` of its own, by which it is known in the dataset."""
    rows = [Row(rng.randrange(30), n + 0.5, rng.randrange(60), rng.choice("aab")) for n in range(rng.randint(90, 150))]
    first, later = rows[:40], rows[40:] + rng.choices(rows, k=30 * has_duplicates)
    return first + rng.sample(later, len(later))


def as_input(rng, rows, name):
    """The rows as a CSV file, as JSON Lines or as a DataFrame, with their values spelled in one of many ways."""
    dates = [datetime.datetime(2024, 1, 1) + datetime.timedelta(days=row.day) for row in rows]
    table = pd.DataFrame(rows).drop(columns="day").assign(at=dates).sample(frac=1, axis=1, random_state=len(rows))
    if (form := rng.choice(["csv", "jsonl", "DataFrame"])) != "csv":
        table = table.astype({"user": rng.choice(["int64", "int32", "float64", "float32"])})
    if form == "DataFrame":
        return table
    table["at"] = table["at"].dt.strftime(rng.choice(DATE_SPELLINGS))
    if form == "jsonl":
        return write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in table.to_dict("records")))
    table["user"] = [rng.choice(NUMBER_SPELLINGS).format(user) for user in table["user"]]
    table["x"] = [rng.choice(NUMBER_SPELLINGS).format(x) for x in table["x"]]
    return write(f"{name}.csv", table.to_csv(index=False))


def rows_by_split(folders, rows):
    by_x, found = {row.x: row for row in rows}, {"train": [], "dev": []}
    for written in map(Written, folders):
        for split in written.manifest["splits"]:
            found[split] += [by_x[x] for x in written.column("x", split)]
    return found


def assert_promises(found, rows, way):
    assert sorted(found["train"] + found["dev"]) == sorted(set(rows))
    total, train, dev = len(set(rows)), found["train"], found["dev"]
    if way == "group":
        assert not {row.user for row in train} & {row.user for row in dev}
        assert 0.05 < len(dev) / total < 0.45
    elif way == "time":
        assert max(row.day for row in train) < min(row.day for row in dev)
    else:
        assert abs(len(dev) - 0.2 * total) <= 1
    for kind in "ab" * (way == "stratify"):
        assert abs(sum(row.kind == kind for row in dev) - 0.2 * sum(row.kind == kind for row in set(rows))) <= 1.5


@pytest.mark.parametrize("dedupe", [False, True])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", [0, *slow(1, 2)])
def test_random_tables_in_random_jobs_have_no_leak_no_lost_row_and_no_row_twice(to_tfrecord, seed, way, dedupe):
    rng = random.Random(f"{seed} {way} {dedupe}")
    rows = random_rows(rng, dedupe)
    edges = [0, 40, *sorted(rng.sample(range(41, len(rows)), rng.randint(1, 4))), len(rows)]
    parts = [as_input(rng, rows[start:stop], f"part{start}") for start, stop in itertools.pairwise(edges)]
    options = {"label": "kind", "split": SHARES, "dedupe": dedupe, "seed": seed, **WAYS[way]}
    options |= {"drop": ["at"], "categorical": ["user"] if rng.random() < 0.5 else None}

    to_tfrecord(parts, "at once", **options)
    assert_promises(rows_by_split(["at once"], rows), rows, way)

    to_tfrecord(parts[0], "appended", **options)
    to_tfrecord(parts[1:], "like", like="appended", split=SHARES)
    assert_promises(rows_by_split(["appended", "like"], rows), rows, way)

    files = [part for part in parts if isinstance(part, str)]
    for number, part in enumerate(parts[1:], 1):
        # A script may well name a file again that the dataset has.
        again = [each for each in parts[:number] if isinstance(each, str) and each in files and rng.random() < 0.5]
        to_tfrecord([*again, part], "appended", append=True)
    assert_promises(rows_by_split(["appended"], rows), rows, way)


def test_each_append_draws_afresh_and_small_ones_reach_dev(prep):
    def day(number, count):
        return write(f"{number}.csv", "shop,day\n" + "".join(f"{shop},{number}\n" for shop in range(count)))

    for number in range(3):
        written = prep.convert(f"{day(number, 20)} --split train=0.8,dev=0.2 --append")
    held_out = collections.Counter(written.column("shop", "dev"))
    assert held_out.total() == 12 and len(held_out) >= 8
    for number in range(3, 13):
        written = prep.convert(f"{day(number, 2)} --append")
    assert len(written.records("dev")) == 16


def test_a_split_that_was_given_a_count_keeps_it(prep):
    prep.convert(write("a.txt", "".join(f"{n} a\n" for n in range(20))) + " --split train=rest,dev=5")
    written = prep.convert(write("b.txt", "one\ntwo\n") + " --append")
    assert (len(written.records()), len(written.records("dev"))) == (17, 5)


def test_groups_that_arrive_later_make_up_the_shares(prep):
    for number, users in enumerate([range(3), range(3, 40), range(40, 100)]):
        write(f"{number}.csv", "user,n\n" + "".join(f"{user},{n}\n" for user in users for n in range(2)))
        written = prep.convert(f"{number}.csv --group user --split train=0.8,dev=0.2 --append")
    assert len(written.records("dev")) == 40


@pytest.mark.parametrize("job", ["--append", "--like grouped --split train=0.5,dev=0.5"])
def test_a_dataset_of_version_0_1_keeps_its_groups_and_takes_no_duplicate(prep, job):
    """Its users were spelled as in `3.0`, and it has no hashes of its rows."""
    before = Written(shutil.copytree(RELEASED / "grouped", "grouped"))
    users = {split: set(before.column("user", split)) for split in ("train", "dev")}
    write("more.csv", "user,day,x\n0,2024-01-01,0.5\n" + "".join(f"{n},2024-02-01,{n}\n" for n in range(12)))
    after = prep.convert(f"more.csv {job}", "grouped" if job == "--append" else "new")
    assert {split: set(after.column("user", split)) for split in users} == users
    assert after.manifest["rows"]["skipped_because"] == {"repeat": 1}


def test_a_dataset_of_version_0_1_keeps_its_times_and_knows_a_corrected_file(prep):
    shutil.copytree(RELEASED / "timed", "out")
    write("fixed.csv", (RELEASED / "inputs/users.csv").read_text().replace(",7.5", ",70.5") + "1,2024-03-01,99\n")
    assert "about 23 of its 25 rows are in" in prep.run("to-tfrecord fixed.csv --append --output out", 1).stderr
    written = prep.convert(write("more.csv", "user,day,x\n1,20240301,100\n1,20231231,200\n") + " --append")
    assert (written.column("x", "dev")[-1], written.column("x")[-1]) == (100, 200)


def test_the_command_that_made_a_dataset_of_version_0_1_still_succeeds(prep):
    shutil.copytree(RELEASED / "timed", "out")
    assert "already holds this data" in prep.notes(f"{RELEASED}/inputs/users.csv --time day --split train=0.5,dev=0.5")
