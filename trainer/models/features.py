"""Sorts a dataset's features by how a model can use them as inputs. Only the manifest is read."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shardwright.schemas.errors import UsageError, option, quote, suggest
from shardwright.schemas.features.files import Target
from shardwright.schemas.features.number import is_like_image
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import CategoryIds, Feature, past_name
from shardwright.schemas.format.manifest import Manifest, Split
from shardwright.schemas.format.naming import TRAIN

_MAX_VALUES_WITHOUT_REPEATS = 20
"""A string feature with at most this many distinct values is categorical, even if they seldom repeat."""
_MAX_TABLE_NUMBERS = 256
_NOT_AN_INPUT = f"the dataset marks it as no input. To use it, name it in {option('inputs')}"
_PREPARE_STRINGS = (
    "Prepare text with `prep to-tfrecord --vocab auto`, and categories with `prep to-tfrecord --categorical COLUMN`"
)


InputLayer = Literal[
    "standardised", "string lookup", "one-hot", "category embedding", "token embedding", "pixels", "log mel"
]
_LAYERS: dict[str, InputLayer] = {
    "string": "string lookup",
    "class label": "one-hot",
    "category": "category embedding",
    "tokens": "token embedding",
    "packed tokens": "token embedding",
    "chat": "token embedding",
    "packed chat": "token embedding",
    "image": "pixels",
    "audio": "log mel",
}
"""How a model takes a feature of each type. Any other type's stored numbers are standardised."""


def input_layer(feature: Feature) -> InputLayer:
    return _LAYERS.get(type_of(feature).name, "standardised" if feature.is_numeric else "string lookup")


def is_image(feature: Feature) -> bool:
    return input_layer(feature) == "pixels" or (input_layer(feature) == "standardised" and is_like_image(feature))


def recorded_schema(manifest: Manifest) -> dict[str, Any]:
    """The schema that `prep` made the dataset with. An adopted dataset has none."""
    options: dict[str, Any] = manifest.options
    return options.get("schema", {})


def num_ids(manifest: Manifest, name: str) -> int | None:
    """If a feature's stored values are ids to embed, roughly how many different ones it has."""
    return recorded_schema(manifest).get("features", {}).get(name, {}).get("ids")


def fill_value(trained_on: Manifest, name: str) -> np.ndarray | None:
    """What a model is given for a missing value of a feature that had none in training, if that is not as stored.

    The model takes NaN for the mean. An integer gets the mean, rounded, and a class or an id gets -1.
    """
    feature = trained_on.features[name]
    if feature.present or input_layer(feature) not in ("standardised", "one-hot"):
        return None
    if feature.is_float:
        return np.array(np.nan, feature.dtype)
    moments = None if num_ids(trained_on, name) else trained_on.splits[TRAIN].statistics_of(name).moments
    return np.rint(np.resize(moments.mean if moments else -1, feature.step_shape)).astype(feature.dtype)


def past_of(manifest: Manifest) -> str | None:
    """If the records are windows of a series, the feature that has the label's earlier values."""
    names = manifest.label or "", past_name(manifest.label or "")
    features = [manifest.features[name] for name in names if name in manifest.features]
    return names[1] if sum(f.is_float and len(f.fixed_shape) == len(f.shape) == 1 for f in features) == 2 else None


def row_length(manifest: Manifest, name: str) -> int:
    """The most tokens in a record of train."""
    feature, lengths = manifest.features[name], manifest.splits[TRAIN].statistics_of(name).lengths
    return lengths.max if feature.is_variable and lengths else feature.width


def like_columns(manifest: Manifest, names: list[str]) -> list[tuple[str, ...]]:
    """Group the single numbers by their type, and by whether they can be missing. Any other feature is alone."""
    groups: dict[object, list[str]] = {}
    for name in names:
        feature = manifest.features[name]
        is_column = input_layer(feature) == "standardised" and not (feature.shape or num_ids(manifest, name))
        groups.setdefault((feature.dtype, feature.present is None) if is_column else name, []).append(name)
    return list(map(tuple, groups.values()))


@dataclass(frozen=True)
class InputFeatures:
    """Feature names, grouped by how a model can use them. The label, masks and presence flags are left out."""

    fixed: tuple[str, ...]
    """Features that become a vector of a fixed size: numbers, arrays, categories and lists of categories."""
    categories: dict[str, CategoryIds]
    """The subset of `fixed` that holds category ids, each with its numbers of ids."""
    images: tuple[str, ...]
    """The subset of `fixed` that is suitable for 2D convolutions."""
    image_files: tuple[str, ...]
    audio: tuple[str, ...]
    sequences: tuple[str, ...]
    tokens: tuple[str, ...]
    """The subset of `sequences` that holds token ids."""
    packed: tuple[str, ...]
    """Rows of several documents' tokens, and chats. The models of `sequences` know of no segments and no loss mask."""
    numbers: tuple[str, ...]
    """The subset of `fixed` that holds quantities, singly or in arrays, and no images. It is sorted."""
    is_table: bool
    """Whether the inputs are columns, and few enough to learn an embedding for each."""
    past: str | None
    """As `past_of`."""
    unusable: dict[str, str]
    """The remaining features, each with the reason why no model is given it."""

    @property
    def usable(self) -> tuple[str, ...]:
        return *self.fixed, *self.audio, *self.sequences, *self.packed

    @classmethod
    def of(cls, manifest: Manifest, chosen: tuple[str, ...] | None = None) -> "InputFeatures":
        """Group the features in `chosen`, or all input features if none are chosen."""
        available = [name for name in manifest.main_features if name != manifest.label]
        for name in chosen or ():
            if name not in available:
                raise UsageError(
                    f"{option('inputs')}: {quote(name)} is not an input feature. {suggest(name, available)}"
                )
        features = {name: manifest.features[name] for name in available if not chosen or name in chosen}
        reasons = {name: _unusable_reason(name, f, manifest.splits[TRAIN]) for name, f in features.items()}
        reasons |= {name: None for name in features if num_ids(manifest, name)}
        if not chosen:
            reasons |= dict.fromkeys(features.keys() & manifest.non_inputs, _NOT_AN_INPUT)
        packed = tuple(name for name, f in features.items() if f.spans or f.loss_mask)
        usable = {name: f for name, f in features.items() if reasons[name] is None and name not in packed}

        def taken_by(layer: InputLayer) -> tuple[str, ...]:
            return tuple(name for name, feature in usable.items() if input_layer(feature) == layer)

        categories = {name: ids for name, feature in usable.items() if (ids := feature.categories)}
        audio, tokens = taken_by("log mel"), taken_by("token embedding")
        sequences = tuple(
            name for name, f in usable.items() if (f.is_sequence or name in tokens) and name not in categories
        )
        fixed = tuple(name for name in usable if name not in (*sequences, *audio))
        images = tuple(name for name, feature in usable.items() if is_image(feature))
        numbers = set(taken_by("standardised")).intersection(fixed).difference(images)
        numbers = {name for name in numbers if not num_ids(manifest, name)}
        width = sum(usable[name].width for name in numbers)
        return cls(
            fixed=fixed,
            numbers=tuple(sorted(numbers)),
            is_table=width <= _MAX_TABLE_NUMBERS and not (images or sequences or audio or packed),
            categories=categories,
            images=images,
            image_files=taken_by("pixels"),
            audio=audio,
            sequences=sequences,
            tokens=tokens,
            packed=packed,
            past=past if (past := past_of(manifest)) in usable else None,
            unusable={name: reason for name, reason in reasons.items() if reason},
        )


def _unusable_reason(name: str, feature: Feature, train: Split) -> str | None:
    if isinstance(type_of(feature), Target):
        return "it holds boxes or masks. Train on those with your own code, as with load_dataset or TorchBatches"
    if feature.dtype == "bytes" and input_layer(feature) == "string lookup":
        return "it holds undecoded bytes"
    if feature.dtype == "string" and feature.shape:
        return f"it is a list of strings. {_PREPARE_STRINGS}"
    if feature.dtype == "string":
        values = train.statistics_of(name).value_counts
        if name == "text" or values is None or len(values) > max(train.num_examples / 2, _MAX_VALUES_WITHOUT_REPEATS):
            return f"it looks like free text, or has too many distinct values to encode one-hot. {_PREPARE_STRINGS}"
    if input_layer(feature) == "token embedding" and len(feature.shape) != 1:
        return "its token ids do not form a one-dimensional sequence"
    return None
