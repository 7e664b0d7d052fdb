"""The arrays of a batch: which features are decoded side by side, and how far sequences are padded."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from shardwright.schemas.errors import UsageError, literal, option, quote
from shardwright.schemas.features.files import Target
from shardwright.schemas.features.registry import holds_files, layout_companions, type_of
from shardwright.schemas.format.features import Feature, Shape, length_name, variable_names
from shardwright.schemas.format.manifest import SOURCE, Dataset, Manifest, Split
from shardwright.schemas.formatting import parse_image_size
from shardwright.schemas.kernels.ndarrays import Ints

ImageSize = int | tuple[int, int]
Augmentation = bool | Literal["crop", "flip"]


@dataclass(frozen=True)
class MediaRequest:
    """The default leaves every feature as it is stored."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    """The shape of each feature that is to be decoded. It is (None,) for audio."""
    crops: bool = False
    flips: bool = False
    frames: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The size in a batch of each image that has boxes or masks. Those need it even if the image is not wanted."""

    def decoded(self, name: str) -> Feature:
        """The type that a batch gives a feature."""
        return Feature(dtype="float32" if None in self.shapes[name] else "uint8", shape=self.shapes[name])


def media_request(dataset: Dataset, columns: Collection[str] | None, image_size: Any, augment: Any) -> MediaRequest:
    """Check the `image_size` and `augment` of a public function, and apply them to the wanted columns."""
    if augment not in (False, True, None, "crop", "flip"):
        raise UsageError(f"{option('augment')} cannot be {literal(augment)}. Give True, 'crop' or 'flip'.")
    manifest, size = dataset.manifest, None if image_size is None else parse_image_size(image_size)
    if (size or augment) and not any(type_of(feature).has_pixels(feature) for feature in manifest.features.values()):
        given = option("image_size" if size else "augment")
        raise UsageError(f"{dataset.display_path}: no feature is an image. Leave out {given}.")
    wanted = manifest.features if columns is None else columns
    shapes: dict[str, Shape] = {}
    frames = {}
    for name, feature in manifest.features.items():
        kind = type_of(feature)
        if feature.followers and kind.has_pixels(feature):
            masks = [n for n in feature.followers if holds_files(manifest.features[n]) and n in wanted]
            if size or augment or masks:
                frames[name] = size or _common_size(dataset, name)
                shapes |= dict.fromkeys(masks, frames[name])
        if isinstance(kind, Target):
            continue
        may_change = kind.has_pixels(feature) and (name != manifest.label or holds_files(feature))
        is_asked_for = (size or augment) and may_change
        if name in wanted and (is_asked_for or kind.is_decoded_by_default(feature)):
            has_own_shape = feature.is_numeric or not kind.has_pixels(feature)
            shapes[name] = kind.decoded_shape(feature, size if size or has_own_shape else _common_size(dataset, name))
    return MediaRequest(shapes, augment in (True, "crop"), augment in (True, "flip"), frames)


def _common_size(dataset: Dataset, name: str) -> tuple[int, int]:
    parts = [images for split in dataset.manifest.splits.values() if (images := split.statistics_of(name).images)]
    sizes = {(part.heights.min, part.widths.min) for part in parts}
    sizes |= {(part.heights.max, part.widths.max) for part in parts}
    if len(sizes) != 1:
        raise UsageError(
            f"{dataset.display_path}: the images of {quote(name)} differ in size, and a batch needs one. Pass it, as "
            f"in {option('image_size', 224)}."
        )
    return sizes.pop()


class FeatureGroup(NamedTuple):
    """Features of one type and shape. In a batch they are one array, whose axes are the feature and then the row.

    A variable-length feature is alone in its group, and its third axis is the padded length.

    Attributes:
        feature: The first of the features, which stands for all.
        length_column: The feature's place among the dataset's variable-length features, or None.
        is_stored: False for a feature that no record holds in this form, because the reader works it out.
    """

    names: tuple[str, ...]
    feature: Feature
    length_column: int | None
    is_stored: bool = True

    @property
    def decoded_dtype(self) -> np.dtype:
        """Booleans are decoded as int64, which is how they are stored. A string is two of them: its start and size."""
        return np.dtype(self.feature.dtype if self.feature.encoding in ("raw", "float_list") else "int64")

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The decoded shape of one step of a sequence, or of the whole of any other feature."""
        return self.feature.fixed_shape if self.feature.is_numeric else (*self.feature.fixed_shape, 2)

    @property
    def step_bytes(self) -> int:
        return self.feature.width * self.decoded_dtype.itemsize * (1 if self.feature.is_numeric else 2)


def padded_lengths(max_length: int) -> list[int]:
    """Return the lengths that batches are padded to: 4, 8, 12, 16, 24, 32, 48 and so on, up to `max_length`.

    There are few because XLA compiles once for each shape. The minimum is 1, because RNN kernels refuse zero steps.
    """
    buckets = {4} | {base << shift for shift in range(2, max_length.bit_length()) for base in (2, 3)}
    return [*sorted(bucket for bucket in buckets if bucket < max_length), max(max_length, 1)]


class BatchLayout:
    """The wanted features of a split, in groups.

    Attributes:
        features: The wanted features, in the manifest's order, and then the arrays that their types derive.
        deriving: Those of them whose types derive any.
        media: The names of the images and audio among them that are decoded. `features` has their decoded types.
        groups: They also hold the `layout_companions` of those, which are decoded whether or not they are wanted.
        length_columns: The `length_column` of each group that has one, in the order of the groups.
        sequence_names: The names of those groups' features.
        moves_targets: Whether boxes or masks must follow an image that is resized or augmented.
        keys: The keys of a batch.
        sorts_by_length: Whether a shuffled order depends on the lengths of the records.
        step_bytes: For each group, the decoded size of one step of one row, over all its features.
        item_bytes: For each group, the size of its decoded dtype.
    """

    def __init__(
        self, manifest: Manifest, split: Split, names: Collection[str] | None = None, media: MediaRequest | None = None
    ) -> None:
        """By default all features are wanted, but for those that lay out another, or are for other programs."""
        stored, hidden = manifest.features, layout_companions(manifest.features)
        extra = {copy for feature in stored.values() for copy in feature.copies or ()}
        extra |= {name for name, feature in stored.items() if not type_of(feature).is_given_by_default}
        wanted = stored.keys() - hidden - extra if names is None else set(names)
        self.features = {name: feature for name, feature in stored.items() if name in wanted}
        made = {name: type_of(feature).derived(name, feature) for name, feature in self.features.items()}
        derived = {key: feature for keys in made.values() for key, feature in keys.items()}
        self.deriving = {name: stored[name] for name, keys in made.items() if keys}
        self.features |= derived
        self.media = [name for name in self.features if media and name in media.shapes]
        self.features |= {name: media.decoded(name) for name in self.media if media}
        self.pad_id = manifest.vocabulary.pad_id if manifest.vocabulary else 0
        decoded = self.features | {name: stored[name] for name in layout_companions(self.deriving)}
        self.moves_targets = bool(media and media.frames)
        # A crop decides by the boxes which of their labels are left.
        for name, feature in stored.items():
            if feature.is_variable and wanted.intersection(feature.followers or ()):
                decoded.setdefault(name, feature)
        unstored = {*derived, *self.media} | ({SOURCE} if manifest.sources else set())
        columns = {name: column for column, name in enumerate(variable_names(stored))}
        # Packed rows or images would need hardly less padding, and would be less well mixed.
        self.sorts_by_length = bool(columns) and not (hidden or any(f.followers for f in stored.values()))
        columns = {name: column for name, column in columns.items() if name in decoded and decoded[name].is_variable}
        members: dict[object, list[str]] = {}
        # `RowDecoder` numbers the sequences that it fills, so those of audio come after them.
        for name, feature in sorted(decoded.items(), key=lambda item: item[0] in self.media):
            is_alone = feature.is_variable or name in unstored
            members.setdefault(name if is_alone else (feature.dtype, feature.shape), []).append(name)
        self.groups = [
            FeatureGroup(tuple(names), decoded[names[0]], columns.get(names[0]), names[0] not in unstored)
            for names in members.values()
        ]
        self.length_columns = [group.length_column for group in self.groups if group.length_column is not None]
        self.sequence_names = [group.names[0] for group in self.groups if group.length_column is not None]
        self.keys = [*self.features, *(length_name(name) for name in self.sequence_names if name in wanted)]
        self.step_bytes = np.array([group.step_bytes * len(group.names) for group in self.groups], np.int64)
        self.item_bytes = np.array([group.decoded_dtype.itemsize for group in self.groups], np.int64)
        self.has_strings = not all(feature.is_numeric for feature in self.features.values())

        longest = {name: statistics.lengths.max for name, statistics in split.statistics.items() if statistics.lengths}
        # Flags for single steps are padded to the same length as their feature.
        longest |= {
            flags: longest.get(name, 0) for name, f in stored.items() for flags in (f.present, f.loss_mask) if flags
        }
        self._padded_lengths = {
            number: np.array(padded_lengths(longest.get(group.names[0], 0)))
            for number, group in enumerate(self.groups)
            if group.length_column is not None
        }

    def padded_steps(self, max_lengths: Ints) -> Ints:
        """Return the number of steps that each group takes in each batch, which is 1 for a fixed shape.

        `max_lengths` has a row for each batch, with its longest sequence in each of `length_columns`.
        """
        steps = np.ones((len(max_lengths), len(self.groups)), np.int64)
        for longest, (number, choices) in zip(max_lengths.T, self._padded_lengths.items(), strict=True):
            steps[:, number] = np.maximum(choices[np.searchsorted(choices[:-1], longest)], longest)
        return steps
