"""Jobs whose inputs and output are in an object store that fails in every way."""

import dataclasses
import itertools
import re
import shutil

import pytest

from shardwright.pipelines.build import dataset_job
from shardwright.pipelines.dataset import commit
from shardwright.pipelines.engine.calls import StepCalls
from shardwright.pipelines.runners.in_process import InProcessRunner
from shardwright.schemas.io import lease, object_store, storage
from tests.pipelines.dataset.test_commit import Killed, kill_at, rows
from tests.pipelines.plain_runner import RUN_STEPS, run_plainly
from tests.pipelines.running import contents, upload, write, write_jsonl
from tests.pipelines.samples import parquet

only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


@pytest.mark.slow
def test_faults_in_a_tenth_of_the_requests_change_no_byte(prep, store):
    for part in (0, 1):
        write(f"in/{part}.parquet", parquet({"x": [float(n + part) for n in range(40)], "y": [0, 1] * 20}))
    options = "--label y --split train=0.8,dev=0.2 --shuffle"
    prep.convert(f"in {options}", "local")
    store.fault_share = 0.1
    prep.run(f"to-tfrecord '{upload('in', f'{store.root}/in')}/*.parquet' {options} --output {store.root}/out")
    assert contents(f"{store.root}/out") == contents("local") and len(store.injected) > 6


@pytest.mark.slow
@only_s3
def test_an_outage_is_not_bad_data_and_finished_partitions_are_kept(prep, store, monkeypatch):
    monkeypatch.setattr(object_store, "RETRY_SECONDS", 0.05)
    for part in (0, 1):
        write(f"in/{part}.parquet", parquet({"x": [f"{n * 7919**5 + part:x}" for n in range(30_000)]}))
    prep.convert("in --shard-size 1MB", "local")
    command = f"to-tfrecord {upload('in', f'{store.root}/in')} --shard-size 1MB --output {store.root}/out"

    def lose_the_second_file_once_the_first_is_written(request):
        has_result = any(line.startswith("PUT") and "/write/tasks/" in line for _, line in store.log)
        return has_result and request.line.endswith("1.parquet") and request.line.startswith("GET") and "503"

    store.rule = lose_the_second_file_once_the_first_is_written
    assert "1.parquet: cannot read it: 503" in prep.run(command, 1).stderr
    store.rule, store.log = lambda _: None, []
    prep.run(command)
    assert contents(f"{store.root}/out") == contents("local")
    assert {line.rpartition("/")[2] for _, line in store.log if "PUT" in line and "/write/tasks" in line} == {"1.json"}


@pytest.mark.slow
@only_s3
def test_a_partition_takes_a_fixed_and_small_number_of_requests(prep, store):
    storage.write(f"{store.root}/a.txt", b"".join(b"line %144d\n" % n for n in range(2000)))
    counts = {}
    for size in (60_000, 30_000):
        store.log.clear()
        prep.run(f"to-tfrecord {store.root}/a.txt --shard-size {size} --output {store.root}/{size}")
        partitions = sum(line.startswith("PUT") and "/write/tasks/" in line for _, line in store.log)
        # The lease's renewals and the progress bar's listings depend on the time, and not on the partitions.
        counts[partitions] = sum(not re.search("lease|(notes|progress|tasks)%2F", line) for _, line in store.log)
    (few, fewer_requests), (many, more_requests) = counts.items()
    assert many == 2 * few and (more_requests - fewer_requests) / few <= 14


def test_results_that_are_too_large_to_carry_are_read(prep, monkeypatch):
    arguments = f"{write_jsonl('a.jsonl', rows(0, 150))} --label y --vocab auto --shard-size 4KB --on-bad-row skip"
    prep.convert(arguments, "carried")
    for limit in (0, 400):
        monkeypatch.setattr("shardwright.pipelines.engine.calls._MAX_CARRIED_BYTES", limit)
        assert contents(prep.convert(arguments, f"read{limit}").folder) == contents("carried")


def test_a_manifest_that_appears_at_the_last_moment_is_not_overwritten(prep, store, monkeypatch):
    check, manifest = commit.Publish._check_alone, f"{store.root}/manifest.json"
    calls = itertools.count()

    def check_and_be_overtaken(step):
        found = check(step)
        if next(calls):
            storage.write(manifest, b"theirs")
        return found

    monkeypatch.setattr(commit.Publish, "_check_alone", check_and_be_overtaken)
    refused = prep.run(f"to-tfrecord {write('a.txt', 'one')} --output {store.root}", 1).stderr
    assert "another job changed the dataset" in refused and storage.read(manifest) == b"theirs"


@only_s3
@pytest.mark.parametrize("is_detached", [False, True])
def test_a_job_that_was_replaced_says_so_and_deletes_nothing(prep, store, monkeypatch, is_detached):
    monkeypatch.setattr(InProcessRunner, "is_detached", is_detached)

    def be_replaced(workflow):
        dataclasses.replace(workflow.job, attempt="other").begin(workflow.job.plan)
        run_plainly(workflow)

    monkeypatch.setattr(RUN_STEPS, be_replaced)
    assert "another has taken over" in prep.run(f"to-tfrecord {write('a.txt', 'one')} --output {store.root}", 1).stderr
    assert ".shardwright-work/attempt/state/other.begun" in contents(store.root)


@only_s3
@pytest.mark.parametrize("moment", ["before the commit", "before the clean-up"])
def test_a_job_that_lost_its_lease_while_it_was_paused_stops(prep, store, monkeypatch, moment):
    owner, name = (commit.Publish, "finalize") if moment == "before the commit" else (commit.tfds, "refresh")
    function, theirs = getattr(owner, name), f"{store.root}/.shardwright-work/their-key/result"

    def pause(argument):
        storage.delete(f"{store.root}/.shardwright-work.lease")
        lease._checked_at.clear()
        storage.write(theirs, b"")
        return function(argument)

    monkeypatch.setattr(owner, name, pause)
    assert "this writer stops" in prep.run(f"to-tfrecord {write('a.txt', 'one')} --output {store.root}", 1).stderr
    assert storage.exists(theirs) and storage.exists(f"{store.root}/manifest.json") == (moment != "before the commit")


def test_a_failure_whose_outcome_was_lost_does_not_lose_the_work_that_was_skipped_for_it(prep, monkeypatch):
    def fail_once(workflow):
        workflow.job.mark_failed(0)
        run_plainly(workflow)

    monkeypatch.setattr(RUN_STEPS, fail_once)
    assert "failed once, and not when" in prep.run(f"to-tfrecord {write('a.txt', 'one')} --output out", 1).stderr


def test_an_append_that_was_planned_before_another_committed_loses_no_rows(prep, monkeypatch):
    prep.convert(write("a.txt", "one\n"))
    make_plan = dataset_job.make_plan

    def plan_and_be_overtaken(*arguments):
        plan = make_plan(*arguments)
        monkeypatch.setattr(dataset_job, "make_plan", make_plan)
        prep.convert(write("b.txt", "two\n") + " --append")
        return plan

    monkeypatch.setattr(dataset_job, "make_plan", plan_and_be_overtaken)
    command = f"{write('c.txt', 'three')} --append"
    assert "another job has just changed" in prep.run(f"to-tfrecord {command} --output out", 1).stderr
    assert prep.convert(command).column("text") == ["one", "two", "three"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--overwrite", "--append"])
def test_every_finalization_of_a_detached_job_can_be_cut_at_any_write_and_repeated(prep, monkeypatch, mode):
    options = "--label y --vocab auto --on-bad-row skip --max-bad-share 0.5"
    prep.convert(f"{write_jsonl('a.jsonl', rows(0, 10))} {options}", "old")
    command = f"{write_jsonl('b.jsonl', rows(40, 50))} {options} {mode}"
    prep.convert(command, shutil.copytree("old", "new"))
    finalize, cuts = StepCalls.finalize, []

    def cut_and_repeat(calls, outcomes):
        try:
            with monkeypatch.context() as dying:
                kill_at(dying, moment)
                finalize(calls, outcomes)
        except Killed:
            cuts.append(moment)
        return finalize(calls, outcomes)

    monkeypatch.setattr(InProcessRunner, "is_detached", True)
    monkeypatch.setattr(RUN_STEPS, run_plainly)
    monkeypatch.setattr(StepCalls, "finalize", cut_and_repeat)
    for moment in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        prep.convert(command, shutil.copytree("old", "out"))
        assert {name: data for name, data in contents("out").items() if ".partial" not in name} == contents("new")
        if moment not in cuts:
            break
    assert moment > 20
