"""Strings and byte strings, which are stored as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.features.base import FeatureType, Preview, Summary
from shardwright.schemas.features.image import thumbnail
from shardwright.schemas.format.features import Feature, FeatureSpec
from shardwright.schemas.media.codecs import kind_of

if TYPE_CHECKING:
    import pyarrow as pa


class String(FeatureType):
    name = "string"
    may_become_tokens = True

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return feature.dtype in ("string", "bytes")

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        return columns.casting.to_text(leaves, as_bytes=spec.dtype == "bytes")

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        is_counted = feature.dtype == "string" and len(feature.shape) <= is_label
        return [columns.summaries.ValueCounts(feature, is_label)] if is_counted else []

    def preview(self, feature: Feature, values: NDArray) -> Preview | None:
        is_image = feature.dtype == "bytes" and not feature.shape and kind_of(values.item()) == "image"
        return thumbnail(values.item()) if is_image else None
