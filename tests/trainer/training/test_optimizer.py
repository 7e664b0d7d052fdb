"""Learning rate schedules and optimizer updates."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.trainer import load_dataset
from shardwright.trainer.models import building
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.training.optimizer import Optimizer
from shardwright.trainer.training.step import learning_rates
from tests.trainer.commands import metrics, trainer


def test_each_schedule_gives_the_expected_learning_rates():
    def rates(*steps, **settings):
        return learning_rates(Settings(learning_rate=1, **settings), tf.constant(steps), 10, 100).numpy().tolist()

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


def some_weights():
    random = np.random.default_rng(0)
    shapes = {"embeddings": (6, 3), "kernel": (3, 2), "bias": (2,)}
    weights = [keras.Variable(random.normal(size=shape), dtype="float32", name=name) for name, shape in shapes.items()]
    weights[1].constraint = keras.constraints.MaxNorm(1)
    return weights


@pytest.mark.parametrize(
    "extras", [{}, {"weight_decay": 0.1, "clip_norm": 2}, {"precision": "float16", "clip_norm": 4}]
)
@pytest.mark.parametrize(("name", "momentum"), [("adam", 0), ("sgd", 0), ("sgd", 0.5), ("rmsprop", 0), ("adagrad", 0)])
def test_every_variable_equals_that_of_the_keras_optimizer_which_older_checkpoints_hold(name, momentum, extras):
    settings, random = Settings(optimizer=name, momentum=momentum, **extras), np.random.default_rng(1)
    ours, their_weights = Optimizer(settings, some_weights()), some_weights()
    config = {"weight_decay": settings.weight_decay or None, "global_clipnorm": settings.clip_norm or None}
    theirs = keras.optimizers.get({"class_name": name, "config": config | ({"momentum": momentum} if momentum else {})})
    theirs.exclude_from_weight_decay(their_weights[2:])
    theirs = keras.optimizers.LossScaleOptimizer(theirs) if ours.loss_scale else theirs
    theirs.build(their_weights)
    if ours.loss_scale:  # The scale grows at the second step, and the fourth overflows.
        for optimizer in ours, theirs:
            optimizer.variables[2].assign(1998)
    for step in range(6):
        scale = (np.inf if step == 3 else float(theirs.dynamic_scale)) if ours.loss_scale else 1
        gradients = [tf.constant(scale * random.normal(size=weight.shape), tf.float32) for weight in their_weights]
        theirs.learning_rate = rate = random.uniform(0.01, 0.2)
        theirs.apply(gradients, their_weights)
        ours.apply(gradients, tf.constant(rate))
        for mine, other in zip(ours.weights + ours.variables, their_weights + theirs.variables, strict=True):
            np.testing.assert_allclose(mine.numpy(), other.numpy(), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 2.0**15), ("float32", 2.0**80)])
@pytest.mark.parametrize("name", ["adam", "sgd", "rmsprop"])
def test_clipping_scaled_gradients_gives_the_update_of_float32(name, dtype, scale):
    gradient, updates = np.array([0.5, -0.25, 0.001]), []
    for precision, weight_dtype, factor in ("float32", "float32", 1), ("float16", dtype, scale):
        weight = keras.Variable(np.zeros(3), dtype=weight_dtype)
        optimizer = Optimizer(Settings(optimizer=name, precision=precision, clip_norm=0.1), [weight])
        if optimizer.loss_scale:
            optimizer.loss_scale.scale.assign(scale)
        for _ in range(2):
            optimizer.apply([tf.constant(gradient * factor, weight_dtype)], tf.constant(0.5))
        updates.append(weight.numpy())
    assert updates[0].all()
    np.testing.assert_allclose(updates[1], updates[0], rtol=3e-3)


@pytest.mark.parametrize("name", ["adam", "sgd", "rmsprop", "adagrad"])
def test_an_update_by_row_equals_the_whole_update_in_those_rows_and_leaves_the_others(name):
    settings, random = Settings(optimizer=name, clip_norm=1, weight_decay=0.1), np.random.default_rng(1)
    by_row, whole = (Optimizer(settings, some_weights()[:1]) for _ in range(2))

    def tables(optimizer):
        return np.stack([table.numpy() for table in optimizer.weights + optimizer.variables[2:]])

    for _ in range(5):
        before, rows = tables(by_row), random.integers(6, size=5)
        for variable, value in zip(whole.weights + whole.variables[2:], before, strict=True):
            variable.assign(value)
        gradient = tf.IndexedSlices(tf.constant(random.normal(size=(5, 3)), tf.float32), rows, tf.constant([6, 3]))
        by_row.apply([gradient], tf.constant(0.1))
        whole.apply([tf.convert_to_tensor(gradient)], tf.constant(0.1))
        expected = np.where(np.isin(range(6), rows)[:, None], tables(whole), before)
        np.testing.assert_allclose(tables(by_row), expected, rtol=1e-4, atol=1e-6)
