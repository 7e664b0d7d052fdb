"""Computes a model's loss and metrics over every example of a split."""

import dataclasses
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
from shardwright.trainer.models.features import past_of
from shardwright.trainer.models.target import sign_of
from shardwright.trainer.run.callbacks import StopRequest
from shardwright.trainer.training.devices import Devices
from shardwright.trainer.training.gradients import BatchTotals, example_totals, replica_totals
from shardwright.trainer.training.intervals import Jackknife
from shardwright.trainer.training.label_metrics import metrics_for
from shardwright.trainer.training.pacing import CALL_SECONDS, PacedInput


@dataclass(frozen=True)
class EvaluationResult:
    """The first four names are also keys in the output of `trainer evaluate --json`."""

    examples: int
    scored: int
    """The number of predictions averaged over. If no example has a label it is 0, and loss and accuracy are NaN."""
    loss: float
    accuracy: float | None
    """None for a regression, several labels a row, skip-gram and gpt."""
    sources: dict[str, "EvaluationResult"] = field(default_factory=dict)
    """For a mixture, the result of each source that the split has."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The label's other metrics, and a model's own. Only a detailed evaluation has them."""
    baseline: dict[str, float] = field(default_factory=dict)
    """The scores of a model that ignores its inputs."""
    details: dict[str, Any] = field(default_factory=dict)

    def ranked_by(self, metric: str | None) -> str:
        return metric or ("loss" if self.accuracy is None else "accuracy")

    def score(self, metric: str | None) -> tuple[float, ...]:
        """The key by which checkpoints are ranked. Higher is better."""
        if (metric := self.ranked_by(metric)) == "loss":
            return (-self.loss,)
        return sign_of(metric) * self.main_metrics(metric).get(metric, math.nan), -self.loss

    def main_metrics(self, metric: str | None = None) -> dict[str, float]:
        """The loss, any accuracy, and the metric that the run is ranked by."""
        accuracy = {} if self.accuracy is None else {"accuracy": self.accuracy}
        return {"loss": self.loss} | accuracy | {name: value for name, value in self.metrics.items() if name == metric}


class _Details:
    """Accumulates what only a detailed evaluation has."""

    def __init__(self, model: ModelWithLoss, threshold: float | None, jackknife: Jackknife | None) -> None:
        self._jackknife = jackknife
        self._model, self._own = model, np.zeros(len(model.own.metrics))
        self._metrics = [metrics_for(model.target, threshold), metrics_for(model.target)] if model.target else []
        """Those of the model and of a constant, and for a forecast those of the last value."""
        if model.target and past_of(model.manifest) in model.feature_keys:
            self._metrics.append(metrics_for(model.target))

    def update(self, compared: tuple[np.ndarray, ...], own_metrics: dict[str, np.ndarray]) -> None:
        self._own += [own_metrics[name].sum(dtype=np.float64) for name in self._model.own.metrics]
        if compared:
            labels, outputs, *more = compared
            guesses = outputs.astype(np.float64), self._metrics[1].constant, *more
            for metrics, guess in zip(self._metrics, guesses, strict=False):
                metrics.update(labels, np.broadcast_to(guess, outputs.shape), *more)
            if self._jackknife:
                self._jackknife.update(labels, guesses[0], *more)

    def added_to(self, result: EvaluationResult, devices: Devices) -> EvaluationResult:
        """It blocks until all workers call it."""
        if not result.scored:
            return result
        devices.sum_in_place([self._own, *(sums for metrics in self._metrics for sums in metrics.sums)])
        own = dict(zip(self._model.own.metrics, (self._own / result.scored).tolist(), strict=True))
        if not self._metrics:
            return dataclasses.replace(result, metrics=own)
        ours, trivial, *repeating = (
            {name: float(value) for name, value in each.scores().items()} for each in self._metrics
        )
        left_out = {"auc_error", "threshold", *["loss"] * bool(self._model.own.loss)}
        details = self._metrics[0].details() | dict(zip(["last_value"], repeating, strict=False))
        if self._jackknife:
            intervals = self._jackknife.intervals(self._metrics[0])
            details["intervals"] = {name: each for name, each in intervals.items() if name not in left_out}
        return dataclasses.replace(
            result,
            metrics={name: value for name, value in ours.items() if name not in ("loss", "accuracy")} | own,
            baseline={name: value for name, value in trivial.items() if name not in left_out},
            details=details,
        )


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
        self._model, self._devices, self._strategy = model, devices, devices.strategy
        self.own_metrics = list(model.own.metrics)
        self._num_steps, self._num_examples = order.steps_per_epoch, order.split.num_examples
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

    def evaluate(
        self, detailed: bool = False, threshold: float | None = None, with_intervals: bool = False
    ) -> EvaluationResult | None:
        """Evaluate the whole split, or return None after a request to stop or a `failure`.

        Args:
            detailed: Compute every metric and the baseline. That brings each batch's outputs to the host.
            threshold: As in `metrics_for`.
            with_intervals: Add them to the details. They cover only this process's examples.
        """
        inputs, step, total, model = self._inputs, 0, self._num_steps, self._model
        jackknife = None
        if with_intervals and model.target:
            jackknife = Jackknife(model.target, threshold, self._num_examples if past_of(model.manifest) else None)
        details = _Details(model, threshold, jackknife) if detailed and (model.target or model.own.metrics) else None
        sums = tf.zeros([len(self._sources) or 1, len(BatchTotals._fields)], tf.float64)
        inputs.start()
        while step < total:
            wanted = 1 if details else min(inputs.steps_in(CALL_SECONDS), total - step)
            if not (count := inputs.next_call(step, wanted)):
                return None
            began, first = time.perf_counter(), tf.constant(step, tf.int64)
            if details:
                sums, scored = self._add_one_batch(inputs.iterator, sums, first)
                details.update(*tf.nest.map_structure(self._from_local_replicas, scored))
            else:
                sums = self._add_batches(inputs.iterator, sums, first, tf.constant(count))
            totals = sums.numpy()
            inputs.record(count, time.perf_counter() - began)
            step += count
        by_source = {name: self._result(row, {}) for name, row in zip(self._sources, totals, strict=False) if row.any()}
        result = dataclasses.replace(self._result(totals.sum(axis=0), by_source), baseline=model.chance)
        return details.added_to(result, self._devices) if details else result

    def _from_local_replicas(self, values: Any) -> np.ndarray:
        return np.concatenate([part.numpy() for part in self._strategy.experimental_local_results(values)])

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

    def _add_next(self, iterator: Any, sums: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Add the next batch's totals to `sums`. Also return the arguments of `_Details.update`, by replica."""

        def on_replica(batch: Batch, step: tf.Tensor) -> tuple[tf.Tensor, Any]:
            losses = self._model.compute_loss(batch, step, training=False)
            mask, *scored = losses.scored or (None,)
            masked = tf.nest.map_structure(lambda values: tf.boolean_mask(values, mask), scored)
            return self._totals_by_source(losses, batch), masked

        totals, scored = self._strategy.run(on_replica, (next(iterator), step))
        return sums + tf.cast(self._strategy.reduce("SUM", totals, axis=None), tf.float64), scored
