import bisect
import gzip
import json
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from shardwright.pipelines.records.shards import WholeIndex
from shardwright.pipelines.verify.job import check_shard
from shardwright.schemas.format import checksums, index
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io.lease import sole_writer
from tests.foreign import adopt, example, framed, plain_scan, refusal, starts, write_records
from tests.pipelines.running import PREP, contents, write, write_jsonl


@pytest.fixture
def make_dataset(prep, monkeypatch):
    """Makes a dataset of several shards, each of several blocks."""
    monkeypatch.setattr(index, "BLOCK_BYTES", 512)
    rng = random.Random(0)
    write("a.txt", "".join(" ".join(rng.choices("abcdefgh", k=rng.randint(1, 9))) + "\n" for _ in range(400)))

    def make(options=""):
        prep.convert(f"a.txt --vocab auto --shard-size 5KB {options}")
        dataset = Dataset.open("out")
        assert len(dataset.manifest.shards) > 2
        assert dataset.manifest.shards[0].num_blocks > 2
        return dataset

    return make


def files(dataset):
    return [Path(dataset.path(shard)) for shard in dataset.manifest.shards]


def damaged(prep, options=""):
    return prep.run(f"verify out --workers 1 {options}", code=1).stdout.splitlines()


def flip(path, at, bits=1):
    data = bytearray(path.read_bytes())
    data[at] ^= bits
    path.write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--compression gzip"])
def test_each_of_1000_changed_bytes_is_caught_in_the_right_file(make_dataset, options):
    dataset, rng = make_dataset(options), random.Random(1)
    shards = dataset.manifest.shards
    edges = {shard.path: starts(plain_scan([dataset.path(shard)], "GZIP" * bool(options))) for shard in shards}
    for _ in range(1000):
        shard = rng.choice(shards)
        file = rng.choice([shard, shard.index])
        at, bits = rng.randrange(file.num_bytes), rng.randrange(1, 256)
        flip(Path(dataset.path(file)), at, bits)
        (damage,) = check_shard(dataset, shard)
        flip(Path(dataset.path(file)), at, bits)
        assert damage.path == file.path
        if file is shard and not options:
            assert f"record {bisect.bisect(edges[shard.path], at) - 1:,} (" in damage.problem
    assert [check_shard(dataset, shard) for shard in shards] == [[]] * len(shards)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--compression gzip"])
def test_a_file_cut_at_any_length_is_caught(make_dataset, options):
    dataset = make_dataset(options)
    shard = min(dataset.manifest.shards, key=lambda shard: shard.num_bytes)
    for file in (shard, shard.index):
        path = Path(dataset.path(file))
        whole = path.read_bytes()
        for size in range(len(whole)):
            path.write_bytes(whole[:size])
            assert [damage.path for damage in check_shard(dataset, shard)] == [file.path]
        path.write_bytes(whole)


def test_every_damaged_shard_is_listed_with_its_first_bad_record(prep, make_dataset):
    first, second, third, *_ = files(make_dataset())
    edges, last = starts(plain_scan([first])), starts(plain_scan([second]))
    flip(first, edges[7] + 13)
    flip(first, edges[9] + 13)
    second.write_bytes(second.read_bytes()[:-5])
    third.unlink()
    assert damaged(prep) == [
        f"{first}: record 7 (byte {edges[7]}): its contents fail their checksum",
        f"{second}: record {len(last) - 2} (byte {last[-2]:,}): the file was cut short: "
        f"5 of its {last[-1] - last[-2]} bytes are missing",
        f"{third}: the file is missing",
    ]
    assert damaged(prep, "--quick") == [
        f"{second}: the file has {last[-1] - 5:,} bytes, and the manifest says {last[-1]:,}",
        f"{third}: the file is missing",
    ]


def test_swapped_shards_of_one_size_are_caught_even_with_their_indexes(prep):
    write_jsonl("a.jsonl", [{"x": number} for number in range(10, 50)])
    write_jsonl("b.jsonl", [{"x": number} for number in range(50, 90)])
    prep.convert("--input train=a.jsonl --input test=b.jsonl")
    one, other = files(Dataset.open("out"))

    def swap(suffix):
        paths = [path.with_suffix(suffix) for path in (one, other)]
        for path, data in zip(paths, [path.read_bytes() for path in reversed(paths)], strict=True):
            path.write_bytes(data)

    swap(".tfrecord")
    assert "right sizes" in prep.run("verify out --quick").stdout
    where = "the first block that differs starts at record 0 (byte 0)"
    assert damaged(prep) == [
        f"{one}: the file has the contents of {other.name}; {where}",
        f"{other}: the file has the contents of {one.name}; {where}",
    ]
    swap(".index")
    assert sum("describes another shard" in line for line in damaged(prep)) == 2


def test_a_shard_of_valid_records_is_still_checked_against_the_manifest(make_dataset):
    dataset = make_dataset()
    shard, path = dataset.manifest.shards[0], files(dataset)[0]
    records, block = plain_scan([path]), shard.block_records

    def found(data):
        path.write_bytes(data)
        (damage,) = check_shard(dataset, shard)
        return damage

    whole = b"".join(map(framed, records))
    assert f"has {len(records) - 1} records" in found(b"".join(map(framed, records[:-1]))).problem
    assert f"has {len(records) + 1} records" in found(whole + framed(records[0])).problem
    assert found(whole + b"\n").problem.startswith("after its last record: the file has")
    assert found(gzip.compress(whole)).problem.startswith("the file is compressed with gzip")
    records[block : block + 2] = records[block + 1], records[block]
    assert f"record {block:,} (" in found(b"".join(map(framed, records))).problem


def test_an_index_that_matches_its_checksum_is_still_checked_against_the_records(make_dataset):
    dataset = make_dataset()
    shard = dataset.manifest.shards[0]
    listed = WholeIndex.parse(Path(dataset.path(shard.index)).read_bytes())
    entries = listed.entries.copy()
    entries["sizes"][1, 0] += 1
    wrong = WholeIndex(listed.layout, entries).with_lengths(listed.sizes[None])
    shard = shard.replace(index=checksums.write_checked("out", shard.index.path, wrong))
    (damage,) = check_shard(dataset, shard)
    assert damage.path == shard.index.path
    assert f"block that starts at record {shard.block_records} " in damage.problem


def test_the_vocabulary_and_rejects_are_checked(prep):
    write("a.jsonl", "".join(json.dumps({"text": f"word{n}"}) + "\n" for n in range(30)) + "{broken\n")
    manifest = prep.convert("a.jsonl --vocab auto --on-bad-row skip").manifest
    others = [manifest["rejects"][0], manifest["vocabulary"], manifest["vocabulary"]["sidecar"]]
    assert "All 5 files" in prep.run("verify out --workers 1").stdout
    for file in others:
        flip(Path("out", file["path"]), 3)
    assert damaged(prep) == [f"out/{file['path']}: the file fails its checksum" for file in others]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_adopted_shards_are_checked_in_their_own_folder(prep, compression):
    path = Path(write_records("data/a", [example(x=n) for n in range(500)], compression))
    adopt(prep, "data")
    assert prep.run("verify out --workers 1").stdout.startswith("OK: 500 records in 1 shard.")
    flip(path, path.stat().st_size // 2)
    (line,) = damaged(prep)
    assert line.startswith("out/../data/a: record ")


def test_files_that_would_give_tensorflow_datasets_the_rows_before_an_append_are_damage(prep):
    prep.convert(write("a.txt", "one\n"))
    before = Path("out/dataset_info.json").read_bytes()
    prep.convert(f"{write('b.txt', 'two')} --append")
    write("out/dataset_info.json", before)
    (line,) = damaged(prep)
    assert line.startswith("out/dataset_info.json: the file is out of date")
    prep.convert("b.txt --append")
    assert prep.run("verify out --workers 1").stdout.startswith("OK: 2 records")


@pytest.mark.slow
def test_damage_is_not_exit_0_when_the_reader_of_a_pipe_has_left(make_dataset):
    files(make_dataset())[0].unlink()
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run([PREP, "verify", "out", "--quick"], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert done.returncode and "1 damaged file" in done.stderr and "Traceback" not in done.stderr


def test_verify_on_beam_takes_no_lock_and_leaves_no_files(beam_prep, monkeypatch):
    write("a.txt", "one\ntwo\n")
    beam_prep.convert("a.txt")
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "scratch")
    before = contents("out"), Path("out").stat().st_mtime_ns
    with sole_writer("out", print):
        assert beam_prep.run("verify out --workers 1").stdout.startswith("OK: 2 records")
    assert (contents("out"), Path("out").stat().st_mtime_ns) == before
    assert list(Path("scratch").iterdir()) == []


def test_a_cluster_needs_a_work_folder(prep, make_dataset):
    make_dataset()
    assert "--work-dir" in refusal(prep, "verify out --runner PortableRunner --job_endpoint 127.0.0.1:9", code=2)
