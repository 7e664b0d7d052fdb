"""What Hugging Face's `datasets` library says about a table, in the metadata of a Parquet or Arrow file."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.limits import NESTING

_KEY = b"huggingface"
_UNLABELLED = -1


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of the classes of each `ClassLabel` column, by the column's dotted name."""
    try:
        features = json.loads((schema.metadata or {})[_KEY])["info"]["features"].items()
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        return {}
    return dict(found for name, feature in features for found in _class_labels(name, feature, NESTING))


def _class_labels(name: str, feature: Any, max_depth: int) -> Iterator[tuple[str, list[str]]]:
    if not max_depth or not isinstance(feature, list | dict):
        return
    if isinstance(feature, list):
        inner = [(name, element) for element in feature]
    elif feature.get("_type") == "ClassLabel":
        names, inner = feature.get("names"), []
        if isinstance(names, list) and 0 < len(names) == len(set(map(str, names))):
            yield name, list(map(str, names))
    elif "_type" in feature:
        inner = [(name, feature.get("feature"))]
    else:
        inner = [(f"{name}.{key}", value) for key, value in feature.items()]
    for inner_name, inner_feature in inner:
        yield from _class_labels(inner_name, inner_feature, max_depth - 1)


def unlabelled_as_null(ids: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(ids, _UNLABELLED), None, ids) if pa.types.is_signed_integer(ids.type) else ids
