"""A run's model with the weights of one checkpoint, for use after training."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.blocks import check_files
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.trainer.cli.progress import Progress
from shardwright.trainer.data.loading import Batches, Share
from shardwright.trainer.data.parsing import Tensors
from shardwright.trainer.models import building, custom
from shardwright.trainer.models.base import Learner
from shardwright.trainer.models.features import Target
from shardwright.trainer.models.registry import is_own
from shardwright.trainer.models.supervised import Supervised
from shardwright.trainer.run.checkpoints import Checkpoint
from shardwright.trainer.run.folder import ARCHITECTURE, Run
from shardwright.trainer.train.devices import Devices, one_device
from shardwright.trainer.train.evaluation import Evaluator, Tally


@dataclass(frozen=True)
class Trained:
    """It computes in float32, whatever precision it was trained in."""

    run: Run
    step: int
    learner: Learner
    devices: Devices

    @classmethod
    def load(cls, run: Run, checkpoint: Checkpoint, device: str = "auto", model: str | None = None) -> "Trained":
        """`model` names a user's function again, which is needed only if the network holds code."""
        settings, manifest = run.settings.replace(precision="float32"), run.dataset.manifest
        devices = one_device(device)
        with devices.strategy.scope():
            if is_own(settings.model) and model is None and storage.exists(path := run.path(ARCHITECTURE)):
                network = custom.rebuild(storage.read(path), path)
                learner: Learner = Supervised(network, manifest, Target.of(manifest, settings))
            else:
                if is_own(settings.model) or model not in (None, settings.model):
                    run.check_own_model(model)
                learner = building.build(run.copy, settings.replace(model=model or settings.model))
            checkpoint.restore({"model": learner.network.variables})
        return cls(run, checkpoint.state.step, learner, devices)

    @property
    def target(self) -> Target | None:
        return self.learner.target if isinstance(self.learner, Supervised) else None

    @functools.cached_property
    def serve(self) -> Callable[[Tensors], tf.Tensor]:
        """From a batch of features to the one output of the exported model."""
        model = self.learner.serving()
        signature = {key: tf.TensorSpec(value.shape, value.dtype) for key, value in model.input.items()}
        traced = tf.function(lambda inputs: model(inputs, training=False), [signature], autograph=False)
        return lambda features: tf.nest.flatten(traced(self.learner.inputs(features)))[0]

    def evaluate(self, dataset: Dataset, split: str, batch_size: int | None = None) -> dict[str, Any]:
        """The figures of `trainer evaluate --json`."""
        size = batch_size or self.run.settings.batch_size
        evaluator = Evaluator(self.learner, self.devices, dataset, split, size)
        check_files(dataset, dataset.split(split))
        tally = Tally(self.target) if self.target else None
        result = evaluator.evaluate(tally)
        figures = {"split": split, "step": self.step} | vars(result)
        return figures | (tally.figures() if tally else {})

    def outputs(
        self, dataset: Dataset, split: str, batch_size: int | None = None, with_progress: bool = True
    ) -> Iterator[tuple[Tensors, np.ndarray]]:
        """Each batch of a split, in the stored order, with the model's output for it. It needs no label."""
        order = Order(dataset.split(split), batch_size or self.run.settings.batch_size)
        intake = self.learner.intake(dataset)
        check_files(dataset, order.split)
        batches = Batches(dataset, order, range(order.steps_per_epoch), intake.names)
        with batches.plain_errors(), Progress(0, order.steps_per_epoch, silent=not with_progress) as progress:
            for done, batch in enumerate(batches.dataset(Share(), intake), 1):
                output = self.serve(batch.features).numpy()
                progress.advance(done, len(output))
                yield batch.features, output
