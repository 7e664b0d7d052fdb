"""Submitting to the stand-in for Dataflow: what is checked, asked for and shown."""

import json
import shlex
import time

import pytest

from shardwright.pipelines.runners import remote
from shardwright.pipelines.runners.dataflow import max_tasks
from shardwright.schemas.io import storage
from tests.proxy import reply

pytestmark = pytest.mark.slow


@pytest.fixture
def command(dataflow):
    storage.write("gs://bucket/a.txt", b"one\n")
    options = shlex.join(dataflow.beam_options)
    return f"to-tfrecord gs://bucket/a.txt --output gs://bucket/out --runner DataflowRunner {options}"


def test_a_missing_permission_is_named_before_anything_is_staged(beam_prep, dataflow, command):
    for refused, permission in [(b"GET /storage/v1/b/bucket?", "buckets.get"), (b'"name": "tmp/', "objects.create")]:
        text = f"me@example.com does not have storage.{permission} access"
        answer = reply(403, json.dumps({"error": {"message": text}}).encode())
        dataflow.store.rule = lambda request, words=refused, answer=answer: (
            words in request.head + request.body and answer
        )
        error = beam_prep.run(command, 2 if permission == "buckets.get" else 1).stderr.splitlines()[-1]
        assert error.startswith("error: gs://bucket/tmp") and text in error
        assert not dataflow.jobs and not storage.files("gs://bucket/tmp", recursive=True)
        assert not storage.files("gs://bucket/out"), "the lease is free again"


def test_the_pool_is_fixed_warnings_are_shown_and_a_failed_job_frees_the_output(
    beam_prep, dataflow, command, monkeypatch
):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.05)))  # Beam polls every 5 seconds.
    dataflow.messages = [
        {"time": "2026-01-01T00:00:00Z", "messageImportance": f"JOB_MESSAGE_{importance}", "messageText": text}
        for importance, text in [("BASIC", "Starting"), ("WARNING", "Quota \x1b[2Jexceeded"), ("ERROR", "No workers")]
    ]
    lines = beam_prep.run(f"{command} --workers 7", 1).stderr.splitlines()
    assert [line.rpartition(": ")[2] for line in lines if "JOB_MESSAGE" in line] == [
        "Quota \\x1b[2Jexceeded",
        "No workers",
    ]
    assert lines[-1].startswith("error: The job failed on Dataflow") and "No workers" in lines[-1]
    (pool,) = dataflow.jobs[0]["environment"]["workerPools"]
    assert (pool["numWorkers"], pool["autoscalingSettings"]["algorithm"]) in [(7, 1), (7, "AUTOSCALING_ALGORITHM_NONE")]
    assert not storage.files("gs://bucket/out")


def test_lost_contact_is_no_failure_and_the_job_keeps_the_output(beam_prep, dataflow, command, monkeypatch):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    monkeypatch.setattr(remote, "_CONTACT_SECONDS", 0)
    monkeypatch.setattr(dataflow.RequestHandlerClass, "do_GET", lambda handler: handler.send_error(401))
    error = beam_prep.run(command, 1).stderr
    assert error.splitlines()[-1].startswith("error: Lost contact with Dataflow") and "Traceback" not in error
    assert "the Dataflow job job-1 is writing here" in beam_prep.run(command, 1).stderr


def test_tasks_in_a_process_are_limited_unless_the_user_has_chosen_the_threads():
    given = {"experiments": None, "number_of_worker_harness_threads": None}
    choices = [{}, {"experiments": ["no_use_multiple_sdk_containers"]}, {"number_of_worker_harness_threads": 8}]
    assert [max_tasks(given | choice) for choice in choices] == [2, None, None]
