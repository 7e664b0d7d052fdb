"""Scores every example of a split once."""

import collections
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.loading import Batch, Batches
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.target import Target
from shardwright.trainer.train.devices import Devices
from shardwright.trainer.train.step import BatchTotals, distributed_dataset, replica_totals


@dataclass(frozen=True)
class EvaluationResult:
    examples: int
    scored: int
    """The predictions that the figures are over. It is 0 if no example has a label, and they are then NaN."""
    loss: float
    accuracy: float | None
    """None for a regression and for skip-gram."""

    @property
    def score(self) -> tuple[float, ...]:
        """What makes one checkpoint better than another."""
        return (-self.loss,) if self.accuracy is None else (self.accuracy, -self.loss)

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}" + ("" if self.accuracy is None else f", accuracy {self.accuracy:.4f}")


class LabelMetrics:
    """Collects the figures of a label that its loss does not give."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()
        self._count, self._absolute, self._squared = 0, 0.0, 0.0

    def add(self, truth: np.ndarray, guess: np.ndarray) -> None:
        if self._target.classes is not None:
            self._pairs.update(zip(truth.tolist(), guess.tolist(), strict=True))
            return
        errors = guess.astype(np.float64) - truth
        self._count += errors.size
        self._absolute += float(np.abs(errors).sum())
        self._squared += float(np.square(errors).sum())

    def figures(self) -> dict[str, Any]:
        if self._target.classes is not None:
            return self._by_class(self._target.classes) if self._pairs else {}
        if not self._count:
            return {}
        return {"rmse": math.sqrt(self._squared / self._count), "mae": self._absolute / self._count}

    def _by_class(self, names: tuple[str, ...]) -> dict[str, Any]:
        actual, guessed = np.zeros((2, len(names)), np.int64)
        confusion: dict[str, dict[str, int]] = {}
        for (truth, guess), count in sorted(self._pairs.items()):
            actual[truth] += count
            guessed[guess] += count
            confusion.setdefault(names[truth], {})[names[guess]] = count
        classes = {}
        for number, (name, real, claimed) in enumerate(zip(names, actual.tolist(), guessed.tolist(), strict=True)):
            right = self._pairs[number, number]
            classes[name] = {
                "examples": real,
                "precision": right / claimed if claimed else None,
                "recall": right / real if real else None,
                "f1": 2 * right / (real + claimed) if real + claimed else None,
            }
        return {"majority": float(actual.max() / actual.sum()), "classes": classes, "confusion": confusion}


class Evaluator:
    """Scores a split in its stored order, as often as asked."""

    def __init__(self, model: ModelWithLoss, devices: Devices, dataset: Dataset, split: str, batch_size: int) -> None:
        order = Order(dataset.split(split), batch_size)
        adapter = model.loss_input_adapter(dataset, split)
        self._has_accuracy = model.has_accuracy
        self._batches = Batches(dataset, order, range(order.steps_per_epoch), adapter.names)
        self._inputs = distributed_dataset(devices, self._batches, adapter)
        strategy = devices.strategy

        def on_replica(batch: Batch, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
            scores = model.compute_loss(batch, step, training=False)
            labels = () if scores.truth is None else (scores.truth, scores.guess)
            return replica_totals(scores, batch), *(tf.boolean_mask(label, scores.weight > 0) for label in labels)

        def score(batch: Batch, step: tf.Tensor) -> tuple[tf.Tensor, Any]:
            totals, *labels = strategy.run(on_replica, (batch, step))
            return strategy.reduce("SUM", totals, axis=None), labels

        signature = [self._inputs.element_spec, tf.TensorSpec([], tf.int64)]
        self._score = tf.function(score, input_signature=signature, autograph=False)

    def evaluate(self, label_metrics: LabelMetrics | None = None) -> EvaluationResult:
        """A `tally`, which needs a label and a single device, is given each truth and guess."""
        summed = np.zeros(len(BatchTotals._fields))
        with self._batches.plain_errors():
            inputs = iter(self._inputs)
            for step in self._batches.steps:
                totals, labels = self._score(next(inputs), tf.constant(step, tf.int64))
                summed += totals.numpy()
                if label_metrics:
                    label_metrics.add(*(label.numpy() for label in labels))
        loss, correct, weight, examples = summed.tolist()
        accuracy = correct / (weight or math.nan) if self._has_accuracy else None
        return EvaluationResult(round(examples), round(weight), loss / (weight or math.nan), accuracy)
