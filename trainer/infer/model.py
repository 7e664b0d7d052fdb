"""Restores a run's model from a checkpoint, for evaluation and prediction."""

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.blocks import check_files
from shardwright.reader.ordering import Order
from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.batches import Batches, Share
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.infer.predict import OutputFormat
from shardwright.trainer.infer.setup import InferenceSetup
from shardwright.trainer.models import building
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.gpt import Gpt
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.metrics import finite_or_none
from shardwright.trainer.training.devices import Devices, one_device
from shardwright.trainer.training.evaluation import EvaluationResult, Evaluator
from shardwright.trainer.training.label_metrics import DEFAULT_THRESHOLD


@dataclass(frozen=True)
class TrainedModel:
    """A model with one checkpoint's weights. It runs on one device in float32, whatever it was trained with."""

    run: Run
    step: int
    model: ModelWithLoss
    devices: Devices
    threshold: float = DEFAULT_THRESHOLD

    @classmethod
    def load(cls, setup: InferenceSetup) -> "TrainedModel":
        run, checkpoint, devices = setup.run, setup.checkpoint, one_device(setup.device)
        with devices.strategy.scope():
            model = building.rebuild(run, run.settings.replace(precision="float32"), setup.model)
            checkpoint.restore({"model": model.network.variables})
        return cls(run, checkpoint.state.step, model, devices, checkpoint.state.threshold or DEFAULT_THRESHOLD)

    @property
    def output_format(self) -> OutputFormat:
        target = self.model.target
        if target is None:
            return OutputFormat(kind="embedding")
        threshold = self.threshold if target.kind == "multi-label" else None
        return OutputFormat(
            kind=target.kind, classes=target.classes, threshold=threshold, tagged=next(iter(target.tagged), None)
        )

    @functools.cached_property
    def serve(self) -> Callable[[Tensors], tf.Tensor]:
        """A traced function from a batch of features to the single output of the serving model."""
        serving = self.model.serving_model()
        signature = {key: tf.TensorSpec(value.shape, value.dtype) for key, value in serving.input.items()}
        traced = tf.function(lambda inputs: serving(inputs, training=False), [signature], autograph=False)
        return lambda features: tf.nest.flatten(traced(self.model.select_inputs(features)))[0]

    def evaluate(self, dataset: Dataset, split: str, batch_size: int | None = None) -> dict[str, Any]:
        """Return the results that `trainer evaluate --json` prints."""
        size = batch_size or self.run.settings.batch_size
        evaluator = Evaluator(self.model, self.devices, dataset, split, size)
        check_files(dataset, dataset.split(split))
        if (result := evaluator.evaluate(detailed=True, threshold=self.threshold, with_intervals=True)) is None:
            assert evaluator.failure
            raise evaluator.failure
        own = {name: value for name, value in result.metrics.items() if name in self.model.own.metrics}
        results = {"split": split, "step": self.step} | self._fields_of(result)
        results |= {name: value for name, value in result.metrics.items() if name not in own}
        results |= {
            key: finite_or_none(part) for key, part in (("metrics", own), ("baseline", result.baseline)) if part
        }
        if untrained := self._classes_not_in_train(result.details.get("classes", {})):
            results["classes_not_in_train"] = untrained
        return finite_or_none(results | result.details)

    def _classes_not_in_train(self, classes: dict[str, dict[str, Any]]) -> dict[str, int]:
        """Return the number of scored examples of each class that the model has an output for, but never saw."""
        target = self.model.target
        in_train = dict(zip(target.classes or (), target.counts, strict=True)) if target else {}
        if not any(in_train.values()):  # The manifest has no counts.
            return {}
        return {name: each["examples"] for name, each in classes.items() if each["examples"] and not in_train[name]}

    def _fields_of(self, result: EvaluationResult) -> dict[str, Any]:
        fields = {name: getattr(result, name) for name in ("examples", "scored", "loss", "accuracy")}
        if isinstance(self.model, Gpt):
            with np.errstate(over="ignore"):
                fields["perplexity"] = float(np.exp(result.loss))
        if result.sources:
            fields["sources"] = {name: finite_or_none(self._fields_of(part)) for name, part in result.sources.items()}
        return fields

    def check_predicts(self) -> None:
        if isinstance(self.model, Gpt):
            raise UsageError(f"{self.run.folder}: gpt predicts no one value for a row. Use `trainer generate`.")

    def predict_batches(
        self,
        dataset: Dataset,
        split: str,
        callbacks: Callbacks,
        batch_size: int | None = None,
        also: Collection[str] = (),
    ) -> Iterator[tuple[Tensors, np.ndarray]]:
        """Yield each batch of a split in stored order, with the model's output for it. No label is needed.

        The batch has the model's inputs, and the features in `also`.
        """
        self.check_predicts()
        order = Order(dataset.split(split), batch_size or self.run.settings.batch_size)
        adapter = self.model.input_adapter(dataset)
        check_files(dataset, order.split)
        names, media = [*adapter.names, *also], self.model.media_request(dataset)
        batches = Batches(dataset, order, range(order.steps_per_epoch), names, media)
        with batches.plain_errors(), callbacks.track_progress(0, order.steps_per_epoch):
            for step, batch in enumerate(batches.dataset(Share(), adapter), 1):
                output = self.serve(batch.features).numpy()
                callbacks.on_step(step, len(output))
                yield batch.features, output
