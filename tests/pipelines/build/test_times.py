"""Splitting by time."""

import datetime
import itertools

import numpy as np
import pyarrow as pa
import pytest

from shardwright.pipelines.columns import times
from tests.pipelines.running import Written, write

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


def test_a_table_of_timestamps_is_split_and_a_row_without_one_is_bad(to_tfrecord):
    when = [START - datetime.timedelta(hours=n) for n in range(9)]
    table = pa.table({"n": range(10), "when": pa.array([*when, None], pa.timestamp("ns", "UTC"))})
    to_tfrecord(
        table, "out", time="when", drop="when", split={"train": 6, "dev": 3}, on_bad_row="skip", max_bad_share=1
    )
    assert Written("out").column("n", "dev") == [0, 1, 2] and Written("out").rejects()[0]["column"] == "when"
