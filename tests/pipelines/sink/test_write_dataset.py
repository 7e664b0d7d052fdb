"""`WriteDataset` at the end of a user's pipeline: in one process, on Dask, and in a replayed Dataflow job."""

import contextlib
import itertools
import json
import os
import random
import re
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.fn_api_runner.fn_runner import BundleManager
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to

from shardwright.pipelines import ShardwrightError, WriteDataset
from shardwright.pipelines.engine.calls import OUTCOME
from shardwright.pipelines.sink import sorting, spooling
from shardwright.pipelines.sink.jobs import SinkJobs
from shardwright.schemas.io import storage
from tests.pipelines.fake_dataflow import retrying
from tests.pipelines.plain_runner import run_step
from tests.pipelines.running import Written, contents, write
from tests.pipelines.samples import table
from tests.reader.process_state import side_effects
from tests.servers import dask_cluster

ROWS = table(600)
OPTIONS = {"label": "label", "text": "note", "vocab": "auto", "split": {"train": 0.8, "dev": 0.2}, "shard_size": "16KB"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_plainly(bundles, output="out", arrange=list, **keywords):
    """The transform's stages in a plain loop. `bundles` is a list of lists of elements, or a dict of those by split."""
    by_split = bundles if isinstance(bundles, dict) else {"train": bundles}
    jobs, task_results = SinkJobs.of(WriteDataset(output, **keywords)._request, list(by_split)), []
    jobs.check()
    for split, of_split in by_split.items():
        for bundle in of_split:
            spooler = jobs.spooler(split)
            task_results += [*itertools.chain.from_iterable(map(spooler.add, bundle)), *spooler.finish()]
    for begin, stages in [(jobs.begin_sort, jobs.sort_steps), (jobs.begin_build, jobs.build_steps)]:
        begin((OUTCOME, task_results))
        for stage in stages:
            run_step(stage, arrange=arrange)
    key, result = jobs.finish(None)
    return jobs.clean_up((key, [result]))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    write_plainly([ROWS], folder, **OPTIONS)
    return contents(folder)


def sorted_by_n(records):
    return sorted(records, key=lambda record: record["n"])


def test_a_pipeline_ends_with_a_whole_dataset(beam_prep, reference, capfd, caplog):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        result = pipeline | beam.Create(ROWS) | WriteDataset("out", **OPTIONS)
        facts = result | beam.Map(lambda dataset: (dataset.manifest_path, dataset.num_examples, dataset.notes))
        path = str(Path("out/manifest.json").absolute())
        assert_that(facts, equal_to([(path, {"train": 480, "dev": 120}, ["Found 15 distinct tokens."])]))
    assert capfd.readouterr() == ("", "") and not caplog.records
    written = Written("out")
    records = sorted_by_n(written.records() + written.records("dev"))
    assert [(record["n"], record["x"], record["label"]) for record in records] == [
        (r["n"], r["x"], r["label"]) for r in ROWS
    ]
    assert [written.vocabulary()[token] for token in records[5]["note"]] == ["naïve", "☃"]
    assert contents("out") == reference and beam_prep.run("verify out").stdout.startswith("OK: 600 records")


def test_splits_may_be_collections_of_their_own_in_any_window():
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create(range(20)) | beam.Map(lambda n: beam.window.TimestampedValue(beam.Row(n=n), n))
        dev, train = (
            rows | beam.WindowInto(beam.window.FixedWindows(3)) | beam.Partition(lambda row, _: int(row.n > 4), 2)
        )
        _ = {"train": train, "dev": dev} | WriteDataset("out", transform=lambda batch: batch.rename_columns(["m"]))
    assert [sorted(Written("out").column("m", split)) for split in ("dev", "train")] == [
        [0, 1, 2, 3, 4],
        [*range(5, 20)],
    ]


def add_failing_steps(pipeline, output, kills_worker=False):
    """Add the rows and `WriteDataset`. The first bundle to finish writes its file, and then fails, once."""
    marker = f"{output}-failed"

    def sabotage(row):
        finish = spooling.Spooler.finish

        def fail_once(spooler):
            task_results = finish(spooler)
            if task_results and not storage.exists(marker):
                if kills_worker:
                    with contextlib.suppress(FileExistsError):  # If both workers died, the job would wait for ever.
                        Path(marker).touch(exist_ok=False)
                        os._exit(1)
                    return task_results
                storage.write(marker, b"")
                raise OSError("This bundle fails once.")
            return task_results

        if finish.__name__ == "finish":
            spooling.Spooler.finish = fail_once
        return row

    _ = pipeline | beam.Create(ROWS) | beam.Map(sabotage) | WriteDataset(output, **OPTIONS)


@pytest.mark.slow
def test_a_bundle_that_fails_once_adds_no_duplicates_in_one_process(reference, monkeypatch):
    monkeypatch.setattr(spooling.Spooler, "finish", spooling.Spooler.finish)  # So that it is restored.
    monkeypatch.setattr(BundleManager, "process_bundle", retrying(BundleManager.process_bundle))
    with beam.Pipeline(FnApiRunner(bundle_repeat=1)) as pipeline:  # Every other bundle also runs twice.
        add_failing_steps(pipeline, "out")
    assert Path("out-failed").exists() and contents("out") == reference


@pytest.mark.slow
def test_a_bundle_that_fails_once_adds_no_duplicates_on_dask(reference, monkeypatch, tmp_path):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION", "inf")  # As the guide advises.
    with dask_cluster() as (client, _):
        options = PipelineOptions(["--dask_client_address", client.scheduler.address, "--dask_npartitions=3"])
        add_failing_steps(pipeline := beam.Pipeline(DaskRunner(), options), str(tmp_path / "out"), kills_worker=True)
        result = pipeline.run()
        with result.client:
            result.wait_until_finish()
        assert len(client.nthreads()) == 1
    assert Path("out-failed").exists() and contents("out") == reference


@pytest.mark.slow
def test_a_bundle_that_fails_once_adds_no_duplicates_on_dataflow_and_the_graph_can_run_again(reference, dataflow):
    pipeline = beam.Pipeline("DataflowRunner", PipelineOptions([*dataflow.beam_options, "--no_save_main_session"]))
    add_failing_steps(pipeline, "gs://bucket/out")
    pipeline.run()
    for _ in range(2):
        storage.delete_folder("gs://bucket/out")
        dataflow.replay()
        assert storage.exists("gs://bucket/out-failed") and contents("gs://bucket/out") == reference


@pytest.mark.slow
@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_pipeline_that_another_writer_replaced_fails(store, monkeypatch):
    write_plainly([ROWS[:5]], store.root)
    begin_build = SinkJobs.begin_build

    def be_replaced(jobs, signal):
        storage.delete(jobs.build.lease.path)
        storage.delete_folder(jobs.build.work)
        return begin_build(jobs, signal)

    monkeypatch.setattr(SinkJobs, "begin_build", be_replaced)
    with pytest.raises(ShardwrightError, match="another writer took over"):
        write_plainly([ROWS[5:9]], store.root, append=True)


def test_workers_are_given_the_whole_path_of_a_chat_template():
    request = WriteDataset("out", chat="messages", vocab="tokenizer.json", chat_template="t.jinja")._request
    assert (os.path.abspath("t.jinja"),) * 2 in SinkJobs.of(request, ["train"]).shared_paths()


@pytest.mark.slow
def test_dataflow_gets_one_wheel_and_no_local_path(dataflow):
    pipeline = beam.Pipeline("DataflowRunner", PipelineOptions(dataflow.beam_options))
    rows = pipeline | beam.Create(ROWS)
    for name in "ab":
        _ = rows | name >> WriteDataset(f"gs://bucket/{name}")
    (wheel,) = pipeline.options.get_all_options()["extra_packages"]
    assert Path(wheel).exists()
    with pytest.raises(ShardwrightError, match=r"vocab\.txt is on this machine"):
        _ = rows | WriteDataset("gs://bucket/c", text="note", vocab=write("vocab.txt", "plain\n"))


@pytest.mark.parametrize("seed", range(4))
def test_the_bytes_depend_on_the_rows_and_not_on_their_order_bundles_or_form(monkeypatch, seed):
    monkeypatch.setattr(sorting, "PILE_BYTES", 1500)
    chance = random.Random(seed)
    # Most bundles will lack the last two columns, and will see only whole numbers in `x`.
    rows = [{"n": n % 150, "x": n % 5, "ids": [n] * (n % 3), "word": "ab"[n % 2] * (n % 9)} for n in range(200)]
    rows += [{"n": 0, "x": 0.5, "at": {"b": 1}}, {"n": 1, "x": None, "at": {"a": "z"}, "rare": True}]
    write_plainly([rows], "whole")
    monkeypatch.setattr(spooling, "FILE_BYTES", 600)
    chance.shuffle(rows)
    cuts = [0, *sorted(chance.sample(range(1, 200), 12)), len(rows)]
    forms = [
        list,
        lambda rows: [beam.Row(**row) for row in rows],
        lambda rows: [pa.Table.from_pylist([row]) for row in rows],
    ]
    bundles = [chance.choice(forms)(rows[start:stop]) for start, stop in itertools.pairwise(cuts)]
    write_plainly([[], *bundles], "parts", arrange=lambda tasks: chance.sample(tasks * 2, 2 * len(tasks)))
    assert contents("parts") == contents("whole") and len(Written("parts").manifest["inputs"]) > 2
    assert sorted(Written("parts").column("x")) == sorted(row["x"] or 0 for row in rows)


def test_the_order_mixes_sorted_rows_and_keeps_identical_rows_together_unless_shuffled():
    rows = [{"n": n // 3} for n in range(900)]
    write_plainly([rows], "plain")
    write_plainly([rows], "shuffled", shuffle=True)
    plain, shuffled = Written("plain").column("n"), Written("shuffled").column("n")
    assert plain[::3] == plain[1::3] == plain[2::3] and abs(np.corrcoef(plain, range(900))[0, 1]) < 0.2
    assert shuffled[::3] != shuffled[1::3] and sorted(shuffled) == sorted(plain) == [row["n"] for row in rows]


def test_the_same_rows_are_written_once_and_other_rows_need_append_or_overwrite(monkeypatch):
    monkeypatch.setattr(sorting, "PILE_BYTES", 4000)
    write_plainly([ROWS])
    before = contents("out")
    for keywords in ({}, {"append": True}):
        assert write_plainly([ROWS[::-1]], **keywords).notes[-1].endswith("Nothing was written.")
        assert contents("out") == before
    with pytest.raises(ShardwrightError, match="Pass overwrite=True"):
        write_plainly([ROWS[1:]])
    for grown in (table(601), table(2000)):
        with pytest.raises(ShardwrightError, match="in the dataset already, and would be added twice"):
            write_plainly([grown], append=True)
    assert write_plainly([table(700)], append=True, dedupe=True).num_examples == {"train": 700}
    assert write_plainly([ROWS[1:]], append=True, allow_overlap=True).num_examples == {"train": 1299}
    assert write_plainly([ROWS[:9]], overwrite=True).num_examples == {"train": 9}
    assert not Path("out/.shardwright-work").exists()


def test_a_key_that_no_row_of_one_split_has_is_missing_there():
    write_plainly({"train": [[{"a": 1, "b": {"c": 2}}]], "dev": [[{"a": 3}]]})
    assert Written("out").records("dev") == [{"a": 3, "b.c": 0, "b.c_present": 0}]


def test_a_bad_row_is_shown_by_its_values_since_it_has_no_position():
    rows = [[{"id": "a", "x": 1}, {"id": "b", "x": 300}]]
    with pytest.raises(ShardwrightError, match=re.escape('PCollection: the row {"id": "b", "x": 300}: column "x"')):
        write_plainly(rows, types={"x": "uint8"})
    assert not Path("out/manifest.json").exists()
    write_plainly(rows, types={"x": "uint8"}, on_bad_row="skip", max_bad_share=0.5)
    assert json.loads(Written("out").rejects()[0]["text"]) == rows[0][1]


@pytest.mark.parametrize(
    ("bundles", "words"),
    [
        ([["a line"]], "PCollection: an element has the type str. WriteDataset takes dicts"),
        ([[{"a": 1}], [{"a": "one"}]], 'PCollection: column "a" holds both int64 and string'),
        ([[{"a": 2**60 + 1}], [{"a": 0.5}]], 'column "a" holds values that no one type can keep'),
        ([[{"a": 1}], [{"A": 2}]], "two columns have one name"),
        ({"train": [[{"a": 1}]], "dev": [[]]}, "PCollection for dev: there are no rows in it."),
    ],
)
def test_rows_that_cannot_make_a_dataset_are_refused(bundles, words):
    with pytest.raises(ShardwrightError, match=re.escape(words)):
        write_plainly(bundles)


def test_an_empty_collection_fails_the_pipeline_with_our_error():
    with pytest.raises(ShardwrightError, match="there are no rows"), beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | beam.Create([]) | WriteDataset("out")


@pytest.mark.parametrize(
    ("source", "keywords", "words"),
    [
        (Stream, {}, "needs a bounded PCollection"),
        (beam.Impulse, {"stratify": True}, "stratify says how to split"),
        (beam.Impulse, {"vocab": "absent.txt"}, "absent.txt: no such file"),
        (beam.Impulse, {"output": "taken"}, "taken: another dataset is there"),
    ],
)
def test_what_cannot_work_is_refused_before_the_pipeline_runs(prep, source, keywords, words):
    prep.convert(write("a.txt", "one"), "taken")
    with pytest.raises(ShardwrightError, match=words):
        _ = beam.Pipeline(FnApiRunner()) | source() | WriteDataset(**{"output": "out"} | keywords)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_pipeline_prints_nothing_and_leaves_the_process_as_it_was():
    run = """
with beam.Pipeline("FnApiRunner") as pipeline:
    pipeline | beam.Create([{"text": "a b"}]) | %s
"""
    setup = "import apache_beam as beam, numba, pyarrow.compute, pydantic" + run % "beam.GroupBy(len)"
    code = "from shardwright.pipelines import WriteDataset" + run % "WriteDataset('out', text='text', vocab='auto')"
    assert side_effects(setup, code) == "" and Written("out").tokens("text") == [["a", "b"]]
