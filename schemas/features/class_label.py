"""Class labels, which are stored as indices into a list of names that the manifest holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from shardwright.schemas import columns
from shardwright.schemas.errors import UsageError, quote
from shardwright.schemas.features.base import DatasetView, FeatureType, Summary, name_among
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import Feature, FeatureSpec
from shardwright.schemas.formatting import counted

if TYPE_CHECKING:
    import pyarrow as pa

NO_CLASS = "(none "
"""The start of the name of an id that no class of objects has, such as 0."""


class ClassLabel(FeatureType):
    name = "class label"
    dtype = "int64"
    stores_ids = True

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return feature.classes is not None

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        return columns.casting.to_classes(leaves, spec.classes or (), holds_numbers=spec.holds == "numbers")

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        return {"classes": spec.classes}

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return [columns.summaries.ValueCounts(feature, is_label)] if is_label and len(feature.shape) < 2 else []

    def adopted(self, name: str, spec: FeatureSpec, has_vocabulary: bool) -> FeatureSpec:
        if spec.dtype == "string":
            raise UsageError(
                f"The schema gives classes for {quote(name)}, which is a string. Classes name the values of an int64 "
                "feature, so remove them."
            )
        return spec.replace(dtype="int64")

    def class_names(self, feature: Feature | FeatureSpec) -> tuple[str, ...]:
        return feature.classes or ()

    def classes(self, feature: Feature, seen: Iterable[str]) -> Sequence[str]:
        return self.class_names(feature)

    def class_values(self, feature: Feature, seen: Iterable[str]) -> dict[str, int | str]:
        wanted = set(seen)
        return {name: index for index, name in enumerate(self.class_names(feature)) if name in wanted}

    def label_value(self, feature: Feature, stored: Any) -> Any:
        return self.class_names(feature)[stored]

    def source_values(self, dataset: DatasetView, name: str, values: pa.Array) -> pa.Array:
        return columns.nesting.names_at(dataset.features[name].classes or (), values)

    def source_columns(self, dataset: DatasetView, name: str, stored: pa.Array) -> list[pa.Array]:
        return [columns.nesting.map_leaves(stored, lambda ids: self.source_values(dataset, name, ids))]

    def scalar_text(self, feature: Feature, value: Any) -> str:
        return name_among(feature.classes or (), int(value))

    def extent(self, dataset: DatasetView, name: str) -> str:
        return counted(sum(not each.startswith(NO_CLASS) for each in dataset.features[name].classes or ()), "class")
