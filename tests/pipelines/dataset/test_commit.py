"""The output folder: what replaces what, appends, and work that is repeated or cut short."""

import errno
import functools
import json
import os
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from shardwright import schemas
from shardwright.pipelines.build.write import Write
from shardwright.reader.blocks import DamagedShardError, ShardReader
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import lease
from tests.pipelines.plain_runner import RUN_STEPS, run_plainly
from tests.pipelines.running import Written, contents, write, write_jsonl

TABLE = "--label y --vocab auto --split train=0.7,dev=0.3 --shard-size 4KB --on-bad-row skip"


class Killed(BaseException):
    """Ends a command where it stands, as no handler of ours catches it."""


def rows(start, stop):
    return [{"n": n, "text": f"w{n % 9} w{n % 4}", "y": "ab"[n % 2] if n % 40 else None} for n in range(start, stop)]


def assert_whole(folder):
    dataset = Dataset.open(folder)
    for shard in (shard for split in dataset.manifest.splits.values() for shard in split.shards):
        reader = ShardReader(dataset, shard)
        assert all(reader.data(reader.entry(block)) for block in range(shard.num_blocks))
    assert all(os.path.getsize(dataset.path(file)) == file.num_bytes for file in dataset.manifest.own_files())


def test_the_manifest_fits_its_published_schema_and_says_nothing_of_the_machine(prep, tmp_path):
    written = prep.convert(f"{write_jsonl(tmp_path / 'in/a.jsonl', rows(1, 100))} {TABLE}")
    jsonschema.validate(written.manifest, json.loads((Path(schemas.__path__[0]) / "manifest.schema.json").read_text()))
    assert [entry["name"] for entry in written.manifest["inputs"]] == ["a.jsonl"]
    assert not any(tmp_path.name.encode() in data for data in contents("out").values())
    generation = written.manifest["generation"]
    names = [f"dev-{generation}-{number:05d}.tfrecord" for number in range(len(written.shards("dev")))]
    assert [shard["path"] for shard in written.shards("dev")] == names and len(names) > 1
    assert all(shard["num_bytes"] <= 4096 for shard in written.shards())
    shutil.move("in", "elsewhere")
    prep.convert(f"elsewhere/a.jsonl {TABLE}", "again")
    assert contents("again") == contents("out")


def test_a_dataset_is_replaced_only_on_request_and_only_our_files_are_deleted(prep):
    first = prep.convert(write("a.txt", "one\n") + " --vocab auto")
    theirs = {write("out/notes.txt", "mine"), write("out/train-0123456789ab-00000.tfrecord", "mine")}
    before, old = contents("out"), Dataset.open("out")
    assert "already holds this data" in prep.run("to-tfrecord a.txt --vocab auto --output out").stderr
    write("a.txt", "two\n")
    for arguments in ("a.txt --vocab auto", write("b.txt", "three\n")):
        assert "Pass --overwrite" in prep.run(f"to-tfrecord {arguments} --output out", 1).stderr
    for failing in ("none*.txt", write("blank.txt", "\n\n"), write("bad.txt", b"\xff")):
        prep.run(f"to-tfrecord {failing} --output out --overwrite", 1)
    assert contents("out") == before
    assert prep.convert("a.txt --overwrite").column("text") == ["two"]
    assert not any(first.manifest["generation"] in name for name in contents("out"))
    assert all(Path(name).read_text() == "mine" for name in theirs)
    with pytest.raises(DamagedShardError, match="If the dataset has been overwritten"):
        ShardReader(old, old.split("train").shards[0]).entry(0)


def test_the_same_command_mends_a_damaged_dataset_with_overwrite(prep):
    written = prep.convert(write("a.txt", "one\n"))
    before = contents("out")
    (written.folder / written.shards()[0]["path"]).unlink()
    assert "files missing or cut" in prep.run("to-tfrecord a.txt --output out", 1).stderr
    prep.convert("a.txt --overwrite")
    assert contents("out") == before


def test_an_output_inside_the_input_folder_is_not_read_back(prep):
    write("in/a.txt", "one\n")
    for _ in range(2):
        prep.run("build-vocab in --output in/vocab.txt")
        assert prep.convert("in --vocab in/vocab.txt --overwrite", "in/out").tokens() == [["one"]]
        shutil.rmtree("in/out")
    prep.convert("in/a.txt", "in/out")
    assert prep.convert("in --vocab in/vocab.txt --overwrite", "in/out").tokens() == [["one"]]


def test_a_second_writer_is_refused(prep):
    write("a.txt", "one\n")
    with lease.sole_writer("out", print):
        assert "another process is writing here" in prep.run("to-tfrecord a.txt --output out", 1).stderr
    assert prep.convert("a.txt").column("text") == ["one"]


def test_an_append_keeps_what_is_there_and_adds_each_input_once(prep):
    write_jsonl("in/a.jsonl", rows(0, 100))
    first = prep.convert(f"in {TABLE} --append")
    before, splits = contents("out"), {split: first.column("n", split) for split in ("train", "dev")}
    write_jsonl("in/b.jsonl", [row | {"text": "w1 new"} for row in rows(100, 200)])
    shutil.move("in/a.jsonl", "in/renamed.jsonl")
    second = prep.convert(f"in {TABLE} --append")
    after = contents("out")
    assert all(after[name] == data for name, data in before.items() if first.manifest["generation"] in name)
    assert (second.features, second.vocabulary()) == (first.features, first.vocabulary())
    found = {split: second.column("n", split) for split in splits}
    assert all(found[split][: len(old)] == old and len(found[split]) > len(old) for split, old in splits.items())
    assert sorted(found["train"] + found["dev"]) == [n for n in range(200) if n % 40]
    moments = second.statistics("n")["moments"]
    np.testing.assert_allclose(moments["mean"] + moments["std"], [np.mean(found["train"]), np.std(found["train"])])
    assert second.statistics("text")["unknown_tokens"] == len(found["train"]) - len(splits["train"])
    assert [reject["line"] for reject in second.rejects()] == [1, 41, 81, 21, 61]
    assert "Nothing was written" in prep.run("to-tfrecord in --append --output out").stderr
    assert contents("out") == after


def test_an_append_finds_each_group_in_its_split(prep):
    users = [{"user": f"u{n % 30}"} for n in range(300)]
    prep.convert(f"{write_jsonl('a.jsonl', users)} --group user --split train=0.5,dev=0.5")
    written = prep.convert(f"{write_jsonl('b.jsonl', users[:7] * 9)} --append")
    assert not set(written.column("user")) & set(written.column("user", "dev"))
    assert written.manifest["rows"]["written"] == 363


@pytest.mark.parametrize(
    ("text", "options", "code", "words"),
    [
        ("x,y\n1,a\n2,b\n3,a\n", "", 1, "its first 12 bytes are in the dataset already"),
        ("x,y\n1.5,a\n", "", 1, '"1.5" is not a whole number'),
        ("x,y\n1,c\n", "", 1, "known classes"),
        ("x,y\n5,a\n", "--shuffle", 2, "Leave out --shuffle"),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(prep, text, options, code, words):
    prep.convert(write("a.csv", "x,y\n1,a\n2,b\n") + " --label y")
    before = contents("out")
    assert words in prep.run(f"to-tfrecord {write('a.csv', text)} {options} --append --output out", code).stderr
    assert contents("out") == before


@pytest.mark.parametrize("spills", [True, False])
@pytest.mark.parametrize("order", ["", "--shuffle"])
def test_tasks_that_fail_after_writing_or_run_twice_at_once_add_nothing(prep, monkeypatch, order, spills):
    from concurrent.futures import ThreadPoolExecutor

    arguments = f"{write_jsonl('a.jsonl', rows(0, 150))} {TABLE} {order}"
    prep.convert(arguments, "calm")

    def call(function, element):
        with monkeypatch.context() as failing, pytest.raises(Killed):
            failing.setattr("shardwright.pipelines.engine.calls.save", kill)  # Shards, and then no result.
            list(function(element))
            kill()
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(lambda _: list(function(element)), range(2))
        return first + second

    monkeypatch.setattr("shardwright.pipelines.runners.in_process.InProcessRunner.spills", spills)
    monkeypatch.setattr(RUN_STEPS, lambda workflow: run_plainly(workflow, arrange=reversed, call=call))
    prep.convert(arguments, "rough")
    assert contents("rough") == contents("calm")


def kill(*_, **__):
    raise Killed


def kill_at(monkeypatch, moment):
    """Die just before the `moment`th change to any file."""
    changes = iter(range(1 << 30))

    def change(real, *arguments):
        return kill() if next(changes) >= moment else real(*arguments)

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, functools.partial(change, getattr(os, name)))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--overwrite", "--append"])
def test_a_kill_at_any_write_leaves_the_old_dataset_or_the_new_and_a_rerun_ends_the_same(prep, monkeypatch, mode):
    options = "--label y --vocab auto --on-bad-row skip --max-bad-share 0.5"
    prep.convert(f"{write_jsonl('a.jsonl', rows(0, 10))} {options}", "old")
    command = f"{write_jsonl('b.jsonl', rows(40, 50))} {options} {mode}"
    shutil.copytree("old", "new")
    manifests = [Written("old").manifest, prep.convert(command, "new").manifest]
    seen = set()
    for moment in range(1000):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        try:
            with monkeypatch.context() as dying:
                kill_at(dying, moment)
                prep.convert(command)
            break
        except Killed:
            seen.add(manifests.index(Written("out").manifest))
        assert_whole("out")
        prep.convert(command)
        assert contents("out") == contents("new"), moment
    assert seen == {0, 1} and moment > 20


def test_files_of_a_killed_commit_are_removed_by_the_next_command(prep, monkeypatch):
    with monkeypatch.context() as dying, pytest.raises(Killed):
        dying.setattr("shardwright.pipelines.dataset.commit.Publish.finalize", kill)
        prep.convert(write("a.txt", "one\n"))
    assert any(name.endswith(".tfrecord") for name in os.listdir("out")) and not os.path.exists("out/manifest.json")
    prep.convert(write("b.txt", "two\n"))
    prep.convert("b.txt", "clean")
    assert contents("out") == contents("clean")


@pytest.mark.parametrize("is_changed", [False, True])
def test_after_a_full_disk_a_rerun_redoes_only_unfinished_partitions_unless_an_input_changed(
    prep, monkeypatch, is_changed
):
    arguments = write("a.txt", "".join(f"line {n}\n" for n in range(100, 200))) + " --shard-size 300"
    done, scatter = [], Write.scatter

    def full(descriptor):
        if len(done) == 4:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Write, "scatter", lambda step, task: done.append(task) or scatter(step, task))
    with monkeypatch.context() as filling:
        filling.setattr(os, "fsync", full)
        assert "No space left on device" in prep.run(f"to-tfrecord {arguments} --output out", 1).stderr
    assert not os.path.exists("out/manifest.json")
    if is_changed:
        write("a.txt", Path("a.txt").read_text().replace("line 100", "line 999"))
    done.clear()
    assert prep.convert(arguments).column("text")[0] == ("line 999" if is_changed else "line 100")
    assert done == list(range(0 if is_changed else 3, 6))
    assert not [name for name in contents("out") if name.startswith(".")]


@pytest.mark.parametrize("changed", ["a.txt", "in/2.txt", "labels.txt"])
@pytest.mark.parametrize("text", [b"two\n", b"one\ntwo\n"], ids=["the same size", "longer"])
def test_an_input_that_changes_during_the_job_is_refused_even_if_its_time_is_put_back(prep, monkeypatch, changed, text):
    for name in ("a.txt", "in/1.txt", "in/2.txt", "labels.txt"):
        write(name, "one\n")
    count, status = Write.num_tasks, os.stat(changed)

    def change_then_count(step):
        Path(changed).write_bytes(text)
        os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
        return count(step)

    monkeypatch.setattr(Write, "num_tasks", change_then_count)
    arguments = "a.txt --labels labels.txt" if changed == "labels.txt" else "a.txt in"
    assert f"{changed}: the file changed while it was read" in prep.refuse(arguments)


def test_a_job_that_now_gives_other_bytes_never_changes_a_file_of_the_live_dataset(prep, monkeypatch):
    first = prep.convert(write("a.txt", "one\n") + " --vocab auto")
    before = contents("out")
    monkeypatch.setattr("shardwright.schemas.text.tokenizer.Tokenizer._normalize", lambda _, piece: piece.upper())
    with monkeypatch.context() as dying, pytest.raises(Killed):
        dying.setattr("shardwright.pipelines.dataset.commit.Publish.finalize", kill)
        prep.convert("a.txt --vocab auto --overwrite")
    assert before.items() <= contents("out").items()
    second = prep.convert("a.txt --vocab auto --overwrite")
    assert second.tokens() == [["ONE"]] and second.manifest["generation"] != first.manifest["generation"]
    assert not any(first.manifest["generation"] in name for name in contents("out"))
    assert "already holds this data" in prep.notes("a.txt --vocab auto")
    assert prep.convert("a.txt --vocab auto --overwrite").manifest == second.manifest


@pytest.mark.slow
def test_a_plan_for_many_files_keeps_the_graph_and_the_tasks_small(tmp_path):
    import apache_beam as beam

    from shardwright.pipelines.build.dataset_job import steps_for
    from shardwright.pipelines.build.row_plans import DatasetPlan
    from shardwright.pipelines.core.options import Options
    from shardwright.pipelines.core.request import Request
    from shardwright.pipelines.core.sources import Source, SourceList
    from shardwright.pipelines.engine import graph
    from shardwright.pipelines.engine.job import Job
    from shardwright.pipelines.engine.step import Workflow
    from shardwright.pipelines.readers import partitioning
    from shardwright.pipelines.readers.base import ReadContext

    sizes = []
    for count in (1, 100_000):
        sources = [
            Source(path=f"gs://b/{n}", display_path="", name=str(n), num_bytes=10_000, format="text")
            for n in range(count)
        ]
        sources = SourceList.of(sources)
        partitions = partitioning.plan_partitions(sources, ReadContext(), Options.shard_size)
        plan = DatasetPlan(
            output="gs://b/out", display_output="", options=Options(), sources=sources, partitions=partitions
        )
        job, pipeline = Job(DatasetPlan, str(tmp_path), f"{count:06d}"), beam.Pipeline("FnApiRunner")
        job.begin(plan)
        graph.build(pipeline, Workflow(job, steps_for(Request(plan.output))))
        sizes.append(pipeline.to_runner_api().ByteSize())
    assert abs(sizes[1] - sizes[0]) < 500 and sizes[1] < 100_000
    assert {(part.num_files,) * len(partition) for partition in plan.partitions for part in partition} == {(6250,)}
    (stored,) = tmp_path.glob("attempt/plan-*.json")
    assert stored.stat().st_size < 150_000 and list(job.plan.sources) == list(sources)


@pytest.mark.parametrize("default", ["--seed 0", "--compression none"])
def test_an_append_refuses_another_option_even_if_it_is_the_default(prep, default):
    prep.convert(write("a.csv", "x\n1\n") + " --seed 5 --compression gzip")
    write("b.csv", "x\n2\n")
    assert f"Leave out {default.split()[0]}" in prep.run(f"to-tfrecord b.csv {default} --append --output out", 2).stderr


def test_an_append_says_that_it_keeps_the_schema(prep):
    prep.run(f"infer-schema {write_jsonl('a.jsonl', [{'x': 1}])} --output schema.json")
    command = "--schema schema.json --append --output out"
    assert "is not used" not in prep.run(f"to-tfrecord a.jsonl {command}").stderr
    assert "--schema is not used" in prep.run(f"to-tfrecord {write_jsonl('b.jsonl', [{'x': 2}])} {command}").stderr
