"""Where a run computes: one device, several, or several workers."""

import functools
from dataclasses import dataclass

import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.trainer.data.loading import Share
from shardwright.trainer.train.cluster import Cluster


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    share: Share
    """This process's slices of each batch."""
    on_gpu: bool
    description: str

    def all_agree(self, value: int) -> bool:
        """Whether every worker calls this with the same `value`, which is below 2^63."""
        if self.share.count == self.share.replicas:
            return True
        mine = self.strategy.run(tf.function(lambda: tf.constant([value], tf.int64), autograph=False))
        return set(self.strategy.gather(mine, axis=0).numpy().tolist()) == {value}


def one_device(device: str) -> Devices:
    """The first GPU or the CPU, for work on a trained model."""
    return _local(*_visible(device), most=1)


def all_devices(device: str, cluster: Cluster) -> Devices:
    """All the GPUs of all workers, or their CPUs. Workers wait here for each other."""
    kind, names = _visible(device)
    if cluster.num_workers == 1:
        return _local(kind, names)
    strategy = _multi_worker()
    count = len(strategy.extended.worker_devices)
    share = Share(cluster.rank * count, count, strategy.num_replicas_in_sync)
    description = f"worker {cluster.rank} of {cluster.num_workers}, {_describe(kind, names, count)}"
    return Devices(strategy, share, kind == "GPU", description)


def _visible(device: str) -> tuple[str, list[str]]:
    """The kind of device to use, and the models of the GPUs."""
    gpus = tf.config.get_visible_devices("GPU")
    if device == "gpu" and not gpus:
        raise ShardwrightError(
            f"{option('device', 'gpu')}: TensorFlow sees no GPU. Install shardwright[cuda] and check `nvidia-smi`, "
            "or leave the option out."
        )
    if device == "cpu" and gpus:
        tf.config.set_visible_devices([], "GPU")
    if device == "cpu" or not gpus:
        return "CPU", []
    for gpu in gpus:
        # TensorFlow refuses memory growth for a GPU that was given a memory limit.
        if not tf.config.get_logical_device_configuration(gpu):
            tf.config.experimental.set_memory_growth(gpu, True)
    return "GPU", [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]


def _local(kind: str, names: list[str], most: int | None = None) -> Devices:
    devices = [device.name for device in tf.config.list_logical_devices(kind)][:most]
    if len(devices) > 1:
        strategy = _mirrored(tuple(devices))
    elif kind == "GPU":
        strategy = _even(tf.distribute.OneDeviceStrategy(devices[0]))  # It prefetches to the device.
    else:
        strategy = tf.distribute.get_strategy()
    count = len(devices)
    return Devices(strategy, Share(0, count, count), kind == "GPU", _describe(kind, names[:most], count))


@functools.cache
def _mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    """A process has one: a second would number its collective operations as the first did, and clash."""
    return _even(tf.distribute.MirroredStrategy(list(devices)))


@functools.cache
def _multi_worker() -> tf.distribute.Strategy:
    """A process has one: a second would restart the server that the other workers are calling."""
    return _even(tf.distribute.MultiWorkerMirroredStrategy())


def _even(strategy: tf.distribute.Strategy) -> tf.distribute.Strategy:
    """Every replica has a batch at every step, so they need not ask each other whether their input ended."""
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy


def _describe(kind: str, names: list[str], count: int) -> str:
    if kind == "CPU":
        return "CPU" if count == 1 else f"{count} CPU devices"
    return f"{count} GPU{'s' * (count > 1)} ({', '.join(dict.fromkeys(names))})"
