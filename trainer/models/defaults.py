"""Chooses a model and its default settings for a dataset, and checks the result. TensorFlow is not imported."""

from typing import Any

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import MAX_CLASSES
from shardwright.trainer.models.features import InputFeatures, input_layer, row_length
from shardwright.trainer.models.registry import MODELS, is_custom, spec_of
from shardwright.trainer.models.target import Target, check_metric, default_metric, label_values
from shardwright.trainer.run.folder import dev_split
from shardwright.trainer.run.settings import Overrides, Settings, merge

# By default, a small dataset gets enough epochs for its model's `min_steps`, but no more than this.
_MAX_DEFAULT_EPOCHS = 100
# By default, its batches also shrink until an epoch has _MIN_STEPS_PER_EPOCH steps, but not below this size.
_MIN_STEPS_PER_EPOCH = 40
_MIN_DEFAULT_BATCH_SIZE = 16
_MIN_STEPS_PER_WARMUP_STEP = 10
_MAX_IMAGE_SIDE = 224
_FEW_CLASSES = 20
GENERAL: dict[str, Any] = Settings(epochs=10, sparse_rows=50_000).model_dump()
"""The defaults of a new run, before its model's. A stored run without `sparse_rows` goes on updating whole tables."""


def choose_model(dataset: Dataset, overrides: Overrides) -> str:
    """Return the model that `overrides` names, or else the first that fits. Raise if it does not fit, or none does."""
    manifest, where = dataset.manifest, dataset.display_path
    dataset.split(TRAIN)  # Raises if there is no train split.
    features = InputFeatures.of(manifest, overrides.get("inputs"))
    fitting = [name for name, spec in MODELS.items() if not spec.unmet_requirements(manifest, features)]
    if "model" not in overrides and fitting:
        return next((name for name in fitting if MODELS[name].is_default_for(manifest, features)), fitting[0])
    if "model" in overrides:
        if not (unmet := spec_of(overrides["model"]).unmet_requirements(manifest, features)):
            return overrides["model"]
        problem = f"{overrides['model']} needs {' and '.join(unmet)}, which this dataset lacks"
    else:
        problem = "no model fits this dataset"
    remedy = f"These models fit: {', '.join(fitting)}." if fitting else _advice_when_no_model_fits(manifest, features)
    raise ShardwrightError(f"{where}: {problem}. {remedy}")


def _advice_when_no_model_fits(manifest: Manifest, features: InputFeatures) -> str:
    if any(feature.followers for feature in manifest.features.values()):
        return "No built-in model finds boxes or masks. Feed your own with load_dataset, or with TorchBatches."
    texts = [name for name, f in manifest.features.items() if f.dtype == "string" and name != manifest.label]
    if texts and (manifest.label or not set(features.fixed) - set(texts)):
        return (
            f"{quote(texts[0])} is raw text, but models take token ids. Prepare the dataset again with "
            "`prep to-tfrecord --vocab auto`, or with `prep to-tfrecord --vocab FILE` and a file that "
            "`prep build-vocab` wrote. If it holds categories, use `prep to-tfrecord --categorical COLUMN`."
        )
    if manifest.label is None:
        return "It has no label. Prepare it again with `prep to-tfrecord --label COLUMN`."
    return "Apart from its label, it has no numbers, categories or sequences. Prepare it again with such columns."


def resolve_settings(dataset: Dataset, overrides: Overrides) -> Settings:
    """Return the settings of a new run: `overrides` on top of the model's defaults, scaled to the dataset's size."""
    model_name = choose_model(dataset, overrides)
    spec, manifest = spec_of(model_name), dataset.manifest
    features = InputFeatures.of(manifest, overrides.get("inputs"))
    for name, reason in features.unusable.items() if overrides.get("inputs") else ():
        raise ShardwrightError(f"{dataset.display_path}: {option('inputs')} names {quote(name)}, but {reason}.")
    examples = dataset.split(TRAIN).num_examples
    defaults = {**GENERAL, "model": model_name, **spec.defaults, **(spec.text_defaults if features.tokens else {})}
    if overrides.get("sample_weight") in features.usable:
        defaults["inputs"] = tuple(name for name in features.usable if name != overrides["sample_weight"])
    if spec.takes_blueprint and not (features.images or features.sequences or features.audio):
        defaults["regression"] = _is_a_quantity(manifest) and "class_weight" not in overrides
    if not spec.consecutive:
        max_batch_size = max(examples // _MIN_STEPS_PER_EPOCH, _MIN_DEFAULT_BATCH_SIZE)
        defaults["batch_size"] = min(defaults["batch_size"], max_batch_size)
    if spec.batch_tokens:
        length = row_length(manifest, InputFeatures.of(manifest).packed[0])
        defaults["batch_size"] = min(defaults["batch_size"], max(spec.batch_tokens // length, 1))
    defaults["batch_size"] += -defaults["batch_size"] % overrides.get("lanes", 1)
    steps_per_epoch = -(-examples // overrides.get("batch_size", defaults["batch_size"]))
    if (min_epochs := min(-(-spec.min_steps // steps_per_epoch), _MAX_DEFAULT_EPOCHS)) > defaults["epochs"]:
        # Slow the decay, so that the learning rate falls as far in total as it would over the usual epochs.
        defaults["decay_rate"] = round(defaults["decay_rate"] ** (defaults["epochs"] / min_epochs), 3)
        defaults["epochs"] = min_epochs
    chosen = merge(defaults, overrides)
    total_steps = chosen.get("steps") or (chosen.get("epochs") or 1) * steps_per_epoch
    defaults["warmup_steps"] = min(defaults["warmup_steps"], total_steps // _MIN_STEPS_PER_WARMUP_STEP)
    if "embeddings" in spec.settings and manifest.vocabulary and manifest.vocabulary.embeddings:
        defaults["embeddings"] = "frozen"
    defaults["image_size"] = _usual_image_size(manifest, features.images) if spec.takes_blueprint else None
    if not _any_has_pixels(manifest, features.images):
        defaults["augment"] = "none"
    settings = Settings(**merge(defaults, overrides))
    check_settings(dataset, settings, overrides)
    if not (spec.takes_blueprint and manifest.label):
        return settings
    _check_several_classes(dataset, target := Target.of(manifest, settings))
    return settings.replace(metric=settings.metric or default_metric(manifest, target, model_name))


def _is_a_quantity(manifest: Manifest) -> bool:
    """Whether an integer label is like a price or a count. The numbers of classes have no gaps, or are not rare."""
    feature = manifest.features.get(manifest.label or "")
    if feature is None or feature.shape or feature.is_float or input_layer(feature) != "standardised":
        return False
    statistics = manifest.splits[TRAIN].statistics_of(manifest.label or "")
    if not statistics.class_counts:
        return statistics.moments is not None and manifest.splits[TRAIN].num_examples > MAX_CLASSES
    counts = list(statistics.class_counts.values())
    values = {int(name) for split in manifest.splits for name in label_values(manifest, manifest.label or "", split)}
    has_gaps = max(values) - min(values) >= len(values)
    return has_gaps and len(counts) > _FEW_CLASSES and sum(count <= 2 for count in counts) >= len(counts) / 10


def _any_has_pixels(manifest: Manifest, names: tuple[str, ...]) -> bool:
    return any(type_of(manifest.features[name]).has_pixels(manifest.features[name]) for name in names)


def _usual_image_size(manifest: Manifest, names: tuple[str, ...]) -> tuple[int, int] | None:
    """The median height and width of the first feature of image files, scaled down to `_MAX_IMAGE_SIDE` if needed."""
    for name in (name for name in names if holds_files(manifest.features[name])):
        if not (images := manifest.splits[TRAIN].statistics_of(name).images):
            return _MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE
        height, width = images.heights.median, images.widths.median
        scale = min(_MAX_IMAGE_SIDE / max(height, width), 1)
        return max(round(height * scale), 1), max(round(width * scale), 1)
    return None


def _check_several_classes(dataset: Dataset, target: Target) -> None:
    """Only a new run is checked, so that a stored one still resumes."""
    if target.kind in ("classes", "tags") and len(seen := label_values(dataset.manifest, target.name, TRAIN)) == 1:
        raise ShardwrightError(
            f"{dataset.display_path}: every example of train has the class {quote(next(iter(seen)))}, so there is "
            "nothing to learn, and any score would mean nothing. Prepare the dataset with examples of at least two "
            "classes."
        )


def _check_weights(dataset: Dataset, settings: Settings, target: Target | None) -> None:
    manifest, name = dataset.manifest, settings.sample_weight
    if settings.class_weight != "none" and not (target and target.classes):
        raise UsageError(f"{option('class_weight')} needs a label of classes. Leave it out.")
    if name is None:
        return
    train = manifest.splits[TRAIN]
    scalars = [each for each in manifest.main_features if not manifest.features[each].shape]
    numbers = [each for each in scalars if train.statistics_of(each).moments]
    if name not in numbers or not (moments := train.statistics_of(name).moments):
        remedy = suggest(name, numbers) if numbers else "Prepare the dataset with such a column."
        raise UsageError(f"{option('sample_weight')} {quote(name)} is not a feature of one number a row. {remedy}")
    if train.statistics_of(name).missing or moments.non_finite or (moments.min or 0) < 0 or not moments.max:
        raise ShardwrightError(
            f"{dataset.display_path}: some weights in {quote(name)} are missing, negative or not finite, or all are 0. "
            "Fix them, and prepare the dataset again."
        )
    if settings.inputs == () and InputFeatures.of(manifest).usable == (name,):
        raise UsageError(
            f"{quote(name)} is the only input, so it cannot be the weight. Leave out {option('sample_weight')}."
        )


def check_settings(dataset: Dataset, settings: Settings, overrides: Overrides) -> None:
    """Raise if an override belongs to another model, or if the settings cannot work together or on this dataset."""
    spec, manifest, where = spec_of(settings.model), dataset.manifest, dataset.display_path
    for name in overrides:
        if name not in spec.setting_names:
            owners = ", ".join(model_name for model_name, other in MODELS.items() if name in other.settings)
            raise UsageError(f"{settings.model} has no setting {option(name)}. These models have it: {owners}.")
    target = Target.of(manifest, settings) if spec.takes_blueprint and manifest.label else None
    if not is_custom(settings.model):  # Its own metrics are known only once it is built.
        check_metric(settings.metric, target, has_accuracy=spec.consecutive)
    if target and target.tagged and settings.model != "gru" and not is_custom(settings.model):
        raise UsageError(f"{settings.model} cannot predict a class for each step. Pass {option('model', 'gru')}.")
    _check_weights(dataset, settings, target)
    if settings.embeddings != "fresh" and not (manifest.vocabulary and manifest.vocabulary.embeddings):
        raise ShardwrightError(
            f"{where}: {option('embeddings', settings.embeddings)} needs pretrained vectors, but the dataset has "
            "none. Prepare it with `prep to-tfrecord --embeddings FILE`."
        )
    changes_images = settings.image_size or settings.augment != "none"
    if changes_images and not _any_has_pixels(manifest, InputFeatures.of(manifest, settings.inputs).images):
        given = option("image_size" if settings.image_size else "augment")
        raise UsageError(f"{where}: {given} needs image files, or images of uint8, and no input is one. Leave it out.")
    if settings.patience and dev_split(manifest) is None:
        raise ShardwrightError(
            f"{where}: {option('patience')} needs a dev split. "
            "Prepare the dataset with `prep to-tfrecord --split train=0.9,dev=0.1`."
        )
    if settings.encoder == "transformer" and settings.units % settings.heads:
        raise UsageError(f"{option('units', settings.units)} must be a multiple of {option('heads', settings.heads)}.")
    if settings.accumulate > settings.batch_size:
        raise UsageError(
            f"A batch of {settings.batch_size:,} cannot be cut into {settings.accumulate:,} parts. "
            f"Pass {option('accumulate', settings.batch_size)} or less."
        )
    if spec.consecutive and settings.batch_size < 2 * settings.lanes:
        raise UsageError(
            f"{settings.model} compares each example with its neighbours in the batch, so each lane must give at "
            f"least two. Pass {option('batch_size', 2 * settings.lanes)} or more."
        )
