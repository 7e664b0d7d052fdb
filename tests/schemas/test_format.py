"""Datasets of every released version still open, and docs/format.md is enough to read one."""

import contextlib
import gzip
import itertools
import json
import os
import shutil
import struct
import zlib
from pathlib import Path

import google_crc32c
import pytest

from shardwright.reader.blocks import ShardReader
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import manifest
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from tests.pipelines.running import Prep, Written, contents, edit_manifest, write

FIXTURES = Path(__file__).parents[1] / "fixtures/dataset-v1"
COMMANDS = {
    "text": "prose.txt --vocab auto --embeddings vectors.txt --sentences --documents blank-line --shard-size 150",
    "table": "rows.jsonl --label kind --type exact=float64 --type pixels=uint8 --split train=3,dev=1 --shuffle "
    "--compression gzip --on-bad-row skip --max-bad-share 0.5",
}


def read_as_documented(folder, shard, variable):
    """Yield each record's bytes, lengths and document bit, using only what docs/format.md says."""
    index, stored = ((folder / file["path"]).read_bytes() for file in (shard["index"], shard))
    magic, version, s, width, r, count, v, whole_crc, crc = struct.unpack_from("<8sHBBIQIII", index)
    assert (magic, version, r, count, v) == (b"SWINDEX\0", 1, shard["block_records"], shard["num_examples"], variable)
    assert (crc, f"crc32c:{whole_crc:08x}") == (google_crc32c.value(index[:32]), shard["checksum"])
    assert whole_crc == google_crc32c.value(stored)
    size = 20 + r * s + v * r * width + (r + 7) // 8 + 4
    assert len(index) == 36 + size * -(-count // r)
    for block in range(-(-count // r)):
        entry = index[36 + block * size :][:size]
        assert google_crc32c.value(struct.pack("<Q", block) + entry[:-4]) == int.from_bytes(entry[-4:], "little")
        offset, length, crc = struct.unpack_from("<QQI", entry)
        data = stored[offset : offset + length]
        if shard.get("compression"):
            data = zlib.decompressobj(-15).decompress(data)
            assert data in gzip.decompress(stored)
        assert google_crc32c.value(data) == crc
        for n in range(min(r, count - block * r)):
            payload = int.from_bytes(entry[20 + n * s :][:s], "little")
            lengths = [int.from_bytes(entry[20 + r * s + (k * r + n) * width :][:width], "little") for k in range(v)]
            bit = entry[20 + r * s + v * r * width + n // 8] >> n % 8 & 1
            yield (data[12 : 12 + payload], lengths, bit and not (block == n == 0 and shard.get("continues_document")))
            data = data[payload + 16 :]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_documented_index_agrees_with_tensorflow_and_with_our_reader(tmp_path, monkeypatch, compression):
    monkeypatch.setattr("shardwright.schemas.format.index.BLOCK_BYTES", 100_000)
    lines = [f"{'word ' * (n % 300)}end\n" + "\n" * (n % 50 == 49) for n in range(3000)]
    (tmp_path / "a.txt").write_text("".join(lines))
    options = f"--vocab auto --documents blank-line --shard-size 2MB --compression {compression}"
    written = Prep().convert(f"{tmp_path}/a.txt {options}", tmp_path / "out")
    found = [record for shard in written.shards() for record in read_as_documented(written.folder, shard, 1)]
    assert [record for record, _, _ in found] == written.serialized()
    assert [(lengths, bool(bit)) for _, lengths, bit in found] == [([n % 300 + 1], n % 50 == 0) for n in range(3000)]
    dataset = Dataset.open(written.folder)
    shard = dataset.split("train").shards[0]
    reader, last = ShardReader(dataset, shard), shard.num_blocks - 1
    assert (
        last > 0
        and reader.entry(last).examples(reader.data(reader.entry(last)))[-1] == found[shard.num_examples - 1][0]
    )


def test_version_1_datasets_can_still_be_read():
    text, table = Written(FIXTURES / "text"), Written(FIXTURES / "table")
    assert [" ".join(tokens) for tokens in text.tokens()][:3] == ["the cat sat .", "the café shut !", "dr . who left ."]
    assert load_vocabulary(Dataset.open(text.folder)).encode("The CAFÉ") == text.column("ids")[1][:2]
    assert {
        "frames": [[0.5, 1.5]], "pixels": [[0, 255], [7, 8]], "exact": 0.1, "note": "", "note_present": 0, "kind": 1
    } in table.records() + table.records("dev")  # fmt: skip
    for written in (text, table):
        dataset = Dataset.open(written.folder)
        assert dataset.manifest.to_json() == (written.folder / "manifest.json").read_bytes()
        readers = [ShardReader(dataset, shard) for shard in dataset.split("train").shards]
        records = [record for r in readers for record in r.entry(0).examples(r.data(r.entry(0)))]
        assert records == written.serialized()


def test_a_version_2_dataset_can_still_be_read_and_appended_to(tmp_path):
    written = Written(shutil.copytree(FIXTURES.with_name("dataset-v2") / "transformed", tmp_path / "copy"))
    stored = Dataset.open(written.folder).manifest
    assert stored.to_json() == (written.folder / "manifest.json").read_bytes()
    assert (stored.format_version, stored.rows.added, stored.rows.skipped) == (2, 1, 1)
    inputs = FIXTURES.with_name("dataset-v2") / "inputs"
    appended = Prep().convert(f"{inputs}/more.csv --append --transform {inputs}/repeat.py:repeat", written.folder)
    assert appended.column("word") == ["a", "a", "c", "d"]


def test_stored_categories_keep_their_ids_and_their_cuts_in_time(tmp_path):
    written = Written(shutil.copytree(FIXTURES.with_name("dataset-v2") / "categories", tmp_path / "copy"))
    assert written.column("user") == [2, 1, 1] and written.column("tags") == [[2, 1], [1], []]
    write(tmp_path / "more.csv", "user,tags,day,y\nann,a,2019-01-01,0\nzed,z,2021-01-01,1\n")
    appended = Prep().convert(f"{tmp_path}/more.csv --append", written.folder)
    assert appended.column("user") == [2, 1, 1, 2]
    assert appended.column("user", "test") == [3 + google_crc32c.value(name) % 5 for name in (b"eve", b"zed")]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_still_gives_the_stored_records(name, tmp_path, monkeypatch):
    """A repeated command knows its dataset by the generation, and a stored run knows it by its shards."""
    monkeypatch.chdir(FIXTURES / "inputs")
    made, stored = Prep().convert(COMMANDS[name], tmp_path / "out"), Written(FIXTURES / name)
    assert (made.serialized(), made.manifest["generation"]) == (stored.serialized(), stored.manifest["generation"])
    files = [contents(written.folder) | {"manifest.json": None} for written in (made, stored)]
    assert name == "table" or files[0] == files[1]  # gzip's bytes depend on zlib.
    assert made.features == stored.features


@pytest.mark.parametrize("name", COMMANDS)
def test_a_version_1_dataset_verifies_knows_its_own_command_and_takes_an_append(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "inputs", tmp_path / "inputs"))
    prep, folder = Prep(), shutil.copytree(FIXTURES / name, tmp_path / "out")
    before, first = contents(folder), Path(COMMANDS[name].split()[0])
    assert "has no checksum of its own" in prep.run(f"verify {folder} --workers 1").stdout
    assert "already holds this data" in prep.notes(COMMANDS[name], folder)
    assert contents(folder) == before
    count = Written(folder).manifest["rows"]["written"]
    first.with_stem("more").write_bytes(first.read_bytes() + b"\n")
    appended = prep.convert(f"{first} {first.with_stem('more')} --append", folder)
    assert (appended.manifest["rows"]["written"], appended.manifest["format_version"]) == (2 * count, 2)
    assert "quotes" not in appended.manifest["options"]
    assert prep.run(f"verify {folder} --workers 1").stdout.endswith("match the manifest.\n")


def test_a_version_1_dataset_of_a_file_that_is_now_left_out_is_not_taken_for_current(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prep = Prep()
    prep.convert(f"{write('in/README.md', 'About')} {write('in/a.txt', 'one')}")
    edit_manifest("out", lambda fields: fields.update(format_version=1))
    before = contents("out")
    assert "another dataset is there" in prep.run("to-tfrecord in --output out", 1).stderr
    assert contents("out") == before
    assert prep.convert("in --overwrite").column("text") == ["one"]


@pytest.mark.slow
def test_no_flipped_bit_of_a_manifest_changes_what_is_read(tmp_path):
    write(tmp_path / "a.csv", "x,y\n0.1,café\n0.00003,b\n")
    written = Prep().convert(f"{tmp_path}/a.csv --label y", tmp_path / "out")
    path, right = written.folder / "manifest.json", Dataset.open(written.folder).manifest
    data, unnoticed = path.read_bytes(), 0
    with path.open("r+b", buffering=0) as file:
        for at, bit in itertools.product(range(len(data)), range(8)):
            os.pwrite(file.fileno(), bytes([data[at] ^ 1 << bit]), at)
            with contextlib.suppress(ShardwrightError):
                assert manifest.read_manifest(str(path)) == right, (at, bit)
                unnoticed += 1
            os.pwrite(file.fileno(), data[at : at + 1], at)
    assert 0 < unnoticed < 200  # These are in the last digit of a float, or turn its `e` into `E`.


def test_a_manifest_may_be_reformatted_and_may_be_edited_as_its_error_says(tmp_path):
    written = Prep().convert(f"{write(tmp_path / 'a.csv', 'x,y' + chr(10) + '1,cat')} --label y", tmp_path / "out")
    path = written.folder / "manifest.json"
    lines = path.read_text().replace('"cat"', '"kitten"').splitlines()
    path.write_text(json.dumps(written.manifest, indent=7).replace("\n", "\r\n"))
    assert Dataset.open(path).manifest.features["y"].classes == ("cat",)
    path.write_text("\n".join(lines))
    with pytest.raises(ShardwrightError, match='delete its first "checksum" line'):
        Dataset.open(path)
    lines.remove(next(line for line in lines if '"checksum"' in line))
    path.write_text("\n".join(lines))
    assert Dataset.open(path).manifest.features["y"].classes == ("kitten",)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version": 1', '"format_version": 4', "format version 4, and this Shardwright knows up to 3"),
        ('"splits": {', '"splits": {,', r"manifest.json:\d+:\d+: the manifest is not valid JSON"),
        ('"num_examples": ', '"num_examples": 1', "splits.train: num_examples is"),
        ('"dtype": "int64"', '"dtype": "int65"', "features.ids.dtype"),
        ('"tokens": true', '"sparse": true', "features.ids.sparse"),
        ('"format_version": 1', '"name": "web app"', "this is not a manifest"),
    ],
)
def test_a_manifest_that_is_damaged_or_too_new_is_refused(tmp_path, old, new, words):
    (tmp_path / "manifest.json").write_text((FIXTURES / "text/manifest.json").read_text().replace(old, new, 1))
    with pytest.raises(ShardwrightError, match=words):
        Dataset.open(tmp_path)


def test_the_error_for_a_truncated_shard_gives_its_path_and_the_cause(tmp_path):
    dataset = Dataset.open(shutil.copytree(FIXTURES / "text", tmp_path / "copy"))
    shard = dataset.split("train").shards[0]
    Path(dataset.path(shard)).write_bytes(Path(dataset.path(shard)).read_bytes()[:-5])
    reader = ShardReader(dataset, shard)
    with pytest.raises(ShardwrightError, match=f"{shard.path}: .* it was cut short"):
        reader.data(reader.entry(0))
