"""Opening Shardwright's datasets with the real TensorFlow Datasets library."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from shardwright.schemas.io import storage
from tests.foreign import adopt, example, write_records
from tests.pipelines.running import contents, write, write_jsonl

pytestmark = pytest.mark.usefixtures("no_bucket")
FILES = ("dataset_info.json", "features.json")


def read(split="train", **options):
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return list(tfds.as_numpy(tfds.builder_from_directory("out").as_dataset(split, read_config=in_order, **options)))


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list) or np.ndim(value):
        return [plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value.item()


def rows(start, stop):
    return [
        {
            "n": n,
            "a/b c": [n / 2, -1.5],
            "frames": [[n, 0.25]] * (n % 3),
            "words": ["é", "b"][: n % 3],
            "maybe": None if n % 4 == 0 else n,
            "flag": n % 2 == 0,
            "kind": "ab"[n % 2],
        }
        for n in range(start, stop)
    ]


def test_tfds_reads_the_stored_values_with_missing_values_slices_and_appends(prep):
    write_jsonl("a.jsonl", rows(0, 40))
    write_jsonl("b.jsonl", rows(40, 60))
    write_jsonl("c.jsonl", rows(60, 65))
    written = prep.convert("a.jsonl --label kind --shard-size 2KB")
    assert len(written.shards()) > 1
    assert written.features["frames"]["shape"] == [None, 2]
    assert plain(read()) == written.records()
    written = prep.convert("b.jsonl --input test=c.jsonl --append")
    found = plain(read())
    assert found == written.records()
    assert [row["maybe"] if row["maybe_present"] else None for row in found] == [r["maybe"] for r in rows(0, 60)]
    assert plain(read("train[:50%]")) == found[:30]
    assert plain(read("test")) == written.records("test")
    inputs, label = read(as_supervised=True)[1]
    assert plain(inputs) | {"kind": label} == found[1]


def test_every_type_is_read_in_fixed_and_variable_shapes(prep):
    dtypes = ["int8", "int16", "int32", "uint8", "uint16", "uint64", "float16", "float64"]
    row = {name + end: [[1, 2], [3, 100]] for name in [*dtypes, "uint32"] for end in ("", "_steps")}
    write_jsonl("a.jsonl", [row, row | {f"{name}_steps": [] for name in dtypes} | {"uint64": [[2**62, 0]] * 2}])
    types = " ".join(f"--type {t}={t}[2,2] --type {t}_steps={t}[null,2]" for t in [*dtypes, "uint32"])
    written = prep.convert(f"a.jsonl {types}")
    for found, expected in zip(read(), written.records(), strict=True):
        for name in ("uint32", "uint32_steps"):
            found[name] = np.frombuffer(found[name], "<u4").reshape(-1, 2)
        assert plain(found) == expected
        assert all(value.dtype == name.removesuffix("_steps") for name, value in found.items())


def test_token_ids_and_their_label_are_a_supervised_pair(prep):
    write_jsonl("a.jsonl", [{"text": "b a b", "y": 1}, {"text": "a", "y": 0}])
    prep.convert("a.jsonl --vocab auto --label y")
    assert [(ids.tolist(), y) for ids, y in read(as_supervised=True)] == [([3, 2, 3], 1), ([2], 0)]


def test_an_overwrite_updates_the_files_or_deletes_them_if_tfds_cannot_read_it(prep):
    prep.convert(write("a.txt", "one\n"))
    prep.convert(f"{write_jsonl('b.jsonl', [{'x': 1}, {'x': 2}])} --overwrite")
    assert plain(read()) == [{"x": 1}, {"x": 2}]
    prep.convert("b.jsonl", "another-name")
    assert contents("another-name") == contents("out")
    prep.convert("b.jsonl --compression gzip --overwrite")
    adopt(prep, f"{write_records('c', [example(x=1)])} --overwrite", "another-name")
    assert not set(FILES) & {*contents("out"), *contents("another-name")}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("option", ["--append", "--overwrite", "--overwrite --compression gzip"])
def test_a_rerun_writes_the_files_after_a_kill_that_followed_the_commit(prep, monkeypatch, option, name):
    write("a.txt", "one\n")
    write("b.txt", "two\n")
    for folder in ("out", "whole"):
        prep.convert("a.txt", folder)
    prep.convert(f"b.txt {option}", "whole")
    action = "delete" if "gzip" in option else "write"
    act = getattr(storage, action)

    def dying(path, *arguments, **keywords):
        if path.endswith(name):
            raise SystemError
        act(path, *arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(storage, action, dying)
        prep.convert(f"b.txt {option}")
    assert contents("out")["manifest.json"] == contents("whole")["manifest.json"]
    prep.convert(f"b.txt {option}")
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("name", FILES)
def test_another_programs_file_is_never_replaced_or_deleted(prep, name):
    write("a.txt", "one\n")
    write(f"out/{name}", '{"description": "mine"}')
    assert f"Another program's {name}" in prep.run("to-tfrecord a.txt --output out").stderr
    assert set(FILES) & set(contents("out")) == {name}
    prep.convert("a.txt --overwrite --compression gzip")
    assert Path("out", name).read_text() == '{"description": "mine"}'


def test_a_missing_label_has_no_weight_and_is_no_input(prep):
    write_jsonl("a.jsonl", [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}])
    prep.convert(f"a.jsonl --input test={write_jsonl('b.jsonl', [{'x': 3}])} --label y")
    assert read(as_supervised=True) == [(1, 0, True), (2, 1, True)]
    assert read("test", as_supervised=True) == [(3, 0, False)]
