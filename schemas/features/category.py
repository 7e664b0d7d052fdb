"""Categories: values, or lists of values, that are stored as ids in a vocabulary of the feature's own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.features.base import DatasetView, Encoders, FeatureType, IdNames, Summary
from shardwright.schemas.format.categories import MISSING_ID, Categories, CategoryList
from shardwright.schemas.format.features import CategoryIds, Feature, FeatureSpec, Holds, Shape
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.ndarrays import Flags

if TYPE_CHECKING:
    import pyarrow as pa


class Category(FeatureType):
    name = "category"
    dtype = "int64"
    stores_missing = stores_ids = loses_values = True
    may_have_gaps = False

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return bool(feature.categories if isinstance(feature, Feature) else feature.categorical)

    def inferred_shape(self, spec: FeatureSpec, has_lists: bool) -> Shape:
        return spec.shape if spec.shape is not None else (None,) if has_lists else ()

    def with_notation(self, spec: FeatureSpec, holds_numbers: bool) -> FeatureSpec:
        return spec.replace(holds=spec.holds or ("numbers" if holds_numbers else "text"))

    def as_label(self, spec: FeatureSpec) -> FeatureSpec:
        return spec.replace(categorical=None, dtype="string", holds="numbers" if spec.holds == "numbers" else None)

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        return columns.casting.to_categories(leaves, spec.holds, decimal)

    def encode(self, name: str, column: pa.Array, spec: FeatureSpec, encoders: Encoders) -> tuple[pa.Array, None]:
        return encoders.categories[name].encode(column), None

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        return {"categories": categories and categories.features[name].ids}

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        known = _ids_of(feature).known
        return [
            columns.summaries.Tally("missing", lambda ids: ids == MISSING_ID),
            columns.summaries.Tally("hashed", lambda ids: ids > known),
        ]

    def source_values(self, dataset: DatasetView, name: str, values: pa.Array) -> pa.Array:
        return columns.nesting.names_at((None, *dataset.categories[name].values), values)

    def source_columns(self, dataset: DatasetView, name: str, stored: pa.Array) -> list[pa.Array]:
        value_of = dataset.categories[name].value_of
        return [columns.nesting.map_leaves(stored, lambda ids: columns.nesting.map_distinct(ids, value_of))]

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        return ", ".join(map(dataset.categories[name].name_of, values.reshape(-1).tolist()))

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield self.extent(dataset, name)
        if hashed := sum(part.hashed or 0 for part in dataset.statistics(name)):
            yield f"{counted(hashed, 'value')} hashed"
        yield from super().facts(dataset, name)

    def extent(self, dataset: DatasetView, name: str) -> str:
        ids = _ids_of(dataset.features[name])
        return f"{ids.known:,} categories and {counted(ids.buckets, 'hash bucket')}"

    def id_names(self, dataset: DatasetView, name: str) -> IdNames:
        return IdNames("value", _ids_of(dataset.features[name]).size, dataset.categories[name].name_of)

    def are_inexact(self, feature: Feature, values: pa.Array) -> Flags:
        return values.to_numpy() > _ids_of(feature).known


def _ids_of(feature: Feature) -> CategoryIds:
    assert feature.categories is not None
    return feature.categories


class ReferenceCategoryEncoder:
    """Looks each value up in plain Python, and so needs no compiled loop."""

    def __init__(self, categories: CategoryList, holds: Holds | None) -> None:
        self._categories, self._holds = categories, holds

    def encode(self, column: pa.Array) -> pa.Array:
        return columns.nesting.map_each(column, lambda value: self._categories.id_of(value, self._holds))
