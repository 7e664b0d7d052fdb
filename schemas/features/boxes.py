"""Boxes around the objects in an image: ymin, xmin, ymax and xmax, as shares of its height and width."""

from __future__ import annotations

import colorsys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.features.base import DatasetView, Summary
from shardwright.schemas.features.files import Placed, Target
from shardwright.schemas.format.features import Feature, FeatureSpec
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.ndarrays import Bytes, Flags
from shardwright.schemas.media import frames
from shardwright.schemas.media.codecs import MediaError

if TYPE_CHECKING:
    import pyarrow as pa

_GOLDEN_ANGLE = 0.381966
COLOURS = (255 * np.array([colorsys.hsv_to_rgb(n * _GOLDEN_ANGLE % 1, 0.9, 1) for n in range(256)])).astype(np.uint8)
"""For each class. Those of near numbers are far apart."""
_MAX_OVERHANG = 0.5
"""A box is often drawn a little past the edge. A box with more of its area outside is in other units."""


class Boxes(Target):
    name = "boxes"
    declaration: ClassVar[FeatureSpec] = FeatureSpec(type="boxes", dtype="float32", shape=(None, 4))
    reads_numbers = True
    is_padded_in_batches = False
    lengths_title = "Images by their number of boxes"

    def placed(self, value: Any, frame: frames.Frame) -> Placed:
        boxes = np.array(value, np.float64).reshape(-1, 4)
        inside, pixels = boxes.clip(0, 1), np.tile(frame.size[:: -1 if frame.orientation > 4 else 1], 2)
        sides, seen = boxes[:, 2:] - boxes[:, :2], inside[:, 2:] - inside[:, :2]

        def named(are_meant: Any) -> Iterator[str]:
            for number in np.flatnonzero(are_meant).tolist():
                top, left, bottom, right = boxes[number] * pixels
                yield f"box {number + 1}, from x={left:,.0f}, y={top:,.0f} to x={right:,.0f}, y={bottom:,.0f},"

        for box in named(~(sides >= 0).all(axis=1)):
            raise MediaError(f"{box} is reversed, or has a corner that is no number")
        is_empty = (sides == 0).any(axis=1)
        for box in named(seen.prod(axis=1) < (1 - _MAX_OVERHANG) * sides.prod(axis=1)):
            raise MediaError(f"{box} lies mostly outside the image, which is {pixels[1]:,} wide and {pixels[0]:,} high")
        changes = [f"{box} is empty, and was left out." for box in named(is_empty)]
        if (np.abs(inside - boxes) * pixels > 1.01)[~is_empty].any():
            changes.append("a box reaches more than a pixel outside the image, and was cut at its edge.")
        upright = frames.turned_boxes(inside[~is_empty], frame.orientation)
        moved, _ = self.moved(upright, np.array([frame.crop]), np.zeros(len(upright), np.bool_), frame.stored_size)
        return Placed(moved.astype(np.float32).ravel(), changes, ~is_empty if is_empty.any() else None)

    def column_of(self, values: list[Any]) -> pa.Array:
        return columns.nesting.lists_of([() if row is None else row for row in values], "float32")

    def moved(self, values: NDArray, crops: NDArray, flips: Flags, size: tuple[int, int]) -> tuple[NDArray, Flags]:
        return frames.moved_boxes(values, crops, flips, size)

    def draw(self, pixels: Bytes, name: str, record: Mapping[str, NDArray]) -> None:
        corners = np.rint(record[name] * np.tile(np.array(pixels.shape[:2]) - 1, 2)).astype(np.int64).tolist()
        labels = record.get(f"{name}_label", np.zeros(0))
        labels = labels if labels.dtype.kind == "i" else np.zeros(len(corners), np.int64)
        for (top, left, bottom, right), colour in zip(corners, COLOURS[labels % len(COLOURS)], strict=False):
            box = pixels[top : bottom + 1, left : right + 1]
            box[:2] = box[-2:] = box[:, :2] = box[:, -2:] = colour

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return [*super().summaries(feature, is_label, unk_id), columns.summaries.Tally("left_out", None)]

    def extent(self, dataset: DatasetView, name: str) -> str:
        return "; ".join(self.facts(dataset, name))

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        parts = dataset.statistics(name)
        lengths = [part.lengths for part in parts if part.lengths]
        most = max((each.max for each in lengths), default=0)
        yield f"{sum(each.total for each in lengths):,} boxes, up to {most:,} in an image"
        if left_out := sum(part.left_out or 0 for part in parts):
            yield f"{counted(left_out, 'empty one')} left out"
