"""95% intervals for a label's scores, which say how much they depend on the luck of the split's examples.

The examples are dealt into groups, and each score is computed again without each group (the grouped jackknife). That
needs only the metrics' sums, so memory does not grow with the split.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shardwright.trainer.models.target import Target
from shardwright.trainer.training.label_metrics import LabelMetrics, metrics_for

_GROUPS, _MIN_GROUPS = 40, 5
_WAITING_VALUES = 1 << 20
_Z = 1.96
_RANGES = {"loss": (0, math.inf), "rmse": (0, math.inf), "mae": (0, math.inf), "mcc": (-1, 1), "pearson": (-1, 1)}


class Jackknife:
    """With `in_order`, the number of examples, each group is a contiguous range, as suits windows that overlap."""

    def __init__(self, target: Target, threshold: float | None, in_order: int | None) -> None:
        self._target, self._threshold, self._in_order = target, threshold, in_order
        self._groups: dict[int, LabelMetrics] = {}
        self._waiting: list[tuple[NDArray, ...]] = []
        self._num_waiting = self._num_rows = 0

    def update(self, labels: NDArray, outputs: NDArray, *more: NDArray) -> None:
        self._waiting.append((labels, outputs, *more))
        self._num_waiting += outputs.size
        if self._num_waiting > _WAITING_VALUES:
            self._deal()

    def _deal(self) -> None:
        if not self._num_waiting:
            return
        arrays = [np.concatenate(parts) for parts in zip(*self._waiting, strict=True)]
        # All the tags of one row go to one group.
        rows = self._num_rows + (np.cumsum(arrays[2]) - 1 if self._target.kind == "tags" else np.arange(len(arrays[0])))
        # Each round of rows is dealt in another order, or else data with a period would fill the groups unevenly.
        rounds = (rows // _GROUPS) - rows[0] // _GROUPS
        orders = np.random.default_rng(self._num_rows).random((rounds[-1] + 1, _GROUPS)).argsort()
        groups = rows * _GROUPS // self._in_order if self._in_order else orders[rounds, rows % _GROUPS]
        for group in np.unique(groups).tolist():
            if group not in self._groups:
                self._groups[group] = metrics_for(self._target, self._threshold)
            self._groups[group].update(*(array[groups == group] for array in arrays))
        self._waiting, self._num_waiting, self._num_rows = [], 0, int(rows[-1]) + 1

    def intervals(self, whole: LabelMetrics) -> dict[str, list[float]]:
        """A score that no group changes gets none, since that does not make it certain."""
        self._deal()
        if (count := len(self._groups)) < _MIN_GROUPS:
            return {}
        rest, without = metrics_for(self._target, self._threshold), []
        for group in self._groups.values():
            for left, total, own in zip(rest.sums, whole.sums, group.sums, strict=True):
                np.subtract(total, own, out=left)
            without.append(rest.scores())
        factor = _Z + 2.4 / (count - 1) + 3.4 / (count - 1) ** 2  # Student's t, to within 1%.
        found = {}
        for name, score in whole.scores().items():
            margin = factor * math.sqrt(count - 1) * float(np.std([each[name] for each in without]))
            low, high = _RANGES.get(name, (0, 1))
            if name == "accuracy" and self._target.kind == "classes":
                found[name] = _wilson(float(score), self._num_rows)
            elif margin > 1e-9 * abs(score) and name not in ("auc_error", "threshold"):
                found[name] = [float(max(score - margin, low)), float(min(score + margin, high))]
        return found


def _wilson(share: float, count: int) -> list[float]:
    """It also holds for few examples, and for a share of 0 or 1."""
    extra = _Z**2 / count
    margin = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return [min(max((share + extra / 2 + sign * margin) / (1 + extra), 0), 1) for sign in (-1, 1)]
