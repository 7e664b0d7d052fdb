"""The list of models: which data each one needs, which settings it has, and its defaults.

To add a model, write one file in this folder and add one entry to `MODELS`. An entry names its builder as a string,
so that the commands can show help, choose a model and check settings without importing TensorFlow.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardwright.schemas.errors import UsageError, quote, suggest
from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.run.settings import Overrides, Settings

if TYPE_CHECKING:
    from shardwright.schemas.format.manifest import Manifest
    from shardwright.trainer.models.features import InputFeatures


@dataclass(frozen=True)
class Requirement:
    """Something that a dataset must have for a model to train on it."""

    description: str
    is_met: Callable[["Manifest", "InputFeatures"], object]


_LABEL = Requirement("a label", lambda manifest, _: manifest.label)
_FIXED = Requirement("numbers or categories of a fixed size", lambda _, features: features.fixed)
_CATEGORIES = Requirement("category ids", lambda _, features: features.categories)
_IMAGE = Requirement("an image", lambda _, features: features.images)
_IMAGE_FILES = Requirement("image files", lambda _, features: features.image_files)
_AUDIO = Requirement("audio", lambda _, features: features.audio)
_SEQUENCE = Requirement("a sequence", lambda _, features: features.sequences)
_TOKENS = Requirement("token ids", lambda _, features: features.tokens)
_PACKED = Requirement("packed tokens or chats", lambda _, features: features.packed)
_COLUMNS = Requirement("a table of no more than 256 numbers", lambda _, features: features.is_table)
_WINDOWS = Requirement("windows of a series", lambda _, features: features.past)
_IN_ORDER = Requirement("text in its original order", lambda manifest, _: manifest.splits[TRAIN].num_documents)


@dataclass(frozen=True)
class ModelSpec:
    """What is known about a model without building it."""

    builder: str
    """MODULE:NAME within this folder. For a built-in model that needs a label, it is a function from a `Blueprint` to a
    `keras.Model`. Otherwise it makes a `ModelWithLoss` from the dataset and the settings."""
    requirements: tuple[Requirement, ...]
    settings: tuple[str, ...] = ()
    """The model-specific settings that it accepts. A setting that no model lists here applies to every model."""
    defaults: Overrides = field(default_factory=dict)
    text_defaults: Overrides = field(default_factory=dict)
    """These take precedence if an input holds token ids."""
    default_for: Requirement | None = None
    """If it is set, the model is chosen by default only for a dataset that has this too."""
    min_steps: int = 1_000
    """By default, a small dataset gets enough epochs for this many steps."""
    batch_tokens: int | None = None
    """For packed rows, the default batch shrinks until it has no more than this many tokens."""
    consecutive: bool = False
    """Whether a batch must hold adjacent records, because the loss compares them with each other."""
    xla_on_gpu: bool = False
    """Whether to compile with XLA by default on a GPU. That does not suit sequence models: XLA would take
    recurrent layers off cuDNN, and would compile again for each padded length."""
    xla_on_cpu: bool = False
    """The same for one CPU. XLA's convolutions are slower there than TensorFlow's."""

    @property
    def takes_blueprint(self) -> bool:
        """Whether it predicts any label that the dataset has. The others have a task of their own."""
        return "regression" in self.settings

    def unmet_requirements(self, manifest: "Manifest", features: "InputFeatures") -> list[str]:
        return [needed.description for needed in self.requirements if not needed.is_met(manifest, features)]

    def is_default_for(self, manifest: "Manifest", features: "InputFeatures") -> bool:
        return not self.default_for or bool(self.default_for.is_met(manifest, features))

    @property
    def setting_names(self) -> list[str]:
        """All settings that apply to this model, both general and model-specific."""
        return [name for name in Settings.model_fields if name in self.settings or name not in _MODEL_SPECIFIC]


_LABELLED = ("regression", "multi_label", "class_weight", "sample_weight", "label_smoothing")
_EMBEDDING = ("embedding_size", "embeddings")
_TEXT = ("pooling", "ngrams", "token_dropout", "shared_encoder")
_RECURRENT = ("units", "layers", "bidirectional", "dropout")

# The order matters: when the user names no model, the first that fits the dataset is chosen.
MODELS = {
    "forecast": ModelSpec(
        "forecast:build",
        (_LABEL, _WINDOWS),
        ("regression", "sample_weight", "units", "layers", "dropout"),
        {"units": 32, "dropout": 0.1, "batch_size": 128, "epochs": 8, "clip_norm": 1, "weight_decay": 0.1}
        | {"learning_rate": 0.005, "schedule": "cosine"},
    ),
    "resnet": ModelSpec(
        "resnet:build",
        (_LABEL, _IMAGE),
        (*_LABELLED, "augment", "filters", "layers", "dropout"),
        {"augment": "both", "filters": (32, 64, 128), "dropout": 0.2, "epochs": 17, "weight_decay": 0.05}
        | {"learning_rate": 0.002, "schedule": "cosine", "warmup_steps": 100},
        default_for=_IMAGE_FILES,
        min_steps=2_500,
        xla_on_gpu=True,
    ),
    "audio": ModelSpec(
        "audio:build",
        (_LABEL, _AUDIO),
        (*_LABELLED, "units", "layers", "dropout"),
        {"units": 96, "layers": 4, "dropout": 0.2, "batch_size": 32, "epochs": 20, "weight_decay": 0.05}
        | {"learning_rate": 0.002, "schedule": "cosine", "warmup_steps": 100},
        min_steps=2_500,
    ),
    "cnn": ModelSpec(
        "cnn:build",
        (_LABEL, _IMAGE),
        (*_LABELLED, "augment", "filters", "hidden", "dropout"),
        {"hidden": (512,), "dropout": 0.4, "epochs": 6, "schedule": "exponential", "decay_rate": 0.7},
        xla_on_gpu=True,
    ),
    "gru": ModelSpec(
        "gru:build",
        (_LABEL, _SEQUENCE),
        (*_LABELLED, *_TEXT, *_RECURRENT, *_EMBEDDING),
        {"units": 128, "bidirectional": True, "dropout": 0.4, "batch_size": 64, "epochs": 6, "clip_norm": 5}
        | {"learning_rate": 0.004, "schedule": "exponential"},
        text_defaults={"pooling": "max", "ngrams": True, "token_dropout": 0.1, "shared_encoder": True}
        | {"label_smoothing": 0.1},
    ),
    "deep-fm": ModelSpec(
        "deep_fm:build",
        (_LABEL, _CATEGORIES),
        (*_LABELLED, "hidden", "dropout", "embedding_size", "embedding_l2", "token_dropout"),
        {"hidden": (64,), "dropout": 0.2, "embedding_size": 16, "embedding_l2": 3, "batch_size": 512, "epochs": 10}
        | {"token_dropout": 0.1, "learning_rate": 0.02, "schedule": "cosine"},
    ),
    "table": ModelSpec(
        "table:build",
        (_LABEL, _FIXED),
        (*_LABELLED, "hidden", "members", "bins", "dropout"),
        {"hidden": (128, 128, 128), "dropout": 0.15, "batch_size": 256, "epochs": 12, "clip_norm": 1}
        | {"learning_rate": 0.005, "schedule": "cosine", "warmup_steps": 50, "weight_decay": 0.1},
        default_for=_COLUMNS,
        min_steps=3_000,
    ),
    "mlp": ModelSpec(
        "mlp:build",
        (_LABEL, _FIXED),
        (*_LABELLED, "hidden", "dropout"),
        {"dropout": 0.2, "schedule": "exponential"},
        xla_on_gpu=True,
        xla_on_cpu=True,
    ),
    "linear": ModelSpec(
        "linear:build", (_LABEL, _FIXED), _LABELLED, {"schedule": "exponential"}, xla_on_gpu=True, xla_on_cpu=True
    ),
    "quick-thoughts": ModelSpec(
        "quick_thoughts:QuickThoughts",
        (_TOKENS, _IN_ORDER),
        ("encoder", "shared_encoder", "heads", "context_size", *_RECURRENT, *_EMBEDDING),
        {"shared_encoder": True, "batch_size": 300, "epochs": 3, "clip_norm": 5}
        | {"learning_rate": 0.006, "schedule": "exponential", "decay_rate": 0.5},
        consecutive=True,
    ),
    "skip-gram": ModelSpec(
        "skip_gram:SkipGram",
        (_TOKENS,),
        ("embedding_size", "window", "negatives"),
        {"embedding_size": 256, "learning_rate": 0.005, "epochs": 5},
    ),
    "gpt": ModelSpec(
        "gpt:Gpt",
        (_PACKED,),
        ("units", "layers", "heads", "dropout"),
        {"encoder": "transformer", "units": 128, "layers": 4, "batch_size": 12, "epochs": 1, "sparse_rows": 0}
        | {"learning_rate": 0.002, "schedule": "cosine", "warmup_steps": 100, "weight_decay": 0.1, "clip_norm": 1},
        batch_tokens=4096,
        xla_on_gpu=True,
    ),
}
_MODEL_SPECIFIC = {name for spec in MODELS.values() for name in spec.settings}
_CUSTOM = ModelSpec("custom:build", (), (*_LABELLED, "augment", "hidden", "filters", *_TEXT, *_RECURRENT, *_EMBEDDING))


FROM_PYTHON = "python"
"""The name of a model that `train` was given as an object."""


def is_custom(model_name: str) -> bool:
    """Whether the model is the user's own: an object, or a function in a file, as FILE.py or FILE.py:FUNCTION."""
    return model_name == FROM_PYTHON or model_name.endswith(".py") or ".py:" in model_name


def spec_of(model_name: str) -> ModelSpec:
    if is_custom(model_name):
        return _CUSTOM
    if model_name not in MODELS:
        raise UsageError(f"There is no model {quote(model_name)}. {suggest(model_name, MODELS)}")
    return MODELS[model_name]
