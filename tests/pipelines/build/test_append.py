"""A build and then an append hold the rows of one build of all the files."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from shardwright.pipelines import ShardwrightError
from shardwright.pipelines.build import inheritance, overlap
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import Request
from shardwright.schemas.format.manifest import Dataset
from tests.pipelines.running import Written, contents, edit_manifest, write
from tests.pipelines.samples import parquet


def as_version_1(fields):
    fields["format_version"] = 1
    fields["inputs"] = [
        {k: v for k, v in entry.items() if k not in ("from_path", "first_rows")} for entry in fields["inputs"]
    ]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("given", ["in", "the new files"])
@pytest.mark.parametrize(
    "new",
    [
        {"in/ham/a.txt": "buy\n"},
        {"in/ham/c.txt": "new\n", "in/ham/d.txt": "new\n"},
        {"in/ham/c.txt": "buy\n", "in/spam/c.txt": "hello\n"},
    ],
    ids=["equal bytes under another label", "two equal new files", "swapped labels"],
)
def test_equal_files_are_all_added_and_only_once(prep, new, given, version):
    write("in/spam/a.txt", "buy\n")
    write("in/ham/b.txt", "hello\n")
    prep.convert("in --label-from-name folder")
    if version == 1:
        edit_manifest("out", as_version_1)
    arguments = " ".join(write(name, text) for name, text in new.items())
    appended = prep.convert(f"{'in' if given == 'in' else arguments} --append")
    fresh = prep.convert("in --label-from-name folder", "fresh")
    assert sorted(appended.serialized()) == sorted(fresh.serialized())
    assert "Nothing was written" in prep.notes("in --append")


def test_a_copy_beside_its_original_is_added_and_a_file_that_moved_is_not(prep):
    prep.convert(write("in/a.txt", "one\n"))
    shutil.copy("in/a.txt", "in/0.txt")
    assert prep.convert("in --append").column("text") == ["one", "one"]
    shutil.move("in/0.txt", "moved.txt")
    assert "moved.txt is in the dataset already" in prep.notes("in moved.txt --append")


def test_the_same_rows_with_other_labels_are_added(prep):
    prep.convert(f"{write('a.txt', 'one')} --labels {write('first.txt', '1')}")
    assert prep.convert(f"a.txt --labels {write('second.txt', '2')} --append").column("label") == [1, 2]
    assert "Nothing was written" in prep.notes("a.txt --labels first.txt --append")


SAVERS = {
    "a.csv.gz": lambda numbers: gzip.compress("".join(f"{n}\n" for n in ["x", *numbers]).encode()),
    "a.parquet": lambda numbers: parquet({"x": numbers}),
    "a.json": lambda numbers: json.dumps([{"x": n} for n in numbers]),
}


@pytest.mark.parametrize("count", [3, 1000])
@pytest.mark.parametrize("name", SAVERS)
def test_a_file_that_grew_is_refused_though_its_bytes_start_differently(prep, name, count):
    prep.convert(write(f"in/{name}", SAVERS[name](range(count))))
    before = contents("out")
    write(f"in/{name}", SAVERS[name](range(count + 200)))
    write(f"other/{name}", SAVERS[name]([-1]))
    assert "its first rows are in the dataset" in prep.run("to-tfrecord in other --append --output out", 1).stderr
    assert contents("out") == before
    write(f"in/{name}", SAVERS[name](range(count, 2 * count + 200)))
    assert prep.convert("in --append").column("x") == list(range(2 * count + 200))


def test_a_log_that_was_compressed_since_is_known(prep):
    prep.convert(write("log.txt", "one\n"))
    assert "in the dataset already, as log.txt" in prep.notes(
        write("log.txt.gz", gzip.compress(b"one\n")) + " --append"
    )
    write("log.txt.gz", gzip.compress(b"one\ntwo\n"))
    assert "its first 4 bytes are in" in prep.run("to-tfrecord log.txt.gz --append --output out", 1).stderr


def test_a_compressed_file_that_grew_is_refused_though_version_1_recorded_no_rows(prep):
    prep.convert(write("a.csv.gz", SAVERS["a.csv.gz"](range(10))))
    edit_manifest("out", as_version_1)
    write("a.csv.gz", SAVERS["a.csv.gz"](range(100)))
    assert (
        "about 10 of its 100 rows are in the dataset"
        in prep.run("to-tfrecord a.csv.gz --append --output out", 1).stderr
    )


def sales(start, stop):
    return pd.DataFrame([{"n": n, "note": f"sale {n} " * 3, "shop": "abc"[n % 3]} for n in range(start, stop)])


def corrected(table):
    return table.assign(note=["mended", *table.note[1:]])


GROWN = {
    "rows at the end": sales(0, 60),
    "rows at the start": sales(0, 60)[::-1],
    "a corrected cell": corrected(sales(0, 60)),
    "ten times the rows": corrected(sales(0, 400)),
}


@pytest.mark.parametrize("options", [{}, {"text": "note", "tokenizer": "byte", "pack": 32}], ids=["rows", "packed"])
@pytest.mark.parametrize("as_file", [False, True], ids=["DataFrame", "file"])
@pytest.mark.parametrize("grown", GROWN.values(), ids=GROWN)
def test_a_table_that_has_grown_is_refused_and_dedupe_adds_only_its_new_rows(to_tfrecord, grown, as_file, options):
    def given(table):
        return write("sales.csv", table.to_csv(index=False)) if as_file else table

    to_tfrecord(given(sales(0, 40)), "out", split={"train": 0.8, "dev": 0.2}, shuffle=True, **options)
    before = contents("out")
    with pytest.raises(ShardwrightError, match="in the dataset already, and would be added twice"):
        to_tfrecord(given(grown), "out", append=True)
    assert contents("out") == before
    to_tfrecord(given(grown), "out", append=True, dedupe=True)
    assert Written("out").manifest["rows"]["written"] == len(grown) + ("mended" in set(grown.note))


@pytest.mark.parametrize("sample_bytes", [overlap.SAMPLE_BYTES, 60_000])
def test_one_corrected_file_among_many_is_refused(prep, monkeypatch, sample_bytes):
    monkeypatch.setattr(overlap, "SAMPLE_BYTES", sample_bytes)
    for month in range(6):
        write(f"in/{month}.csv", sales(200 * month, 200 * month + 200).to_csv(index=False))
    prep.convert("in --shard-size 4KB")
    write("in/5.csv", corrected(sales(1000, 1500)).to_csv(index=False))
    assert "in/5.csv: about " in prep.run("to-tfrecord in --append --output out", 1).stderr
    assert prep.convert("in --append --allow-overlap").manifest["rows"]["written"] == 1700


def test_a_file_that_repeats_rows_is_added_if_the_earlier_file_is_given_too_as_in_one_build(prep):
    prep.convert(write("in/a.csv", sales(0, 30).to_csv(index=False)))
    write("in/b.csv", sales(0, 40).to_csv(index=False))
    assert prep.convert("in --append").serialized() == prep.convert("in", "at-once").serialized()


@pytest.mark.parametrize("values", [2, 10, 100, 1000])
def test_new_rows_that_equal_earlier_ones_by_chance_are_added(to_tfrecord, values):
    rng, sizes = np.random.default_rng(values), [40, 40, 400, 25, 2000]
    for size in sizes:
        to_tfrecord(pd.DataFrame({"x": rng.integers(values, size=size)}), "out", append=True)
    assert Written("out").manifest["rows"]["written"] == sum(sizes)


def test_the_files_of_an_append_are_read_as_the_first_ones_were(prep):
    prep.convert(write("a.csv", "Zoë:x\n".encode("cp1252")) + " --no-header --delimiter : --encoding cp1252")
    assert "--encoding cp1252 --delimiter : --no-header" in prep.notes(
        write("b.csv", "Noël:y\n".encode("cp1252")) + " --append"
    )
    written = prep.convert(write("c.csv", "Chloé,z\n") + " --append --encoding utf-8 --delimiter ,")
    assert written.column("column_1") == ["Zoë", "Noël", "Chloé"]


def test_an_append_inherits_every_option(prep, monkeypatch):
    prep.convert(write("a.txt", "one\n"))
    marked = Options(**{name: f"the dataset's {name}" for name in vars(Options())} | {"window": None})
    monkeypatch.setattr(Options, "recorded_in", lambda manifest: marked)
    options = inheritance.options_of(Dataset.open("out").manifest, Request("out"), appending=True)
    assert {name for name, value in vars(options).items() if value != getattr(marked, name)} == {
        "vocab",
        "max_size",
        "min_count",
    }
