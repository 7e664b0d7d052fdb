"""Learning rate schedules and optimizer updates."""

import numpy as np
import pytest

from shardwright.trainer import load_dataset
from shardwright.trainer.models import building
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.train.optimizers import learning_rate
from tests.trainer.commands import metrics, trainer


def test_each_schedule_gives_the_expected_learning_rates():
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
