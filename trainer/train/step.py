"""One training step, compiled, on any number of replicas."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from shardwright.schemas.errors import UsageError, option
from shardwright.trainer.data.loading import Batch, Batches
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.models.packed_gru import use_packed_grus
from shardwright.trainer.models.registry import is_custom, spec_of
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.train.devices import Devices
from shardwright.trainer.train.optimizers import build_optimizer


class BatchTotals(NamedTuple):
    """Sums over a global batch."""

    loss: float
    correct: float
    weight: float
    examples: float


class StepResult(NamedTuple):
    totals: BatchTotals
    stop: bool
    """Whether any worker asked to stop. All learn it at the same step, so none is left waiting."""


def replica_totals(scores: ExampleLosses, batch: Batch) -> tf.Tensor:
    """A replica's part of the `Totals`."""
    parts = [scores.loss, scores.correct, scores.weight, tf.cast(batch.real, tf.float32)]
    return tf.reduce_sum(tf.stack(parts), axis=1)


def distributed_dataset(devices: Devices, batches: Batches, adapter: InputAdapter) -> tf.distribute.DistributedDataset:
    """Each step's batch, as this process's replicas take it."""
    dataset = batches.dataset(devices.share, adapter)
    return devices.strategy.distribute_datasets_from_function(lambda _: dataset)


def prefetch_one(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """Fetch each batch during the step before it. Even one that is ready takes Python half a millisecond."""
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(next, batches, None)
        while (batch := fetching.result()) is not None:
            fetching = pool.submit(next, batches, None)
            yield batch


def uses_xla(settings: Settings, model: ModelWithLoss, devices: Devices) -> bool:
    obstacle = None
    if any(tensor.dtype == "string" for tensor in model.network.inputs):
        obstacle = "a model that looks up strings"
    elif spec_of(settings.model).consecutive and devices.share.replicas > 1:
        obstacle = f"{settings.model} on several devices"
    if settings.xla is None:
        return devices.on_gpu and spec_of(settings.model).xla_on_gpu and not obstacle
    if settings.xla and obstacle:
        raise UsageError(f"XLA cannot compile {obstacle}. Pass {option('xla', False)}.")
    return settings.xla


def _compiled(function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False) if xla else function


class TrainStep:
    """Updates a learner. It is made in the scope of the devices' strategy."""

    def __init__(self, model: ModelWithLoss, settings: Settings, devices: Devices) -> None:
        self._model = model
        self._settings = settings
        self._strategy = devices.strategy
        self._replicas = devices.share.replicas
        self.xla = uses_xla(settings, model, devices)
        if not (devices.on_gpu or self.xla or is_custom(settings.model)) and settings.precision == "float32":
            use_packed_grus(model.network)
        self.optimizer = build_optimizer(settings, model.network, self._replicas)
        self._step: Any = None

    @property
    def variables(self) -> dict[str, list[keras.Variable]]:
        """All that changes in training. A network's variables include the states of its random generators."""
        return {"model": self._model.network.variables, "optimizer": self.optimizer.variables}

    def compile(self, spec: Any) -> None:
        """Trace the step, once for all shapes of batch that `spec` allows."""
        # XLA cannot compile the exchange between replicas, so with several it gets only what comes before.
        alone = self._replicas == 1
        differentiate = _compiled(self._differentiate, self.xla and not alone)

        def update(batch: Batch, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
            gradients, totals = differentiate(batch, step)
            self._apply(gradients, totals[2], rate)
            return totals

        def on_replica(batch: Batch, controls: tf.Tensor) -> tf.Tensor:
            step = tf.cast(controls[0], tf.int64)
            rate, stop = tf.unstack(tf.cast(controls[1:], tf.float32))
            return tf.concat([_compiled(update, self.xla and alone)(batch, step, rate), [stop]], axis=0)

        @tf.function(input_signature=[spec, tf.TensorSpec([3], tf.float64)], autograph=False)
        def on_all(batch: Batch, controls: tf.Tensor) -> tf.Tensor:
            return self._strategy.reduce("SUM", self._strategy.run(on_replica, (batch, controls)), axis=None)

        self._step = on_all.get_concrete_function()

    def step(self, batch: Batch, number: int, rate: float, stop: bool) -> StepResult:
        """Make the update that follows `number` steps."""
        *totals, votes = self._step(batch, tf.constant([number, rate, stop], tf.float64)).numpy().tolist()
        return StepResult(BatchTotals(*totals), votes > 0)

    def _differentiate(self, batch: Batch, step: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        network, settings = self._model.network, self._settings
        variables = [variable.value for variable in network.trainable_variables]
        with tf.GradientTape() as tape:
            scores = self._model.compute_loss(batch, step, training=True)
            totals = replica_totals(scores, batch)
            penalties = [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in network.losses]
            if settings.l2:
                dense = (v for v in network.trainable_variables if v.name == "kernel" and len(v.shape) == 2)
                penalties += [settings.l2 * tf.nn.l2_loss(kernel.value) for kernel in dense]
            weight = tf.stop_gradient(totals[2])
            # One of several replicas does not know the whole batch's weight yet. `_apply` makes up for that.
            divisor = tf.maximum(weight, 1) if self._replicas == 1 else settings.batch_size
            objective = self.optimizer.scale_loss((totals[0] + weight * sum(penalties)) / divisor)
        gradients = tape.gradient(objective, variables, unconnected_gradients="zero")
        # Keras squares the slices of an embedding's gradient before it sums those of a repeated token.
        return [tf.convert_to_tensor(gradient) for gradient in gradients], totals

    def _apply(self, gradients: list[tf.Tensor], weight: tf.Tensor, rate: tf.Tensor) -> None:
        settings = self._settings
        if self._replicas > 1:
            replica = tf.distribute.get_replica_context()
            scale = settings.batch_size / tf.maximum(replica.all_reduce("SUM", weight), 1)
            gradients = [gradient * scale for gradient in gradients]
            if settings.clip_norm or settings.precision == "float16":
                # All replicas must clip alike, and skip the same steps after an overflow.
                gradients = replica.all_reduce("MEAN", gradients)
        self.optimizer.learning_rate = rate
        self.optimizer.apply(gradients, self._model.network.trainable_variables)
