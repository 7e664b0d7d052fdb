"""The compiled decoder, the plain reference and the protobuf library agree, on malformed records too."""

import random
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader import examples
from shardwright.reader.batch_buffers import BatchBufferPool
from shardwright.reader.decoding.columns import BatchError, decode_columns
from shardwright.reader.decoding.rows import RowDecoder
from shardwright.reader.examples import ExampleError
from shardwright.reader.matrices import MatrixLayout
from shardwright.schemas.format.features import Feature
from tests.foreign import entry, example, field, unpacked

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


def by_reference(record):
    return {name: comparable(*values) for name, values in examples.parse(record).items()}


def spans(records):
    sizes = np.array([len(record) for record in records])
    return np.cumsum(sizes) - sizes, sizes


def by_compiled(records):
    rows = [{} for _ in records]
    for column in decode_columns(np.frombuffer(b"".join(records), np.uint8), *spans(records), lambda _: True):
        if column.string_offsets is None:
            values = iter(column.values.tolist())
        else:
            values = (part.tobytes() for part in np.split(column.values, column.string_offsets[1:-1]))
        for row, count in zip(column.rows, column.counts, strict=True):
            rows[row][column.name] = comparable(column.kind, [next(values) for _ in range(count)])
    return rows


def mutated(rng, record):
    record = bytearray(record)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(record) + 1)
        new = rng.choice([0, 1, 2, 8, 10, 13, 18, 26, 127, 128, 255, rng.randrange(256)])
        record[at : at + rng.choice([0, 1, 1, 1, 5])] = bytes([new]) * rng.choice([0, 1, 1, 1, 9])
    return bytes(record)


def outcome(parse, record):
    try:
        return parse(record)
    except ExampleError:
        return "refused"


@settings(max_examples=60)
@given(st.lists(ROWS, min_size=1, max_size=6))
def test_both_decoders_read_packed_and_unpacked_lists_as_protobuf_does(rows):
    records = [example(**row) for row in rows]
    records += [unpacked(**{name: values for name, values in row.items() if name}) for row in rows]
    expected = list(map(by_protobuf, records))
    assert list(map(by_reference, records)) == expected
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
        record = mutated(rng, rng.choice(seeds))
        found = outcome(by_reference, record)
        assert outcome(lambda one: by_compiled([one])[0], record) == found, record
        if found != "refused":
            accepted += 1
            assert found == by_protobuf(record), record
    assert 500 < accepted < 5_000


def test_a_repeated_name_and_a_feature_without_a_list_are_read_as_tensorflow_reads_them():
    record = example(a=[1, 2]) + example(a=[3]) + field(1, entry("b", b""))
    parsed = tf.io.parse_single_example(record, {name: tf.io.VarLenFeature(tf.int64) for name in "ab"})
    assert {name: value.values.numpy().tolist() for name, value in parsed.items()} == {"a": [3], "b": []}
    assert by_reference(record) == by_compiled([record])[0] == {"a": ("int64_list", ["3"])}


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
def test_a_record_outside_the_supported_grammar_is_refused_with_its_row(record):
    assert outcome(by_reference, record) == "refused"
    with pytest.raises(BatchError, match=r"not a tf\.train\.Example") as error:
        by_compiled([example(a=1), example(a=2), record])
    assert error.value.row == 2


def test_many_distinct_names_keep_their_own_values():
    records = [example(**{f"name {n}": n + row for n in range(row, 3000, row + 1)}) for row in range(4)]
    assert by_compiled(records) == list(map(by_protobuf, records))


PAD_ID = 7
MAX_STEPS = 3
FEATURES = {
    "a": Feature(dtype="int64", shape=(2,)),
    "b": Feature(dtype="float32", shape=()),
    "c": Feature(dtype="uint8", shape=(3,)),
    "d": Feature(dtype="int64", shape=(None,), tokens=True),
    "e": Feature(dtype="float32", shape=(None, 2)),
    "f": Feature(dtype="int16", shape=(None,)),
}
LAYOUTS = [
    MatrixLayout("int64", {"d": MAX_STEPS, "a": 2}),
    MatrixLayout("float32", {"b": 1, "e": 2 * MAX_STEPS}),
    MatrixLayout("uint8", {"c": 3}),
    MatrixLayout("int16", {"f": MAX_STEPS}),
]


def random_record(rng):
    """An Example that usually has FEATURES: in any order, packed or not, and sometimes with a name twice."""

    def integers(count):
        return [rng.choice([rng.randrange(300), rng.randrange(1 << 15), rng.getrandbits(64) - 2**63]) for _ in count]

    def one(name):
        steps = rng.randrange(MAX_STEPS + 1)
        extra = int(rng.random() < 0.04)
        count = range({"a": 2, "b": 1, "c": 3, "d": steps, "e": 2 * steps, "f": 2 * steps}[name] + extra)
        if name in "cf":
            return example(**{name: rng.randbytes(len(count))})
        if not count:
            return rng.choice([b"", field(1, entry(name, b"")), field(1, entry(name, field(2 + (name == "d"), b"")))])
        return rng.choice([example, unpacked])(
            **{name: integers(count) if name in "ad" else [rng.random() for _ in count]}
        )

    names = [*FEATURES, *rng.sample(sorted(FEATURES), rng.choice([0, 0, 2]))]
    return b"".join(map(one, rng.sample(names, len(names))))


def padded_by_reference(record):
    """Each feature's padded values, and the lengths."""
    stored, values, lengths = examples.parse(record), {}, []
    for name, feature in FEATURES.items():
        array = examples.as_array(name, feature, stored.get(name))
        if feature.is_variable:
            if len(array) > MAX_STEPS:
                raise ExampleError
            lengths.append(len(array))
            padding = np.full((MAX_STEPS - len(array), *feature.fixed_shape), PAD_ID if feature.tokens else 0)
            array = np.concatenate([array, padding.astype(array.dtype)])
        values[name] = [repr(value) for value in array.ravel().tolist()]
    return values, lengths


def padded_by_compiled(pool, record):
    """The same from the middle row of a buffer, whose other rows must stay as they were."""
    buffer = pool.allocate(3)
    for matrix in buffer.matrices:
        matrix[:] = 99
    bad_record = buffer.fill(record, *spans([record]), np.array([1]))
    assert all((matrix[[0, 2]] == 99).all() for matrix in buffer.matrices)
    if bad_record is not None:
        raise ExampleError
    values = {}
    for layout, matrix in zip(LAYOUTS, buffer.matrices, strict=True):
        row = iter(matrix[1].tolist())
        values |= {name: [repr(next(row)) for _ in range(width)] for name, width in layout.widths.items()}
    return values, buffer.lengths[1].tolist()


@pytest.mark.parametrize("mutates", [False, True])
def test_padded_rows_equal_the_reference_and_protobuf(mutates):
    rng, accepted = random.Random(0), 0
    pool = BatchBufferPool(RowDecoder(FEATURES, LAYOUTS, PAD_ID))
    for _ in range(10_000):
        record = mutated(rng, random_record(rng)) if mutates else random_record(rng)
        expected = outcome(padded_by_reference, record)
        found = outcome(lambda one: padded_by_compiled(pool, one), record)
        if expected != "refused":
            accepted += 1
            assert by_reference(record) == by_protobuf(record), record
        elif found != "refused":
            # The row decoder skips a feature that it does not know, where the reference checks it too.
            record = without_unknown_features(record)
            expected = padded_by_reference(record)
        assert found == expected, record
    assert 500 < accepted < 9_000


def without_unknown_features(record):
    entries = [body for _, features in examples._fields(record) for _, body in examples._fields(features)]
    known = [body for body in entries if next(examples._fields(body))[1].decode("latin-1") in FEATURES]
    return field(1, b"".join(field(1, body) for body in known))


def test_a_span_past_the_end_of_the_data_is_refused():
    record = example(x=1)
    past_the_end = np.array([0]), np.array([len(record)])
    decoder = RowDecoder({"x": Feature(dtype="int64", shape=())}, [MatrixLayout("int64", {"x": 1})])
    assert BatchBufferPool(decoder).allocate(1).fill(record[:-1], *past_the_end, np.array([0])) == 0
    with pytest.raises(BatchError):
        list(decode_columns(np.frombuffer(record, np.uint8)[:-1], *past_the_end, lambda _: True))


def test_other_threads_run_while_rows_are_decoded():
    records = [example(x=list(range(1000)))] * 2000
    decoder = RowDecoder({"x": Feature(dtype="int64", shape=(1000,))}, [MatrixLayout("int64", {"x": 1000})])
    buffer, arguments = BatchBufferPool(decoder).allocate(2000), (b"".join(records), *spans(records), np.arange(2000))
    buffer.fill(*arguments)
    may_run, has_run, interval = threading.Event(), threading.Event(), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now gets the GIL only if this one releases it.
    try:
        threading.Thread(target=lambda: may_run.wait() and has_run.set()).start()
        may_run.set()
        assert any(buffer.fill(*arguments) is None and has_run.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
