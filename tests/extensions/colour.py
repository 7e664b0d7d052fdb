"""A toy feature type. It needs this file, and one line in the registry."""

import re

import numpy as np
import pyarrow as pa

from shardwright.schemas.columns import casting, nesting
from shardwright.schemas.features.base import FeatureType, Preview
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.media.images import as_png


class Colour(FeatureType):
    """Cells such as #ff8800, which are stored as three bytes."""

    name = "colour"
    declaration = FeatureSpec(type=name, dtype="uint8", shape=(3,))

    def row_shape(self, spec, depth):
        return ()

    def cast(self, leaves, spec, decimal):
        cast = casting.to_text(leaves)
        is_wrong = [not re.fullmatch("#[0-9a-f]{6}", cell) for cell in cast.values.to_pylist()]
        cast.reject(np.array(is_wrong), "is not a colour such as #ff8800")
        return cast

    def encode(self, name, column, spec, encoders):
        rows = [list(bytes.fromhex(cell[1:] or "000000")) for cell in column.to_pylist()]
        return pa.array(rows, pa.large_list(pa.uint8())), None

    def source_columns(self, dataset, name, stored):
        return [nesting.map_rows(stored, lambda row: "#" + row.tobytes().hex())]

    def text(self, dataset, name, values, is_present):
        return "#" + values.tobytes().hex()

    def preview(self, feature, values):
        return Preview("image/png", as_png(np.tile(values, (8, 8, 1))))
