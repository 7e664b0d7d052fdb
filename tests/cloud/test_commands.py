"""`prep` and `trainer` on a store that fails, while they are killed and while they compete."""

import contextlib
import itertools
import os
import random
import shlex
import signal
import subprocess

import numpy as np
import pytest

from tests.pipelines.runners.test_runners import heed_ctrl_c
from tests.pipelines.running import contents, upload, write
from tests.pipelines.samples import delimited, parquet, prose, table
from tests.proxy import FAULTS
from tests.servers import BIN, wait_for
from tests.trainer.commands import last_arrays

pytestmark = pytest.mark.timeout(900)

JOBS = {
    "text": "{}/a.txt --vocab auto --sentences --split train=0.9,dev=0.1 --shard-size 32KB",
    "table": "{}/table --label label --shuffle --split train=0.8,dev=0.2 --shard-size 64KB",
    "csv": "{}/a.csv --label label --compression gzip --shard-size 16KB",
}
TRAINING = "--model linear --batch-size 16 --steps 400 --checkpoint-every 20"


def start(command):
    program, *arguments = shlex.split(command)
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([BIN / program, *arguments], process_group=0, preexec_fn=heed_ctrl_c, **streams)


def finish(process, codes=(0,)):
    _, errors = process.communicate()
    assert process.returncode in codes and "Traceback" not in errors, errors
    return errors


def prep(job, inputs, output, more=""):
    return f"prep to-tfrecord {JOBS[job].format(inputs)} --output {output} --workers 2 {more}"


def interrupt(store, command, num_requests, number):
    """Send a signal to a command's processes once they have made some requests. Returns whether it was in time."""
    moment = len(store.log) + num_requests
    process = start(command)
    wait_for(lambda: len(store.log) >= moment or process.poll() is not None)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
    finish(process, (0, 130, -number))
    return process.returncode != 0


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A folder with the inputs, each job's dataset and a run, all made without a store."""
    folder = tmp_path_factory.mktemp("local")
    write(folder / "in/a.txt", prose(1500))
    write(folder / "in/a.csv", delimited(table(900)))
    values = np.random.default_rng(0).normal(size=(3, 2, 2000))
    for part, (x, y) in enumerate(values):
        write(folder / f"in/table/{part}.parquet", parquet({"x": x, "y": y, "label": (x > y).astype(int)}))
    for job in JOBS:
        finish(start(prep(job, folder / "in", folder / job)))
    finish(start(f"trainer run --manifest {folder}/table --run-dir {folder}/run {TRAINING}"))
    return folder


@pytest.fixture
def inputs(faulty, local):
    return upload(local / "in", f"{faulty.root}/in")


def test_prep_gives_the_local_bytes_and_training_the_local_weights(faulty, local, inputs):
    for job in JOBS:
        finish(start(prep(job, inputs, f"{faulty.root}/{job}")))
        assert contents(f"{faulty.root}/{job}") == contents(local / job)
    finish(start(f"trainer run --manifest {faulty.root}/table --run-dir {faulty.root}/run {TRAINING}"))
    assert last_arrays(f"{faulty.root}/run") == last_arrays(local / "run")
    assert set(faulty.injected) == set(FAULTS)


def test_prep_recovers_from_kills_and_ctrl_c_at_20_random_moments(faulty, local, inputs):
    chance, signals, stopped = random.Random(0), itertools.cycle([signal.SIGKILL, signal.SIGINT]), 0
    began = len(faulty.log)
    finish(start(prep("csv", inputs, f"{faulty.root}/whole")))
    num_requests = len(faulty.log) - began
    for attempt in itertools.count():
        # Each output is interrupted twice, so that some moments fall in a rerun.
        command = prep("csv", inputs, output := f"{faulty.root}/{attempt}")
        for _ in range(2):
            stopped += interrupt(faulty, command, chance.randint(1, num_requests), next(signals))
        finish(start(command))
        assert contents(output) == contents(local / "csv")
        if stopped >= 20:
            break


def test_training_recovers_from_kills_and_ctrl_c(faulty, local):
    command = f"trainer run --manifest {upload(local / 'table', faulty.root)} --run-dir {faulty.root}/run {TRAINING}"
    chance, signals = random.Random(0), [signal.SIGKILL, signal.SIGINT] * 2
    assert sum(interrupt(faulty, command, chance.randint(30, 110), number) for number in signals) >= 3
    finish(start(command))
    assert last_arrays(f"{faulty.root}/run") == last_arrays(local / "run")


def test_of_two_writers_at_once_exactly_one_wins_and_the_other_says_why(faulty, local, inputs, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_LEASE_SECONDS", "12")
    faulty.delay = 0.02  # Neither can then finish before the other has started.
    processes = {job: start(prep(job, inputs, f"{faulty.root}/out", "--overwrite")) for job in ("text", "table")}
    errors = {job: finish(process, (0, 1)) for job, process in processes.items()}
    winner, loser = sorted(processes, key=lambda job: processes[job].returncode)
    assert (processes[winner].returncode, processes[loser].returncode) == (0, 1)
    assert f"error: {faulty.root}/out: process {processes[winner].pid} on " in errors[loser]
    assert contents(f"{faulty.root}/out") == contents(local / winner)
