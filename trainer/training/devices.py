"""Chooses the devices and the distribution strategy: one device, several devices, or several workers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.formatting import counted
from shardwright.trainer.data.batches import Share
from shardwright.trainer.training.setup import Cluster

HOST = "/device:CPU:0"


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    share: Share
    """The slices of each global batch that this process's replicas take."""
    on_gpu: bool
    description: str

    def all_agree(self, value: int) -> bool:
        """Return whether every worker passed the same `value`, which must fit an int64. It blocks until all call it."""
        return set(self._from_all_workers(value)) == {value}

    def minimum(self, value: int) -> int:
        """Return the least of the values that the workers passed. It blocks until all call it."""
        return min(self._from_all_workers(value))

    def sum_in_place(self, arrays: list[np.ndarray]) -> None:
        """Replace each array of float64 by its sum over all workers. It blocks until all call it."""
        if self.share.count < self.share.replicas:
            own = tf.constant(np.concatenate([array.ravel() for array in arrays])[None])
            sums = self._gather(own).numpy()[:: self.share.count].sum(axis=0)
            for array, part in zip(arrays, np.split(sums, np.cumsum([array.size for array in arrays])), strict=False):
                array[...] = part.reshape(array.shape)

    def _from_all_workers(self, value: int) -> list[int]:
        if self.share.count == self.share.replicas:
            return [value]
        return self._gather(tf.constant([value], tf.int64)).numpy().tolist()

    @functools.cached_property
    def _gather(self) -> Callable[[tf.Tensor], tf.Tensor]:
        strategy = self.strategy
        return tf.function(lambda own: strategy.gather(strategy.run(tf.identity, (own,)), axis=0), autograph=False)


def one_device(device: str) -> Devices:
    """Return the first GPU, or the CPU, for inference."""
    return _local_devices(_gpu_names(device), limit=1)


def all_devices(device: str, cluster: Cluster) -> Devices:
    """Return the GPUs of all workers, or their CPUs, for training. It blocks until all workers have connected."""
    gpu_names = _gpu_names(device)
    if cluster.num_workers == 1:
        return _local_devices(gpu_names)
    strategy = _multi_worker_strategy()
    count = len(strategy.extended.worker_devices)
    share = Share(cluster.rank * count, count, strategy.num_replicas_in_sync)
    description = f"worker {cluster.rank} of {cluster.num_workers}, {_describe(gpu_names, count)}"
    return Devices(strategy, share, bool(gpu_names), description)


def configure_gpus(device: str) -> None:
    """Hide the GPUs or enable their memory growth. That holds for the whole process, so only the commands do it."""
    gpus = tf.config.get_visible_devices("GPU")
    if device == "cpu" and gpus:
        tf.config.set_visible_devices([], "GPU")
    for gpu in () if device == "cpu" else gpus:
        # TensorFlow refuses memory growth for a GPU that was given a memory limit.
        if not tf.config.get_logical_device_configuration(gpu):
            tf.config.experimental.set_memory_growth(gpu, True)


def _gpu_names(device: str) -> list[str]:
    """Return the model names of the GPUs to use. With none, the CPU is used."""
    gpus = [] if device == "cpu" else tf.config.get_visible_devices("GPU")
    if device == "gpu" and not gpus:
        raise ShardwrightError(
            f"{option('device', 'gpu')}: TensorFlow sees no GPU. Install shardwright[cuda] and check `nvidia-smi`, "
            "or leave the option out."
        )
    return [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]


def _local_devices(gpu_names: list[str], limit: int | None = None) -> Devices:
    devices = [device.name for device in tf.config.list_logical_devices("GPU" if gpu_names else "CPU")][:limit]
    if len(devices) > 1:
        strategy = _mirrored_strategy(tuple(devices))
    elif tf.config.get_visible_devices("GPU"):
        # Unlike the default strategy, this one prefetches batches to a GPU, or keeps the work off one.
        strategy = _without_end_of_input_check(tf.distribute.OneDeviceStrategy(devices[0]))
    else:
        strategy = tf.distribute.get_strategy()
    count = len(devices)
    return Devices(strategy, Share(0, count, count), bool(gpu_names), _describe(gpu_names[:limit], count))


@functools.cache
def _mirrored_strategy(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    """Cached, because a second strategy in the process would reuse the first one's keys for collective operations."""
    return _without_end_of_input_check(tf.distribute.MirroredStrategy(list(devices)))


@functools.cache
def _multi_worker_strategy() -> tf.distribute.Strategy:
    """Cached, because a second strategy in the process would restart the server that the other workers are using."""
    return _without_end_of_input_check(tf.distribute.MultiWorkerMirroredStrategy())


def _without_end_of_input_check(strategy: tf.distribute.Strategy) -> tf.distribute.Strategy:
    """Every replica has a batch at every step, so the replicas need not ask each other whether their input ended."""
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy


def _describe(gpu_names: list[str], count: int) -> str:
    if not gpu_names:
        return "CPU" if count == 1 else f"{count} CPU devices"
    return f"{counted(count, 'GPU')} ({', '.join(dict.fromkeys(gpu_names))})"
