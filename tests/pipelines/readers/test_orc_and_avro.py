"""ORC and Avro give the dataset that Parquet gives for the same table."""

import datetime
import decimal
import uuid

import fastavro
import pyarrow as pa
import pytest

from tests.pipelines.running import write
from tests.pipelines.samples import avro, orc, parquet, saved

POINT = {"type": "record", "name": "geo.Point", "fields": [{"name": "x", "type": "float"}]}
FIELDS = {
    "n": (["null", "int", "long"], pa.int64()),
    "day": ({"type": "int", "logicalType": "date"}, pa.date32()),
    "price": ({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}, pa.decimal128(6, 2)),
    "kind": ({"type": "enum", "name": "Kind", "symbols": ["a", "b"]}, pa.string()),
    "start": (["null", POINT], pa.struct({"x": pa.float32()})),
    "path": ({"type": "array", "items": "geo.Point"}, pa.list_(pa.struct({"x": pa.float32()}))),
    "tags": ({"type": "map", "values": "boolean"}, pa.map_(pa.string(), pa.bool_())),
}
ROWS = [
    dict(zip(FIELDS, values, strict=True))
    for values in [
        (2**40, datetime.date(2024, 3, 1), decimal.Decimal("1.25"), "a", {"x": 0.5}, [{"x": 1}], {"new": True}),
        (None, datetime.date(9999, 12, 31), decimal.Decimal("-3.00"), "b", None, [], {}),
    ]
]
TABLE = pa.Table.from_pylist(ROWS, pa.schema({name: kind for name, (_, kind) in FIELDS.items()}))
AVRO_FIELDS = {name: kind for name, (kind, _) in FIELDS.items()}
FILES = {
    **{f"orc {codec}": orc(TABLE, compression=codec) for codec in ("uncompressed", "snappy")},
    **{f"avro {codec}": avro(AVRO_FIELDS, ROWS, codec=codec) for codec in ("deflate", "snappy", "zstandard")},
}


@pytest.mark.parametrize("name", FILES)
def test_a_nested_table_with_no_extension_is_read_as_parquet_is(prep, name):
    written, expected = prep.convert(write("000000_0", FILES[name])), prep.convert(write("a.pq", parquet(TABLE)), "pq")
    assert (written.features, written.serialized()) == (expected.features, expected.serialized())
    assert (written.column("n")[0], written.column("path.x")) == (2**40, [[1], []])


def test_text_that_starts_like_orc_is_text(prep):
    assert prep.convert(write("words", "ORC\nELF\n")).column("text") == ["ORC", "ELF"]


def test_a_row_of_a_later_stripe_has_its_number_in_the_file(prep):
    write("a.orc", orc(pa.table({"a.b": [*map(str, range(49)), "many"]}), stripe_size=1, batch_size=5))
    assert "a.orc: row 50: " in prep.refuse("a.orc --type a.b=int64 --shard-size 400")


def test_avros_uuids_and_times_become_text(prep):
    key, time = uuid.UUID(int=7), datetime.datetime(2024, 3, 1, 9, tzinfo=datetime.UTC)
    fields = {
        "keys": {"type": "array", "items": ["null", {"type": "string", "logicalType": "uuid"}]},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
    }
    written = prep.convert(write("a.avro", avro(fields, [{"keys": [key], "at": time}])))
    assert written.records() == [{"keys": [str(key)], "at": "2024-03-01 09:00:00.000Z"}]


def test_avro_values_that_are_no_records_are_one_column(prep):
    assert prep.convert(write("a.avro", saved(fastavro.writer, "long", [1, 2]))).column("value") == [1, 2]


def test_an_avro_record_that_holds_itself_is_refused(prep):
    data = avro({"x": "int", "next": ["null", "Row"]}, [{"x": 1, "next": None}])
    assert 'column "next" holds records that may hold themselves' in prep.refuse(write("a.avro", data))
