"""Writes a prediction for each example, in the dataset's order, with the columns that were kept for that."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.io import storage
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.infer.outputs import OutputFormat, Prediction, floats, with_kept

Batches = Iterable[tuple[Tensors, np.ndarray]]

_FORMULA = re.compile(r"(?!-?[0-9]+(\.[0-9]+)?$)(\s*[-=+@＝＋－＠]|[\t\r\n])")
"""Matches the start of a text that a spreadsheet would compute."""


def kept_features(manifest: Manifest) -> list[str]:
    """The features that are no inputs and can be written as text, with their companions."""
    features = manifest.features
    names = [name for name in manifest.main_features if name in manifest.non_inputs]
    names = [name for name in names if features[name].dtype != "bytes" and not holds_files(features[name])]
    return [name for kept in names for name in (kept, features[kept].present, features[kept].mask) if name]


def predictions(batches: Batches, manifest: Manifest, output_format: OutputFormat) -> Iterator[Prediction]:
    names = set(manifest.main_features).intersection(kept_features(manifest))
    for features, outputs in batches:
        kept = {name: _values(name, features, manifest) for name in manifest.features if name in names}
        for row, prediction in enumerate(output_format.predictions(outputs, features)):
            yield with_kept({name: values[row] for name, values in kept.items()}, prediction)


def _values(name: str, features: Tensors, manifest: Manifest) -> list[Any]:
    feature, array = manifest.features[name], features[name].numpy()
    flat: list[Any] = floats(array.ravel()) if feature.is_float else array.ravel().tolist()
    flat = [
        value.decode() if isinstance(value, bytes) else feature.classes[value] if feature.classes else value
        for value in flat
    ]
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
    if path.endswith(".npy") and output_format.tagged:
        raise UsageError(
            f"Rows differ in their number of tags, so they make no matrix. Pass {option('output', 'tags.jsonl')}."
        )
    rows = predictions(batches, manifest, output_format)
    with storage.create(path) as file:
        if path.endswith(".npy"):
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
        names, values = zip(*_cells(row), strict=True)
        csv.writer(line := io.StringIO()).writerows(map(_as_cell, each) for each in [names, values][number > 0 :])
        yield line.getvalue()


def _cells(row: Prediction) -> Iterator[tuple[str, Any]]:
    """The last field is the model's. If it has a number for each class or dimension, each gets a column."""
    *others, (last, value) = row.items()
    yield from others
    if last == "probabilities":
        yield from ((f"probability_{name}", each) for name, each in value.items())
    elif last in ("embedding", "value") and isinstance(value, list):
        yield from ((f"{last}_{place}", each) for place, each in enumerate(value))
    else:
        yield last, value


def _as_cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
