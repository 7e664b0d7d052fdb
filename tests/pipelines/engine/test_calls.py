"""What every step shares: announcing its tasks, and checking the worker that runs them."""

import collections
import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shardwright.pipelines.engine import plan, progress
from shardwright.pipelines.engine.calls import StepCalls
from shardwright.pipelines.runners import remote
from tests.foreign import refusal
from tests.pipelines.plain_runner import RUN_STEPS, group, run_plainly
from tests.pipelines.running import contents, write

WORDS = "".join(f"word{number} and more\n" for number in range(200))


def run_at_once(workflow):
    """As a cluster does, start all tasks of a round together."""
    with ThreadPoolExecutor(8) as pool:
        for step in workflow.steps:
            calls = StepCalls(workflow.job, step)
            pairs = list(calls.begin(None))
            for function in (calls.perform, calls.regroup):
                pairs = [pair for output in pool.map(list, map(function, group(pairs))) for pair in output]
            calls.finalize(*group(pairs))


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_no_two_tasks_write_one_name_in_cloud_storage(prep, store, monkeypatch):
    monkeypatch.setattr(RUN_STEPS, run_at_once)
    uploads = collections.Counter()

    def count_and_delay(request):
        if "/upload/" not in request.line:
            return None
        uploads[name := json.loads(request.body.split(b"\r\n")[3])["name"]] += 1
        return "/progress/" in name and "slow"

    store.rule = count_and_delay
    prep.run(f"to-tfrecord {write('a.txt', WORDS)} --vocab auto --shard-size 2KB --output {store.root}")
    assert sum("/keys/" in name for name in uploads) > 1
    assert [name for name, count in uploads.items() if count > 1 and not name.endswith("lease")] == []


def test_the_second_round_of_a_step_is_shown_once_the_first_is_complete(prep, monkeypatch):
    shown = []

    def run_and_poll(workflow):
        follower = progress._Follower(workflow.job, lambda update: shown.append((update.message, update.done)))
        run_plainly(workflow, call=lambda function, element: [follower.poll(), list(function(element))][1])

    monkeypatch.setattr(RUN_STEPS, run_and_poll)
    prep.convert(f"{write('a.txt', WORDS)} --vocab auto")
    start = shown.index(("Counting tokens", 0))
    assert [done for _, done in shown[start : start + 5]] == [0, 1, 0, 1, 2]
    assert len({title for title, _ in shown[start + 2 : start + 5]} - {"Counting tokens"}) == 1


def test_a_worker_with_other_code_than_the_launcher_writes_nothing(prep, monkeypatch):
    def build_and_run_elsewhere(workflow):
        monkeypatch.setattr("shardwright.pipelines.engine.graph.build", lambda _, shipped, __: built.append(shipped))
        remote.build_pipeline("FnApiRunner", None, workflow)
        monkeypatch.setattr(plan, "installed_release", lambda: "another")
        run_plainly(*built)

    built = []
    monkeypatch.setattr(RUN_STEPS, build_and_run_elsewhere)
    assert "has another version of Shardwright" in refusal(prep, f"to-tfrecord {write('a.txt', WORDS)} --output out")
    assert not Path("out/manifest.json").exists()


def test_workers_that_share_a_queue_do_each_task_once_whichever_they_were_dealt(prep, monkeypatch, tmp_path_factory):
    def run_with_queues(workflow):
        job = dataclasses.replace(workflow.job, queues=str(tmp_path_factory.mktemp("queues")))
        run_at_once(dataclasses.replace(workflow, job=job))

    prep.convert(arguments := f"{write('a.txt', WORDS)} --vocab auto --shard-size 2KB", "expected")
    done, perform = collections.Counter(), StepCalls._perform_task
    monkeypatch.setattr(RUN_STEPS, run_with_queues)
    monkeypatch.setattr(
        StepCalls, "_perform_task", lambda calls, n: done.update([(calls.step_type, n)]) or perform(calls, n)
    )
    prep.convert(arguments)
    assert contents("out") == contents("expected") and set(done.values()) == {1}
