"""The compiled decoder, the plain reference and the protobuf library agree, on malformed records too."""

import functools
import random
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.reader import examples
from shardwright.reader.decoding.chunk import ChunkBuffer, batches_of
from shardwright.reader.decoding.columns import BatchError, decode_columns
from shardwright.reader.decoding.rows import RowDecoder
from shardwright.reader.examples import ExampleError
from shardwright.reader.layout import BatchLayout
from shardwright.schemas.format.features import Feature
from tests.foreign import entry, example, field, unpacked
from tests.tiers import slow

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
    "g": Feature(dtype="bytes", shape=(2,)),
    "h": Feature(dtype="bytes", shape=(None,)),
    "i": Feature(dtype="int64", shape=(40,)),
}


def random_record(rng):
    """An Example that usually has FEATURES: in any order, packed or not, and sometimes with a name twice."""

    def integers(count):
        return [rng.choice([rng.randrange(300), rng.randrange(1 << 15), rng.getrandbits(64) - 2**63]) for _ in count]

    def one(name):
        steps = rng.randrange(MAX_STEPS + 1)
        extra = int(rng.random() < 0.03)
        count = range(FEATURES[name].width * (steps if FEATURES[name].is_variable else 1) * (1 + (name == "f")) + extra)
        if name in "cf":
            return example(**{name: rng.randbytes(len(count))})
        if not count:
            empty = field({"d": 3, "e": 2, "h": 1}[name], b"")
            return rng.choice([b"", field(1, entry(name, b"")), field(1, entry(name, empty))])
        if name in "gh":
            return example(**{name: [rng.randbytes(rng.randrange(4)) for _ in count]})
        if name == "i":  # A long list is decoded 64 bytes at a time.
            bits = rng.choice([7, 16, 28, 56, 63])
            return example(i=[rng.getrandbits(rng.randint(1, bits)) for _ in count])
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
            filler = PAD_ID if feature.tokens else 0 if feature.is_numeric else b""
            array = np.concatenate(
                [array, np.full((MAX_STEPS - len(array), *feature.fixed_shape), filler, array.dtype)]
            )
        values[name] = [repr(value) for value in array.ravel().tolist()]
    return values, lengths


class Rows:
    """A decoder of some features, and memory for one batch."""

    def __init__(self, features, num_rows):
        manifest = SimpleNamespace(features=features, vocabulary=SimpleNamespace(pad_id=PAD_ID), sources=None)
        self.layout = BatchLayout(manifest, SimpleNamespace(statistics={}))
        self._decoder = RowDecoder(features, self.layout)
        steps = np.array([[MAX_STEPS if group.feature.is_variable else 1 for group in self.layout.groups]])
        self.buffer = ChunkBuffer(self.layout, steps, num_rows, 1000, lambda size: np.zeros(size, np.uint8))

    def decode(self, data, starts, sizes, first_row=0):
        return self._decoder.decode(np.frombuffer(data, np.uint8), starts, sizes, self.buffer.destination, first_row)

    def padded(self, record, lengths):
        """Decode into the middle one of three rows, and check that the others stay as they were."""
        to = self.buffer.destination
        to.memory[:], to.text_size[:], to.lengths[:, 1] = 1, 0, lengths
        bad_record = self.decode(record + b"\xff" * (len(record) % 2 * 100), *spans([record]), first_row=1)
        for group, start, size in zip(
            self.layout.groups, to.group_starts[0], to.steps[0] * self.layout.step_bytes, strict=True
        ):
            assert (to.memory[start : start + 3 * size].reshape(len(group.names), 3, -1)[:, ::2] == 1).all()
        if bad_record is not None:
            raise ExampleError
        [batch] = batches_of(self.buffer.finish(3, np.arange(3)[None], np.ones(3, bool)), self.layout)
        return {name: [repr(value) for value in batch[name][1:2].ravel().tolist()] for name in FEATURES}, lengths


@pytest.mark.parametrize("count", [500, *slow(5_000)])
@pytest.mark.parametrize("mutates", [False, True])
def test_padded_rows_equal_the_reference_and_protobuf(mutates, count):
    rng, accepted, rows = random.Random(0), 0, Rows(FEATURES, 3)
    for _ in range(count):
        record = random_record(rng)
        original = outcome(padded_by_reference, record)
        record = mutated(rng, record) if mutates else record
        expected = outcome(padded_by_reference, record)
        lengths = next((found[1] for found in (expected, original) if found != "refused"), [1] * 4)
        found = outcome(functools.partial(rows.padded, lengths=lengths), record)
        if expected != "refused":
            accepted += 1
            assert by_reference(record) == by_protobuf(record), record
            with pytest.raises(ExampleError):  # The index gives another length than the record has.
                rows.padded(record, [*lengths[:-1], (lengths[-1] + 1) % MAX_STEPS])
        elif found != "refused":
            # The row decoder skips a feature that it does not know, where the reference checks it too.
            record = without_unknown_features(record)
            expected = padded_by_reference(record)
        assert found == expected, record
    assert 0.05 < accepted / count < 0.9


def without_unknown_features(record):
    entries = [body for _, features in examples._fields(record) for _, body in examples._fields(features)]
    known = [body for body in entries if next(examples._fields(body))[1].decode("latin-1") in FEATURES]
    return field(1, b"".join(field(1, body) for body in known))


def test_a_span_past_the_end_of_the_data_is_refused():
    record = example(x=1)
    past_the_end = np.array([0]), np.array([len(record)])
    assert Rows({"x": Feature(dtype="int64", shape=())}, 1).decode(record[:-1], *past_the_end) == 0
    with pytest.raises(BatchError):
        list(decode_columns(np.frombuffer(record, np.uint8)[:-1], *past_the_end, lambda _: True))


def test_other_threads_run_while_rows_are_decoded():
    records = [example(x=list(range(1000)))] * 2000
    rows, arguments = Rows({"x": Feature(dtype="int64", shape=(1000,))}, 2000), (b"".join(records), *spans(records))
    rows.decode(*arguments)
    may_run, has_run, interval = threading.Event(), threading.Event(), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now gets the GIL only if this one releases it.
    try:
        threading.Thread(target=lambda: may_run.wait() and has_run.set()).start()
        may_run.set()
        assert any(rows.decode(*arguments) is None and has_run.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
