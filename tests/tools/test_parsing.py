"""The record parsers against the protobuf library, TensorFlow's parser and each other."""

import gzip
import random
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.records import decoding, scanning
from shardwright.pipelines.records.scanning import BadRecordError, Position
from shardwright.reader import examples
from shardwright.reader.examples import ExampleError
from tests.tools.foreign import entry, example, field, framed, header, starts, unpacked, write_records

ROWS = st.fixed_dictionaries(
    {},
    optional={
        "n": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=5),
        "é/x": st.lists(st.floats(width=32), min_size=1, max_size=5),
        "": st.lists(st.binary(max_size=200), min_size=1, max_size=3),
    },
)


def comparable(kind, values):
    return str(kind), [repr(value) for value in values]


def by_protobuf(record):
    features = tf.train.Example.FromString(record).features.feature
    kinds = {name: features[name].WhichOneof("kind") for name in features}
    return {name: comparable(kind, getattr(features[name], kind).value) for name, kind in kinds.items() if kind}


def by_definition(record):
    return {name: comparable(*values) for name, values in examples.parse(record).items()}


def by_compiled(records):
    data = np.frombuffer(b"".join(map(framed, records)), np.uint8)
    rows = [{} for _ in records]
    for column in decoding.decode(data, np.array(starts(records)), lambda name: True):
        values = iter(column.values.to_pylist())
        for row, count in zip(column.rows, column.counts, strict=True):
            rows[row][column.name] = comparable(column.kind, [next(values) for _ in range(count)])
    return rows


def outcome(parse, record):
    try:
        return parse(record)
    except ExampleError:
        return "refused"


@settings(max_examples=60)
@given(st.lists(ROWS, min_size=1, max_size=6))
def test_both_parsers_read_packed_and_unpacked_lists_as_protobuf_does(rows):
    records = [example(**row) for row in rows]
    records += [unpacked(**{name: values for name, values in row.items() if name}) for row in rows]
    expected = list(map(by_protobuf, records))
    assert list(map(by_definition, records)) == expected
    assert by_compiled(records) == expected


def test_mutated_records_are_refused_cleanly_or_read_as_protobuf_reads_them():
    rng = random.Random(0)
    seeds = [
        example(a=[1, -1, 300], b=[0.5, 2.0], c=[b"xy", b""], d=[]),
        unpacked(a=[1, -1, 300], b=[0.5, 2.0]),
        example(a=1) + example(a=2, b=b"z"),
    ]
    accepted = 0
    for _ in range(10_000):
        record = bytearray(rng.choice(seeds))
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(record) + 1)
            new = rng.choice([0, 1, 2, 8, 10, 13, 18, 26, 127, 128, 255, rng.randrange(256)])
            record[at : at + rng.choice([0, 1, 1, 1, 5])] = bytes([new]) * rng.choice([0, 1, 1, 1, 9])
        found = outcome(by_definition, bytes(record))
        assert outcome(lambda one: by_compiled([one])[0], bytes(record)) == found, record
        if found != "refused":
            accepted += 1
            assert found == by_protobuf(bytes(record)), record
    assert 500 < accepted < 5_000


def test_a_repeated_name_and_a_feature_without_a_list_are_read_as_tensorflow_reads_them():
    record = example(a=[1, 2]) + example(a=[3]) + field(1, entry("b", b""))
    parsed = tf.io.parse_single_example(record, {name: tf.io.VarLenFeature(tf.int64) for name in "ab"})
    assert {name: value.values.numpy().tolist() for name, value in parsed.items()} == {"a": [3], "b": []}
    assert by_definition(record) == by_compiled([record])[0] == {"a": ("int64_list", ["3"])}


@pytest.mark.parametrize(
    "record",
    [
        field(1, entry("a", field(3, field(1, b"\x01") + b"\x08\x02"))),
        field(1, field(1, field(2, field(3, b"")) + field(1, b"a"))),
        field(1, entry("a", field(3, b"\x0a\xff\xff\xff\xff\x07"))),
        field(1, entry("a", field(3, field(1, b"\xff" * 9 + b"\x02")))),
    ],
    ids=["packed in part", "value before key", "a size of 2 GB", "an integer of 65 bits"],
)
def test_the_row_of_a_doubtful_record_is_named(record):
    assert outcome(by_definition, record) == "refused"
    with pytest.raises(decoding.BatchError, match=r"not a tf\.train\.Example") as error:
        by_compiled([example(a=1), example(a=2), record])
    assert error.value.row == 2


def scan(path):
    """The records before the first bad one, and the error."""
    found = []
    try:
        for batch in scanning.Scan(str(path), scanning.compression_of(str(path))):
            data, offsets = batch.records.data, batch.records.offsets
            found += [data[offsets[n] + 12 : offsets[n + 1] - 4].tobytes() for n in range(len(batch.records))]
    except BadRecordError as error:
        return found, error
    return found, None


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("batch_bytes", [7, 1000, 1 << 20])
def test_a_scan_finds_tensorflows_records_wherever_its_reads_end(tmp_path, monkeypatch, compression, batch_bytes):
    monkeypatch.setattr(scanning, "_BATCH_BYTES", batch_bytes)
    rng = random.Random(0)
    records = [rng.choice([bytes, rng.randbytes])(rng.choice([0, 1, 30, 3000])) for _ in range(30)]
    assert scan(write_records(tmp_path / "a", records, compression)) == (records, None)


def test_a_scan_reads_every_member_of_a_gzip_file(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(framed(b"one")) + gzip.compress(framed(b"two")))
    assert scan(tmp_path / "a") == ([b"one", b"two"], None)


@pytest.mark.parametrize("start", [b"\x1f\x8b", b"\x78\x9c"])
def test_a_plain_file_that_starts_like_a_compressed_one_is_plain(tmp_path, start):
    records = [bytes(struct.unpack("<H", start)[0])]
    assert Path(write_records(tmp_path / "a", records)).read_bytes().startswith(start)
    assert scan(tmp_path / "a") == (records, None)


def test_a_file_cut_or_changed_at_any_byte_gives_its_sound_records_and_the_next_ones_place(tmp_path):
    records = [b"first", b"", b"the third record"]
    data, edges = b"".join(map(framed, records)), starts(records)
    for at in range(len(data)):
        sound = sum(edge <= at for edge in edges) - 1
        changed = data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :]
        for damaged in [changed] if at in edges else [changed, data[:at]]:
            (tmp_path / "a").write_bytes(damaged)
            found, error = scan(tmp_path / "a")
            assert (found, error.position) == (records[:sound], Position(sound, edges[sound]))


def test_records_before_a_fault_in_compressed_data_are_found(tmp_path):
    deflate = zlib.compressobj()
    sound = deflate.compress(framed(b"one") + framed(b"two")) + deflate.flush(zlib.Z_FULL_FLUSH)
    for ending, problem in [(b"\xff\xff", "is damaged (invalid block type)"), (b"", "was cut short")]:
        (tmp_path / "a").write_bytes(sound + ending)
        found, error = scan(tmp_path / "a")
        assert (found, str(error)) == ([b"one", b"two"], f"record 2 (byte 38): the zlib data {problem}")


@pytest.mark.parametrize(
    ("length", "problem"), [(400 << 20, "cut short"), (1 << 40, "at most 512 MiB"), ((1 << 64) - 1, "its length")]
)
def test_a_false_length_with_a_true_checksum_allocates_nothing_large(tmp_path, length, problem):
    (tmp_path / "a").write_bytes(framed(b"one") + header(length) + bytes(100))
    scan(tmp_path / "a")  # Loading the compiled loop takes memory too.
    tracemalloc.start()
    try:
        found, error = scan(tmp_path / "a")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == [b"one"]
    assert problem in error.problem
    assert peak < 8 << 20
