"""Scanning finds the records that TensorFlow wrote, and says exactly where a damaged file goes wrong."""

import gzip
import random
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest

from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.scanning import BadRecordError, Position
from tests.foreign import framed, header, starts, write_records


def scan(path):
    """Return the records before the first bad one, and the error or None."""
    found = []
    try:
        for batch in scanning.RecordScanner(str(path), scanning.compression_of(str(path))):
            data, offsets = batch.records.data, batch.records.offsets
            found += [data[offsets[n] + 12 : offsets[n + 1] - 4].tobytes() for n in range(len(batch.records))]
    except BadRecordError as error:
        return found, error
    return found, None


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("batch_bytes", [7, 1000, 1 << 20])
def test_a_scan_finds_the_records_that_tensorflow_wrote_with_any_read_size(
    tmp_path, monkeypatch, compression, batch_bytes
):
    monkeypatch.setattr(scanning, "_BATCH_BYTES", batch_bytes)
    rng = random.Random(0)
    records = [rng.choice([bytes, rng.randbytes])(rng.choice([0, 1, 30, 3000])) for _ in range(30)]
    assert scan(write_records(tmp_path / "a", records, compression)) == (records, None)


def test_a_scan_reads_every_member_of_a_gzip_file(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(framed(b"one")) + gzip.compress(framed(b"two")))
    assert scan(tmp_path / "a") == ([b"one", b"two"], None)


@pytest.mark.parametrize("start", [b"\x1f\x8b", b"\x78\x9c"])
def test_an_uncompressed_file_that_starts_like_a_compressed_one_is_detected(tmp_path, start):
    records = [bytes(struct.unpack("<H", start)[0])]
    assert Path(write_records(tmp_path / "a", records)).read_bytes().startswith(start)
    assert scan(tmp_path / "a") == (records, None)


def test_damage_at_any_byte_gives_the_records_before_it_and_the_position_of_the_bad_one(tmp_path):
    records = [b"first", b"", b"the third record"]
    data, edges = b"".join(map(framed, records)), starts(records)
    for at in range(len(data)):
        intact = sum(edge <= at for edge in edges) - 1
        changed = data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :]
        for damaged in [changed] if at in edges else [changed, data[:at]]:
            (tmp_path / "a").write_bytes(damaged)
            found, error = scan(tmp_path / "a")
            assert (found, error.position) == (records[:intact], Position(intact, edges[intact]))


def test_records_before_damage_in_compressed_data_are_found(tmp_path):
    deflate = zlib.compressobj()
    intact = deflate.compress(framed(b"one") + framed(b"two")) + deflate.flush(zlib.Z_FULL_FLUSH)
    for ending, problem in [(b"\xff\xff", "is damaged (invalid block type)"), (b"", "was cut short")]:
        (tmp_path / "a").write_bytes(intact + ending)
        found, error = scan(tmp_path / "a")
        assert (found, str(error)) == ([b"one", b"two"], f"record 2 (byte 38): the zlib data {problem}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "problem"), [(400 << 20, "cut short"), (1 << 40, "at most 512 MiB"), ((1 << 64) - 1, "its length")]
)
def test_a_huge_length_with_a_valid_checksum_allocates_nothing_large(tmp_path, length, problem):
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
