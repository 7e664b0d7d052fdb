"""What a model can take from a dataset and what it is to predict, known from the manifest alone."""

from dataclasses import dataclass

import numpy as np

from shardwright.schemas.errors import ShardwrightError, UsageError, quote, suggest
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Manifest, Split
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import MAX_CLASSES, Statistics
from shardwright.trainer.run.settings import Settings

_DEV_NAMES = ("dev", "validation", "valid", "val")
_MIN_IMAGE = 8
_FEW_VALUES = 20
"""A string with no more values than this is a category, even if they seldom repeat."""


def dev_split(manifest: Manifest) -> str | None:
    """The split that training is judged on. It is never the test split."""
    return next((name for name in _DEV_NAMES if name in manifest.splits), None)


def is_image(feature: Feature) -> bool:
    if feature.is_variable or feature.mask or not feature.is_numeric or feature.tokens:
        return False
    return len(feature.shape) in (2, 3) and min(feature.fixed_shape[:2]) >= _MIN_IMAGE


@dataclass(frozen=True)
class InputFeatures:
    """A dataset's features, by how a model can use them. The label and companions are not among them."""

    fixed: tuple[str, ...]
    """Numbers, arrays and categories."""
    images: tuple[str, ...]
    """Those of `fixed` that a convolution suits."""
    sequences: tuple[str, ...]
    tokens: tuple[str, ...]
    """Those of `sequences` that hold token ids."""
    unusable: dict[str, str]
    """The rest, and why."""

    @classmethod
    def of(cls, manifest: Manifest, chosen: tuple[str, ...] | None = None) -> "InputFeatures":
        offered = [name for name in manifest.main_features if name != manifest.label]
        for name in chosen or ():
            if name not in offered:
                raise UsageError(f"--inputs: {quote(name)} is no input feature. {suggest(name, offered)}")
        features = {name: manifest.features[name] for name in offered if not chosen or name in chosen}
        reasons = {name: _unusable_reason(name, f, manifest.splits[TRAIN]) for name, f in features.items()}
        usable = {name: f for name, f in features.items() if reasons[name] is None}
        sequences = {name: f for name, f in usable.items() if f.is_variable or f.mask or f.tokens}
        return cls(
            fixed=tuple(name for name in usable if name not in sequences),
            images=tuple(name for name, f in usable.items() if is_image(f)),
            sequences=tuple(sequences),
            tokens=tuple(name for name, f in sequences.items() if f.tokens),
            unusable={name: reason for name, reason in reasons.items() if reason},
        )


def _unusable_reason(name: str, feature: Feature, train: Split) -> str | None:
    if feature.dtype == "bytes":
        return "it holds undecoded bytes"
    if feature.dtype == "string" and feature.shape:
        return "it is a list of strings, and not of ids in a vocabulary"
    if feature.dtype == "string":
        values = train.statistics_of(name).value_counts
        if name == "text" or values is None or len(values) > max(train.num_examples / 2, _FEW_VALUES):
            return "it is free text or a name for each row, and no category. For text, use `prep --vocab auto`"
    if feature.tokens and len(feature.shape) != 1:
        return "its token ids are not one sequence"
    return None


def label_values(manifest: Manifest, label: str, split: str) -> dict[str, int | str]:
    """The values that a split stores for its label, by class name."""
    feature = manifest.features[label]
    counts = manifest.splits[split].statistics_of(label).class_counts or {}
    if feature.classes is not None:
        return {name: number for number, name in enumerate(feature.classes) if counts.get(name)}
    return {name: int(name) if feature.is_numeric else name for name, count in counts.items() if count}


@dataclass(frozen=True)
class Target:
    """The label: classes, or else quantities with their mean and deviation in the train split."""

    name: str
    classes: tuple[str, ...] | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        """The number of a model's outputs."""
        return len(self.classes or self.mean)

    @classmethod
    def of(cls, manifest: Manifest, settings: Settings) -> "Target":
        name = manifest.label
        assert name is not None
        feature = manifest.features[name]
        if feature.is_variable or (feature.shape and not feature.is_float):
            raise ShardwrightError(
                f"The label {quote(name)} is {feature}, and only one class or a fixed number of floats can "
                "be predicted. Prepare the dataset with another --label, or read it with load_dataset."
            )
        if feature.is_float or settings.regression:
            return cls._quantity(name, feature, manifest.splits[TRAIN].statistics_of(name))
        if feature.classes is not None:
            return cls(name, feature.classes)
        values = {k: v for split in manifest.splits for k, v in label_values(manifest, name, split).items()}
        if not values:
            raise ShardwrightError(
                f"The label {quote(name)} has no counted classes: there may be over {MAX_CLASSES:,}. "
                "If it is a quantity, pass --regression."
            )
        return cls(name, tuple(sorted(values, key=values.__getitem__)))

    @classmethod
    def _quantity(cls, name: str, feature: Feature, statistics: Statistics) -> "Target":
        if feature.classes is not None or not feature.is_numeric:
            raise UsageError(f"The label {quote(name)} holds class names. Leave out --regression.")
        if statistics.moments is None:
            raise ShardwrightError(f"The manifest has no mean for the label {quote(name)}. Prepare the dataset again.")
        mean, std = (np.resize(v, feature.width) for v in (statistics.moments.mean, statistics.moments.std))
        return cls(name, None, tuple(mean.tolist()), tuple(np.where(std > 0, std, 1.0).tolist()))
