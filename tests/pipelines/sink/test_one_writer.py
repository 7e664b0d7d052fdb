"""`WriteDataset` as the only writer of a local folder."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwright.pipelines import ShardwrightError
from shardwright.pipelines.sink.jobs import SinkJobs
from shardwright.schemas.io import lease
from tests.foreign import refusal
from tests.pipelines.running import Written, contents, write
from tests.pipelines.sink.test_write_dataset import write_plainly

pytestmark = pytest.mark.usefixtures("prep")
FIRST, SECOND = [[{"n": 1}, {"n": 2}]], [[{"n": 7}]]


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setenv(lease.SECONDS_VARIABLE, "2")


def interpose(monkeypatch, method, action):
    """Call `action` with the first pipeline's jobs, just before one of their methods."""
    original = getattr(SinkJobs, method)

    def act_first(jobs, element):
        monkeypatch.setattr(SinkJobs, method, original)
        action(jobs)
        return original(jobs, element)

    monkeypatch.setattr(SinkJobs, method, act_first)


def assert_holds(numbers):
    assert sorted(Written("out").column("n")) == numbers
    assert not [name for name in contents("out") if name.startswith(".")]


def test_a_second_pipeline_and_a_prep_job_are_refused_while_a_pipeline_writes(prep, monkeypatch):
    def compete(jobs):
        with jobs.lease.kept():  # As during a long task.
            with pytest.raises(ShardwrightError, match="a pipeline with WriteDataset is writing here"):
                write_plainly(SECOND, overwrite=True)
            command = f"to-tfrecord {write('a.txt', 'one')} --output out --overwrite"
            assert "a pipeline with WriteDataset is writing here" in refusal(prep, command)

    interpose(monkeypatch, "begin_build", compete)
    write_plainly(FIRST)
    assert_holds([1, 2])


def test_a_pipeline_is_refused_while_a_prep_job_writes():
    with lease.sole_writer("out", print), pytest.raises(ShardwrightError, match="another process is writing here"):
        write_plainly(FIRST)
    assert os.listdir("out") == [".shardwright-work"]


def test_a_pipeline_whose_rows_another_deleted_is_refused(monkeypatch):
    interpose(monkeypatch, "begin_sort", lambda _: write_plainly(SECOND))
    with pytest.raises(ShardwrightError, match="another writer used the output meanwhile"):
        write_plainly(FIRST, overwrite=True)
    assert Written("out").column("n") == [7]


@pytest.mark.slow
def test_a_pipeline_that_stalled_does_not_pass_off_the_dataset_of_its_successor_as_its_own(prep, monkeypatch):
    interpose(monkeypatch, "begin_build", lambda _: prep.convert(write("a.jsonl", '{"n": 9}')))
    with pytest.raises(ShardwrightError, match="another writer took over"):
        write_plainly(FIRST)
    assert_holds([9])


@pytest.mark.slow
def test_a_killed_pipeline_blocks_the_folder_only_until_its_lease_expires(monkeypatch):
    if not (child := os.fork()):
        try:
            interpose(monkeypatch, "begin_build", lambda _: os.kill(os.getpid(), signal.SIGKILL))
            write_plainly(FIRST)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert ".shardwright-work.lease" in os.listdir("out")
    write_plainly(SECOND)
    assert_holds([7])


def test_a_pipeline_that_failed_does_not_make_the_next_wait(monkeypatch):
    monkeypatch.setenv(lease.SECONDS_VARIABLE, "120")
    write_plainly(FIRST)
    with pytest.raises(ShardwrightError, match="Pass overwrite=True"):
        write_plainly(SECOND)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    write_plainly(SECOND, overwrite=True)
    assert_holds([7])


def test_of_several_pipelines_that_claim_a_folder_at_once_exactly_one_wins():
    start, end = threading.Barrier(6), threading.Barrier(6)

    def claim(number):
        own = lease.lease_for_workers(os.path.abspath("out/lease"), f"{os.getcwd()} {number}")
        start.wait()
        try:
            lease.acquire_for_workers(own, lambda note: None, "a pipeline")
        except lease.LeaseError:
            end.wait(60)
            return False
        with own.kept():
            end.wait(60)
        return own.is_held()

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(claim, range(6))) == 1
