"""The intervals of `evaluate` hold the true score about 95 times in 100."""

import numpy as np
import pytest

from shardwright.trainer.models.target import Target
from shardwright.trainer.training.intervals import Jackknife
from shardwright.trainer.training.label_metrics import metrics_for

CLASSES = Target("y", "classes", ("a", "b", "c"), counts=(1, 1, 1))
NUMBER = Target("y", "regression", mean=(0.0,), std=(1.0,))


def scored(target, labels, outputs, in_order=None):
    whole, jackknife = metrics_for(target), Jackknife(target, None, in_order)
    for part in np.array_split(np.arange(len(labels)), 3):
        whole.update(labels[part], outputs[part]), jackknife.update(labels[part], outputs[part])
    return whole.scores(), jackknife.intervals(whole)


def draw(target, rng, count, run=1):
    """Each `run` of neighbours shares its error."""
    if target is NUMBER:
        labels = rng.normal(size=(count, 1))
        return labels, labels + rng.normal(size=(count // run, 1)).repeat(run, axis=0)
    labels = np.arange(count) % 3
    return labels, rng.normal(size=(count, 3)) + np.eye(3)[labels]


@pytest.mark.parametrize(("target", "run"), [(CLASSES, 1), (NUMBER, 1), (NUMBER, 10)])
def test_the_intervals_cover_the_score_of_endless_data(target, run):
    rng = np.random.default_rng(0)
    true, _ = scored(target, *draw(target, rng, 200_000))
    samples = [scored(target, *draw(target, rng, 1200, run), 1200 if run > 1 else None)[1] for _ in range(120)]
    for name, score in true.items():
        assert 0.88 < np.mean([each[name][0] <= score <= each[name][1] for each in samples]) < 1


def test_a_perfect_score_on_few_examples_is_not_called_certain():
    _, intervals = scored(CLASSES, labels := np.arange(12) % 3, np.eye(3)[labels])
    assert intervals["accuracy"] == pytest.approx([0.7575, 1], abs=1e-4) and "f1" not in intervals
