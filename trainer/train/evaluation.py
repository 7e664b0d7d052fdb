"""Computes a model's loss and metrics over every example of a split."""

import collections
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.ordering import Order
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import SOURCE, Dataset
from shardwright.trainer.data.batches import Batch, Batches
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.target import Target
from shardwright.trainer.run.callbacks import StopRequest
from shardwright.trainer.train.devices import Devices
from shardwright.trainer.train.gradients import BatchTotals, example_totals, replica_totals
from shardwright.trainer.train.pacing import CALL_SECONDS, PacedInput


@dataclass(frozen=True)
class EvaluationResult:
    """The field names are also keys in the output of `trainer evaluate --json`."""

    examples: int
    scored: int
    """The number of predictions averaged over. If no example has a label it is 0, and loss and accuracy are NaN."""
    loss: float
    accuracy: float | None
    """None for a regression, skip-gram and gpt."""
    sources: dict[str, "EvaluationResult"] = field(default_factory=dict)
    """For a mixture, the result of each source that the split has."""

    @property
    def score(self) -> tuple[float, ...]:
        """The key by which checkpoints are ranked. Higher is better."""
        return (-self.loss,) if self.accuracy is None else (self.accuracy, -self.loss)

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}" + ("" if self.accuracy is None else f", accuracy {self.accuracy:.4f}")


class LabelMetrics:
    """Accumulates the confusion matrix and per-class metrics, or RMSE and MAE for a regression."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._confusion_counts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._count, self._absolute_error, self._squared_error = 0, 0.0, 0.0

    def update(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        if self._target.classes is not None:
            self._confusion_counts.update(zip(labels.tolist(), predictions.tolist(), strict=True))
            return
        errors = predictions.astype(np.float64) - labels
        self._count += errors.size
        self._absolute_error += float(np.abs(errors).sum())
        self._squared_error += float(np.square(errors).sum())

    def result(self) -> dict[str, Any]:
        if self._target.classes is not None:
            return self._classification_metrics(self._target.classes) if self._confusion_counts else {}
        if not self._count:
            return {}
        return {"rmse": math.sqrt(self._squared_error / self._count), "mae": self._absolute_error / self._count}

    def _classification_metrics(self, names: tuple[str, ...]) -> dict[str, Any]:
        label_counts, prediction_counts = np.zeros((2, len(names)), np.int64)
        confusion: dict[str, dict[str, int]] = {}
        for (label, prediction), count in sorted(self._confusion_counts.items()):
            label_counts[label] += count
            prediction_counts[prediction] += count
            confusion.setdefault(names[label], {})[names[prediction]] = count
        classes = {}
        for index, name in enumerate(names):
            true_count, predicted_count = int(label_counts[index]), int(prediction_counts[index])
            correct = self._confusion_counts[index, index]
            classes[name] = {
                "examples": true_count,
                "precision": correct / predicted_count if predicted_count else None,
                "recall": correct / true_count if true_count else None,
                "f1": 2 * correct / (true_count + predicted_count) if true_count + predicted_count else None,
            }
        return {"majority": float(label_counts.max() / label_counts.sum()), "classes": classes, "confusion": confusion}


class Evaluator:
    """Evaluates a model on a split, which is not shuffled. It can be run repeatedly without tracing again."""

    def __init__(
        self,
        model: ModelWithLoss,
        devices: Devices,
        dataset: Dataset,
        split: str,
        batch_size: int,
        lanes: int = 1,
        stop_request: StopRequest | None = None,
    ) -> None:
        order = Order(dataset.split(split), batch_size, lanes=lanes)
        adapter = model.loss_input_adapter(dataset, split)
        self._model, self._strategy = model, devices.strategy
        self._num_steps = order.steps_per_epoch
        self._sources = [source.name for source in dataset.manifest.sources or ()]
        names = [*adapter.names, *[SOURCE] * bool(self._sources)]
        batches = Batches(dataset, order, range(self._num_steps), names, model.media_request(dataset))
        self._inputs = PacedInput(devices, batches, adapter, stop_request or StopRequest())
        self._add_batches = tf.function(self._add_in_graph, autograph=False)
        self._add_one_batch = tf.function(self._add_next, autograph=False)

    @property
    def failure(self) -> ShardwrightError | None:
        """The error that ended the last evaluation, if reading failed."""
        return self._inputs.failure

    def evaluate(self, label_metrics: LabelMetrics | None = None) -> EvaluationResult | None:
        """Evaluate the whole split, or return None after a request to stop or a `failure`.

        `label_metrics` are updated too. They need a supervised model on one device.
        """
        inputs, step, total = self._inputs, 0, self._num_steps
        sums = tf.zeros([len(self._sources) or 1, len(BatchTotals._fields)], tf.float64)
        inputs.start()
        while step < total:
            wanted = 1 if label_metrics else min(inputs.steps_in(CALL_SECONDS), total - step)
            if not (count := inputs.next_call(step, wanted)):
                return None
            began, first = time.perf_counter(), tf.constant(step, tf.int64)
            if label_metrics:
                sums, compared = self._add_one_batch(inputs.iterator, sums, first)
                label_metrics.update(*(part.numpy() for part in compared))
            else:
                sums = self._add_batches(inputs.iterator, sums, first, tf.constant(count))
            totals = sums.numpy()
            inputs.record(count, time.perf_counter() - began)
            step += count
        by_source = {name: self._result(row, {}) for name, row in zip(self._sources, totals, strict=False) if row.any()}
        return self._result(totals.sum(axis=0), by_source)

    def _result(self, totals: np.ndarray, sources: dict[str, EvaluationResult]) -> EvaluationResult:
        loss, correct, weight, examples = totals.tolist()
        accuracy = correct / (weight or math.nan) if self._model.has_accuracy else None
        return EvaluationResult(round(examples), round(weight), loss / (weight or math.nan), accuracy, sources)

    def _totals_by_source(self, losses: ExampleLosses, batch: Batch) -> tf.Tensor:
        if not self._sources:
            return replica_totals(losses, batch)[None]
        is_from = tf.range(len(self._sources), dtype=tf.int64)[:, None, None] == batch.features[SOURCE]
        return tf.reduce_sum(tf.where(is_from, example_totals(losses, batch), 0.0), axis=2)

    def _add_in_graph(self, iterator: Any, sums: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        steps = tf.range(first, first + tf.cast(count, tf.int64))

        def add(index: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return index + 1, self._add_next(iterator, sums, steps[index])[0]

        return tf.while_loop(lambda index, _: index < count, add, (0, sums), parallel_iterations=1)[1]

    def _add_next(self, iterator: Any, sums: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Add the next batch's totals to `sums`. Also return its labels and predictions, if the model has them."""

        def on_replica(batch: Batch, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
            losses = self._model.compute_loss(batch, step, training=False)
            compared = () if losses.labels is None else (losses.labels, losses.predictions)
            totals = self._totals_by_source(losses, batch)
            return totals, *(tf.boolean_mask(part, losses.weight > 0) for part in compared)

        totals, *compared = self._strategy.run(on_replica, (next(iterator), step))
        return sums + tf.cast(self._strategy.reduce("SUM", totals, axis=None), tf.float64), compared
