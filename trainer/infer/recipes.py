"""What an export records so that `Predictor` can turn raw rows into its inputs, as `prep` would."""

from collections.abc import Collection
from typing import Any, Literal, cast

from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.format.features import Feature, FeatureSpec, Holds, MediaKind
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.media.depth import PixelRange
from shardwright.schemas.text.cells import matches
from shardwright.schemas.text.words import TOKENS, WORD_STARTS
from shardwright.trainer.infer.predict import OutputFormat
from shardwright.trainer.models.features import fill_value, recorded_schema


class Recipe(Stored):
    """How an export stores a feature's `FeatureSpec`, with what the model does about values that train lacked."""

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

    are_words: bool | None = None
    """Whether its lists hold words, which are cut into subwords."""

    @property
    def spec(self) -> FeatureSpec:
        return FeatureSpec.of(self.feature).replace(
            column=None if self.is_joined else self.columns[0],
            join=self.columns if self.is_joined else None,
            max_length=self.max_length,
            holds=self.holds,
            unit=self.unit,
        )


class RowRecipes(Stored):
    features: dict[str, Recipe]
    kept: dict[str, str]
    """The names under which columns are copied to the predictions, and those columns."""
    output: OutputFormat
    eos_id: int | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark of the dataset's files, if it is known."""

    @classmethod
    def of(
        cls, manifest: Manifest, inputs: Collection[str], kept: Collection[str], output: OutputFormat
    ) -> "RowRecipes":
        names = manifest.main_features
        options: dict[str, Any] = manifest.options
        return cls(
            features={name: _recipe(manifest, name) for name in names if name in inputs},
            kept={name: _recipe(manifest, name).columns[0] for name in names if name in kept and name != WORD_STARTS},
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
    separators = (text for pattern, text in options.get("separators", ()) if matches(columns[0], pattern))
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
        are_words=(name == TOKENS and WORD_STARTS in manifest.features) or None,
        values=tuple(statistics.value_counts) if statistics.value_counts else None,
    )


class MediaRule(Stored):
    kind: MediaKind
    sample_rate: int | None = None
    pixel_range: PixelRange | None = None
    stored_size: tuple[int, int] | None = None
    """The height and width to which `prep` cropped and resized every image."""
    shorter_side: int | None = None
    """The side to which it shrank them instead."""
    image_codec: str = "keep"

    @property
    def resize(self) -> int | tuple[int, int] | None:
        return self.stored_size or self.shorter_side

    def visible_size(self, height: Any, width: Any, minimum: Any = min) -> tuple[Any, Any]:
        """What that crop leaves of an image. For tensors, give `tf.minimum`."""
        if not self.stored_size:
            return height, width
        ratio = self.stored_size[0] / self.stored_size[1]
        return minimum(height, width * ratio), minimum(width, height / ratio)


def media_rules(manifest: Manifest, inputs: Collection[str]) -> dict[str, MediaRule]:
    options: dict[str, Any] = manifest.options
    rules = {}
    for name in inputs:
        if (feature := manifest.features.get(name)) and holds_files(feature):
            ends = recorded_schema(manifest).get("features", {}).get(name, {}).get("pixel_range")
            size = feature.fixed_shape[:2] or options.get("resize")
            rules[name] = MediaRule(
                kind=cast(MediaKind, type_of(feature).name),
                sample_rate=feature.sample_rate,
                pixel_range=PixelRange(ends[0], ends[1], "pixel_range" in options) if ends else None,
                stored_size=(size[0], size[1]) if isinstance(size, list | tuple) else None,
                shorter_side=size if isinstance(size, int) else None,
                image_codec=options.get("image_codec", "keep"),
            )
    return rules
