import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

from shardwright.pipelines.build import tokens
from shardwright.pipelines.build.write import Write
from shardwright.pipelines.engine import slots
from shardwright.pipelines.engine.calls import StepCalls
from tests.pipelines.plain_runner import RUN_STEPS, group, run_plainly
from tests.pipelines.running import contents, write


def test_twelve_threads_run_two_tasks_at_once_with_two_encoders(prep, monkeypatch):
    arguments = write("a.txt", "".join(f"line {n}\n" for n in range(300))) + " --vocab auto --shard-size 300"
    prep.convert(arguments, "calm")
    running, most, encoders, work, make = set(), [], [], Write.work, tokens.TokenEncoder

    def watched(step, task):
        running.add(task)
        most.append(len(running))
        time.sleep(0.01)
        task_result = work(step, task)
        running.remove(task)
        return task_result

    def run_writes_on_threads(workflow):
        run_plainly(dataclasses.replace(workflow, steps=workflow.steps[: workflow.steps.index(Write)]))
        calls = StepCalls(dataclasses.replace(workflow.job, max_tasks=2), Write)
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda task: list(calls.perform(task)), group(calls.begin(None))))
        run_plainly(dataclasses.replace(workflow, steps=workflow.steps[workflow.steps.index(Write) :]))

    monkeypatch.setattr(slots, "_free", [])
    monkeypatch.setattr(Write, "work", watched)
    monkeypatch.setattr(tokens, "TokenEncoder", lambda vocabulary: encoders.append(None) or make(vocabulary))
    monkeypatch.setattr(RUN_STEPS, run_writes_on_threads)
    prep.convert(arguments, "threads")
    assert len(most) > 12 and (max(most), len(encoders)) == (2, 2) and contents("threads") == contents("calm")
