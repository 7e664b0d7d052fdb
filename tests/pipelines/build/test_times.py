"""Splitting by time."""

import datetime
import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.columns import times
from tests.pipelines.running import Written, edit_manifest, write, write_jsonl

SPLITS = "train", "dev", "test"
START = datetime.datetime(2024, 12, 31, tzinfo=datetime.UTC)


def in_some_zone(seconds):
    zone = datetime.timezone(datetime.timedelta(hours=seconds % 23 - 11))
    return (START + datetime.timedelta(seconds=seconds * 600)).astimezone(zone).isoformat()


@pytest.mark.parametrize("spell", [str, lambda n: f"{n / 8}", in_some_zone])
@pytest.mark.parametrize("max_bins", [64, times.MAX_BINS])
def test_each_split_is_earlier_than_the_next_however_the_work_is_divided(prep, monkeypatch, spell, max_bins):
    monkeypatch.setattr(times, "MAX_BINS", max_bins)
    moments = np.random.default_rng(0).integers(-300, 900, 1000).tolist()
    write("a.csv", "n,when\n" + "".join(f"{n},{spell(n)}\n" for n in moments))
    command = "a.csv --time when --split test=0.1,train=0.7,dev=0.2"
    whole, divided = prep.convert(command, "whole"), prep.convert(f"{command} --shard-size 4KB")
    found = [whole.column("n", split) for split in SPLITS]
    assert found == [divided.column("n", split) for split in SPLITS]
    assert all(max(earlier) < min(later) for earlier, later in itertools.pairwise(found))
    assert list(map(len, found)) == pytest.approx([700, 200, 100], abs=4 if max_bins > 64 else 80)
    assert whole.features["when"]["input"] is False


def test_appended_rows_go_by_the_first_cuts(prep):
    write("a.csv", "day\n" + "".join(f"2024-01-{n:02d}\n" for n in range(1, 11)))
    assert "dev at 2024-01-09 00:00:00 UTC" in prep.notes("a.csv --time day --split train=0.8,dev=0.2")
    write("b.csv", "day\n2025-01-01\n2023-01-01\n2024-06-01\n")
    dataset = prep.convert("b.csv --append")
    assert dataset.column("day", "dev") == ["2024-01-09", "2024-01-10", "2025-01-01", "2024-06-01"]


SPELLINGS = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%-m/%-d/%y %-I:%M %p",
    "%d.%m.%Y %H:%M:%S",
    "%Y/%m/%d",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%d-%b-%y",
    "%B %-d, %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d/%b/%Y:%H:%M:%S %z",
    "%a %b %d %H:%M:%S %z %Y",
    "%Y-%m-%d %H:%M:%S UTC",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_in_the_usual_spellings_are_split_in_the_order_of_time(prep, spelling):
    days = np.random.default_rng(0).permutation(50).tolist()
    write_jsonl("a.jsonl", [{"n": n, "day": f"{START + datetime.timedelta(days=n - 25):{spelling}}"} for n in days])
    assert "dev at 2025-01-15 00:00:00 UTC" in prep.notes("a.jsonl --time day --split train=0.8,dev=0.2")
    assert sorted(Written("out").column("n", "dev")) == list(range(40, 50))


@given(st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2068, 1, 1)), st.integers(-12 * 60, 14 * 60))
def test_a_spelled_time_is_the_instant_that_python_wrote(time, minutes):
    time = time.replace(microsecond=0, tzinfo=datetime.timezone(datetime.timedelta(minutes=minutes)))
    for spelling, order in [("%d/%m/%y %H:%M:%S%z", 0), ("%m-%d-%Y %I:%M:%S %p %z", 1), ("%y.%m.%d %X GMT%z", 2)]:
        assert times.seconds_by_order(f"{time:{spelling}}")[order] == time.timestamp()


@pytest.mark.parametrize("text", ["31/02/2024", "May", "12 May", "soon", "10:30", "1 May 2024 10:30 CST", "1/2/3"])
def test_what_is_not_a_whole_date_is_not_completed_by_a_guess(text):
    assert np.isnan(times.seconds_by_order(text)).all()


def test_dates_that_fit_two_orders_stop_the_job_unless_the_dataset_has_settled_it(prep):
    write("early.csv", "day\n" + "".join(f"{day:02d}/{month:02d}/2024\n" for day in (1, 9) for month in (2, 8)))
    halves = "--time day --split train=0.5,dev=0.5"
    assert "--date-order dmy or --date-order mdy" in prep.refuse(f"early.csv {halves}")
    assert prep.convert(f"early.csv {halves} --date-order mdy").column("day", "dev") == ["09/02/2024", "09/08/2024"]
    prep.convert(write("a.csv", "day\n20/01/2024\n20/06/2024\n") + f" {halves}", "settled")
    assert prep.convert("early.csv --append", "settled").column("day", "dev")[1:] == ["01/08/2024", "09/08/2024"]
    assert "No one order" in prep.refuse(f"a.csv {write('b.csv', 'day' + chr(10) + '06/21/2024')} {halves}")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_appended_dates_without_separators_are_dates_and_plain_numbers_are_refused(prep, is_recorded):
    write("a.csv", "t\n" + "".join(f"2023-06-{n:02d}\n" for n in range(1, 11)))
    prep.convert("a.csv --time t --split train=0.8,dev=0.2")
    if not is_recorded:
        edit_manifest("out", lambda fields: fields["options"].pop("time_readings"))
    assert prep.convert(write("b.csv", "t\n20230701\n") + " --append").column("t", "dev")[-1] == "20230701"
    error = prep.run(f"to-tfrecord {write('c.csv', 't' + chr(10) + '17')} --append --output out", 1).stderr
    assert 'c.csv:2 has "17", but the earlier rows were split by dates' in error


def test_a_table_of_timestamps_is_split_and_a_row_without_one_is_bad(to_tfrecord):
    when = [START - datetime.timedelta(hours=n) for n in range(9)]
    table = pa.table({"n": range(10), "when": pa.array([*when, None], pa.timestamp("ns", "UTC"))})
    to_tfrecord(
        table, "out", time="when", drop="when", split={"train": 6, "dev": 3}, on_bad_row="skip", max_bad_share=1
    )
    assert Written("out").column("n", "dev") == [0, 1, 2] and Written("out").rejects()[0]["column"] == "when"
