"""What a supervised model predicts: the label's classes, or its scale for regression. Only the manifest is read."""

from dataclasses import dataclass

import numpy as np

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import MAX_CLASSES, Statistics
from shardwright.trainer.run.settings import Settings


def label_values(manifest: Manifest, label: str, split: str) -> dict[str, int | str]:
    """Map the name of each class that occurs in a split to the value that the records store for it."""
    feature = manifest.features[label]
    counts = manifest.splits[split].statistics_of(label).class_counts or {}
    if feature.classes is not None:
        return {name: index for index, name in enumerate(feature.classes) if counts.get(name)}
    return {name: int(name) if feature.is_numeric else name for name, count in counts.items() if count}


@dataclass(frozen=True)
class Target:
    """The label. Classification sets `classes`; regression sets the train split's `mean` and `std` instead."""

    name: str
    classes: tuple[str, ...] | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        """The number of outputs that the model needs for each example."""
        return len(self.classes or self.mean)

    @classmethod
    def of(cls, manifest: Manifest, settings: Settings) -> "Target":
        name = manifest.label
        assert name is not None
        feature = manifest.features[name]
        if feature.is_variable or (feature.shape and not feature.is_float):
            raise ShardwrightError(
                f"The label {quote(name)} is {feature}, but a model can only predict one class or a fixed number "
                "of floats. Choose another label with `prep to-tfrecord --label COLUMN`, or read the dataset "
                "with load_dataset."
            )
        if feature.is_float or settings.regression:
            return cls._for_regression(name, feature, manifest.splits[TRAIN].statistics_of(name))
        if feature.classes is not None:
            return cls(name, feature.classes)
        values = {k: v for split in manifest.splits for k, v in label_values(manifest, name, split).items()}
        if not values:
            raise ShardwrightError(
                f"The manifest has no class counts for the label {quote(name)}, perhaps because it has more than "
                f"{MAX_CLASSES:,} distinct values. If it is a number to predict, pass {option('regression', True)}."
            )
        return cls(name, tuple(sorted(values, key=values.__getitem__)))

    @classmethod
    def _for_regression(cls, name: str, feature: Feature, statistics: Statistics) -> "Target":
        if feature.classes is not None or not feature.is_numeric:
            raise UsageError(f"The label {quote(name)} holds class names. Leave out {option('regression')}.")
        if statistics.moments is None:
            raise ShardwrightError(f"The manifest has no mean for the label {quote(name)}. Prepare the dataset again.")
        mean, std = (np.resize(v, feature.width) for v in (statistics.moments.mean, statistics.moments.std))
        return cls(name, None, tuple(mean.tolist()), tuple(np.where(std > 0, std, 1.0).tolist()))
