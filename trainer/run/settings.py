"""Everything that can be set for a run. Each field is both a flag and a key of the TOML configuration."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from shardwright.schemas.errors import UsageError, option, quote, suggest
from shardwright.schemas.io import storage
from shardwright.schemas.io.stored import Stored

Overrides = Mapping[str, Any]
"""The settings that a user gave, by name. The rest come from the run that is resumed, or from the model."""

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Settings(Stored):
    """A model's own defaults, in `models.catalog`, come before the ones here."""

    model: str = Field(default="mlp", description="The model to train.")
    inputs: tuple[str, ...] | None = Field(default=None, description="The features to use, if not all.")
    regression: bool = Field(default=False, description="Take an integer label as a quantity, and not as classes.")
    epochs: PositiveInt | None = Field(default=None, description="Train until this many epochs are done.")
    steps: PositiveInt | None = Field(default=None, description="Train until this many steps are done.")
    batch_size: PositiveInt = Field(default=100, description="Examples in a step, over all devices together.")
    seed: Annotated[int, Field(ge=0, lt=2**31)] = Field(default=0, description="Of the order, weights and dropout.")

    optimizer: Literal["adam", "sgd", "rmsprop", "adagrad"] = Field(default="adam", description="The update rule.")
    learning_rate: PositiveFloat = Field(default=0.001, description="The rate before any decay.")
    momentum: Fraction = Field(default=0.9, description="Of sgd.")
    schedule: Literal["constant", "exponential", "cosine"] = Field(
        default="constant", description="How the rate falls."
    )
    decay_rate: Annotated[float, Field(gt=0, le=1)] = Field(
        default=0.95, description="The exponential schedule multiplies the rate by this after each epoch."
    )
    warmup_steps: NonNegativeInt = Field(default=0, description="The rate rises from zero over this many steps.")
    weight_decay: NonNegativeFloat = Field(default=0, description="Decoupled decay of all weights but biases.")
    l2: NonNegativeFloat = Field(default=0, description="Penalty on half the squared sum of the dense weights.")
    clip_norm: NonNegativeFloat = Field(default=0, description="Limit of the gradient's global norm; 0 for none.")
    patience: NonNegativeInt = Field(
        default=0, description="Stop after this many evaluations with no new best; 0 for never."
    )

    hidden: tuple[PositiveInt, ...] = Field(default=(256, 256), description="Widths of the dense layers.")
    filters: tuple[PositiveInt, ...] = Field(default=(32, 64), description="Filters of each 5x5 convolution.")
    dropout: Fraction = Field(default=0, description="The share of activations dropped in training.")
    units: PositiveInt = Field(default=100, description="Width of a recurrent or Transformer layer.")
    layers: PositiveInt = Field(default=1, description="Recurrent or Transformer layers in a stack.")
    bidirectional: bool = Field(default=False, description="Run each recurrent layer in both directions.")
    embedding_size: PositiveInt = Field(default=100, description="Width of a token's vector, unless pretrained.")
    embeddings: Literal["frozen", "tuned", "fresh"] = Field(
        default="fresh", description="Keep the dataset's pretrained vectors, train them, or do without."
    )
    encoder: Literal["gru", "bow", "transformer"] = Field(default="gru", description="The sentence encoder.")
    shared_encoder: bool = Field(default=False, description="One encoder for a sentence and its candidates.")
    heads: PositiveInt = Field(default=4, description="Attention heads of the Transformer.")
    context_size: PositiveInt = Field(default=1, description="Sentences on each side that are neighbours.")
    window: PositiveInt = Field(default=5, description="Tokens on each side that are context.")
    negatives: PositiveInt = Field(default=25, description="Noise tokens for each context token.")

    device: Literal["auto", "cpu", "gpu"] = Field(default="auto", description="auto takes all visible GPUs, if any.")
    precision: Literal["float32", "float16", "bfloat16"] = Field(
        default="float32", description="The type to compute in. Weights stay float32."
    )
    xla: bool | None = Field(default=None, description="Compile with XLA. Default: for dense models on a GPU.")
    deterministic: bool = Field(default=False, description="Use only kernels that repeat bit for bit on a GPU.")

    eval_every: NonNegativeInt = Field(default=0, description="Steps between evaluations; 0 for each epoch.")
    log_every: PositiveInt = Field(default=1, description="Steps between lines of metrics.jsonl.")
    checkpoint_every: NonNegativeInt = Field(default=0, description="Steps between checkpoints; 0 for by time only.")
    checkpoint_minutes: PositiveFloat = Field(default=5, description="The longest time between checkpoints.")
    keep_checkpoints: Annotated[int, Field(ge=2)] = Field(
        default=3, description="How many of the last checkpoints to keep, beside the best."
    )


CHANGEABLE_ON_RESUME = frozenset(
    {"epochs", "steps", "patience", "device", "xla", "deterministic"}
    | {"eval_every", "log_every", "checkpoint_every", "checkpoint_minutes", "keep_checkpoints"}
)
"""The settings that may differ when a run continues."""


_DEPENDS_ON = {
    "momentum": ("optimizer", "sgd"),
    "decay_rate": ("schedule", "exponential"),
    "heads": ("encoder", "transformer"),
}


def inactive_settings(settings: Settings) -> dict[str, tuple[str, str]]:
    """Map each setting that currently has no effect to the other setting and value that it depends on."""
    return {name: (other, value) for name, (other, value) in _DEPENDS_ON.items() if getattr(settings, other) != value}


def format_value(value: Any) -> str:
    """A setting's value as TOML, which for these types is JSON but for the escapes of astral characters."""
    return json.dumps(value, ensure_ascii=False)


def merge(under: Overrides, over: Overrides) -> dict[str, Any]:
    """`under` with the settings of `over`. A length in epochs replaces one in steps, and the reverse."""
    lengths = {"epochs", "steps"}
    replaced = lengths if lengths & over.keys() else set()
    return {name: value for name, value in under.items() if name not in replaced} | dict(over)


def read_overrides(config: str | None, flags: Overrides) -> dict[str, Any]:
    """Check the settings in the TOML file `config` and in `flags`, which win, and join them."""
    return merge(_checked(_read(config), config) if config else {}, _checked(flags, None))


def _read(path: str) -> Overrides:
    try:
        table = tomllib.loads(storage.read(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: this is not valid TOML: {error}. Mend the file.") from None
    for name in table:
        if name not in Settings.model_fields:
            raise UsageError(f"{path}: there is no setting {quote(name)}. {suggest(name, Settings.model_fields)}")
    return table


def _checked(overrides: Overrides, path: str | None) -> dict[str, Any]:
    where = f"{path}: " if path else ""
    if "epochs" in overrides and "steps" in overrides:
        raise UsageError(f"{where}epochs and steps both say how long to train. Give one of them.")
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
    """A configuration that gives the settings in `names` again."""
    fields = settings.model_dump(
        mode="json", include=set(names) - inactive_settings(settings).keys(), exclude_none=True
    )
    return "".join(f"{name} = {format_value(value)}\n" for name, value in fields.items()).encode()
