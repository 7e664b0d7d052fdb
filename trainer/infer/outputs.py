"""Turns a model's output for one row into a prediction. `trainer predict` and `Predictor` share it."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from shardwright.schemas.format.features import length_name
from shardwright.schemas.io.stored import Stored
from shardwright.trainer.models.target import TargetKind

Prediction = dict[str, Any]


class OutputFormat(Stored):
    kind: TargetKind | Literal["embedding"]
    classes: tuple[str, ...] | None = None
    threshold: float | None = None
    """With several labels a row, the probability from which a class is predicted."""
    tagged: str | None = None
    """For tags, the feature that has a step for each."""

    def predictions(self, outputs: np.ndarray, features: Mapping[str, Any]) -> list[Prediction]:
        """`features` are the batch's inputs, which say how many steps each row has."""
        if not self.tagged:
            return list(map(self._prediction, outputs))
        lengths = features.get(length_name(self.tagged))
        lengths = np.sum(features[f"{self.tagged}_mask"], axis=1) if lengths is None else np.asarray(lengths)
        return [self._prediction(row[:length]) for row, length in zip(outputs, lengths, strict=True)]

    def _prediction(self, row: np.ndarray) -> Prediction:
        classes = self.classes or ()
        if self.kind == "tags":
            return {"classes": [classes[best] for best in row.argmax(axis=1)], "probability": floats(row.max(axis=1))}
        values = floats(row)
        if self.kind == "embedding":
            return {"embedding": values}
        if self.kind == "regression":
            return {"value": values if len(values) > 1 else values[0]}
        probabilities = dict(zip(classes, values, strict=True))
        if self.threshold:
            chosen = (number for number in np.argsort(-row, kind="stable") if float(row[number]) >= self.threshold)
            return {"classes": [classes[number] for number in chosen], "probabilities": probabilities}
        best = int(row.argmax())
        return {"class": classes[best], "probability": values[best], "probabilities": probabilities}


def floats(values: np.ndarray) -> list[float | None]:
    """Going through str gives the shortest decimal that restores each float. NaN and infinities become None."""
    return [float(text) if text[-1].isdigit() else None for text in values.astype(str).tolist()]


def with_kept(kept: Mapping[str, Any], prediction: Prediction) -> Prediction:
    """Put a row's kept columns before its prediction. One that has the name of a field of that gets a suffix."""
    return {f"{name}_original" if name in prediction else name: value for name, value in kept.items()} | prediction
