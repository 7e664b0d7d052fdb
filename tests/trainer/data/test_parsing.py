"""Decoding to matrices gives what TensorFlow's `parse_example` gives, however the Example was serialized."""

import struct

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader.batch_buffers import BatchBufferPool
from shardwright.reader.decoding.rows import RowDecoder
from shardwright.reader.matrices import MatrixLayout
from shardwright.trainer.data.parsing import reserialize
from tests import foreign
from tests.foreign import field, varint
from tests.trainer.writing import feature

FEATURES = {"a": feature("int64", 2), "ab": feature("float32", 40), "b": feature("string"), "é": feature("uint8", 3)}
LAYOUTS = [MatrixLayout("int64", {"a": 2}), MatrixLayout("float32", {"ab": 40}), MatrixLayout("uint8", {"é": 3})]
SPECS = {
    "a": tf.io.FixedLenFeature([2], tf.int64),
    "ab": tf.io.FixedLenFeature([40], tf.float32),
    "é": tf.io.FixedLenFeature([], tf.string),
}


def entry(name, kind, elements):
    return foreign.entry(name, field(kind, elements))


@st.composite
def examples(draw):
    """An Example with entries in any order, packed or not, sometimes repeated, and mixed with unwanted ones."""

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
    buffer = BatchBufferPool(RowDecoder(FEATURES, LAYOUTS)).allocate(len(records))
    return buffer.fill(b"".join(records), np.cumsum(sizes) - sizes, sizes, np.array(rows), reserialize), buffer.matrices


@settings(max_examples=150)
@given(st.lists(examples(), min_size=1, max_size=4))
def test_matrices_equal_what_parse_example_gives(records):
    bad_record, (integers, floats, raw) = decoded(records, range(len(records))[::-1])
    parsed = tf.io.parse_example(records[::-1], SPECS)
    assert bad_record is None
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
        bad_record, matrices = decoded([whole, record], [0, 1])
        if bad_record is None:
            found = tf.train.Example.FromString(record).features.feature
            assert matrices[0][1].tolist() == list(found["a"].int64_list.value)
            np.testing.assert_array_equal(matrices[1][1], np.float32(found["ab"].float_list.value))
            assert [matrices[2][1].tobytes()] == list(found["é"].bytes_list.value)
        else:
            assert bad_record == 1
            refused += 1
    assert len(whole) < refused < len(changed)


def test_a_record_with_an_unknown_field_is_read_after_reserializing():
    entries = entry("a", 3, field(1, b"\1\2")) + entry("ab", 2, field(1, bytes(160))) + entry("é", 1, field(1, b"xyz"))
    bad_record, matrices = decoded([field(1, entries) + field(9, b"unknown")], [0])
    assert (bad_record, matrices[0].tolist()) == (None, [[1, 2]])
