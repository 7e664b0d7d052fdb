"""Training from an object store, into a run folder that is in one."""

import json

import pytest

from shardwright.schemas.io import lease, storage
from shardwright.schemas.io.lease import LEASE_FILE, sole_writer
from shardwright.trainer.run import metrics
from shardwright.trainer.run.metrics import MetricsLog
from tests.pipelines.running import upload
from tests.trainer import samples
from tests.trainer.commands import last_arrays, refused, trainer

only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)
OPTIONS = "--model linear --batch-size 8 --steps"


@pytest.mark.slow
def test_faults_change_no_weight_of_a_resumed_run(store, tmp_path):
    folder = samples.points(tmp_path / "data").folder
    local, remote = f"{folder} --run-dir {tmp_path}/run", f"{upload(folder, store.root)} --run-dir {store.root}/run"
    store.fault_share = 0.1
    for steps in (3, 6):
        for places in (local, remote):
            trainer(f"run --manifest {places} {OPTIONS} {steps}")
    assert last_arrays(f"{store.root}/run") == last_arrays(tmp_path / "run") and store.injected
    logged = [json.loads(line)["step"] for line in storage.read(f"{store.root}/run/metrics.jsonl").splitlines()]
    assert logged == sorted(logged) and (logged[0] <= 3, logged[-1]) == (True, 6)
    assert LEASE_FILE not in storage.files(f"{store.root}/run")


@pytest.mark.slow
@only_s3
def test_a_second_trainer_is_refused_and_one_that_lost_its_lease_saves_nothing(store, tmp_path, monkeypatch):
    monkeypatch.setenv(lease.SECONDS_VARIABLE, "3")
    command = f"run --manifest {samples.points(tmp_path).folder} --run-dir {store.root} {OPTIONS} 3"
    with sole_writer(store.root, print):
        assert "is writing here" in refused(command)
    start = MetricsLog.__init__

    def start_after_a_long_pause(*arguments):
        start(*arguments)
        storage.delete(f"{store.root}/{LEASE_FILE}")
        lease._checked_at.clear()

    monkeypatch.setattr(MetricsLog, "__init__", start_after_a_long_pause)
    assert "this writer stops" in refused(command) and not storage.files(f"{store.root}/checkpoints")


@only_s3
def test_a_long_log_is_uploaded_less_often_and_an_unchanged_one_not_at_all(store, monkeypatch):
    short, long = (metrics._AppendOnlyFile(f"{store.root}/{size}", bytes(size)) for size in (1, 2_000_000))
    store.log.clear()
    for file in (short, long):
        file.sync()
        file._uploaded_at -= 31
        file.append(b"x")
    assert [line.rpartition("/")[2] for _, line in store.log] == ["1"]
    long.close()
    assert storage.size(f"{store.root}/2000000") == 2_000_001
