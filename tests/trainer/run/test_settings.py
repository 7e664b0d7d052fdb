"""Settings from flags and files, and that each does what it says."""

import functools
import pathlib
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from shardwright.reader import ordering
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.trainer import load_dataset
from shardwright.trainer.models import building
from shardwright.trainer.run.checkpoints import CheckpointFolder
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.train.optimizers import learning_rate
from shardwright.trainer.train.planning import plan_run, training_order
from tests.trainer import samples
from tests.trainer.commands import evaluate, last_arrays, metrics, refused, trainer
from tests.trainer.writing import feature, write_dataset


def test_with_no_option_a_run_is_named_trains_and_logs_no_noise(sample, tmp_path):
    command = [
        pathlib.Path(sys.executable).with_name("trainer"),
        "run",
        "--manifest",
        f"{sample('points')}/manifest.json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.startswith("runs/points-mlp: finished at step 1,001"), done.stderr
    assert done.stderr.startswith("model: mlp")
    assert {line.split()[0] for line in done.stderr.splitlines()} <= {
        "model:",
        "label:",
        "device:",
        "data:",
        "run:",
        "epoch",
        "step",
    }
    assert evaluate(tmp_path / "runs/points-mlp")["accuracy"] > 0.9


def test_help_loads_nothing_heavy():
    code = "from shardwright.trainer import cli; import sys; cli.main(['run', '--help'], standalone_mode=False)"
    code += "; print({'tensorflow', 'keras', 'numpy', 'pyarrow', 'rich'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "--learning-rate" in done.stdout
    assert done.stdout.endswith("set()\n")


@pytest.mark.parametrize("data", ["table", "sentences", "prose"])
def test_every_count_and_size_is_known_without_opening_a_shard(data, tmp_path):
    getattr(samples, data)(tmp_path / "data")
    for path in [*tmp_path.glob("data/*.tfrecord"), *tmp_path.glob("data/*.index")]:
        path.unlink()
    run = plan_run(str(tmp_path / "run"), Dataset.open(tmp_path / "data"), {"batch_size": 10, "epochs": 3})
    assert (training_order(run).steps_per_epoch, run.total_steps) == (21, 63)
    network = building.build(run.dataset, run.settings).network
    assert data == "prose" or network.output.shape[1] == {"table": 1, "sentences": 3}[data]
    tables = [layer.input_dim for layer in network.layers if hasattr(layer, "input_dim")]
    assert set(tables) == (set() if data == "table" else {len(samples.VOCABULARY.tokens)})


def test_flags_beat_the_file_and_a_runs_config_starts_its_twin(sample, tmp_path):
    (tmp_path / "given.toml").write_text('hidden = [5, 4]\nepochs = 9\nseed = 3\noptimizer = "rmsprop"\n')
    command = f"run --manifest {sample('points')} --run-dir {tmp_path}"
    said = trainer(f"{command}/first --config {tmp_path}/given.toml --steps 3 --seed 4 --momentum 0.5").stderr
    assert "warning: --momentum has no effect without --optimizer sgd" in said
    saved = tomllib.loads((tmp_path / "first/config.toml").read_text())
    assert saved.items() >= {"model": "mlp", "hidden": [5, 4], "steps": 3, "seed": 4, "batch_size": 16}.items()
    assert not {"epochs", "units", "momentum"} & saved.keys()
    trainer(f"{command}/twin --config {tmp_path}/first/config.toml")
    assert last_arrays(tmp_path / "twin") == last_arrays(tmp_path / "first")


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("learning_rat = 0.1", "", 'c.toml: there is no setting "learning_rat". Did you mean "learning_rate"?'),
        ("dropout = 1.5", "", 'c.toml: dropout cannot be "1.5". Input should be less than 1.'),
        ("epochs = ", "", "c.toml: this is not valid TOML"),
        ("", "--model linaer", 'There is no model "linaer". Did you mean "linear"?'),
        ("", "--batch-size 0", '--batch-size cannot be "0"'),
        ("", "--learning-rate nan", '--learning-rate cannot be "nan"'),
        ("", "--hidden 4,x", '--hidden cannot be "x"'),
        ("", "--epochs 1 --steps 1", "Give only one of them"),
        ("", "--units 4", "mlp has no setting --units. These models have it: gru, quick-thoughts."),
        ("", "--inputs label", '--inputs: "label" is not an input feature'),
        ("", "--name ../up", "is not a valid folder name"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(sample, tmp_path, monkeypatch, config, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.toml").write_text(config)
    assert message in refused(f"run --manifest {sample('points')} --config c.toml {options}", 2)
    assert list(storage.files(".", recursive=True)) == ["c.toml"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.glob("dev*.tfrecord")).unlink(), ".tfrecord: the file is missing"),
        (lambda folder: edit(folder, "train*.tfrecord", lambda data: data[:-5]), "it was cut short"),
        (lambda folder: edit(folder, "train*.tfrecord", lambda data: data[::-1]), "fail their checksum"),
        (lambda folder: edit(folder, "dev*.tfrecord", lambda data: data[::-1]), "fail their checksum"),
        (lambda folder: edit(folder, "manifest.json", lambda data: data[:200]), "not valid JSON"),
        (lambda folder: edit(folder, "manifest.json", lambda data: data.replace(b": 1,", b": 2,", 1)), "Upgrade"),
        (lambda folder: (folder / "manifest.json").unlink(), "no manifest here"),
    ],
)
def test_bad_data_gets_one_line_that_names_the_file(tmp_path, damage, message):
    samples.points(tmp_path / "data")
    damage(tmp_path / "data")
    line = refused(f"run --manifest {tmp_path}/data --model linear --run-dir {tmp_path}/run --steps 2")
    assert line.startswith(f"error: {tmp_path}/data")
    assert message in line


def edit(folder, pattern, change):
    path = next(folder.glob(pattern))
    path.write_bytes(change(path.read_bytes()))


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


def test_schedules():
    def rates(*steps, **settings):
        return [learning_rate(Settings(learning_rate=1, **settings), step, 10, 100) for step in steps]

    assert rates(0, 9, 10, 25, schedule="exponential", decay_rate=0.5) == [1, 1, 0.5, 0.25]
    assert rates(0, 50, 100, 170, schedule="cosine") == pytest.approx([1, 0.505, 0.01, 0.01])
    assert rates(0, 2, 3, 4, warmup_steps=3) == [0.25, 0.75, 1, 1]


def test_updates_equal_a_plain_computation_with_momentum_decay_penalty_and_clipping(sample, tmp_path):
    options = "--optimizer sgd --momentum 0.5 --learning-rate 0.3 --decay-rate 0.5 --l2 0.2"
    options += " --weight-decay 0.1 --clip-norm 0.7 --model linear --batch-size 203 --epochs 3"
    trainer(f"run --manifest {sample('points')} --run-dir {tmp_path} {options}")
    run = Run.open(str(tmp_path))
    kernel, bias = (w.astype(float) for w in building.build(run.dataset, run.settings).network.get_weights())
    [batch] = load_dataset(sample("points"), batch_size=203).as_numpy_iterator()
    x = (batch["x"] - batch["x"].mean(axis=0)) / batch["x"].std(axis=0)
    wanted = batch["label"][:, None] == [-1, 2, 10]
    velocity, losses = [0, 0], []
    for rate in 0.3, 0.15, 0.075:
        chances = np.exp(x @ kernel + bias)
        chances /= chances.sum(axis=1, keepdims=True)
        losses.append(-np.log(chances[wanted]).mean())  # The penalty is no part of the loss that is reported.
        gradients = [x.T @ (chances - wanted) / 203 + 0.2 * kernel, (chances - wanted).mean(axis=0)]
        norm = np.sqrt(sum(np.square(gradient).sum() for gradient in gradients))
        velocity = [0.5 * v - rate * g * min(1, 0.7 / norm) for v, g in zip(velocity, gradients, strict=True)]
        kernel, bias = kernel * (1 - 0.1 * rate) + velocity[0], bias + velocity[1]
    np.testing.assert_allclose([line["loss"] for line in metrics(tmp_path)], losses, rtol=1e-4)
    np.testing.assert_allclose(run.checkpoints.load(3).arrays["model/0000"], kernel, atol=1e-4)


def test_patience_stops_a_run_whose_best_is_then_evaluated(sample, tmp_path):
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


def test_tensorboard_reads_the_same_numbers_as_metrics_jsonl(sample, tmp_path):
    trainer(f"run --manifest {sample('points')} --run-dir {tmp_path} --epochs 2 --optimizer adagrad")
    lines = metrics(tmp_path)
    for side, prefix, tags in (("train", "", ["loss", "learning_rate", "input_wait"]), ("dev", "dev_", ["accuracy"])):
        events = EventAccumulator(str(tmp_path / "tensorboard" / side)).Reload()
        for tag in tags:
            expected = {line["step"]: line[prefix + tag] for line in lines if prefix + tag in line}
            assert {event.step: event.value for event in events.Scalars(tag)} == pytest.approx(expected)
    assert all(0 < line["input_wait"] < 1 for line in lines[1:])
