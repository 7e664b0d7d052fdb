"""Writes a prediction for each example, in the dataset's order, with the columns that were kept for that."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Literal

import numpy as np

from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.formatting import csv_cell
from shardwright.schemas.io import storage
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.words import WORD_STARTS
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.models.target import TargetKind

Prediction = dict[str, Any]
Batches = Iterable[tuple[Tensors, np.ndarray]]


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
        steps = [np.arange(length) for length in lengths]
        if WORD_STARTS in features:  # A word's tag is that of its first piece.
            steps = list(map(np.flatnonzero, np.asarray(features[WORD_STARTS])))
        return [self._prediction(row[own]) for row, own in zip(outputs, steps, strict=True)]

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


def kept_features(manifest: Manifest) -> list[str]:
    """The features that are no inputs and can be written as text, with their companions."""
    features = manifest.features
    names = [name for name in manifest.main_features if name in manifest.non_inputs]
    names = [name for name in names if features[name].dtype != "bytes" and not holds_files(features[name])]
    return [name for kept in names for name in (kept, features[kept].present, features[kept].mask) if name]


def predictions(batches: Batches, manifest: Manifest, output_format: OutputFormat) -> Iterator[Prediction]:
    names = set(manifest.main_features).intersection(kept_features(manifest)) - {WORD_STARTS}
    for features, outputs in batches:
        kept = {name: _values(name, features, manifest) for name in manifest.features if name in names}
        for row, prediction in enumerate(output_format.predictions(outputs, features)):
            yield with_kept({name: values[row] for name, values in kept.items()}, prediction)


def _values(name: str, features: Tensors, manifest: Manifest) -> list[Any]:
    feature, array = manifest.features[name], features[name].numpy()
    flat: list[Any] = floats(array.ravel()) if feature.is_float else array.ravel().tolist()
    flat = [type_of(feature).label_value(feature, value) for value in flat]
    values = np.fromiter(flat, object, len(flat)).reshape(array.shape)
    is_present = features[feature.present].numpy() > 0 if feature.present else np.ones(len(array), np.bool_)
    if is_present.ndim > 1:
        values[~is_present], is_present = None, np.ones(len(array), np.bool_)
    rows = values.tolist()
    if feature.is_sequence:
        lengths = features[feature.mask].numpy().sum(axis=1) if feature.mask else features[length_name(name)].numpy()
        rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
    return [row if has_value else None for row, has_value in zip(rows, is_present, strict=True)]


def write_predictions(path: str, batches: Batches, manifest: Manifest, output_format: OutputFormat, count: int) -> None:
    """Write a matrix for .npy, a table for .csv, and otherwise JSON Lines. The file appears whole or not at all."""
    if path.lower().endswith(".npy") and output_format.tagged:
        raise UsageError(
            f"Rows differ in their number of tags, so they make no matrix. Pass {option('output', 'tags.jsonl')}."
        )
    rows = predictions(batches, manifest, output_format)
    with storage.create(path) as file:
        if path.lower().endswith(".npy"):
            _write_matrix(file, (outputs for _, outputs in batches), count)
        elif path.lower().endswith(".csv"):
            file.writelines(line.encode() for line in _csv_lines(rows))
        else:
            file.writelines(json.dumps(row).encode() + b"\n" for row in rows)


def _write_matrix(file: BinaryIO, outputs: Iterable[np.ndarray], count: int) -> None:
    for number, batch in enumerate(outputs):
        if number == 0:
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, batch.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(batch.astype("<f4").tobytes())


def _csv_lines(rows: Iterable[Prediction]) -> Iterator[str]:
    for number, row in enumerate(rows):
        names, values = zip(*cells_of(row), strict=True)
        csv.writer(line := io.StringIO()).writerows(map(csv_cell, each) for each in [names, values][number > 0 :])
        yield line.getvalue()


def cells_of(row: Prediction) -> Iterator[tuple[str, Any]]:
    """The last field is the model's. If it has a number for each class or dimension, each gets a column."""
    *others, (last, value) = row.items()
    yield from others
    if last == "probabilities":
        yield from ((f"probability_{name}", each) for name, each in value.items())
    elif last in ("embedding", "value") and isinstance(value, list):
        yield from ((f"{last}_{place}", each) for place, each in enumerate(value))
    else:
        yield last, value
