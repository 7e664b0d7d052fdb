"""How decoded numeric features are laid out in memory: one matrix for each dtype, with one row for each record."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shardwright.schemas.format.features import Feature


class MatrixLayout(NamedTuple):
    """The features that lie side by side in one matrix.

    Attributes:
        dtype: The dtype of the matrix. Booleans are decoded as int64, which is how they are stored.
        widths: The number of columns that each feature takes, in the order of the columns.
    """

    dtype: str
    widths: dict[str, int]

    @property
    def width(self) -> int:
        return sum(self.widths.values())

    @property
    def row_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize


def fixed_shape_layouts(features: Mapping[str, Feature]) -> list[MatrixLayout]:
    """Group features by dtype. The result is empty if any feature holds strings or varies in length."""
    by_dtype: dict[str, dict[str, int]] = {}
    for name, feature in sorted(features.items()):
        if feature.is_variable or not feature.is_numeric:
            return []
        by_dtype.setdefault("int64" if feature.dtype == "bool" else feature.dtype, {})[name] = feature.width
    return [MatrixLayout(dtype, widths) for dtype, widths in by_dtype.items()]
