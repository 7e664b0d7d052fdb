"""Everything that can be set for a run. Each field is both a flag and a key of the TOML configuration."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from shardwright.schemas.errors import UsageError, option, quote, suggest
from shardwright.schemas.formatting import parse_image_size
from shardwright.schemas.io import storage
from shardwright.schemas.io.stored import Stored

Overrides = Mapping[str, Any]
"""The settings that the user set explicitly. The rest come from the resumed run, or from the model's defaults."""

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Settings(Stored):
    """The settings of a run. A model's own defaults, in `models.registry`, take precedence over those here."""

    model: str = Field(default="mlp", description="The model to train.")
    init_from: str | None = Field(
        default=None,
        description="Start from the best weights of this run, given by its folder or its name. Its model and sizes "
        "become the defaults.",
    )
    inputs: tuple[str, ...] | None = Field(
        default=None, description="The input features to use. Default: all that are marked as inputs."
    )
    regression: bool = Field(
        default=False,
        description="Predict an integer label as a number, not a class. Default: if it is a table's, and has many rare "
        "values with gaps between them.",
    )
    multi_label: bool = Field(
        default=False, description="Take a list of labels as a set, and not as one for each token."
    )
    metric: str | None = Field(
        default=None,
        description="What makes a checkpoint the best: loss, accuracy, f1, mcc, auc, entity_f1, rmse, mae, pearson, "
        "or your model's own metric. Default: chosen from the label.",
    )
    class_weight: Literal["none", "balanced"] = Field(
        default="none", description="With balanced, every class has the same total weight in training."
    )
    sample_weight: str | None = Field(default=None, description="The feature that holds each row's weight in training.")
    label_smoothing: Fraction = Field(
        default=0, description="Share of a label's probability that is spread over all classes in training."
    )
    image_size: tuple[PositiveInt, PositiveInt] | None = Field(
        default=None,
        description="The side, or HEIGHTxWIDTH, at which images are read. Default: their usual size, up to 224.",
    )
    augment: Literal["none", "crop", "flip", "both"] = Field(
        default="none", description="Train on random crops of the images, on random left-right flips, or on both."
    )
    epochs: PositiveInt | None = Field(default=None, description="Total length of the run in epochs.")
    steps: PositiveInt | None = Field(default=None, description="Total length of the run in steps.")
    batch_size: PositiveInt = Field(default=100, description="Global batch size, summed over all devices.")
    seed: Annotated[int, Field(ge=0, lt=2**31)] = Field(
        default=0, description="Random seed for shuffling, initial weights and dropout."
    )
    lanes: PositiveInt = Field(
        default=1, description="Cut each epoch into this many parts, so that up to as many workers each read a share."
    )

    optimizer: Literal["adam", "sgd", "rmsprop", "adagrad"] = Field(default="adam", description="The optimizer to use.")
    learning_rate: PositiveFloat = Field(default=0.001, description="Learning rate before any decay.")
    momentum: Fraction = Field(default=0.9, description="Momentum of the sgd optimizer.")
    schedule: Literal["constant", "exponential", "cosine"] = Field(
        default="constant", description="Learning rate schedule. cosine falls to 1% over the run's first length."
    )
    decay_rate: Annotated[float, Field(gt=0, le=1)] = Field(
        default=0.95, description="The exponential schedule multiplies the learning rate by this after each epoch."
    )
    warmup_steps: NonNegativeInt = Field(
        default=0, description="Steps over which the learning rate rises linearly from zero."
    )
    weight_decay: NonNegativeFloat = Field(
        default=0, description="Decoupled weight decay, as in AdamW. Biases are excluded."
    )
    l2: NonNegativeFloat = Field(
        default=0, description="L2 penalty: this times half the sum of the squared dense weights."
    )
    clip_norm: NonNegativeFloat = Field(
        default=0, description="Maximum global norm of the gradient; 0 turns clipping off."
    )
    sparse_rows: NonNegativeInt = Field(
        default=0,
        description="In an embedding table with at least this many rows, update only those of the batch; 0 never does.",
    )
    patience: NonNegativeInt = Field(
        default=0, description="Stop after this many evaluations without improvement; 0 never stops early."
    )

    hidden: tuple[PositiveInt, ...] = Field(default=(256, 256), description="Widths of the dense layers.")
    members: PositiveInt = Field(default=8, description="Number of predictions that the network makes and averages.")
    bins: PositiveInt = Field(default=96, description="Maximum number of quantile bins for each column of numbers.")
    filters: tuple[PositiveInt, ...] = Field(
        default=(32, 64), description="Number of filters in each stage of convolutions."
    )
    dropout: Fraction = Field(default=0, description="Fraction of activations dropped in training.")
    units: PositiveInt = Field(default=100, description="Width of a recurrent, Transformer or audio layer.")
    layers: PositiveInt = Field(default=1, description="Number of recurrent, Transformer or residual layers.")
    bidirectional: bool = Field(default=False, description="Run each recurrent layer in both directions.")
    pooling: Literal["last", "max"] = Field(
        default="last", description="Summarise a sequence by its last state, or by each unit's maximum."
    )
    ngrams: bool = Field(
        default=False, description="Average the GRU's logits with a linear model's, on tokens and pairs of them."
    )
    token_dropout: Fraction = Field(default=0, description="Fraction of tokens and categories hidden in training.")
    embedding_size: PositiveInt = Field(default=100, description="Size of embeddings that are not pretrained.")
    embedding_l2: NonNegativeFloat = Field(
        default=0, description="Penalty on the squares of the categories' weights, relative to a whole epoch's loss."
    )
    embeddings: Literal["frozen", "tuned", "fresh"] = Field(
        default="fresh", description="Freeze any pretrained vectors (the default), fine-tune them, or train new ones."
    )
    encoder: Literal["gru", "bow", "transformer"] = Field(default="gru", description="Type of sentence encoder.")
    shared_encoder: bool = Field(
        default=False, description="Use one encoder for a pair of texts, or for a sentence and its neighbours."
    )
    heads: PositiveInt = Field(default=4, description="Number of attention heads in the Transformer.")
    context_size: PositiveInt = Field(
        default=1, description="Number of sentences on each side that count as neighbours."
    )
    window: PositiveInt = Field(default=5, description="Number of context tokens on each side.")
    negatives: PositiveInt = Field(default=25, description="Number of negative samples per context token.")

    device: Literal["auto", "cpu", "gpu"] = Field(
        default="auto", description="Where to train. auto uses all visible GPUs, or the CPU if there are none."
    )
    precision: Literal["float32", "float16", "bfloat16"] = Field(
        default="float32", description="The dtype for computation. Weights stay float32."
    )
    xla: bool | None = Field(
        default=None,
        description="Compile with XLA, which draws other dropout masks. Default: on one CPU, for linear and mlp if an "
        "epoch has 200 steps and nothing is accumulated. On GPUs, for those and cnn, resnet and gpt, unless the run is "
        "deterministic.",
    )
    deterministic: bool = Field(
        default=False, description="Use only deterministic kernels, so that GPU runs repeat bit for bit."
    )
    accumulate: PositiveInt = Field(
        default=1, description="Compute each device's share of a batch in this many parts, to use less memory."
    )
    steps_per_call: NonNegativeInt = Field(
        default=0, description="Maximum steps between returns to Python; 0 chooses from the speed. No result changes."
    )

    eval_every: NonNegativeInt = Field(
        default=0, description="Steps between evaluations; 0 evaluates after each epoch."
    )
    log_every: PositiveInt = Field(default=1, description="Steps between lines of metrics.jsonl.")
    checkpoint_every: NonNegativeInt = Field(
        default=0, description="Steps between checkpoints; 0 sets no step interval."
    )
    checkpoint_minutes: PositiveFloat | None = Field(
        default=None, description="Maximum minutes between checkpoints. Default: 1, or up to 5 if they are slow."
    )
    keep_checkpoints: Annotated[int, Field(ge=2)] = Field(
        default=3, description="Number of recent checkpoints to keep, in addition to the best."
    )

    @pydantic.field_validator("image_size", mode="before")
    @classmethod
    def _parse_image_size(cls, value: Any) -> tuple[int, int] | None:
        return None if value is None else parse_image_size(value)


CHANGEABLE_ON_RESUME = frozenset(
    {"epochs", "steps", "patience", "device", "xla", "deterministic", "accumulate", "steps_per_call"}
    | {"eval_every", "log_every", "checkpoint_every", "checkpoint_minutes", "keep_checkpoints"}
)
"""The settings that may be changed when a run is resumed."""

SHAPING_THE_NETWORK = frozenset(
    {"model", "image_size", "hidden", "members", "bins", "filters", "units", "layers", "bidirectional", "pooling"}
    | {"ngrams", "embedding_size", "encoder", "shared_encoder", "heads"}
)
"""The settings that a run takes from the one that it starts from."""

_DEPENDS_ON = {
    "momentum": ("optimizer", "sgd"),
    "decay_rate": ("schedule", "exponential"),
    "heads": ("encoder", "transformer"),
}


def inactive_settings(settings: Settings) -> dict[str, tuple[str, str]]:
    """Map each setting that currently has no effect to the other setting and value that it depends on."""
    return {name: (other, value) for name, (other, value) in _DEPENDS_ON.items() if getattr(settings, other) != value}


def format_value(value: Any) -> str:
    """Format a value as TOML. For these types JSON is valid TOML, provided that non-ASCII text is not escaped."""
    return json.dumps(value, ensure_ascii=False)


def merge(base: Overrides, overrides: Overrides) -> dict[str, Any]:
    """Apply `overrides` to `base`. Setting either `epochs` or `steps` clears the other."""
    lengths = {"epochs", "steps"}
    replaced = lengths if lengths & overrides.keys() else set()
    return {name: value for name, value in base.items() if name not in replaced} | dict(overrides)


def read_overrides(config: str | None, explicit: Overrides) -> dict[str, Any]:
    """Validate and combine the settings in the TOML file `config` and in `explicit`, which takes precedence."""
    for name in (name for name in explicit if name not in Settings.model_fields):
        raise UsageError(f"There is no setting {quote(name)}. {suggest(name, Settings.model_fields)}")
    return merge(_validated(_read_toml(config), config) if config else {}, _validated(explicit, None))


def _read_toml(path: str) -> Overrides:
    try:
        table = tomllib.loads(storage.read(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: this is not valid TOML: {error}. Fix the file.") from None
    for name in table:
        if name not in Settings.model_fields:
            raise UsageError(f"{path}: there is no setting {quote(name)}. {suggest(name, Settings.model_fields)}")
    return table


def _validated(overrides: Overrides, path: str | None) -> dict[str, Any]:
    where = f"{path}: " if path else ""
    if "epochs" in overrides and "steps" in overrides:
        raise UsageError(f"{where}epochs and steps both say how long to train. Give only one of them.")
    try:
        settings = Settings(**overrides)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise UsageError(
            f"{where}{name if path else option(name)} cannot be {quote(problem['input'])}. {problem['msg']}."
        ) from None
    return {name: getattr(settings, name) for name in overrides}


def to_toml(settings: Settings, names: Iterable[str]) -> bytes:
    """Return a TOML configuration that reproduces the settings in `names`, leaving out those with no effect."""
    active = set(names) - inactive_settings(settings).keys()
    fields = settings.model_dump(mode="json", include=active, exclude_none=True)
    return "".join(f"{name} = {format_value(value)}\n" for name, value in fields.items()).encode()
