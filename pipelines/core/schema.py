"""A schema says which columns become which features. `prep infer-schema` writes one for users to edit."""

import re
from typing import Final, Literal, get_args

import pydantic
from pydantic import PositiveInt

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.format.categories import Categories, Holds
from shardwright.schemas.format.features import DType, Feature, Media, MediaKind, Shape, length_name
from shardwright.schemas.io import stored
from shardwright.schemas.io.stored import Stored

SCHEMA_VERSION: Final = 3
"""Version 2 adds `input`, `media`, `categorical` and missing steps.

Version 3 adds `holds`, `unit`, `ids`, `pixel_range` and `decimal`.
"""
_DTYPE_ALIASES = {"int": "int64", "float": "float32", "double": "float64", "str": "string"}


class FeatureSpec(Stored):
    """How one feature is made from the input. Any field that is None is inferred."""

    dtype: DType | None = None
    shape: Shape | None = None
    column: str | None = None
    """The column to read, if its name differs from the feature's."""
    join: tuple[str, ...] | None = pydantic.Field(default=None, min_length=1)
    """Columns of numbers to join into one vector."""
    tokens: bool | None = None
    categorical: Literal[True] | None = None
    """The values, or lists of values, become ids in a vocabulary of the feature's own."""
    classes: tuple[str, ...] | None = None
    missing: Literal["never", "rows", "elements"] | None = None
    max_length: PositiveInt | None = None
    pad_to: PositiveInt | None = None
    input: bool | None = None
    """False if models are to be given the feature only when they ask for it."""
    media: MediaKind | None = None
    """The column holds image or audio files, or their names."""
    sample_rate: PositiveInt | None = None
    pixel_range: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None
    """The values that become 0 and 255, in images of more than 8 bits."""
    as_bytes: Literal[True] | None = None
    """As in `Media`."""
    holds: Holds | None = None
    """For categories, which values are the same. For classes, `numbers` makes words such as NA missing."""
    unit: str | None = pydantic.Field(default=None, min_length=1)
    """The currency or percent sign that its numbers may be written with."""
    ids: PositiveInt | None = None
    """The values are ids, which a model embeds. This is roughly how many different ones train has."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> "FeatureSpec":
        if self.shape and None in self.shape[1:]:
            raise ValueError("only the first dimension may be null")
        if self.tokens and (self.dtype not in (None, "int64") or self.shape not in (None, (None,))):
            raise ValueError("a feature of tokens must be int64 with shape [null]")
        if self.categorical and (self.tokens or self.join or self.media or self.classes is not None):
            raise ValueError("a categorical feature is one column, and has no tokens, classes or media")
        if self.categorical and (self.dtype not in (None, "int64") or self.shape not in (None, (), (None,))):
            raise ValueError("a categorical feature must be int64 with shape [] or [null]")
        if self.categorical and self.missing not in (None, "never"):
            raise ValueError("a categorical feature stores a missing value as the id 0, and needs no `missing`")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is named twice")
        if self.classes is not None and self.dtype not in (None, "int64", "string"):
            raise ValueError("a feature with classes is stored as int64")
        if self.join and (self.column or self.tokens or self.shape not in (None, (len(self.join),))):
            raise ValueError(f"these joined columns make a vector of shape [{len(self.join)}]")
        if self.shape is not None and not self.is_variable and (self.max_length or self.pad_to):
            raise ValueError("max_length and pad_to need a shape that starts with null")
        if self.missing == "elements" and (
            self.tokens or self.shape == () or (self.is_variable and self.shape != (None,))
        ):
            raise ValueError("only a fixed shape, or a sequence of single values, can have missing elements")
        if self.media and (self.tokens or self.join or self.classes or self.longest or self.missing == "elements"):
            raise ValueError("an image or a clip is one value, and has no tokens, classes or length")
        if self.ids and (self.shape or self.join or self.dtype == "bytes"):
            raise ValueError("a feature of ids must be one number or string")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("pixel_range must start with its lower value")
        return self

    @property
    def is_variable(self) -> bool:
        return self.shape is not None and self.shape[:1] == (None,)

    @property
    def is_complete(self) -> bool:
        has_class_ids = self.classes is None or self.dtype == "int64"
        return has_class_ids and None not in (self.dtype, self.shape, self.missing)

    @property
    def has_missing_steps(self) -> bool:
        return self.is_variable and self.missing == "elements"

    @property
    def longest(self) -> int | None:
        return min(filter(None, (self.max_length, self.pad_to)), default=None)

    def stored_media(self) -> Media | None:
        """Its codec and channels are those of raw pixels, or stand in for what the files will turn out to have."""
        if self.media is None:
            return None
        return Media(
            kind=self.media,
            codec="raw" if self.shape else "mixed",
            channels=3 if self.media == "image" else 1,
            sample_rate=self.sample_rate,
            as_bytes=self.as_bytes,
        )

    def columns(self, name: str) -> tuple[str, ...]:
        """The columns that the feature called `name` is made from."""
        return self.join or (self.column or name,)


class Schema(Stored):
    format_version: Literal[1, 2, 3] = 1
    label: str | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if any number had a comma. It settles cells such as 1,234 when nothing else does."""
    features: dict[str, FeatureSpec] = pydantic.Field(min_length=1)

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Schema":
        if self.label is not None and self.label not in self.features:
            raise ValueError(f"the label {quote(self.label)} is not among the features")
        return self

    @property
    def is_complete(self) -> bool:
        return all(spec.is_complete for spec in self.features.values())

    @property
    def categorical(self) -> list[str]:
        return [name for name, spec in self.features.items() if spec.categorical]

    def stored_features(self, categories: Categories | None = None) -> dict[str, Feature]:
        """The features of a complete schema as they are stored, including the `_present` and `_mask` companions."""
        features: dict[str, Feature] = {}
        for name, spec in self.features.items():
            assert spec.dtype is not None and spec.shape is not None
            shape = (spec.pad_to, *spec.shape[1:]) if spec.pad_to else spec.shape
            present = None if spec.missing == "never" else f"{name}_present"
            mask = f"{name}_mask" if spec.pad_to else None
            is_sequence = spec.is_variable or spec.media == "audio"
            lengths = [length_name(name)] * is_sequence + [length_name(f"{present}")] * spec.has_missing_steps
            for companion in (present, mask, *lengths):
                if companion in self.features:
                    raise ShardwrightError(
                        f"The feature {quote(name)} needs the name {quote(companion)} for a companion feature, but a "
                        f"column has that name. Rename that column, or leave it out with {option('drop')}."
                    )
            features[name] = Feature(
                dtype=spec.dtype,
                shape=shape,
                classes=spec.classes,
                tokens=spec.tokens or None,
                categories=categories.features[name].ids if categories and spec.categorical else None,
                present=present,
                mask=mask,
                media=spec.stored_media(),
                input=False if spec.input is False else None,
            )
            if present:
                features[present] = Feature(dtype="int64", shape=shape if spec.missing == "elements" else ())
            if mask:
                features[mask] = Feature(dtype="int64", shape=shape[:1])
        return features


def read_schema(path: str) -> Schema:
    remedy = "Fix it, or start again from `prep infer-schema`."
    return stored.load(Schema, path, what="schema", newest=SCHEMA_VERSION, remedy=remedy)


def parse_type(text: str) -> FeatureSpec:
    """Parse a type such as `float64`, `uint8[28,28]` or `float32[null,12]`, or else `image` or `audio`."""
    if text in get_args(MediaKind):
        return FeatureSpec.model_validate({"media": text})
    match = re.fullmatch(r"(\w+)(?:\[((?:null|[1-9][0-9]*)(?:,[1-9][0-9]*)*)?\])?", text.replace(" ", ""))
    if not match:
        raise UsageError(f"{quote(text)} is not a type. Give one like float64, uint8[28,28] or float32[null,12].")
    if (dtype := _DTYPE_ALIASES.get(match[1], match[1])) not in get_args(DType):
        raise UsageError(f"{quote(dtype)} is not a type. {suggest(dtype, [*get_args(DType), *get_args(MediaKind)])}")
    sizes = [None if size == "null" else int(size) for size in (match[2] or "").split(",") if size]
    return FeatureSpec.model_validate({"dtype": dtype, "shape": sizes if "[" in text else None})


def shape_text(shape: Shape) -> str:
    return "[" + ", ".join("null" if size is None else str(size) for size in shape) + "]"
