"""What a supervised model predicts: the label's classes, or its scale for regression. Only the manifest is read."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features.registry import class_names, type_of
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import MAX_CLASSES, Statistics
from shardwright.trainer.models.features import InputFeatures, input_layer
from shardwright.trainer.run.folder import dev_split
from shardwright.trainer.run.settings import Settings

TargetKind = Literal["classes", "multi-label", "tags", "regression"]

_MAX_SHARE_WITH_REPEATS = 0.05
_METRICS = {
    "classes": ("accuracy", "f1", "mcc"),
    "tags": ("accuracy", "f1", "mcc"),
    "multi-label": ("f1", "auc"),
    "regression": ("rmse", "mae", "pearson"),
}
_ERRORS = ("loss", "rmse", "mae")
ENTITY_METRICS = ("entity_precision", "entity_recall", "entity_f1")
BUILT_IN = frozenset({"loss", "auc_error", "threshold"}.union(ENTITY_METRICS, *_METRICS.values()))
_RARE_SHARE = 0.25
"""With two classes, of which one is rarer than this, accuracy says little, and AUC is the default."""


def label_values(manifest: Manifest, label: str, split: str) -> dict[str, int | str]:
    """Map the name of each class that occurs in a split to the value that the records store for it."""
    feature = manifest.features[label]
    counts = manifest.splits[split].statistics_of(label).class_counts or {}
    return type_of(feature).class_values(feature, (name for name, count in counts.items() if count))


@dataclass(frozen=True)
class Target:
    """The label. A regression has the train split's `mean` and `std`, and every other kind has `classes`."""

    name: str
    kind: TargetKind
    classes: tuple[str, ...] | None = None
    counts: tuple[int, ...] = ()
    """How often each class occurs in train."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    num_rows: int = 0
    """The rows of train that have a label."""
    tagged: tuple[str, ...] = ()
    """For tags, the sequences that have a step for each of them."""
    is_multi_hot: bool = False
    """Whether several labels a row are stored as a 0 or a 1 for each class, and not as a list of classes."""

    @property
    def size(self) -> int:
        """The number of outputs that the model needs for each example, or for tags each step."""
        return len(self.classes or self.mean)

    @property
    def has_entities(self) -> bool:
        """Whether its tags mark spans, as B-PER, I-PER and O do."""
        is_scheme = all(re.fullmatch("O|[BIESLU]-.+", name) for name in self.classes or ())
        return self.kind == "tags" and is_scheme and self.classes != ("O",)

    def __str__(self) -> str:
        how = {"multi-label": ", several a row", "tags": f", one for each step of {', '.join(self.tagged)}"}
        return f"{self.size:,} classes{how.get(self.kind, '')}" if self.classes else "by regression"

    @classmethod
    def of(cls, manifest: Manifest, settings: Settings) -> "Target":
        name = manifest.label
        assert name is not None
        feature, train = manifest.features[name], manifest.splits[TRAIN]
        statistics, is_regression = train.statistics_of(name), feature.is_float or settings.regression
        has_bad_shape = feature.is_variable if is_regression else len(feature.shape) > 1
        if has_bad_shape or input_layer(feature) == "token embedding":
            raise ShardwrightError(
                f"The label {quote(name)} is {feature}, but a model can only predict a class, a list of classes or a "
                "fixed number of floats. Choose another label with `prep to-tfrecord --label COLUMN`, or read the "
                "dataset with load_dataset."
            )
        if settings.multi_label and (is_regression or not feature.shape):
            raise UsageError(
                f"{option('multi_label', True)} needs a list of classes, and the label {quote(name)} is {feature}. "
                "If its cells hold lists, prepare it with `prep to-tfrecord --separator COLUMN=TEXT`."
            )
        if is_regression:
            return cls._for_regression(name, feature, statistics)
        num_rows, moments = train.num_examples - statistics.missing, statistics.moments
        tagged = _tagged_sequences(manifest, settings) if feature.shape and not settings.multi_label else ()
        if not tagged and _is_multi_hot(feature, statistics) and moments:
            ones = tuple(round(mean * num_rows) for mean in moments.mean)
            places = tuple(map(str, range(feature.width)))
            return cls(name, "multi-label", places, ones, num_rows=num_rows, is_multi_hot=True)
        if feature.shape and not (tagged or settings.multi_label):
            _check_is_set(name, statistics, num_rows)
        classes = class_names(feature) or _classes_in_all_splits(manifest, name)
        counts = tuple((statistics.class_counts or {}).get(each, 0) for each in classes)
        kind: TargetKind = "tags" if tagged else "multi-label" if feature.shape else "classes"
        return cls(name, kind, classes, counts, num_rows=num_rows, tagged=tagged)

    @classmethod
    def _for_regression(cls, name: str, feature: Feature, statistics: Statistics) -> "Target":
        if input_layer(feature) in ("one-hot", "string lookup"):
            raise UsageError(f"The label {quote(name)} holds class names. Leave out {option('regression')}.")
        if statistics.moments is None:
            raise ShardwrightError(f"The manifest has no mean for the label {quote(name)}. Prepare the dataset again.")
        mean, std = (np.resize(v, feature.width) for v in (statistics.moments.mean, statistics.moments.std))
        return cls(name, "regression", mean=tuple(mean.tolist()), std=tuple(np.where(std > 0, std, 1.0).tolist()))


def _classes_in_all_splits(manifest: Manifest, name: str) -> tuple[str, ...]:
    values = {k: v for split in manifest.splits for k, v in label_values(manifest, name, split).items()}
    if not values:
        remedy = f"If it is a number to predict, pass {option('regression', True)}"
        if manifest.features[name].shape:
            remedy = "If an earlier release prepared it, prepare it again with `prep to-tfrecord --overwrite`"
        raise ShardwrightError(
            f"The manifest has no class counts for the label {quote(name)}, perhaps because it has more than "
            f"{MAX_CLASSES:,} distinct values. {remedy}."
        )
    return tuple(sorted(values, key=values.__getitem__))


def _tagged_sequences(manifest: Manifest, settings: Settings) -> tuple[str, ...]:
    """The input sequences that are as long as the label in every row of train."""
    train = manifest.splits[TRAIN]
    label, sequences = train.statistics_of(manifest.label or ""), InputFeatures.of(manifest, settings.inputs).sequences
    if label.label_lists:
        return tuple(name for name in sequences if label.label_lists.unaligned.get(name) == 0)
    # An adopted dataset has only the histograms of the lengths.
    return tuple(name for name in sequences if label.lengths and train.statistics_of(name).lengths == label.lengths)


def _is_multi_hot(feature: Feature, statistics: Statistics) -> bool:
    is_vector = bool(feature.shape) and not (feature.is_variable or feature.mask)
    return is_vector and statistics.moments is not None and {statistics.moments.min, statistics.moments.max} <= {0, 1}


def _check_is_set(name: str, statistics: Statistics, num_rows: int) -> None:
    """Tags that do not line up with their tokens must not pass for a set of classes."""
    if (lists := statistics.label_lists) and lists.with_repeats > _MAX_SHARE_WITH_REPEATS * num_rows:
        nearest = min(lists.unaligned, key=lists.unaligned.__getitem__, default=None)
        problem = "no input sequence has its length"
        if nearest and lists.unaligned[nearest]:
            problem = f"its length differs from that of {quote(nearest)} in {lists.unaligned[nearest]:,} rows of train"
        raise ShardwrightError(
            f"The label {quote(name)} repeats classes within a row, as tags do, but {problem}. Give each row a list "
            f"of tokens with one tag for each, or pass {option('multi_label', True)} to take the labels as a set."
        )


def sign_of(metric: str) -> int:
    """A metric's value times this is a score, of which higher is better."""
    return -1 if metric in _ERRORS else 1


def default_metric(manifest: Manifest, target: Target, model_name: str) -> str | None:
    """None stands for the accuracy, or for the loss of a model that has none."""
    if target.kind == "classes" and target.size == 2 and (dev := dev_split(manifest)):
        has_both = len(label_values(manifest, target.name, dev)) == 2
        if has_both and min(target.counts) < _RARE_SHARE * sum(target.counts):
            return "auc"
        # On a table's small dev split, an early checkpoint often has the best accuracy by luck.
        return "loss" if model_name == "table" else None
    if target.has_entities:
        return "entity_f1"
    return {"multi-label": "f1", "regression": "rmse"}.get(target.kind)


def check_metric(metric: str | None, target: Target | None, has_accuracy: bool, own: Collection[str] = ()) -> None:
    choices = ["loss", *(_METRICS[target.kind] if target else ["accuracy"] * has_accuracy), *own]
    choices += ["auc"] * bool(target and target.kind in ("classes", "tags") and target.size == 2)
    choices += ENTITY_METRICS if target and target.has_entities else ()
    if metric is not None and metric not in choices:
        what = f"the label {quote(target.name)} ({target})" if target else "a model without a label"
        raise UsageError(f"{option('metric')} {quote(metric)} does not apply to {what}. {suggest(metric, choices)}")
