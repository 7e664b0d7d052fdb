"""A large Parquet footer is cut down to a task's row groups before Arrow parses it."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.pipelines.readers import parquet
from shardwright.pipelines.readers.parquet_footer import with_row_groups
from tests.pipelines.running import contents, write


def parquet_bytes(rows, group_rows):
    numbers = np.arange(rows)
    table = pa.table(
        {"x": numbers / 3, "is": numbers % 2 == 0, "text": [f"w{n}" for n in numbers], "ids": [[n] for n in numbers]}
    )
    order = [pq.SortingColumn(0)]
    pq.write_table(table, file := io.BytesIO(), group_rows, write_page_index=True, sorting_columns=order)
    return file.getvalue()


def footer_of(data):
    return data[-8 - int.from_bytes(data[-8:-4], "little") : -8]


def parsed(footer):
    return pq.read_metadata(io.BytesIO(footer + len(footer).to_bytes(4, "little") + b"PAR1")).to_dict()


@pytest.mark.parametrize(("rows", "group_rows"), [(1, 1), (14, 1), (1000, 7), (1000, 300)])
def test_arrow_finds_the_chosen_row_groups_and_all_else_unchanged(rows, group_rows):
    footer = footer_of(parquet_bytes(rows, group_rows))
    whole = parsed(footer)
    for chosen in slice(0, 0), slice(0, None), slice(1, 3), slice(2, None):
        part, num_rows = with_row_groups(footer, chosen, len(footer))
        groups = whole["row_groups"][chosen]
        assert parsed(part) == whole | {
            "row_groups": groups,
            "num_row_groups": len(groups),
            "serialized_size": len(part),
        }
        assert num_rows == [group["num_rows"] for group in whole["row_groups"]]


def test_a_footer_that_ends_within_its_row_groups_is_left_to_arrow():
    footer = footer_of(parquet_bytes(10, 4))
    results = [with_row_groups(footer[:size], slice(0, 1), size) for size in range(len(footer))]
    assert not any(results[: len(footer) // 2])
    assert {tuple(num_rows) for _, num_rows in filter(None, results)} == {(4, 4, 2)}


def test_the_dataset_and_the_errors_are_those_of_a_whole_footer(prep, monkeypatch):
    data = parquet_bytes(600, 11)
    write("t.parquet", data)
    write("damaged.parquet", data[:-4000] + b"\xff" * 200 + data[-3800:])

    def results(output):
        errors = prep.refuse("t.parquet --type x=int8 --drop text --shard-size 2KB"), prep.refuse("damaged.parquet")
        dataset = prep.convert("t.parquet --type x=int8 --on-bad-row skip --max-bad-share 0.9 --shard-size 2KB", output)
        assert len(dataset.shards()) > 3
        return contents(output), errors

    expected = results("whole")
    monkeypatch.setattr(parquet, "_MAX_PARSED_BYTES", 1000)
    assert results("cut") == expected
