"""A large table is converted while its types are inferred. The dataset is the one that two passes would give."""

import collections
import shutil
from pathlib import Path

import pandas as pd
import pytest

from shardwright.pipelines.build import row_reader
from shardwright.pipelines.build.count import Count
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.runners import registry
from shardwright.schemas.io.storage import StorageError
from tests.pipelines.running import contents, write

ROWS = 300


def table(name="t.csv", **odd):
    """One row in the middle, which no sample sees, has the `odd` values."""
    rows = [{"user_id": n // 2, "x": n / 8, "n": n, "text": f"word{n % 7} here", "y": "ab"[n % 2]} for n in range(ROWS)]
    rows[ROWS // 2] |= odd
    frame = pd.DataFrame(rows, dtype=object)
    if name.endswith(".parquet"):
        frame.to_parquet(name, row_group_size=20)
    else:
        write(name, frame.to_csv(index=False) if name.endswith(".csv") else frame.to_json(orient="records", lines=True))
    return f"{name} --label y --shard-size 2KB"


@pytest.fixture
def as_large(prep, monkeypatch):
    """From then on, jobs count as large but stay in this process. Returns how often each partition is read."""

    def start():
        reads, read = collections.Counter(), row_reader.read_files
        monkeypatch.setattr(RowPlan, "is_small", False)
        monkeypatch.setattr(registry, "runner_for", lambda *_: registry.InProcessRunner)
        monkeypatch.setattr(
            row_reader, "read_files", lambda job, n, context: reads.update([n]) or read(job, n, context)
        )
        return reads

    return start


def convert_both_ways(prep, as_large, arguments):
    def notes():
        return [line for line in prep.notes(arguments).splitlines() if "tasks done" not in line]

    expected = notes(), contents("out")
    shutil.rmtree("out")
    reads = as_large()
    assert (notes(), contents("out")) == expected
    assert len(reads) > 4
    return [reads[partition] for partition in range(1, len(reads) - 1)]  # Both ends are also sampled.


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize(
    ("options", "passes"), [("", 1), ("--categorical y", 1), ("--categorical text", 2), ("--vocab auto --text text", 2)]
)
def test_a_right_guess_saves_a_pass(prep, as_large, name, options, passes):
    assert set(convert_both_ways(prep, as_large, f"{table(name)} {options}")) == {passes}


@pytest.mark.parametrize("options", ["", "--categorical text,n"])
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
@pytest.mark.parametrize(
    "odd", [{"n": 0.5}, {"n": "many"}, {"x": None}, {"x": 2.0**24 + 1}, {"y": "A"}, {"z": 1}], ids=str
)
def test_one_row_can_prove_the_guess_wrong(prep, as_large, name, odd, options):
    reads = convert_both_ways(prep, as_large, f"{table(name, **odd)} {options}")
    assert max(reads) - min(reads) <= 1 and reads.count(min(reads)) >= len(reads) - 1


def test_a_bad_row_is_reported_or_skipped_and_the_work_before_it_is_kept(prep, as_large):
    arguments = table(y=None)
    error = prep.refuse(arguments)
    reads = convert_both_ways(prep, as_large, f"{arguments} --on-bad-row skip")
    assert reads[0] == 1 and reads[-1] == 2
    assert prep.refuse(arguments) == error and "t.csv:152" in error


@pytest.mark.parametrize(("odd", "is_kept"), [({}, True), ({"x": None}, False)])
def test_only_a_right_guess_leaves_shards_for_a_rerun(prep, as_large, monkeypatch, odd, is_kept):
    def interrupt(_):
        raise StorageError("The disk is full.")

    prep.convert(arguments := table(**odd), "expected")
    reads = as_large()
    with monkeypatch.context() as patch:
        patch.setattr(Count, "finalize", interrupt)
        prep.run(f"to-tfrecord {arguments} --output out", 1)
    assert bool(list(Path("out").rglob("*.tfrecord"))) == is_kept
    reads.clear()
    prep.convert(arguments)
    assert contents("out") == contents("expected") and set(reads.values()) == (set() if is_kept else {1})
