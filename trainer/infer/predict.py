"""Writes a model's output for each example, in the dataset's order."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardwright.schemas.io import storage
from shardwright.trainer.models.target import Target


def json_lines(outputs: Iterable[np.ndarray], target: Target | None) -> Iterator[str]:
    """Yield one line of JSON for each row of each batch of outputs."""
    for batch in outputs:
        for row in batch:
            yield json.dumps(_prediction(row, target))


def _prediction(row: np.ndarray, target: Target | None) -> dict[str, Any]:
    # Going through str gives the shortest decimal that restores each float32. NaN and infinities become null.
    values = [float(text) if text[-1].isdigit() else None for text in row.astype(str).tolist()]
    if target is None:
        return {"embedding": values}
    if target.classes is None:
        return {"value": values if len(values) > 1 else values[0]}
    best = int(row.argmax())
    probabilities = dict(zip(target.classes, values, strict=True))
    return {"class": target.classes[best], "probability": values[best], "probabilities": probabilities}


def write_predictions(path: str, outputs: Iterable[np.ndarray], target: Target | None, examples: int) -> None:
    """Write a matrix if `path` ends in .npy, or JSON Lines otherwise. The file is written atomically."""
    with storage.create(path) as file:
        if not path.endswith(".npy"):
            file.writelines(line.encode() + b"\n" for line in json_lines(outputs, target))
            return
        for number, batch in enumerate(outputs):
            if number == 0:
                header = {"descr": "<f4", "fortran_order": False, "shape": (examples, batch.shape[1])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.astype("<f4").tobytes())
