"""The contract that every reader must meet, whatever its format."""

import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zstandard

from shardwright.pipelines.core import sources
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.readers import base, registry, streams
from tests.pipelines.running import write
from tests.pipelines.samples import COMPRESSORS, samples

SAMPLES = samples()
STREAMED = sorted(SAMPLES.keys() - {"parquet", "arrow", "orc", "xlsx", "npz"})
every_format = pytest.mark.parametrize("name", registry.FORMATS)


@every_format
def test_the_format_is_detected_and_every_value_comes_back(prep, name):
    assert prep.convert(SAMPLES[name].save()).records() == SAMPLES[name].records


@every_format
def test_a_named_format_needs_no_extension(prep, name):
    sample = SAMPLES[name]
    arguments = f"{write('data.bin', sample.data)} {sample.arguments} --format {name}"
    assert prep.convert(arguments).records() == sample.records


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", STREAMED)
def test_compression_changes_nothing(prep, name, suffix):
    assert prep.convert(SAMPLES[name].save(suffix)).records() == SAMPLES[name].records


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_may_be_concatenated_or_misnamed_but_not_truncated(prep, suffix):
    first, second = COMPRESSORS[suffix](b"one\ntwo\n"), COMPRESSORS[suffix](b"three\n")
    assert prep.convert(write("joined.txt", first + second)).column("text") == ["one", "two", "three"]
    for cut in (3, len(second) - 11):
        error = prep.refuse(write(f"cut.txt.{suffix}", (first + second)[:-cut]))
        assert f"cut.txt.{suffix}: " in error and "cut short, past byte" in error


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_zeros_after_compressed_data_are_padding_but_other_bytes_are_damage(prep, suffix):
    compress, zeros = COMPRESSORS[suffix], bytes(300_000)
    padded = compress(b"one\n") + bytes(4) + compress(b"two\n") + zeros
    assert prep.convert(write("a.txt", padded)).column("text") == ["one", "two"]
    assert "damaged" in prep.refuse(write("b.txt", padded + b"some other bytes"))
    with tarfile.open("a.tar", "w") as tar:
        tar.add("a.txt")
    archive = write(f"a.tar.{suffix}", compress(Path("a.tar").read_bytes()) + zeros)
    assert prep.convert(archive, "from-tar").column("text") == ["one", "two"]


def test_a_zstd_window_of_two_gigabytes_is_not_damage(prep):
    settings = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    data = compressor.compress(b"one\ntwo\n") + compressor.flush()
    assert zstandard.get_frame_parameters(data).window_size == 1 << 31
    assert prep.convert(write("a.txt.zst", data)).column("text") == ["one", "two"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("size", [1000, 4096, 1 << 22])
def test_the_size_of_reads_never_changes_the_decompressed_bytes(suffix, size):
    parts = [bytes(4096 * 50), np.random.default_rng(0).bytes(200_000), b"", b"end"]
    data = b"".join(map(COMPRESSORS[suffix], parts))
    stream = streams.Stream("a", io.BytesIO(data), streams.compression_in(data, Options()))
    assert b"".join(iter(lambda: stream.read(size), b"")) == b"".join(parts)


@pytest.mark.slow
@every_format
def test_the_size_of_partitions_and_batches_never_changes_the_records(prep, name, monkeypatch):
    random = np.random.default_rng(len(name))
    for options in ("", "--split train=0.6,dev=0.4 --seed 3", "--split train=30,dev=10 --shuffle"):
        arguments = f"{SAMPLES[name].save()} {options} --overwrite"
        whole = prep.convert(arguments, "whole")
        monkeypatch.setattr(base, "BATCH_BYTES", int(random.integers(16, 400)))
        size = random.integers(len(SAMPLES[name].data) // 8, len(SAMPLES[name].data) // 2)
        cut = prep.convert(f"{arguments} --shard-size {size}", "cut")
        assert len(cut.shards()) > 1
        assert (cut.manifest["rows"], cut.features) == (whole.manifest["rows"], whole.features)
        for split, described in whole.manifest["splits"].items():
            assert cut.serialized(split) == whole.serialized(split)
            assert cut.manifest["splits"][split].get("num_documents") == described.get("num_documents")
        monkeypatch.setattr(base, "BATCH_BYTES", 1 << 20)


@every_format
def test_batches_stay_small_however_large_the_file(tmp_path, name, monkeypatch):
    sample = samples(250)[name]
    (tmp_path / sample.name).write_bytes(sample.data)
    monkeypatch.setattr(base, "BATCH_BYTES", 200)
    monkeypatch.setattr("shardwright.pipelines.readers.eklavya._BATCH_ROWS", 20)
    path = str(tmp_path / sample.name)
    source = sources.Source(path=path, display_path=path, name=sample.name, num_bytes=len(sample.data), format=name)
    batches = list(registry.reader_for(source, base.ReadContext(Options())).read(sources.FileRange(source=0)))
    positions = np.concatenate([batch.positions for batch in batches])
    assert len(positions) == 250 and (np.diff(positions) > 0).all()
    assert max(map(len, batches)) <= 40


@pytest.mark.slow
@every_format
def test_a_corrupted_file_gives_a_dataset_or_an_error_that_names_it(prep, name):
    from click.testing import CliRunner

    from shardwright.pipelines.cli import main

    random, sample, refusals = np.random.default_rng(1), SAMPLES[name], 0
    for trial in range(16):
        data = bytearray(sample.data)
        for at in random.integers(len(data) if trial % 2 else 64, size=3):
            data[at] = random.integers(256)
        write(sample.name, bytes(data[: random.integers(len(data))] if trial % 4 == 3 else data))
        words = [sample.name, *sample.arguments.split(), "--format", name, "--output", "out", "--workers", "1"]
        result = CliRunner().invoke(main, ["to-tfrecord", *words], catch_exceptions=False)
        assert Path("out/manifest.json").exists() == (result.exit_code == 0)
        if result.exit_code:
            refusals += 1
            assert result.exit_code == 1 and result.stderr.splitlines()[-1].startswith(f"error: {sample.name}")
        shutil.rmtree("out", ignore_errors=True)
    assert refusals
