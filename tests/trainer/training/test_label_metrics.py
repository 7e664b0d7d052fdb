"""Each metric against its definition, computed from all examples at once."""

import numpy as np
import pytest

from shardwright.trainer.models.target import Target
from shardwright.trainer.training.label_metrics import metrics_for


def in_parts(target, labels, outputs, threshold=None):
    """Three workers each take a few batches, and their sums are added."""
    workers = [metrics_for(target, threshold) for _ in range(3)]
    for number, rows in enumerate(np.array_split(np.arange(len(labels)), 7)):
        workers[number % 3].update(labels[rows], outputs[rows])
    for total, *others in zip(*(worker.sums for worker in workers), strict=True):
        total += sum(others)
    return workers[0].scores()


def auc(is_positive, scores):
    return (np.sign(scores[is_positive][:, None] - scores[~is_positive]).mean() + 1) / 2


def f1(true, predicted):
    return 2 * (true & predicted).sum() / (true.sum() + predicted.sum())


@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_two_classes(scale):
    random = np.random.default_rng(0)
    labels = (random.random(2000) < 0.1).astype(np.int64)
    outputs = scale * (random.normal(size=(2000, 2)) + np.eye(2)[labels])
    scores, predicted = in_parts(Target("y", "classes", ("a", "b"), (9, 1)), labels, outputs), outputs.argmax(axis=1)
    assert abs(scores["auc"] - auc(labels > 0, outputs[:, 1] - outputs[:, 0])) <= scores["auc_error"] + 1e-12
    assert scale != 1 or scores["auc_error"] < 1e-4
    assert scores["f1"] == pytest.approx(f1(labels > 0, predicted > 0))
    assert scores["mcc"] == pytest.approx(np.corrcoef(labels, predicted)[0, 1])
    assert scores["loss"] == pytest.approx((np.logaddexp(*outputs.T) - outputs[np.arange(2000), labels]).mean())


def test_f1_is_the_mean_over_the_classes_that_occur():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=300)
    outputs = random.normal(size=(300, 4)) + np.eye(4)[labels] - [0, 0, 0, 99]
    scores = in_parts(Target("y", "classes", tuple("abcd"), (1, 1, 1, 1)), labels, outputs)
    assert scores["f1"] == pytest.approx(np.mean([f1(labels == n, outputs.argmax(axis=1) == n) for n in range(3)]))
    assert "auc" not in scores


def test_the_threshold_for_several_labels_gives_the_best_f1():
    random = np.random.default_rng(0)
    labels = random.random((100, 5)) < 0.2
    outputs, target = (
        (random.normal(size=(100, 5)) + labels - 2).round(2),
        Target("y", "multi-label", tuple("abcde"), (20,) * 5, num_rows=100),
    )
    tuned = in_parts(target, labels, outputs)
    assert tuned["f1"] == pytest.approx(max(f1(labels, outputs >= edge) for edge in outputs.ravel()))
    assert in_parts(target, labels, outputs, tuned["threshold"]) == pytest.approx(tuned)
    assert in_parts(target, labels, outputs, 0.5)["f1"] == pytest.approx(f1(labels, outputs >= 0))
    assert tuned["auc"] == pytest.approx(auc(labels.ravel(), outputs.ravel()))


def test_a_regression_far_from_zero():
    random = np.random.default_rng(0)
    labels = 1e9 + random.normal(size=(500, 1))
    outputs = 2e9 - labels + random.normal(size=(500, 1))
    scores = in_parts(Target("y", "regression", mean=(1e9,), std=(2.0,)), labels, outputs)
    assert scores["pearson"] == pytest.approx(np.corrcoef(labels.T, outputs.T)[0, 1])
    assert scores["rmse"] == pytest.approx(np.sqrt(np.square(labels - outputs).mean())) == 2 * scores["loss"] ** 0.5
    assert scores["mae"] == pytest.approx(np.abs(labels - outputs).mean())
