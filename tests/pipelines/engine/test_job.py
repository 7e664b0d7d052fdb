import pytest

from shardwright.pipelines.engine.job import Job, digest_of_code
from shardwright.pipelines.sink import jobs
from shardwright.pipelines.sink.sorting import SortPlan
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage


@pytest.fixture
def plan(tmp_path):
    return SortPlan(output=str(tmp_path / "out"), display_output="out", collections=[])


def test_code_that_was_replaced_in_the_work_folder_is_not_run(tmp_path, plan):
    job = Job(SortPlan, str(tmp_path), "first", code_digest=digest_of_code(b"ours"))
    job.begin(plan, b"ours")
    assert job.code() == b"ours"
    storage.write(job.attempt_path("code"), b"theirs")
    with pytest.raises(ShardwrightError, match="the file changed while the job ran"):
        job.code()


def test_a_repeated_start_keeps_the_attempt_unless_it_failed_ended_or_had_other_inputs(tmp_path, plan):
    def begin(graph="graph", inputs="inputs"):
        template = Job(SortPlan, str(tmp_path), graph)
        jobs._begin_attempt(template, inputs, lambda: plan)
        return jobs._running_job(template)

    first = begin()
    assert begin() == first
    first.mark_failed(0)
    after_failure = begin()
    after_failure.end()
    attempts = [first, after_failure, begin(), begin(inputs="other"), begin("other", "other")]
    assert len({job.attempt for job in attempts}) == 5
    assert [job.state().is_running for job in attempts] == [False] * 4 + [True]
