"""What an export records so that `Predictor` can turn raw rows into its inputs, as `prep` would."""

import fnmatch
from collections.abc import Collection
from typing import Any, Literal

from shardwright.schemas.format.categories import Holds
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.cells import fold_name
from shardwright.trainer.infer.outputs import OutputFormat
from shardwright.trainer.models.features import fill_value, recorded_schema


class Recipe(Stored):
    """How one feature is made."""

    feature: Feature
    columns: tuple[str, ...]
    """The column that it is read from, or the columns of numbers that it joins."""
    is_joined: bool = False
    separator: str | None = None
    max_length: int | None = None
    has_gaps: bool = False
    """Whether its presence flags are for single elements, and not for whole rows."""
    fill: tuple[int, ...] | None = None
    """What stands for a missing integer, if the model takes no presence flag for it."""
    holds: Holds | None = None
    unit: str | None = None
    """The currency or percent sign that its numbers may be written with."""
    values: tuple[str, ...] | None = None
    """The strings that the model knows, if it looks them up."""


class RowRecipes(Stored):
    features: dict[str, Recipe]
    kept: dict[str, str]
    """The names under which columns are copied to the predictions, and those columns."""
    output: OutputFormat
    eos_id: int | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark of the dataset's files, if it is known."""

    @property
    def format_version(self) -> int:
        """The oldest version of an export that can hold these."""
        return 2 if self.decimal or any(r.holds or r.unit or r.values for r in self.features.values()) else 1

    @classmethod
    def of(
        cls, manifest: Manifest, inputs: Collection[str], kept: Collection[str], output: OutputFormat
    ) -> "RowRecipes":
        names = manifest.main_features
        options: dict[str, Any] = manifest.options
        return cls(
            features={name: _recipe(manifest, name) for name in names if name in inputs},
            kept={name: _recipe(manifest, name).columns[0] for name in names if name in kept},
            output=output,
            eos_id=manifest.vocabulary.eos_id if manifest.vocabulary else None,
            decimal=options.get("decimal") or recorded_schema(manifest).get("decimal"),
        )


def _recipe(manifest: Manifest, name: str) -> Recipe:
    """If the dataset records no schema, each feature is read from the column of its name."""
    options: dict[str, Any] = manifest.options
    feature, spec = manifest.features[name], recorded_schema(manifest).get("features", {}).get(name, {})
    columns = tuple(spec.get("join") or [spec.get("column", name)])
    statistics = manifest.splits[TRAIN].statistics_of(name)
    lengths, fill = statistics.lengths, fill_value(manifest, name)
    cut_at = lengths.max if lengths and lengths.truncated else None
    limits = spec.get("max_length"), feature.shape[0] if feature.mask else None, cut_at
    separators = (text for pattern, text in options.get("separators", ()) if _matches(columns[0], pattern))
    return Recipe(
        feature=feature,
        columns=columns,
        is_joined="join" in spec,
        separator=next(separators, None),
        max_length=min(filter(None, limits), default=None),
        has_gaps=bool(feature.present and manifest.features[feature.present].shape),
        fill=None if fill is None or feature.is_float else tuple(map(int, fill.ravel())),
        holds=spec.get("holds"),
        unit=spec.get("unit"),
        values=tuple(statistics.value_counts) if statistics.value_counts else None,
    )


def _matches(column: str, pattern: str) -> bool:
    return fold_name(column) == fold_name(pattern) or fnmatch.fnmatchcase(fold_name(column), fold_name(pattern))
