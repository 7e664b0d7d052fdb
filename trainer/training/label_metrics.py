"""Metrics of a label. Each follows from sums over the examples, so those of any number of devices can be added."""

import abc
import collections
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.trainer.models.target import ENTITY_METRICS, Target

Floats = NDArray[np.float64]

DEFAULT_THRESHOLD = 0.5
_MAX_LOGIT, _BINS_PER_UNIT = 32, 1 << 12
"""For AUC and for a threshold, logits are counted in bins. Only pairs that share a bin are not ranked exactly."""


class LabelMetrics(abc.ABC):
    sums: list[Floats]
    """Everything that `scores` depends on."""
    constant: Floats
    """The best outputs that ignore the inputs: the logits of train's class shares, or its mean."""

    @abc.abstractmethod
    def update(self, labels: NDArray, outputs: Floats, *more: NDArray) -> None: ...

    @abc.abstractmethod
    def scores(self) -> dict[str, float]:
        """It is called only after at least one example. A score that is not defined is NaN."""

    def details(self) -> dict[str, Any]:
        """Further fields of `trainer evaluate --json`. They cover only this process's examples."""
        return {}


def metrics_for(target: Target, threshold: float | None = None) -> LabelMetrics:
    """Without a `threshold`, several labels a row are scored at the one that gives the best F1."""
    if target.kind == "regression":
        return _Regression(target)
    if target.has_entities:
        return _Entities(target)
    return _MultiLabel(target, threshold) if target.kind == "multi-label" else _Classes(target)


class _Ranking:
    """A histogram of the logits of negative examples, and one of positive ones."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, 2 * _MAX_LOGIT * _BINS_PER_UNIT + 1))

    def update(self, is_positive: NDArray, logits: Floats) -> None:
        bins = (np.nan_to_num(logits).clip(-_MAX_LOGIT, _MAX_LOGIT) + _MAX_LOGIT) * _BINS_PER_UNIT
        np.add.at(self.counts, (is_positive.astype(np.int64).ravel(), bins.astype(np.int64).ravel()), 1)

    def auc(self) -> dict[str, float]:
        """A pair within one bin counts as half right, so half the share of those pairs bounds the error."""
        negatives, positives = self.counts
        pairs, tied = float(negatives.sum() * positives.sum()) or np.nan, float(negatives @ positives)
        return {"auc": (float(np.cumsum(negatives) @ positives) - tied / 2) / pairs, "auc_error": tied / 2 / pairs}

    def best_f1(self) -> dict[str, float]:
        """The threshold lies halfway between two bins that have examples."""
        bins = np.flatnonzero(self.counts.any(axis=0))[::-1]
        wrong, right = np.cumsum(self.counts[:, bins], axis=1)
        f1 = 2 * right / (right + wrong + right[-1])
        best = int(f1.argmax())
        edge = (bins[best] + 1 + bins[best + 1]) / 2 if best + 1 < len(bins) else bins[best] - 1
        return {"f1": f1[best], "threshold": 1 / (1 + np.exp(_MAX_LOGIT - edge / _BINS_PER_UNIT))}


def _by_class(names: tuple[str, ...], counts: Floats) -> dict[str, Any]:
    return {
        name: {
            "examples": round(true),
            "precision": correct / predicted if predicted else None,
            "recall": correct / true if true else None,
            "f1": 2 * correct / (true + predicted) if true + predicted else None,
        }
        for name, (true, predicted, correct) in zip(names, counts.T.tolist(), strict=True)
    }


class _Classes(LabelMetrics):
    def __init__(self, target: Target) -> None:
        self._names, self._ranking = target.classes or (), _Ranking() if target.size == 2 else None
        self._counts, self._loss = np.zeros((3, target.size)), np.zeros(1)
        self._confusion = collections.Counter[tuple[int, int]]()
        self.sums = [self._counts, self._loss, *([self._ranking.counts] if self._ranking else [])]
        self.constant = np.log(np.maximum(target.counts, 0.5))

    def update(self, labels: NDArray, outputs: Floats, *more: NDArray) -> None:
        predicted = outputs.argmax(axis=1)
        for counts, classes in zip(self._counts, (labels, predicted, labels[labels == predicted]), strict=True):
            np.add.at(counts, classes, 1)
        shifted = outputs - outputs.max(axis=1, keepdims=True)
        self._loss += (np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).sum()
        self._confusion.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        if self._ranking:
            self._ranking.update(labels, outputs[:, 1] - outputs[:, 0])

    def scores(self) -> dict[str, float]:
        true, predicted, correct = self._counts
        total, f1 = true.sum(), 2 * correct / np.maximum(true + predicted, 1)
        spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - true @ true))
        return {
            "loss": self._loss[0] / total,
            "accuracy": correct.sum() / total,
            "f1": f1[1] if self._ranking else f1[true + predicted > 0].mean(),
            "mcc": (correct.sum() * total - true @ predicted) / spread if spread else 0.0,
        } | (self._ranking.auc() if self._ranking else {})

    def details(self) -> dict[str, Any]:
        confusion: dict[str, dict[str, int]] = {}
        for (label, prediction), count in sorted(self._confusion.items()):
            confusion.setdefault(self._names[label], {})[self._names[prediction]] = count
        majority = float(self._counts[0].max() / self._counts[0].sum())
        return {"majority": majority, "classes": _by_class(self._names, self._counts), "confusion": confusion}


class _Entities(_Classes):
    """An entity is right only if its type and both its ends are. As in CoNLL's own scorer, an I- may start one."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._marks = np.array([name[0] for name in self._names]).astype("S1")
        self._types, self._type_of = np.unique([name[2:] for name in self._names], return_inverse=True)
        self._entities = np.zeros((3, len(self._types)))
        self.sums.append(self._entities)

    def _spans(self, tags: NDArray, is_first: NDArray) -> set[tuple[int, int, int]]:
        """The type, the first step and the last step of each entity."""
        marks, types = self._marks[tags], self._type_of[tags]
        is_new = is_first | (types != np.roll(types, 1)) | np.isin(marks, [b"B", b"S", b"U"])
        is_new |= np.roll(np.isin(marks, [b"E", b"S", b"L", b"U"]), 1)
        starts, ends = (np.flatnonzero(edges & (marks != b"O")) for edges in (is_new, np.roll(is_new, -1)))
        return set(zip(types[starts].tolist(), starts.tolist(), ends.tolist(), strict=True))

    def update(self, labels: NDArray, outputs: Floats, *more: NDArray) -> None:
        super().update(labels, outputs)
        true, predicted = (self._spans(tags, more[0]) for tags in (labels, outputs.argmax(axis=1)))
        for counts, spans in zip(self._entities, (true, predicted, true & predicted), strict=True):
            np.add.at(counts, [span[0] for span in spans], 1)

    def scores(self) -> dict[str, float]:
        true, predicted, correct = self._entities.sum(axis=1)
        values = correct / max(predicted, 1), correct / max(true, 1), 2 * correct / max(true + predicted, 1)
        return super().scores() | dict(zip(ENTITY_METRICS, values, strict=True))

    def details(self) -> dict[str, Any]:
        by_type = _by_class(tuple(self._types.tolist()), self._entities)
        return super().details() | {"entities": {name: each for name, each in by_type.items() if name}}


class _MultiLabel(LabelMetrics):
    """Every pair of an example and a class is one decision, and all are pooled."""

    def __init__(self, target: Target, threshold: float | None) -> None:
        self._names, self._threshold, self._ranking = target.classes or (), threshold, _Ranking()
        self._counts, self._loss = np.zeros((3, target.size)), np.zeros(2)
        self.sums = [self._counts, self._loss, self._ranking.counts]
        shares = (np.array(target.counts) / target.num_rows).clip(0.5 / target.num_rows, 1 - 0.5 / target.num_rows)
        self.constant = np.log(shares / (1 - shares))

    def update(self, labels: NDArray, outputs: Floats, *more: NDArray) -> None:
        is_true, threshold = labels > 0, self._threshold or DEFAULT_THRESHOLD
        is_predicted = outputs >= np.log(threshold / (1 - threshold))
        self._counts += np.sum([is_true, is_predicted, is_true & is_predicted], axis=1)
        self._loss += np.logaddexp(0, np.where(is_true, -outputs, outputs)).sum(), len(labels)
        self._ranking.update(is_true, outputs)

    def scores(self) -> dict[str, float]:
        true, predicted, correct = self._counts.sum(axis=1)
        if self._threshold:
            f1 = {"f1": 2 * correct / (true + predicted or np.nan), "threshold": self._threshold}
        else:
            f1 = self._ranking.best_f1()
        return {"loss": self._loss[0] / self._loss[1]} | f1 | self._ranking.auc()

    def details(self) -> dict[str, Any]:
        return {"classes": _by_class(self._names, self._counts)}


class _Regression(LabelMetrics):
    def __init__(self, target: Target) -> None:
        self.constant, self._std = np.array(target.mean), np.array(target.std)
        self.sums = [np.zeros((8, target.size))]

    def update(self, labels: NDArray, outputs: Floats, *more: NDArray) -> None:
        x, y = outputs - self.constant, labels - self.constant  # Sums of squares about the mean do not cancel.
        self.sums[0] += np.sum([np.ones_like(x), np.abs(x - y), np.square(x - y), x, y, x * x, y * y, x * y], axis=1)

    def scores(self) -> dict[str, float]:
        absolute, squared, x, y, xx, yy, xy = self.sums[0][1:] / self.sums[0][0]
        spread = np.sqrt(np.maximum(xx - x * x, 0) * np.maximum(yy - y * y, 0))
        return {
            "loss": (squared / self._std**2).mean(),
            "rmse": np.sqrt(squared.mean()),
            "mae": absolute.mean(),
            "pearson": ((xy - x * y) / np.where(spread > 0, spread, np.inf)).clip(-1, 1).mean(),
        }
