"""The feature types, and finding the one that a feature has."""

from collections.abc import Mapping
from typing import TypeVar

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.features.audio import Audio
from shardwright.schemas.features.base import FeatureType
from shardwright.schemas.features.boxes import Boxes
from shardwright.schemas.features.category import Category
from shardwright.schemas.features.chat import Chat, PackedChat
from shardwright.schemas.features.class_label import ClassLabel
from shardwright.schemas.features.files import FileType
from shardwright.schemas.features.image import Image
from shardwright.schemas.features.mask import Mask, ObjectMasks
from shardwright.schemas.features.number import Number, Tensor
from shardwright.schemas.features.packed_tokens import PackedTokens
from shardwright.schemas.features.string import String
from shardwright.schemas.features.tokens import Tokens
from shardwright.schemas.format.features import Feature, FeatureSpec

T = TypeVar("T", bound=FeatureType)

TYPES: list[FeatureType] = [
    Image(),
    Audio(),
    Boxes(),
    Mask(),
    ObjectMasks(),
    PackedChat(),
    PackedTokens(),
    Chat(),
    Tokens(),
    Category(),
    ClassLabel(),
    String(),
    Tensor(),
    Number(),
]
"""A feature that names its type has that one. Any other has the first that describes it."""


def type_of(feature: Feature | FeatureSpec) -> FeatureType:
    for each in TYPES:
        if each.name == feature.type if feature.type else each.describes(feature):
            return each
    raise ShardwrightError(f"This Shardwright knows no feature type {quote(feature.type)}. Upgrade Shardwright.")


def of_type(kind: type[T], features: Mapping[str, Feature] | Mapping[str, FeatureSpec]) -> dict[str, T]:
    """The features that have a type, or one of its subclasses, each with its own."""
    return {name: found for name, feature in features.items() if isinstance(found := type_of(feature), kind)}


def derived_names(features: Mapping[str, Feature]) -> dict[str, str]:
    """Map the keys that a reader adds to a batch to the names of the features that they are worked out from."""
    return {key: name for name, feature in features.items() for key in type_of(feature).derived(name, feature)}


def layout_companions(features: Mapping[str, Feature]) -> list[str]:
    return [name for feature in features.values() for name in type_of(feature).layout_companions(feature)]


def class_names(feature: Feature | FeatureSpec) -> tuple[str, ...]:
    return type_of(feature).class_names(feature)


def holds_files(feature: Feature | FeatureSpec) -> bool:
    return isinstance(type_of(feature), FileType)
