"""Windows of time series: each is a stretch of one series, and nothing of a later period is in train."""

import datetime
import random

import pytest

from tests.pipelines.running import write, write_jsonl

WINDOWS = "--window 3 --horizon 2 --time t --label y"


def series(times, shop=0):
    return [{"t": t, "shop": f"s{shop}", "x": -t, "y": 1000 * shop + t} for t in times]


@pytest.mark.parametrize("seed", range(3))
def test_the_windows_are_all_that_fit_between_gaps_whatever_the_order_of_the_rows(prep, monkeypatch, seed):
    draw = random.Random(seed)
    rows = [row for shop in range(4) for row in series((t for t in range(80) if draw.random() > 0.06), shop)]
    draw.shuffle(rows)
    files = " ".join(write_jsonl(f"{part}.jsonl", rows[part::2]) for part in range(2))
    written = prep.convert(f"{files} {WINDOWS} --group shop --split train=0.6,dev=0.2,test=0.2")
    known, ends, labels = {row["y"] for row in rows}, [], {}
    for split in written.manifest["splits"]:
        records = written.records(split)
        labels[split] = {y % 1000 for record in records for y in record["y"]}
        for record in records:
            ends.append(end := int(record["y_past"][-1]))
            assert record["y_past"] + record["y"] == list(range(end - 2, end + 3))
            assert record["x"] == [-(y % 1000) for y in record["y_past"]] and record["t"] == end % 1000
            assert record["shop_original"] == f"s{end // 1000}"
    assert max(labels["train"]) < min(labels["dev"]) and max(labels["dev"]) < min(labels["test"])
    whole = {end for end in known if known.issuperset(range(end - 2, end + 3))}
    assert len(set(ends)) == len(ends) and set(ends) <= whole
    assert len(whole) - len(ends) == written.manifest["rows"]["skipped_because"]["window in two splits"] <= 2 * 4


def test_a_missing_label_may_be_in_the_past_and_not_in_the_horizon(prep):
    rows = [row | {"y": None} if row["t"] == 5 else row for row in series(range(10))]
    written = prep.convert(f"{write_jsonl('a.jsonl', rows)} {WINDOWS}")
    assert {r["t"]: r["y_past_present"] for r in written.records()} == {
        2: [1, 1, 1],
        5: [1, 1, 0],
        6: [1, 0, 1],
        7: [0, 1, 1],
    }
    assert [row["line"] for row in written.dropped() if row["reason"] == "label missing in the horizon"] == [4, 5]


def test_months_are_even_steps_and_a_month_that_is_left_out_is_a_gap(prep):
    months = [datetime.date(2020 + n // 12, 1 + n % 12, 1) for n in range(24) if n != 9]
    written = prep.convert(
        write("a.csv", "t,y\n" + "".join(f"{t},{n}\n" for n, t in enumerate(months))) + f" {WINDOWS}"
    )
    assert sorted(each[0] for each in written.column("y_past")) == [*range(5), *range(9, 19)]


def test_new_rows_keep_their_last_window_which_has_no_label(prep):
    prep.convert(f"{write_jsonl('a.jsonl', series(range(20)))} {WINDOWS} --split train=0.6,dev=0.4")
    written = prep.convert(f"--input test={write_jsonl('b.jsonl', series(range(30, 34)))} --like out", "new")
    assert [(r["y_past"], r["y_present"]) for r in written.records("test")] == [
        ([30, 31, 32], [1, 0]),
        ([31, 32, 33], [0, 0]),
    ]


@pytest.mark.parametrize(
    ("rows", "flags", "code", "message"),
    [
        (series(range(9)) + series(range(9), 1), WINDOWS, 1, "a.jsonl:10: its series has the time 0 twice"),
        (series(range(4)), WINDOWS, 1, "No series has 5 consecutive rows"),
        (series(range(9)), "--window 3 --label y", 2, "--time COLUMN"),
        (series(range(9)), "--window 3 --time t --label shop", 2, "A forecast is of numbers"),
        ([row | {"x": [1] * row["t"]} for row in series(range(9))], WINDOWS, 2, "a window has one value a step"),
    ],
)
def test_what_cannot_be_cut_into_windows_is_refused(prep, rows, flags, code, message):
    assert message in prep.refuse(f"{write_jsonl('a.jsonl', rows)} {flags}", code)
