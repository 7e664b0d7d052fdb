import datetime
import re
import typing

import apache_beam as beam
import numpy as np
import pytest

from shardwright.pipelines import ShardwrightError
from shardwright.schemas.columns.python_values import to_batch

NOON = datetime.datetime(2020, 1, 1, 12)
EAST = datetime.timezone(datetime.timedelta(hours=5))


class Point(typing.NamedTuple):
    x: int
    y: int


def test_times_with_zones_are_put_in_utc():
    column = to_batch([{"t": NOON.replace(tzinfo=zone)} for zone in (EAST, datetime.UTC)], "rows")["t"]
    assert [(time.hour, time.tzname()) for time in column.to_pylist()] == [(7, "UTC"), (12, "UTC")]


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
        ([NOON.date(), NOON], "holds both date values and times"),
        ([NOON, NOON.replace(tzinfo=EAST)], "only some of its times have a time zone"),
        ([2**70], 'Arrow cannot hold column "v"'),
        ([2**60 + 1, 0.5], 'Arrow cannot hold column "v"'),
        ([object()], 'Arrow cannot hold column "v"'),
        ([np.array(1.0)], 'Arrow cannot hold column "v"'),
        ([{1: "one"}], "the key 1, which is not a string"),
    ],
)
def test_values_that_arrow_would_change_or_cannot_hold_are_refused(values, words):
    with pytest.raises(ShardwrightError, match=f"^rows: .*{re.escape(words)}"):
        to_batch([{"v": value} for value in values], "rows")
