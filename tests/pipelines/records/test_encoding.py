"""The compiled encoder writes the same bytes as the protobuf library and TensorFlow's own writer."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from shardwright.pipelines.records import framing
from shardwright.pipelines.records.encoding import encode
from shardwright.schemas.format.features import Feature

pytestmark = pytest.mark.usefixtures("each_implementation")

NUMBERS = ["int64", "float32", "bool", "uint8", "int16", "int32", "uint64", "float16", "float64"]


def values_of(dtype):
    if dtype in ("string", "bytes"):
        return st.text(max_size=140) if dtype == "string" else st.binary(max_size=140)
    return arrays.from_dtype(np.dtype(dtype))


@st.composite
def tables(draw):
    """Features and their rows. A row of a feature is always a list."""
    count, table = draw(st.integers(1, 6)), {}
    for name in draw(st.lists(st.text(min_size=1, max_size=130), min_size=1, max_size=4, unique=True)):
        dtype = draw(st.sampled_from([*NUMBERS, "string", "bytes"]))
        shape = draw(st.sampled_from([(), (3,), (None,)]))
        least, most = (0, 40) if shape == (None,) else (shape or (1,)) * 2
        rows = st.lists(st.lists(values_of(dtype), min_size=least, max_size=most), min_size=count, max_size=count)
        table[name] = Feature(dtype=dtype, shape=shape), draw(rows)
    return table


def arrow(feature, rows):
    flat = [value for row in rows for value in row]
    values = pa.array(np.array(flat, feature.dtype)) if feature.is_numeric else pa.array(flat, pa.large_binary())
    return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, rows)]), values) if feature.shape else values


def by_protobuf(feature, row):
    if feature.encoding == "int64_list":
        return tf.train.Feature(int64_list={"value": [int(value) for value in row]})
    if feature.encoding == "float_list":
        return tf.train.Feature(float_list={"value": row})
    if feature.encoding == "raw":
        row = [np.array(row, np.dtype(feature.dtype).newbyteorder("<")).tobytes()]
    return tf.train.Feature(bytes_list={"value": [v.encode() if isinstance(v, str) else v for v in row]})


def examples(table, start=0):
    """Each feature serialized by the protobuf library, in the order of their names."""
    for row in range(start, len(next(iter(table.values()))[1])):
        entries = (
            tf.train.Features(feature={name: by_protobuf(table[name][0], table[name][1][row])})
            for name in sorted(table, key=str.encode)
        )
        # An Example is field 1 around its entries, just as a BytesList is field 1 around a value.
        yield tf.train.BytesList(value=[b"".join(e.SerializeToString() for e in entries)]).SerializeToString()


def payloads(encoded):
    return [encoded.data[a + 12 : b - 4].tobytes() for a, b in zip(encoded.offsets, encoded.offsets[1:], strict=False)]


def without_signalling_nans(table):
    """Python's floats turn a signalling NaN into a quiet one, so the reference could not carry one."""
    return {
        name: (f, [[np.float32("nan") if f.dtype == "float32" and v != v else v for v in row] for row in rows])
        for name, (f, rows) in table.items()
    }


@settings(max_examples=150)
@given(tables().map(without_signalling_nans), st.integers(0, 5))
def test_records_are_the_bytes_that_protobuf_writes_even_from_sliced_arrays(table, start):
    start = min(start, len(next(iter(table.values()))[1]) - 1)
    columns = {name: arrow(feature, rows).slice(start) for name, (feature, rows) in table.items()}
    encoded = encode(columns, {name: feature for name, (feature, _) in table.items()})
    assert payloads(encoded) == list(examples(table, start))
    assert set(tf.train.Example.FromString(payloads(encoded)[0]).features.feature) == set(table)


def test_files_equal_tensorflows_at_every_width_of_length_and_integer(tmp_path):
    edges = [sign * 2**bits + step for bits in range(63) for sign in (1, -1) for step in (-1, 0)]
    lengths = [0, 1, *range(100, 130), *range(16_350, 16_390), 2**21 - 30, 2**21 + 1]
    table = {
        "i": (Feature(dtype="int64", shape=(None,)), [[*edges, -(2**63), 2**63 - 1][:n] for n in lengths]),
        "f": (Feature(dtype="float32", shape=(None,)), [[np.nan, -np.inf, -0.0][:n] for n in lengths]),
        "b": (Feature(dtype="bytes", shape=()), [[b"x" * n] for n in lengths]),
    }
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for example in examples(table):
            writer.write(example)
    encoded = encode({name: arrow(*table[name]) for name in table}, {name: table[name][0] for name in table})
    assert encoded.data.tobytes() == (tmp_path / "theirs").read_bytes()


@pytest.mark.slow
def test_checksums_are_the_same_on_a_processor_without_the_crc_instruction(tmp_path):
    payload = bytes(range(251)) * 15
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        writer.write(payload)
    script = (
        "import sys, numpy as np\n"
        "from shardwright.pipelines.records import framing\n"
        "from shardwright.schemas.kernels import crc\n"
        "assert crc.crc_step.target is crc._step_by_table.target\n"
        "data = np.frombuffer(bytes(12) + sys.stdin.buffer.read() + bytes(4), np.uint8).copy()\n"
        "framing.frame(data, np.array([0, len(data)]))\n"
        "sys.stdout.buffer.write(data.tobytes())"
    )
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    ours = subprocess.run([sys.executable, "-c", script], input=payload, env=generic, capture_output=True, check=True)
    assert ours.stdout == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize("count", range(1, 9))
def test_long_records_are_framed_as_tensorflow_frames_them(tmp_path, count):
    random = np.random.default_rng(count)
    payloads = [random.bytes(size) for size in random.integers(240, 600, count)]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for payload in payloads:
            writer.write(payload)
    data = np.frombuffer(b"".join(bytes(12) + payload + bytes(4) for payload in payloads), np.uint8).copy()
    framing.frame(data, np.cumsum([0, *(len(payload) + 16 for payload in payloads)]))
    assert data.tobytes() == (tmp_path / "theirs").read_bytes()
