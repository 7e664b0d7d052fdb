"""The compiled training step, which runs on any number of replicas."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from shardwright.schemas.errors import UsageError, option
from shardwright.trainer.data.batches import Batch, Batches
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.models.packed_gru import use_packed_grus
from shardwright.trainer.models.registry import is_custom, spec_of
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.train.devices import Devices
from shardwright.trainer.train.optimizers import build_optimizer


class BatchTotals(NamedTuple):
    """The sums of `ExampleLosses` over a global batch, and the number of examples in it."""

    loss: float
    correct: float
    weight: float
    examples: float


class StepResult(NamedTuple):
    totals: BatchTotals
    stop: bool
    """Whether any worker asked to stop. All workers learn this at the same step, so none waits for ever."""


def replica_totals(losses: ExampleLosses, batch: Batch) -> tf.Tensor:
    """Return one replica's contribution to the `BatchTotals`, as a vector."""
    parts = [losses.loss, losses.correct, losses.weight, tf.cast(batch.real, tf.float32)]
    return tf.reduce_sum(tf.stack(parts), axis=1)


def distributed_dataset(devices: Devices, batches: Batches, adapter: InputAdapter) -> tf.distribute.DistributedDataset:
    """Return the batches as a dataset that gives each of this process's replicas its slice."""
    dataset = batches.dataset(devices.share, adapter)
    return devices.strategy.distribute_datasets_from_function(lambda _: dataset)


def prefetch_one(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """Fetch each batch during the previous step. Even a batch that is ready takes Python half a millisecond to get."""
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(next, batches, None)
        while (batch := fetching.result()) is not None:
            fetching = pool.submit(next, batches, None)
            yield batch


def uses_xla(settings: Settings, model: ModelWithLoss, devices: Devices) -> bool:
    unsupported = None
    if any(tensor.dtype == "string" for tensor in model.network.inputs):
        unsupported = "a model that looks up strings"
    elif spec_of(settings.model).consecutive and devices.share.replicas > 1:
        unsupported = f"{settings.model} on several devices"
    if settings.xla is None:
        return devices.on_gpu and spec_of(settings.model).xla_on_gpu and not unsupported
    if settings.xla and unsupported:
        raise UsageError(f"XLA cannot compile {unsupported}. Pass {option('xla', False)}.")
    return settings.xla


def _maybe_xla(function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False) if xla else function


class TrainStep:
    """Applies one optimizer update to a model. Create it inside the scope of the devices' strategy."""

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
        """Everything that training changes. A network's variables include the states of its random generators."""
        return {"model": self._model.network.variables, "optimizer": self.optimizer.variables}

    def compile(self, spec: Any) -> None:
        """Trace the step once, for every batch shape that `spec` allows."""
        # XLA cannot compile the all-reduce, so with several replicas it compiles only the gradient computation.
        single_replica = self._replicas == 1
        compute_gradients = _maybe_xla(self._compute_gradients, self.xla and not single_replica)

        def update(batch: Batch, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
            gradients, totals = compute_gradients(batch, step)
            self._apply_gradients(gradients, totals[2], rate)
            return totals

        def on_replica(batch: Batch, controls: tf.Tensor) -> tf.Tensor:
            step = tf.cast(controls[0], tf.int64)
            rate, stop = tf.unstack(tf.cast(controls[1:], tf.float32))
            return tf.concat([_maybe_xla(update, self.xla and single_replica)(batch, step, rate), [stop]], axis=0)

        @tf.function(input_signature=[spec, tf.TensorSpec([3], tf.float64)], autograph=False)
        def on_all_replicas(batch: Batch, controls: tf.Tensor) -> tf.Tensor:
            return self._strategy.reduce("SUM", self._strategy.run(on_replica, (batch, controls)), axis=None)

        self._step = on_all_replicas.get_concrete_function()

    def __call__(self, batch: Batch, steps_done: int, rate: float, stop: bool) -> StepResult:
        """Run one update with the learning rate `rate`. `stop` tells all workers that this one wants to stop."""
        *totals, stop_requests = self._step(batch, tf.constant([steps_done, rate, stop], tf.float64)).numpy().tolist()
        return StepResult(BatchTotals(*totals), stop_requests > 0)

    def _compute_gradients(self, batch: Batch, step: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        network, settings = self._model.network, self._settings
        variables = [variable.value for variable in network.trainable_variables]
        with tf.GradientTape() as tape:
            losses = self._model.compute_loss(batch, step, training=True)
            totals = replica_totals(losses, batch)
            penalties = [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in network.losses]
            if settings.l2:
                dense = (v for v in network.trainable_variables if v.name == "kernel" and len(v.shape) == 2)
                penalties += [settings.l2 * tf.nn.l2_loss(kernel.value) for kernel in dense]
            weight = tf.stop_gradient(totals[2])
            # With several replicas, the global batch's weight is not known yet. `_apply_gradients` corrects for it.
            divisor = tf.maximum(weight, 1) if self._replicas == 1 else settings.batch_size
            objective = self.optimizer.scale_loss((totals[0] + weight * sum(penalties)) / divisor)
        gradients = tape.gradient(objective, variables, unconnected_gradients="zero")
        # Make sparse gradients dense. Otherwise Keras squares each slice before summing those of a repeated token.
        return [tf.convert_to_tensor(gradient) for gradient in gradients], totals

    def _apply_gradients(self, gradients: list[tf.Tensor], weight: tf.Tensor, rate: tf.Tensor) -> None:
        settings = self._settings
        if self._replicas > 1:
            replica = tf.distribute.get_replica_context()
            scale = settings.batch_size / tf.maximum(replica.all_reduce("SUM", weight), 1)
            gradients = [gradient * scale for gradient in gradients]
            if settings.clip_norm or settings.precision == "float16":
                # All replicas must clip by the same factor, and skip the same steps after an overflow.
                gradients = replica.all_reduce("MEAN", gradients)
        self.optimizer.learning_rate = rate
        self.optimizer.apply(gradients, self._model.network.trainable_variables)
