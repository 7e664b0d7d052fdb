"""Builds the model on its devices, restores the checkpoint, and runs the training loop."""

import contextlib
import dataclasses
import signal
from collections.abc import Iterator

import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.format.features import Feature, companions
from shardwright.schemas.format.manifest import SOURCE
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key
from shardwright.schemas.formatting import counted, listed
from shardwright.trainer.data.batches import Batches
from shardwright.trainer.models import building, custom, table
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import load_pretrained
from shardwright.trainer.models.custom_source import OwnModel
from shardwright.trainer.models.features import InputFeatures, input_layer
from shardwright.trainer.models.gpt import Gpt
from shardwright.trainer.models.registry import FROM_PYTHON, is_custom, spec_of
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.run.callbacks import Callbacks, StopRequest
from shardwright.trainer.run.checkpoints import TrainingState
from shardwright.trainer.run.folder import Run, dev_split
from shardwright.trainer.training.devices import Devices, all_devices
from shardwright.trainer.training.evaluation import Evaluator
from shardwright.trainer.training.kernels import explain_device_errors, make_train_step
from shardwright.trainer.training.loop import RunWriter, TrainingLoop
from shardwright.trainer.training.pacing import PacedInput
from shardwright.trainer.training.setup import Cluster, TrainingSetup, training_order
from shardwright.trainer.training.transfer import carry_over

_CHECKPOINT_SETTINGS = {"checkpoint_every", "checkpoint_minutes", "keep_checkpoints"}
_MAY_DIFFER_BY_WORKER = {"model", "device", "steps_per_call", *_CHECKPOINT_SETTINGS}
_MAX_FEATURES_SHOWN = 6
_AUGMENTATIONS = {"none": [], "crop": ["random crops"], "flip": ["random flips"], "both": ["random crops and flips"]}


def fit(setup: TrainingSetup, callbacks: Callbacks, given: OwnModel | None) -> tuple[TrainingState, int | None]:
    """Train until the run finishes or is asked to stop. Call it inside the `open_run` block that gave `setup`.

    `given` is the user's own model, if there is one. Returns the last state, and the signal that stopped the run
    before it finished, if any. That is SIGTERM if another worker got the signal.
    """
    run, checkpoint, cluster, state = setup.run, setup.checkpoint, setup.cluster, setup.state
    settings, dataset = run.settings, run.dataset
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    with _explain_lost_workers(cluster):
        devices = all_devices(settings.device, cluster)
        _check_workers_agree(run, state, devices)
        with devices.strategy.scope():
            if checkpoint and settings.model == FROM_PYTHON:
                model = building.rebuild(run, settings, given)
            else:
                model = building.build(dataset, settings, given)
            if not checkpoint:
                _check_uses_inputs(model, run)
                if is_custom(settings.model):
                    custom.check_new_network(settings.model, model)
            train_step = make_train_step(model, run, devices)
            if checkpoint:
                checkpoint.restore(train_step.variables)
                checkpoint.arrays.clear()  # Free the second copy of the weights.
        carried = [] if checkpoint else _set_initial_weights(model, run, given, callbacks)
        if settings.model == FROM_PYTHON and not checkpoint:
            metadata = run.metadata.replace(model_digest=custom.network_digest(model.network))
            run = dataclasses.replace(run, metadata=metadata)
        _offset_dropout_seeds(model, devices)
        adapter = model.loss_input_adapter(dataset, TRAIN)
        media = model.media_request(dataset, settings.augment)
        batches = Batches(dataset, training_order(run), range(state.step, run.total_steps), adapter.names, media)

        with contextlib.ExitStack() as stack:
            stop_request = stack.enter_context(callbacks.watch_for_stop())
            stack.enter_context(explain_device_errors(settings, train_step.xla))
            inputs = PacedInput(devices, batches, adapter, stop_request, settings.accumulate, train_step.takes_stacks)
            evaluator = _dev_evaluator(run, model, devices, stop_request)
            for message in *_startup_messages(run, state, model, devices, train_step.xla), *carried:
                callbacks.on_message(message)
            inputs.start()  # Reading then overlaps with tracing the step.
            train_step.compile(inputs.iterator)
            writer = None
            if cluster.is_chief:
                if setup.lease:
                    setup.lease.renew()
                is_only_network = is_custom(settings.model) and not (model.own.loss or model.own.metrics)
                architecture = custom.serialize_architecture(model.network) if is_only_network else None
                run.write(spec_of(settings.model).setting_names, architecture)
                run.checkpoints.clean_up_after(state.step)
                writer = stack.enter_context(contextlib.closing(RunWriter(run, state, setup.lease)))
            reporter = callbacks if cluster.is_chief else Callbacks()  # Only the chief reports progress.
            stack.enter_context(reporter.track_progress(state.step, run.total_steps))
            loop = TrainingLoop(run, state, train_step, inputs, evaluator, model.has_accuracy, writer, reporter)
            state = loop.train()
        # A barrier, so that no worker exits while the chief is still writing. It fails if a peer disconnects
        # first, which is harmless because everything has been saved by then.
        with contextlib.suppress(tf.errors.OpError):
            devices.all_agree(state.step)
    return state, None if run.is_finished(state) else stop_request.signal or signal.SIGTERM


def _set_initial_weights(model: ModelWithLoss, run: Run, given: OwnModel | None, callbacks: Callbacks) -> list[str]:
    """Returns what to tell the user about them."""
    load_pretrained(model.network, run.dataset)
    table.fit_bins(model, run.dataset)
    return carry_over(model, run, given, callbacks.on_message) if run.settings.init_from else []


def _check_uses_inputs(model: ModelWithLoss, run: Run) -> None:
    for name in (name for name in run.settings.inputs or () if name not in model.feature_keys):
        raise UsageError(
            f"{option('inputs')} names {quote(name)}, which {run.settings.model} does not take as an input. "
            f"Leave it out, or choose another {option('model')}."
        )


def _describe(name: str, feature: Feature) -> str:
    kind = "(categorical)" if input_layer(feature) == "category embedding" else str(feature)
    return name if holds_files(feature) and kind == name else f"{name} {kind}"


def _check_workers_agree(run: Run, state: TrainingState, devices: Devices) -> None:
    settings = run.settings.model_dump_json(exclude=_MAY_DIFFER_BY_WORKER)
    model_identity = run.metadata.model_digest or run.settings.model
    key = derive_key(settings, model_identity, run.dataset.manifest.model_dump_json(), state.step)
    if not devices.all_agree(key >> 1):
        raise ShardwrightError(
            f"{run.folder}: the workers differ in their dataset, their settings or their checkpoint (this one is at "
            f"step {state.step:,}). Give every worker the same command, with a run folder that all can read."
        )


def _dev_evaluator(run: Run, model: ModelWithLoss, devices: Devices, stop_request: StopRequest) -> Evaluator | None:
    if (dev := dev_split(run.dataset.manifest)) is None:
        return None
    # The other models' losses depend on an example's place and neighbours, so lanes would change their scores.
    lanes = run.settings.lanes if isinstance(model, SupervisedModel | Gpt) else 1
    return Evaluator(model, devices, run.dataset, dev, run.settings.batch_size, lanes, stop_request)


def _offset_dropout_seeds(model: ModelWithLoss, devices: Devices) -> None:
    """Give each replica its own dropout masks. Replica 0's seed, which is the one in checkpoints, is unchanged."""
    for seed in model.dropout_seeds:
        for replica, copy in enumerate(devices.strategy.experimental_local_results(seed.value), devices.share.first):
            copy.assign_add(tf.constant([replica, 0], copy.dtype))


@contextlib.contextmanager
def _explain_lost_workers(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if cluster.num_workers == 1:
            raise
        raise ShardwrightError(
            f"Another worker has exited or cannot be reached ({type(error).__name__}). "
            "Restart all workers, and the run will resume from its last checkpoint."
        ) from error


def _startup_messages(
    run: Run, state: TrainingState, model: ModelWithLoss, devices: Devices, xla: bool
) -> Iterator[str]:
    """Describe the model, its inputs, the devices and the data, one line at a time."""
    settings, manifest, order = run.settings, run.dataset.manifest, training_order(run)
    auxiliary = companions(manifest.features)
    used = dict.fromkeys(name for name in model.input_adapter(run.dataset).names if name not in auxiliary)
    shown = listed([_describe(name, manifest.features[name]) for name in used], _MAX_FEATURES_SHOWN)
    yield f"model: {settings.model}, {model.network.count_params():,} weights, from {shown}"
    if model.target:
        could_be_classes = settings.regression and not manifest.features[model.target.name].is_float
        hint = f" (for classes, pass {option('regression', False)})" if could_be_classes else ""
        yield f"label: {model.target.name}, {model.target}{hint}"
    if settings.image_size or settings.augment != "none":
        size = ["{1:,} wide, {0:,} high".format(*settings.image_size)] if settings.image_size else []
        yield f"images: {', '.join(size + _AUGMENTATIONS[settings.augment])}"
    features = InputFeatures.of(manifest, settings.inputs)
    for name in (*features.unusable, *features.fixed, *features.audio, *features.sequences):
        describes_files = name in manifest.non_inputs and any(map(holds_files, manifest.features.values()))
        is_expected = describes_files or name == settings.sample_weight or (manifest.sources and name == SOURCE)
        if name not in used and not is_expected:
            yield f"not used: {quote(name)}: {features.unusable.get(name, 'this model does not take it as an input')}"
    modes = [settings.precision] * (settings.precision != "float32") + ["XLA"] * xla
    yield f"device: {', '.join([devices.description, *modes])}"
    parts = f", each in {settings.accumulate} parts" if settings.accumulate > 1 else ""
    lanes = f" from {order.lanes} lanes" if order.lanes > 1 else ""
    yield (
        f"data: {order.split.num_examples:,} examples in batches of {order.batch_size:,}{lanes}{parts}: "
        f"{counted(order.steps_per_epoch, 'step')} per epoch, {run.total_steps:,} in total"
    )
    share = devices.share
    if share.first == 0 and (note := order.sharing_note(share.replicas // share.count, "workers", share.replicas)):
        yield f"note: {note}"
    if dev_split(manifest) is None:
        yield "note: the dataset has no dev split, so nothing is evaluated during training"
    if settings.schedule == "cosine" and run.total_steps > run.metadata.planned_steps:
        planned = run.metadata.planned_steps
        yield f"note: the cosine schedule ends at step {planned:,}, and the learning rate is constant after that"
    yield f"run: {run.folder}" + (f", resuming from step {state.step:,}" if state.step else "")
