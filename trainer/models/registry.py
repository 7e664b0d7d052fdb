"""The models: what data each fits, which settings it has, and its defaults. TensorFlow is not loaded here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shardwright.schemas.errors import ShardwrightError, UsageError, flag, quote, suggest
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.trainer.models.features import InputFeatures, Target, dev_split
from shardwright.trainer.run.settings import Overrides, Settings, merge

_MIN_STEPS = 1_000
_MAX_DEFAULT_EPOCHS = 100
"""By default a small dataset gets the epochs that `_MIN_STEPS` take, up to this many."""
_MIN_STEPS_AN_EPOCH = 40
_MIN_DEFAULT_BATCH = 16
"""By default a small dataset gets the batch size that gives it `_MIN_STEPS_AN_EPOCH`, down to this."""


@dataclass(frozen=True)
class Requirement:
    what: str
    met: Callable[[Manifest, InputFeatures], object]


_LABEL = Requirement("a label", lambda manifest, _: manifest.label)
_FIXED = Requirement("numbers or categories of a fixed size", lambda _, columns: columns.fixed)
_IMAGE = Requirement("an image", lambda _, columns: columns.images)
_SEQUENCE = Requirement("a sequence", lambda _, columns: columns.sequences)
_TOKENS = Requirement("token ids", lambda _, columns: columns.tokens)
_IN_ORDER = Requirement("text in its order", lambda manifest, _: manifest.splits[TRAIN].num_documents)


@dataclass(frozen=True)
class ModelSpec:
    """A kind of model."""

    needs: tuple[Requirement, ...]
    settings: tuple[str, ...] = ()
    """Those that only some models have."""
    defaults: Overrides = field(default_factory=dict)
    consecutive: bool = False
    """A batch is adjacent records, which are scored against each other."""

    @property
    def supervised(self) -> bool:
        return _LABEL in self.needs

    def lacks(self, manifest: Manifest, columns: InputFeatures) -> list[str]:
        return [need.what for need in self.needs if not need.met(manifest, columns)]

    @property
    def setting_names(self) -> list[str]:
        return [name for name in Settings.model_fields if name in self.settings or name not in _PARTICULAR]


_EMBEDDING = ("embedding_size", "embeddings")
_STACK = ("units", "layers", "bidirectional", "dropout")

# With no --model, the first that fits is taken.
MODELS = {
    "cnn": ModelSpec(
        (_LABEL, _IMAGE),
        ("regression", "filters", "hidden", "dropout"),
        {"hidden": (512,), "dropout": 0.4, "epochs": 6, "schedule": "exponential", "decay_rate": 0.7},
    ),
    "gru": ModelSpec(
        (_LABEL, _SEQUENCE),
        ("regression", *_STACK, *_EMBEDDING),
        {"units": 128, "bidirectional": True, "dropout": 0.4, "batch_size": 64, "epochs": 6, "clip_norm": 5}
        | {"learning_rate": 0.004, "schedule": "exponential"},
    ),
    "mlp": ModelSpec(
        (_LABEL, _FIXED), ("regression", "hidden", "dropout"), {"dropout": 0.2, "schedule": "exponential"}
    ),
    "linear": ModelSpec((_LABEL, _FIXED), ("regression",), {"schedule": "exponential"}),
    "quick-thoughts": ModelSpec(
        (_TOKENS, _IN_ORDER),
        ("encoder", "shared_encoder", "heads", "context_size", *_STACK, *_EMBEDDING),
        {"shared_encoder": True, "batch_size": 300, "epochs": 3, "clip_norm": 5}
        | {"learning_rate": 0.006, "schedule": "exponential", "decay_rate": 0.5},
        consecutive=True,
    ),
    "skip-gram": ModelSpec(
        (_TOKENS,),
        ("embedding_size", "window", "negatives"),
        {"embedding_size": 256, "learning_rate": 0.005, "epochs": 5},
    ),
}
_PARTICULAR = {name for kind in MODELS.values() for name in kind.settings}
_OWN = ModelSpec((_LABEL,), ("regression", "hidden", "filters", *_STACK, *_EMBEDDING))


def is_custom(model: str) -> bool:
    """Whether `model` names a user's function."""
    return model.endswith(".py") or ".py:" in model


def own_source(model: str) -> tuple[str, str, bytes]:
    """The file that FILE.py:FUNCTION names, the function (`build` if none is named), and the file's text."""
    path, _, function = (f"{model}:build" if model.endswith(".py") else model).rpartition(":")
    return path, function, storage.read(path)


def spec_of(model: str) -> ModelSpec:
    if is_custom(model):
        return _OWN
    if model not in MODELS:
        raise UsageError(f"There is no model {quote(model)}. {suggest(model, MODELS)}")
    return MODELS[model]


def choose(dataset: Dataset, overrides: Overrides) -> str:
    """The model in `given`, if it fits the data; or else, if none is given, the first that does."""
    manifest, where = dataset.manifest, dataset.folder or "."
    dataset.split(TRAIN)
    columns = InputFeatures.of(manifest, overrides.get("inputs"))
    fitting = [name for name, kind in MODELS.items() if not kind.lacks(manifest, columns)]
    if "model" not in overrides and fitting:
        return fitting[0]
    if "model" in overrides:
        if not (lacking := spec_of(overrides["model"]).lacks(manifest, columns)):
            return overrides["model"]
        problem = f"{overrides['model']} needs {' and '.join(lacking)}, which this dataset lacks"
    else:
        problem = "no model fits this dataset"
    remedy = f"These models fit: {', '.join(fitting)}." if fitting else _how_to_fit(manifest, columns)
    raise ShardwrightError(f"{where}: {problem}. {remedy}")


def _how_to_fit(manifest: Manifest, columns: InputFeatures) -> str:
    texts = [name for name, f in manifest.features.items() if f.dtype == "string" and name != manifest.label]
    if texts and (manifest.label or not set(columns.fixed) - set(texts)):
        return (
            f"{quote(texts[0])} is raw text, and models take token ids. Prepare the dataset again with "
            "`prep to-tfrecord --vocab auto`, or with the --vocab FILE that `prep build-vocab` writes."
        )
    if manifest.label is None:
        return "It has no label. Prepare it again with `prep to-tfrecord --label COLUMN`."
    return "It has no numbers, categories or sequences beside its label. Prepare it again with some."


def resolve(dataset: Dataset, overrides: Overrides) -> Settings:
    """The settings of a new run: those given, then the model's defaults, fitted to the dataset's size."""
    model = choose(dataset, overrides)
    kind, manifest = spec_of(model), dataset.manifest
    examples = dataset.split(TRAIN).num_examples
    defaults: dict[str, Any] = Settings(model=model, epochs=10).model_dump() | dict(kind.defaults)
    if not kind.consecutive:
        fitted = max(examples // _MIN_STEPS_AN_EPOCH, _MIN_DEFAULT_BATCH)
        defaults["batch_size"] = min(defaults["batch_size"], fitted)
    steps_per_epoch = -(-examples // overrides.get("batch_size", defaults["batch_size"]))
    if (needed := min(-(-_MIN_STEPS // steps_per_epoch), _MAX_DEFAULT_EPOCHS)) > defaults["epochs"]:
        # The rate falls as far over these epochs as it would have over the usual number.
        defaults["decay_rate"] = round(defaults["decay_rate"] ** (defaults["epochs"] / needed), 3)
        defaults["epochs"] = needed
    if "embeddings" in kind.settings and manifest.vocabulary and manifest.vocabulary.embeddings:
        defaults["embeddings"] = "frozen"
    settings = Settings(**merge(defaults, overrides))
    check(dataset, settings, overrides)
    return settings


def check(dataset: Dataset, settings: Settings, overrides: Overrides) -> None:
    """Refuse settings that would be ignored, or that this dataset cannot serve."""
    kind, manifest, where = spec_of(settings.model), dataset.manifest, dataset.folder or "."
    for name in overrides:
        if name not in kind.setting_names:
            owners = ", ".join(model for model, other in MODELS.items() if name in other.settings)
            raise UsageError(f"{settings.model} has no setting {flag(name)}. These models have it: {owners}.")
    if kind.supervised:
        Target.of(manifest, settings)
    if settings.embeddings != "fresh" and not (manifest.vocabulary and manifest.vocabulary.embeddings):
        raise ShardwrightError(
            f"{where}: --embeddings {settings.embeddings} needs pretrained vectors, and there are none. "
            "Prepare the dataset with `prep to-tfrecord --embeddings FILE`."
        )
    if settings.patience and dev_split(manifest) is None:
        raise ShardwrightError(
            f"{where}: --patience needs a dev split. Prepare the dataset with --split train=0.9,dev=0.1."
        )
    if settings.encoder == "transformer" and settings.units % settings.heads:
        raise UsageError(f"--units {settings.units} must be a multiple of --heads {settings.heads}.")
    if kind.consecutive and settings.batch_size < 2:
        raise UsageError(f"{settings.model} compares the examples of a batch. Give --batch-size 2 or more.")
