"""DataFrames and other Arrow streams as inputs."""

import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines import ShardwrightError
from shardwright.pipelines.readers import arrow_batches, base, staging
from tests.pipelines.running import Written, contents, write
from tests.pipelines.samples import delimited, table

ROWS = pa.table(
    {
        "n": [1, None, 3, 4],
        "x": pa.array([0.5, 1.5, None, 2.5], pa.float32()),
        "ids": [[1], [], [2, 3], None],
        "point": [{"a": 1, "b": "p"}, {"a": 2, "b": "é"}, None, {"a": 3, "b": None}],
        "kind": pa.array(["u", "v", "u", "u"]).dictionary_encode(),
    }
)


def test_a_table_gives_the_records_that_its_parquet_file_gives(to_tfrecord):
    pq.write_table(ROWS, "a.parquet")
    to_tfrecord("a.parquet", "file", label="kind")
    to_tfrecord(ROWS, "memory", label="kind")
    assert Written("memory").serialized() == Written("file").serialized()
    assert Written("memory").features == Written("file").features
    assert Written("memory").column("point.b") == ["p", "é", "", ""]


def test_a_data_frame_keeps_a_named_index_and_leaves_out_an_unnamed_one(to_tfrecord):
    frame = pd.DataFrame({"x": [1.0, np.nan, 3.0], "kind": pd.Categorical(["b", "a", "b"])}, index=[7, 3, 5])
    to_tfrecord(frame, "unnamed", label="kind")
    to_tfrecord(frame.rename_axis("id"), "named")
    assert Written("unnamed").records()[1] == {"x": 0.0, "x_present": 0, "kind": 0}
    assert Written("named").column("id") == [7, 3, 5]


def test_what_pandas_own_conversion_would_lose_is_kept(to_tfrecord):
    images = [np.full((2, 3), n, np.uint8) for n in range(3)]
    months = pd.period_range("2020-01", periods=3, freq="M")
    frame = pd.DataFrame({("image", ""): images, ("at", "month"): months}, pd.RangeIndex(100, 103, name="id"))
    to_tfrecord(frame, "out")
    assert Written("out").records()[2] == {"image": images[2].tolist(), "at.month": "2020-03", "id": 102}
    assert Written("out").types()["image"] == ("uint8", [2, 3])


def test_rounded_values_and_rejected_rows_are_noted_and_a_type_keeps_decimals_exact(to_tfrecord):
    prices = pa.table({"price": [decimal.Decimal("1234567.89")] * 2, "n": [1, 300]})
    notes = to_tfrecord(prices, "out", types={"n": "uint8"}, on_bad_row="skip", max_bad_share=0.5).notes
    assert notes[-2].startswith("Skipped 1 bad row. See out/rejects-") and '"price" were rounded' in notes[-1]
    assert to_tfrecord(prices, "exact", types={"price": "float64"}).notes == []
    assert Written("exact").column("price") == [1234567.89] * 2


def test_tables_and_files_mix_and_a_stream_is_read_once(to_tfrecord):
    rows = pa.Table.from_pylist(table(30))
    inputs = {"train": [write("a.csv", delimited(table(5))), rows.to_reader(7)], "dev": rows[:4]}
    assert to_tfrecord(inputs, "out", types={"x": "float32"}).num_examples == {"train": 35, "dev": 4}
    assert Written("out").records() == table(5) + table(30)


def test_the_same_table_is_not_written_or_appended_twice(to_tfrecord):
    to_tfrecord(ROWS, "out")
    before = contents("out")
    rechunked = pa.Table.from_batches(ROWS.to_batches(1))
    for keywords in ({}, {"append": True}):
        assert "out already holds this data. Nothing was written." in to_tfrecord(rechunked, "out", **keywords).notes
    with pytest.raises(ShardwrightError, match="overwrite=True"):
        to_tfrecord(ROWS[1:], "out")
    assert contents("out") == before
    assert to_tfrecord(ROWS[1:], "out", append=True, allow_overlap=True).num_examples == {"train": 7}


@pytest.mark.parametrize(
    ("frame", "keywords", "words"),
    [
        (pd.DataFrame({"a": [1, "two"]}), {}, 'DataFrame: column "a" holds both numbers and strings'),
        (pd.DataFrame({"a": [1.5, True]}), {}, "holds both booleans and numbers"),
        (pd.DataFrame({"a": [1j]}), {}, 'Arrow cannot hold column "a", of type complex128'),
        (pd.Series([1]), {}, r"Series: .* to_frame\(\)"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "DataFrame: two columns have one name"),
        (pa.table({"a": [1], "A": [2]}), {}, 'Table: two columns have one name, "A"'),
        (pd.DataFrame({"a": []}), {}, "DataFrame: there are no rows"),
        (pd.DataFrame({"a": [1, 300]}), {"types": {"a": "uint8"}}, 'DataFrame: row 2: column "a": "300" does not fit'),
    ],
)
def test_a_bad_table_is_refused_and_nothing_is_left(to_tfrecord, frame, keywords, words):
    with pytest.raises(ShardwrightError, match=words):
        to_tfrecord(frame, "out", **keywords)
    assert not Path("out").exists()


_ROW = st.fixed_dictionaries(
    {
        "n": st.none() | st.integers(-5, 5),
        "flag": st.none() | st.booleans(),
        "text": st.none() | st.text(max_size=40),
        "lists": st.none() | st.lists(st.none() | st.lists(st.text(max_size=3), max_size=2), max_size=3),
    }
)


@settings(max_examples=60)
@given(st.lists(_ROW, min_size=1, max_size=40), st.integers(1, 9))
def test_staged_bytes_depend_on_the_rows_and_not_on_their_chunks_or_string_type(rows, chunk_rows):
    def staged(string, chunk_rows):
        types = {"n": pa.int64(), "flag": pa.bool_(), "text": string, "lists": pa.list_(pa.list_(string))}
        batches = pa.Table.from_pylist(rows, pa.schema(types)).to_batches(chunk_rows)
        return list(map(staging.to_frame, arrow_batches.even_batches(batches)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BATCH_BYTES", 200)
        whole = staged(pa.string(), None)
        assert staged(pa.large_string(), chunk_rows) == whole
    assert [row for frame in whole for row in staging.from_frame(frame).to_pylist()] == rows
