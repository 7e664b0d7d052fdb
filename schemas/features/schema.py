"""A schema says which columns become which features. `prep infer-schema` writes one for users to edit."""

import re
from typing import Final, Literal, get_args

import pydantic

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features import registry
from shardwright.schemas.features.category import Category
from shardwright.schemas.features.registry import of_type, type_of
from shardwright.schemas.features.tokens import Tokens
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import DType, Feature, FeatureSpec, length_name
from shardwright.schemas.io import stored
from shardwright.schemas.io.stored import Stored

SCHEMA_VERSION: Final = 3
"""Version 2 adds `input`, `media`, `categorical` and missing steps.

Version 3 adds `holds`, `unit`, `ids`, `pixel_range`, `type`, `loss_mask` and `decimal`.
"""
_DTYPE_ALIASES = {"int": "int64", "float": "float32", "double": "float64", "str": "string"}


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
        return list(of_type(Category, self.features))

    @property
    def tokens(self) -> list[str]:
        return list(of_type(Tokens, self.features))

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the label's classes, if it has any."""
        return (self.features[self.label].classes or ()) if self.label else ()

    def stored_features(self, categories: Categories | None = None) -> dict[str, Feature]:
        """The features of a complete schema as they are stored, including the `_present` and `_mask` companions."""
        features: dict[str, Feature] = {}
        for name, spec in self.features.items():
            assert spec.dtype is not None and spec.shape is not None
            shape = (spec.pad_to, *spec.shape[1:]) if spec.pad_to else spec.shape
            present = None if spec.missing == "never" else f"{name}_present"
            mask = f"{name}_mask" if spec.pad_to else None
            features[name] = feature = Feature(
                dtype=spec.dtype,
                shape=shape,
                present=present,
                mask=mask,
                input=False if spec.input is False else None,
                key=spec.key,
                followers=spec.followers,
                copies=tuple(dict(spec.copies or ())) or None,
                **type_of(spec).entry(name, spec, categories),
            )
            has_lengths = spec.is_variable or feature.has_lengths
            lengths = [length_name(name)] * has_lengths + [length_name(f"{present}")] * spec.has_missing_steps
            for companion in (present, mask, feature.loss_mask, *lengths):
                if companion in self.features:
                    raise ShardwrightError(
                        f"The feature {quote(name)} needs the name {quote(companion)} for a companion feature, but a "
                        f"column has that name. Rename that column, or leave it out with {option('drop')}."
                    )
            if present:
                features[present] = Feature(dtype="int64", shape=shape if spec.missing == "elements" else ())
            if mask:
                features[mask] = Feature(dtype="int64", shape=shape[:1])
            for copy, dtype in spec.copies or ():
                features[copy] = Feature(dtype=dtype, shape=(None,) * spec.is_variable)
            if feature.loss_mask:
                features[feature.loss_mask] = Feature(dtype="bool", shape=shape)
        return features


def read_schema(path: str) -> Schema:
    remedy = "Fix it, or start again from `prep infer-schema`."
    schema = stored.load(Schema, path, what="schema", newest=SCHEMA_VERSION, remedy=remedy)
    for spec in schema.features.values():
        if spec.type not in (None, *(each.name for each in registry.TYPES)):
            raise ShardwrightError(f"{path}: there is no feature type {quote(spec.type)}. {remedy}")
    return schema


def parse_type(text: str) -> FeatureSpec:
    """Parse a type such as `float64`, `uint8[28,28]` or `float32[null,12]`, or the name of a type such as `image`."""
    named = {each.name: each.declaration for each in registry.TYPES if each.declaration}
    if text in named:
        return named[text]
    match = re.fullmatch(r"(\w+)(?:\[((?:null|[1-9][0-9]*)(?:,[1-9][0-9]*)*)?\])?", text.replace(" ", ""))
    if not match:
        raise UsageError(f"{quote(text)} is not a type. Give one like float64, uint8[28,28] or float32[null,12].")
    if (dtype := _DTYPE_ALIASES.get(match[1], match[1])) not in get_args(DType):
        raise UsageError(f"{quote(dtype)} is not a type. {suggest(dtype, [*get_args(DType), *named])}")
    sizes = [None if size == "null" else int(size) for size in (match[2] or "").split(",") if size]
    return FeatureSpec.model_validate({"dtype": dtype, "shape": sizes if "[" in text else None})
