"""The compiled decoder gives what TensorFlow's parser does, however the Example was written."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader.batch_buffers import BatchBufferPool
from shardwright.reader.decoding import RowDecoder
from shardwright.reader.matrices import MatrixLayout
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import load_dataset
from shardwright.trainer.data.loading import Batches, Share
from shardwright.trainer.data.parsing import reserialize
from tests.tools import foreign
from tests.tools.foreign import field, varint
from tests.trainer.writing import feature, write_dataset

FEATURES = {"a": feature("int64", 2), "ab": feature("float32", 40), "b": feature("string"), "é": feature("uint8", 3)}
TABLES = [MatrixLayout("int64", {"a": 2}), MatrixLayout("float32", {"ab": 40}), MatrixLayout("uint8", {"é": 3})]
SPECS = {
    "a": tf.io.FixedLenFeature([2], tf.int64),
    "ab": tf.io.FixedLenFeature([40], tf.float32),
    "é": tf.io.FixedLenFeature([], tf.string),
}


def entry(name, kind, elements):
    return foreign.entry(name, field(kind, elements))


@st.composite
def examples(draw):
    """Entries in any order, packed or not, perhaps twice, and beside some that nobody wants."""

    def integers():
        numbers = [varint(draw(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300))) for _ in range(2)]
        return entry("a", 3, field(1, b"".join(numbers)) if draw(st.booleans()) else b"\x08" + b"\x08".join(numbers))

    floats = [struct.pack("<f", draw(st.floats(width=32, allow_nan=False)))] * 39 + [b"\0\0\x80\x3f"]
    entries = [
        integers(),
        entry("ab", 2, field(1, b"".join(floats)) if draw(st.booleans()) else b"\x0d" + b"\x0d".join(floats)),
        entry("é", 1, field(1, draw(st.binary(min_size=3, max_size=3)))),
        *(entry(name, 1, field(1, b"x")) for name in draw(st.sets(st.sampled_from(["", "aa", "b", "zz", "éé"])))),
        *([integers()] if draw(st.integers(0, 4)) == 0 else []),
    ]
    return field(1, b"".join(draw(st.permutations(entries))))


def decoded(records, rows):
    sizes = np.array([len(record) for record in records])
    sheet = BatchBufferPool(RowDecoder(FEATURES, TABLES)).allocate(len(records))
    return sheet.fill(b"".join(records), np.cumsum(sizes) - sizes, sizes, np.array(rows), reserialize), sheet.matrices


@settings(max_examples=150)
@given(st.lists(examples(), min_size=1, max_size=4))
def test_tables_equal_what_parse_example_gives(records):
    unfit, (integers, floats, raw) = decoded(records, range(len(records))[::-1])
    parsed = tf.io.parse_example(records[::-1], SPECS)
    assert unfit is None
    np.testing.assert_array_equal(integers, parsed["a"])
    assert floats.tobytes() == parsed["ab"].numpy().tobytes()
    assert [row.tobytes() for row in raw] == parsed["é"].numpy().tolist()


def test_a_changed_record_is_refused_or_read_as_the_protobuf_library_reads_it():
    random = np.random.default_rng(0)
    integers, floats = entry("a", 3, field(1, varint(300) + varint(-1))), entry("ab", 2, field(1, random.bytes(160)))
    whole = field(1, integers + floats + entry("é", 1, field(1, b"xyz")))
    changed = [whole[:at] + bytes([byte]) + whole[at + 1 :] for at in range(len(whole)) for byte in (0, 1, 10, 255)]
    refused = 0
    for record in [*changed, *(whole[:size] for size in range(len(whole)))]:
        unfit, tables = decoded([whole, record], [0, 1])
        if unfit is None:
            found = tf.train.Example.FromString(record).features.feature
            assert tables[0][1].tolist() == list(found["a"].int64_list.value)
            np.testing.assert_array_equal(tables[1][1], np.float32(found["ab"].float_list.value))
            assert [tables[2][1].tobytes()] == list(found["é"].bytes_list.value)
        else:
            assert unfit == 1
            refused += 1
    assert len(whole) < refused < len(changed)


def test_a_record_unlike_the_manifest_is_an_error_that_names_it(tmp_path):
    rows = [[1, 2]] * 11 + [[3]]
    write_dataset(tmp_path, {"x": feature("int64", 2, classes=("a", "b", "c", "d"))}, {"train": {"x": rows}})
    with pytest.raises(tf.errors.OpError, match=r"00000\.tfrecord: record 11 does not have the features"):
        list(load_dataset(tmp_path, batch_size=5))


def test_batches_that_are_kept_are_not_overwritten_by_later_windows(tmp_path):
    values = np.arange(200 * 16, dtype=np.float32).reshape(200, 16)
    write_dataset(tmp_path, {"x": feature("float32", 16)}, {"train": {"x": values}})
    dataset = Dataset.open(tmp_path)
    batches = Batches(dataset, Order(dataset.split("train"), 4, window_bytes=1000), range(50)).dataset(Share())
    kept = [batch.features["x"] for step, batch in enumerate(batches) if step % 7 == 0]
    np.testing.assert_array_equal(kept, values.reshape(50, 4, 16)[::7])
