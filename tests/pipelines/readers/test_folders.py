"""Folders as Spark, Dask, Databricks and Hugging Face leave them."""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from shardwright.schemas.io import storage
from tests.media import encoded, pixels
from tests.pipelines.running import write, write_jsonl
from tests.pipelines.samples import parquet, saved

NOT_DATA = [
    "_temporary/0/part-0.txt", "_SUCCESS", "_metadata", ".part-0.txt.crc", "part-1.txt._COPYING_", "sub_$folder$",
    "__MACOSX/a.txt", "sub/Thumbs.db", "README.md", "readme.txt", "LICENSE", "LICENSE-APACHE", "licence.txt",
    "CITATION.cff", "SHA256SUMS", "corpus.README.1.0.txt", "dataset_infos.json", "dataset-metadata.json",
]  # fmt: skip


@pytest.mark.parametrize("name", NOT_DATA)
def test_a_file_that_is_not_data_is_left_out_and_named_unless_it_is_named_outright(prep, name):
    write("in/part-0.txt", "data\n")
    path = write(f"in/{name}", "other\n")
    assert f"in/{name.partition('/')[0]}" in prep.notes("in")
    assert prep.convert("in").column("text") == prep.convert("'in/**'", "glob").column("text") == ["data"]
    assert prep.convert(f"'{path}' --format text", "named").column("text") == ["other"]


@pytest.mark.parametrize("name", ["license_plates.txt", "notice.txt", "authors.txt", "_day=1/a.txt", "state.json"])
def test_data_with_a_similar_name_is_read(prep, name):
    write(f"in/{name}", "data\n")
    assert prep.convert("in --format text").column("text") == ["data"]


@pytest.mark.parametrize("inputs", ["code", "'code/**/*.py'"])
def test_a_name_that_starts_with_an_underscore_is_not_taken_for_a_working_file(prep, inputs):
    names = ["pkg/__init__.py", "pkg/_base.py", "pkg/_vendor/six.py", "pkg/core.py"]
    for name in names:
        write(f"code/{name}", name)
    write("code/pkg/__pycache__/core.pyc", b"\0")
    assert prep.convert(f"{inputs} --whole-documents").column("text") == names


@pytest.mark.parametrize("extension", ["csv", "png"])
def test_a_glob_in_a_bucket_lists_only_its_fixed_prefix(prep, store, extension):
    for name in ("2023-01", "2024-01", "2024-02"):
        storage.write(f"{store.root}/in/{name}.{extension}", b"x\n1\n" if extension == "csv" else encoded(pixels(8, 8)))
    store.log.clear()
    assert len(prep.convert(f"'{store.root}/in/2024-*.{extension}'").records()) == 2
    prefixes = [parse_qs(urlsplit(line.split()[1]).query).get("prefix") for _, line in store.log]
    assert any(prefixes) and all("/in/2024-" in prefix[0] for prefix in prefixes if prefix)


def test_a_glob_that_spells_a_name_gets_it(prep):
    write("in/_temporary/README.md", "about\n")
    assert "no file in it looks like data. Left out hidden or working files: in/_temporary/" in prep.refuse("in")
    assert prep.convert("'in/_t*/README*'").column("text") == ["about"]


def test_every_command_that_takes_a_folder_leaves_out_the_same_files(prep):
    write_jsonl("in/part-0.json", [{"text": "one"}, {"text": "two"}])
    write_jsonl("in/_temporary/part-0.json", [{"text": "stale", "other": 1}])
    assert "in/_temporary/" in prep.run("build-vocab in --text text --output vocab.txt").stderr
    assert "stale" not in Path("vocab.txt").read_text()
    assert "other" not in prep.run("infer-schema in --output schema.json").stdout
    shard = prep.convert("in").shards()[0]["path"]
    for name in ("theirs/part-0", "theirs/_temporary/part-0"):
        write(name, Path("out", shard).read_bytes())
    adopted = prep.run("adopt theirs --output adopted --workers 1")
    assert "2 examples" in adopted.stdout and "theirs/_temporary/" in adopted.stderr


def test_a_link_to_nothing_and_a_pointer_to_git_lfs_are_not_taken_for_data(prep):
    write("in/a.txt", "one\n")
    os.symlink("gone", "in/b.txt")
    assert "in/b.txt: this is a link to a file that is not there" in prep.refuse("in")
    os.remove("in/b.txt")
    for name in ("in/b.txt", "b.parquet"):
        write(name, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
        assert f"{name}: this is a Git LFS pointer" in prep.refuse(name.removesuffix("/b.txt"))


def test_only_the_files_that_databricks_committed_are_read(prep):
    for tid in (1, 2, 3):
        write(f"in/part-00000-tid-{tid}-abc-c000.parquet", parquet({"x": [tid]}))
        write(f"in/_started_{tid}", "")
    write("in/_committed_1", '{"added":["part-00000-tid-1-abc-c000.parquet"],"removed":[]}')
    write(
        "in/_committed_2",
        '{"added":["part-00000-tid-2-abc-c000.parquet"],"removed":["part-00000-tid-1-abc-c000.parquet"]}',
    )
    assert "log does not commit: in/part-00000-tid-1-" in prep.notes("in")
    assert prep.convert("in").column("x") == prep.convert("'in/*.parquet'", "glob").column("x") == [2]
    prep.convert("in/part-00000-tid-1-abc-c000.parquet", "earlier")
    assert "has since replaced the file" in prep.run("to-tfrecord in --append --output earlier", 1).stderr
    write("in/_committed_2", "{")
    assert "in/_committed_2: this log" in prep.refuse("in")


def test_only_the_files_that_a_spark_stream_finished_are_read(prep):
    for number in range(3):
        write(f"in/part-{number}.parquet", parquet({"x": [number]}))
    for name, number in ("0", 0), ("9.compact", 2):
        write(f"in/_spark_metadata/{name}", "v1\n" + json.dumps({"path": f"s3a://moved/part-{number}.parquet"}))
    assert prep.convert("in").column("x") == prep.convert("'in/part-*'", "glob").column("x") == [0, 2]


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta Lake"), (".hoodie/1.commit", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_whose_log_may_have_replaced_its_files_is_refused(prep, log, kind):
    partition = "in/t/data/day=1" if kind == "Iceberg" else "in/t/day=1"
    write(f"{partition}/part-0.parquet", parquet({"x": [1]}))
    write(f"in/t/{log}", "{}")
    for inputs in ("in", "'in/**/*.parquet'", partition):
        assert f"in/t: this is a {kind} table" in prep.refuse(inputs)


PARTITIONED = {"x": [1, 2, 3, 4], "kind": ["a/b c", "café", "café", None], "month": [1, 1, 12, 2]}


@pytest.mark.parametrize("inputs", ["in", "'in/*/*/*.parquet'", "each file"])
def test_partitions_become_columns_as_pyarrow_gives_them(prep, inputs):
    pq.write_to_dataset(pa.table(PARTITIONED), "in", ["kind", "month"])
    files = " ".join(map(str, sorted(Path("in").rglob("*.parquet"))))
    records = prep.convert(files if inputs == "each file" else inputs).records()
    rows = [record if record["kind_present"] else record | {"kind": None} for record in records]
    theirs = pa.dataset.dataset("in", partitioning="hive").to_table().to_pylist()
    assert {row["x"]: (row["kind"], row["month"]) for row in rows} == {r["x"]: (r["kind"], r["month"]) for r in theirs}


def test_a_partition_can_be_the_label_and_never_gives_a_label_away(prep):
    for kind, row in ("cat", "1,2,0\n"), ("dog", "3,4,1\n"):
        write(f"run=7/kind={kind}/part-0.csv", row)
    assert prep.convert("run=7 --label kind").records()[1] == {"features": [3, 4, 1], "kind": 1}
    assert prep.convert("run=7 --label last", "last").records()[1] == {"kind": "dog", "features": [3, 4], "label": 1}
    assert list(prep.convert("run=7 --label-from-name folder", "named").features) == ["features", "label"]


def test_a_new_partition_is_appended_with_its_column_even_if_its_bytes_are_known(prep):
    for day in ("01", "x"):
        write(f"in/day={day}/part-0.csv", "n\n5\n")
    prep.convert("in")
    write("in/day=02/part-0.csv", "n\n5\n")
    assert prep.convert("in/day=02 --append").column("day") == ["01", "x", "02"]


def test_partitions_that_differ_only_in_leading_zeros_stay_apart(prep):
    for code in ("02134", "2134"):
        write(f"in/zip={code}/a.csv", "x\n1\n")
    assert prep.convert("in").column("zip") == ["02134", "2134"]


def test_a_file_that_holds_its_partition_column_keeps_its_own_and_plain_text_says_that_it_has_none(prep):
    write("in/n=1/a.csv", "n,x\n1.0,2\n")
    assert prep.convert("in").types()["n"] == ("float32", [])
    write("text/lang=en/a.txt", "one\n")
    assert 'Left out the partitions "lang"' in prep.notes("text", "other")


def hub_table(labels, names=("pos", "neg")):
    features = {"x": {"_type": "Value"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"x": range(len(labels)), "label": labels}, metadata=metadata)


def stream(file, table):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("layout", ["the hub", "save_to_disk"])
def test_a_hugging_face_dataset_keeps_its_splits_and_class_names_and_its_test_rows_have_no_label(prep, layout):
    for split, labels in ("train", [1, 0]), ("test", [-1, -1]):
        if layout == "the hub":
            write(
                f"in/data/{split}-00000-of-00001.parquet", saved(lambda f, t: pq.write_table(t, f), hub_table(labels))
            )
        else:
            write(f"in/{split}/data-00000-of-00001.arrow", saved(stream, hub_table(labels)))
            for name in ("dataset_info.json", "state.json", "cache-0f.arrow", "../dataset_dict.json"):
                write(f"in/{split}/{name}", "{}")
    written = prep.convert("in --label label")
    assert (written.features["label"]["classes"], written.column("label")) == (["pos", "neg"], [1, 0])
    assert written.column("label_present", "test") == [0, 0]
    assert written.statistics("label", "test")["class_counts"] == {}
    assert "Give this file to another split" in prep.refuse("--input train=in --label label")


def test_class_ids_are_matched_by_name_across_files_and_an_id_without_a_name_is_a_bad_row(prep):
    pq.write_table(hub_table([0, 1]), "a.parquet")
    pq.write_table(hub_table([0, 1], ["neg", "pos"]), "b.parquet")
    assert prep.convert("a.parquet b.parquet --label label").column("label") == [0, 1, 1, 0]
    write("code.py", "def same(batch): return batch\ndef zero(batch): return batch.set_column(1, 'label', [0, 0])")
    arguments = "a.parquet b.parquet --label label --transform code.py"
    assert prep.convert(f"{arguments}:same", "same").column("label") == [0, 1, 1, 0]
    assert "classes" not in prep.convert(f"{arguments}:zero", "zero").features["label"]
    pq.write_table(hub_table([1]), "test-00001-of-00002.parquet")
    assert prep.convert("test-00001-of-00002.parquet --append").column("label", "test") == [1]
    assert "classes" not in prep.convert("a.parquet --label label --type label=int64", "ids").features["label"]
    pq.write_table(hub_table([0, 2]), "c.parquet")
    assert 'c.parquet: row 2: column "label": "2" is not among' in prep.refuse("c.parquet --label label")


def test_an_arrow_stream_that_was_cut_between_batches_is_refused(prep):
    assert "does not end as a stream must" in prep.refuse(write("a.arrow", saved(stream, hub_table([0]))[:-8]))


def test_files_that_differ_only_in_their_extensions_are_labelled_by_those(prep):
    for name in ("reviews.pos", "reviews.neg", "held.pos", "held.neg"):
        write(f"in/{name}", f"{name}\n")
    written = prep.convert("'in/reviews.*' --input 'test=in/held.*' --label-from-name file")
    assert (written.features["label"]["classes"], written.column("label", "test")) == (["neg", "pos"], [0, 1])
    assert prep.convert(f"{write('more.pos', 'fine')} --append").column("label") == [0, 1, 1]
    assert "either could be the label" in prep.refuse("in --label-from-name file")
    shutil.rmtree("in")
    for name in ("cat.001", "cat.002", "dog.txt"):
        write(f"in/{name}", "text\n")
    assert prep.convert("in --label-from-name file", "parts").features["label"]["classes"] == ["cat", "dog"]
