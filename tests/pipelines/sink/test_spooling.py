"""Converting elements to Arrow, and hashing the rows."""

import datetime
import decimal
import re
import typing

import apache_beam as beam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines import ShardwrightError
from shardwright.pipelines.sink.elements import to_batch
from shardwright.pipelines.sink.hashing import row_hashes


class Point(typing.NamedTuple):
    x: int
    y: int


def optional(values):
    return st.none() | values


_NUMBERS = st.integers(-3, 3) | st.sampled_from([0.5, 1.0, 1e300])
_ROWS = st.fixed_dictionaries(
    {"id": st.sampled_from([0, 2**60, 2**60 + 1, -(2**63)])},
    optional={
        "number": optional(_NUMBERS),
        "flag": optional(st.booleans()),
        "text": optional(st.text("ab", max_size=10)),
        "lists": optional(st.lists(optional(st.lists(optional(_NUMBERS), max_size=2)), max_size=2)),
        "record": optional(st.fixed_dictionaries({}, optional={"a": _NUMBERS, "b": st.binary(max_size=1)})),
        "price": optional(st.sampled_from(["1", "1.5", "1.25", "100"]).map(decimal.Decimal)),
        "day": optional(st.dates(datetime.date(2020, 1, 1), datetime.date(2020, 1, 3))),
    },
)


def without_nulls(row):
    return {
        name: without_nulls(value) if isinstance(value, dict) else value
        for name, value in row.items()
        if value is not None
    }


@given(st.lists(_ROWS, min_size=1, max_size=6))
def test_rows_keep_their_values_and_hash_alike_only_if_equal_whatever_their_neighbours(rows):
    batch, values = to_batch(rows, "rows"), list(map(without_nulls, rows))
    assert list(map(without_nulls, batch.to_pylist())) == values
    hashes = row_hashes(batch).tolist()
    assert hashes == [row_hashes(to_batch([row], "rows")).item() for row in values]
    assert [hashes.index(each) for each in hashes] == [values.index(row) for row in values]


def test_moving_a_value_changes_the_hash():
    rows = [
        {"a": [[1], [2]]},
        {"a": [[2], [1]]},
        {"a": [[1, 2], []]},
        {"b": [[1], [2]]},
        {"x": 1, "y": 2},
        {"x": 2, "y": 1},
    ]
    assert len(set(row_hashes(to_batch(rows, "rows")).tolist())) == len(rows)


def test_arrays_keep_their_dtype_and_shape_and_nested_rows_become_structs():
    images = [np.arange(12, dtype=np.uint8).reshape(2, 3, 2), None, np.ones((1, 2, 4), np.uint8).T]
    batch = to_batch([{"image": image, "at": [Point(1, 2), beam.Row(x=3, y=4)]} for image in images], "rows")
    assert batch["image"].to_pylist() == [images[0].tolist(), None, images[2].tolist()]
    assert batch["image"].flatten().flatten().flatten().type == "uint8"
    assert batch["at"][0].as_py() == [{"x": 1, "y": 2}, {"x": 3, "y": 4}]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([["a"], "bc"], 'column "v" holds both lists and strings'),
        ([0.5, True], 'column "v" holds both booleans and numbers'),
        ([{"w": ["a", b"b"]}], 'column "v.w" holds both bytes and strings'),
        ([2**70], 'Arrow cannot hold column "v"'),
        ([2**60 + 1, 0.5], 'Arrow cannot hold column "v"'),
        ([object()], 'Arrow cannot hold column "v"'),
        ([np.array(1.0)], 'Arrow cannot hold column "v"'),
        ([{1: "one"}], 'the key "1", which is not a string'),
    ],
)
def test_values_that_arrow_would_change_or_cannot_hold_are_refused(values, words):
    with pytest.raises(ShardwrightError, match=f"^rows: .*{re.escape(words)}"):
        to_batch([{"v": value} for value in values], "rows")
