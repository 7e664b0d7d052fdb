"""A row's hash depends on its values, and on nothing else."""

import datetime
import decimal

from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.readers import arrow_batches
from shardwright.pipelines.readers.arrow_batches import row_hashes
from shardwright.schemas.columns import python_values


def to_batch(rows, shown):
    return arrow_batches.plain_batch(python_values.to_batch(rows, shown))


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
