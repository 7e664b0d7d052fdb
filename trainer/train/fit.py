"""Sets a run up on its devices, from its newest checkpoint, and hands it to the loop."""

import contextlib
import signal
from collections.abc import Callable, Iterator

import keras
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.features import companions
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key
from shardwright.trainer.cli.progress import Progress
from shardwright.trainer.cli.signals import interruptible
from shardwright.trainer.data.loading import Batches
from shardwright.trainer.models import building, custom
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import load_pretrained
from shardwright.trainer.models.features import InputFeatures
from shardwright.trainer.models.registry import is_custom, spec_of
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.run.checkpoints import Checkpoint, TrainingState
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.metrics import MetricsLog
from shardwright.trainer.run.splits import dev_split
from shardwright.trainer.train.cluster import Cluster
from shardwright.trainer.train.devices import Devices, all_devices
from shardwright.trainer.train.evaluation import Evaluator
from shardwright.trainer.train.loop import TrainingLoop
from shardwright.trainer.train.planning import training_order
from shardwright.trainer.train.step import TrainStep, distributed_dataset, prefetch_one

_MAY_DIFFER_BY_WORKER = {"model", "device", "checkpoint_every", "checkpoint_minutes", "keep_checkpoints"}


def train(
    run: Run, checkpoint: Checkpoint | None, cluster: Cluster, say: Callable[[str], None]
) -> tuple[TrainingState, int | None]:
    """Train a planned run, whose folder the chief holds. Also returns any signal that cut it short."""
    settings, dataset = run.settings, run.dataset
    state = checkpoint.state if checkpoint else TrainingState()
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    with _lost_workers_explained(cluster):
        devices = all_devices(settings.device, cluster)
        _check_workers_agree(run, state, devices)
        with devices.strategy.scope():
            model = building.build(dataset, settings)
            train_step = TrainStep(model, settings, devices)
            if checkpoint:
                checkpoint.restore(train_step.variables)
                checkpoint.arrays.clear()
            else:
                load_pretrained(model.network, dataset)
        _vary_dropout(model.network, devices)
        adapter = model.loss_input_adapter(dataset, TRAIN)
        batches = Batches(dataset, training_order(run), range(state.step, run.total_steps), adapter.names)
        inputs = distributed_dataset(devices, batches, adapter)
        dev = dev_split(dataset.manifest)
        evaluator = Evaluator(model, devices, dataset, dev, settings.batch_size) if dev else None
        for line in _introduction(run, state, model, devices, train_step.xla):
            say(line)

        with contextlib.ExitStack() as stack:
            interruption = stack.enter_context(interruptible())
            stack.enter_context(batches.plain_errors())
            iterator = iter(inputs)  # Reading starts here, while the step is traced.
            train_step.compile(inputs.element_spec)
            log = None
            if cluster.is_chief:
                run.write(
                    spec_of(settings.model).setting_names,
                    custom.architecture(model.network) if is_custom(settings.model) else None,
                )
                run.checkpoints.clean_up_after(state.step)
                log = stack.enter_context(contextlib.closing(MetricsLog(run, state.step)))
            progress = stack.enter_context(Progress(state.step, run.total_steps, silent=not cluster.is_chief))
            loop = TrainingLoop(run, train_step, evaluator, model.has_accuracy, log, progress, interruption)
            state = loop.train(state, stack.enter_context(contextlib.closing(prefetch_one(iterator))))
        # No worker leaves while the chief still writes. All is saved, so it is no matter who hangs up first.
        with contextlib.suppress(tf.errors.OpError):
            devices.all_agree(state.step)
    return state, None if run.is_finished(state) else interruption.signal or signal.SIGTERM


def _check_workers_agree(run: Run, state: TrainingState, devices: Devices) -> None:
    settings = run.settings.model_dump_json(exclude=_MAY_DIFFER_BY_WORKER)
    model_identity = run.metadata.model_digest or run.settings.model
    key = derive_key(settings, model_identity, run.dataset.manifest.model_dump_json(), state.step)
    if not devices.all_agree(key >> 1):
        raise ShardwrightError(
            f"{run.folder}: the workers differ in their dataset, their settings or their checkpoint (step "
            f"{state.step:,} here). Give all the same command, with a run folder that all can read."
        )


def _vary_dropout(network: keras.Model, devices: Devices) -> None:
    """Give each replica its own random masks. The first's state, which checkpoints keep, stays as it is."""
    for variable in network.variables:
        if variable.name == "seed_generator_state":
            copies = devices.strategy.experimental_local_results(variable.value)
            for replica, copy in enumerate(copies, devices.share.first):
                copy.assign_add(tf.constant([replica, 0], copy.dtype))


@contextlib.contextmanager
def _lost_workers_explained(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if cluster.num_workers == 1:
            raise
        raise ShardwrightError(
            f"Another worker ended or cannot be reached ({type(error).__name__}). "
            "Start all workers again, and the run goes on from its last checkpoint."
        ) from error


def _introduction(run: Run, state: TrainingState, model: ModelWithLoss, devices: Devices, xla: bool) -> Iterator[str]:
    settings, manifest, order = run.settings, run.dataset.manifest, training_order(run)
    added = companions(manifest.features)
    used = dict.fromkeys(name for name in model.input_adapter(run.dataset).names if name not in added)
    shown = ", ".join(f"{name} {manifest.features[name]}" for name in list(used)[:6])
    more = f" and {len(used) - 6} more" if len(used) > 6 else ""
    yield f"model: {settings.model}, {model.network.count_params():,} weights, from {shown}{more}"
    if isinstance(model, SupervisedModel):
        target = model.target
        yield f"label: {target.name}, " + (f"{target.size:,} classes" if target.classes else "by regression")
    columns = InputFeatures.of(manifest, settings.inputs)
    for name in (*columns.unusable, *columns.fixed, *columns.sequences):
        if name not in used:
            yield f"not used: {quote(name)}: {columns.unusable.get(name, 'the model has no place for it')}"
    options = [settings.precision] * (settings.precision != "float32") + ["XLA"] * xla
    yield f"device: {', '.join([devices.description, *options])}"
    yield (
        f"data: {order.split.num_examples:,} examples in batches of {order.batch_size:,}: "
        f"{order.steps_per_epoch:,} steps an epoch, {run.total_steps:,} in all"
    )
    if dev_split(manifest) is None:
        yield "note: the dataset has no dev split, so nothing is evaluated during training"
    if settings.schedule == "cosine" and run.total_steps > run.metadata.planned_steps:
        yield f"note: the cosine schedule ends at step {run.metadata.planned_steps:,}, and then stays level"
    yield f"run: {run.folder}" + (f", going on from step {state.step:,}" if state.step else "")
