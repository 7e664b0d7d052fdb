"""The Arrow wrapper around the compiled decoder. tests/reader/test_decoding.py tests the decoder itself."""

import numpy as np
import pyarrow as pa
import pytest

from shardwright.pipelines.records import scanning
from tests.foreign import example, framed, starts


def decode(records, first=0, wanted=lambda name: True):
    data = np.frombuffer(b"".join(map(framed, records)), np.uint8)
    return list(scanning.decode_records(data, np.array(starts(records))[first:], wanted))


def test_each_kind_of_list_becomes_an_arrow_array_with_its_rows_and_counts():
    records = [example(n=9), example(n=[1, -1], s=[b"\xff", b""], unwanted=1), b"", example(n=[], x=[0.5, 1.5, 2.0])]
    columns = decode(records, first=1, wanted=lambda name: name != "unwanted")
    assert [(c.name, c.rows.tolist(), c.counts.tolist(), c.values.type, c.values.to_pylist()) for c in columns] == [
        ("n", [0, 2], [2, 0], pa.int64(), [1, -1]),
        ("s", [0], [2], pa.large_binary(), [b"\xff", b""]),
        ("x", [2], [3], pa.float32(), [0.5, 1.5, 2.0]),
    ]


def test_an_error_gives_the_row_of_the_bad_record():
    with pytest.raises(scanning.BatchError, match=r"not a tf\.train\.Example") as error:
        decode([example(n=1), example(n=2), b"plain text"])
    assert error.value.row == 2
