"""Planning a run, the order of its data, and early stopping."""

import functools

import numpy as np
import pytest

from shardwright.reader import ordering
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.models import building
from shardwright.trainer.run.checkpoints import CheckpointFolder
from shardwright.trainer.training.setup import plan_run, training_order
from tests.trainer import samples
from tests.trainer.commands import evaluate, metrics, trainer
from tests.trainer.writing import feature, write_dataset


@pytest.mark.parametrize("data", ["table", "sentences", "prose"])
def test_every_count_and_size_is_known_without_opening_a_shard(data, tmp_path):
    getattr(samples, data)(tmp_path / "data")
    for path in [*tmp_path.glob("data/*.tfrecord"), *tmp_path.glob("data/*.index")]:
        path.unlink()
    run = plan_run(str(tmp_path / "run"), Dataset.open(tmp_path / "data"), {"batch_size": 10, "epochs": 3})
    assert (training_order(run).steps_per_epoch, run.total_steps) == (21, 63)
    network = building.build(run.dataset, run.settings).network
    assert data == "prose" or network.outputs[0].shape[1] == {"table": 1, "sentences": 3}[data]
    tables = [layer.input_dim for layer in network.layers if hasattr(layer, "input_dim")]
    assert min(tables) == (4 if data == "table" else len(samples.VOCABULARY.tokens))  # The n-grams' is larger.


@pytest.mark.slow
def test_data_sorted_by_label_over_ten_windows_trains_as_well_as_shuffled_data(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(6000) // 600
    x = rng.normal(size=(6000, 10)) + 3 * np.eye(10)[labels]
    features = {"x": feature("float32", 10), "label": feature("int64")}
    dev = {"x": rng.normal(size=(3000, 10)) + 3 * np.eye(10)[labels[::2]], "label": labels[::2]}
    accuracies = []
    for name, rows in ("sorted", np.arange(6000)), ("shuffled", rng.permutation(6000)):
        splits = {"train": {"x": x[rows], "label": labels[rows]}, "dev": dev}
        dataset = write_dataset(tmp_path / name, features, splits, label="label")
        window = dataset.split("train").num_bytes // 10
        monkeypatch.setattr(ordering, "Order", functools.partial(Order, window_bytes=window))
        run = tmp_path / f"run-{name}"
        trainer(f"run --manifest {dataset.folder} --run-dir {run} --model linear --epochs 1 --learning-rate 0.05")
        accuracies.append(metrics(run)[-1]["dev_accuracy"])
    assert accuracies[0] > accuracies[1] - 0.01 > 0.85


def test_early_stopping_ends_the_run_and_evaluate_uses_the_best_checkpoint(sample, tmp_path):
    command = f"run --manifest {sample('points')} --run-dir {tmp_path} --hidden 8 --learning-rate 0.1"
    assert "stopped early" in trainer(f"{command} --steps 900 --eval-every 2 --patience 3 --log-every 5").stdout
    lines = metrics(tmp_path)
    best = max(lines, key=lambda line: (line.get("dev_accuracy", 0), -line.get("dev_loss", 0)))
    assert lines[-1]["step"] == best["step"] + 6
    assert [line["step"] for line in lines] == [n for n in range(1, best["step"] + 7) if n % 2 == 0 or n % 5 == 0]
    figures = evaluate(tmp_path)
    assert (figures["step"], figures["loss"]) == (best["step"], pytest.approx(best["dev_loss"]))
    assert "raise --patience" in trainer(command).stdout
    trainer(f"{command} --patience 4")
    assert CheckpointFolder(str(tmp_path)).steps()[-1] > lines[-1]["step"]
