"""Tying boxes and masks to their image, under the keys of TensorFlow's Object Detection API and Model Garden."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.names import PATH, SOURCE_ID
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.features.boxes import Boxes
from shardwright.schemas.features.class_label import NO_CLASS
from shardwright.schemas.features.files import Target
from shardwright.schemas.features.image import Image
from shardwright.schemas.features.mask import Mask, ObjectMasks
from shardwright.schemas.features.registry import class_names, of_type, type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import DType, FeatureSpec
from shardwright.schemas.kernels import buffers
from shardwright.schemas.media.codecs import codec_of

_LABEL_KEY, _SOURCE_KEY = "image/object/class/label", "image/source_id"
_CORNERS = [f"image/object/bbox/{name}" for name in ("ymin", "xmin", "ymax", "xmax")]
_IMAGE_COPIES: dict[str, DType] = {"image/height": "int64", "image/width": "int64", "image/format": "string"}
_KEYS_BY_SUFFIX = {"label": _LABEL_KEY, "crowd": "image/object/is_crowd"}
_KEYS_BY_SUFFIX |= {name: f"image/object/{name}" for name in ("difficult", "truncated")}


def with_targets(schema: Schema) -> Schema:
    """Give the features of a complete schema their followers, keys and copies."""
    specs = {name: spec.replace(key=None, followers=None, copies=None) for name, spec in schema.features.items()}
    if not (targets := of_type(Target, specs)):
        return schema.replace(features=specs)
    if len(images := list(of_type(Image, specs))) != 1:
        raise UsageError(
            f"{quote(next(iter(targets)))} must follow one image, and there are {len(images)}. Name its column, as in "
            f"{option('types', {'COLUMN': 'image'})}, and leave out any other."
        )
    if any(spec.longest for name, spec in specs.items() if name in targets):
        raise UsageError(f"No object may be lost. Leave out {option('max_length')} and {option('pad_to')}.")
    for name in of_type(Boxes, specs):
        # The fields of a list of objects are one for each box too.
        prefixes = (f"{name}_", *[name[: name.rfind(".") + 1]] * ("." in name))
        fields = {n: spec for n, spec in specs.items() if n.startswith(prefixes)}
        lists = [n for n, spec in fields.items() if spec.shape and not isinstance(type_of(spec), Boxes)]
        specs |= {n: specs[n].replace(shape=(None, *(specs[n].shape or ())[1:])) for n in lists}
        specs[name] = specs[name].replace(followers=tuple(lists) or None)
    specs[images[0]] = specs[images[0]].replace(followers=tuple(targets))
    return schema.replace(features=specs if specs[images[0]].shape else _with_keys(specs, images[0]))


def _with_keys(specs: dict[str, FeatureSpec], image: str) -> dict[str, FeatureSpec]:
    keys = {image: "image/encoded"} | dict.fromkeys(list(of_type(Mask, specs))[:1], "image/segmentation/class/encoded")
    for name, key in (PATH, "image/filename"), (SOURCE_ID, _SOURCE_KEY):
        keys |= {name: key} if name in specs and (specs[name].dtype, specs[name].shape) == ("string", ()) else {}
    copies = {image: _IMAGE_COPIES | ({} if SOURCE_ID in keys else {_SOURCE_KEY: "string"})}
    for boxes in list(of_type(Boxes, specs))[:1]:
        copies[boxes] = dict.fromkeys(_CORNERS, "float32")
        for name in specs[boxes].followers or ():
            if isinstance(type_of(specs[name]), ObjectMasks):
                keys[name] = "image/object/mask"
            elif specs[name].dtype in ("int64", "bool") and name[len(boxes) + 1 :] in _KEYS_BY_SUFFIX:
                keys[name] = _KEYS_BY_SUFFIX[name[len(boxes) + 1 :]]
    return {
        name: spec.replace(key=keys.get(name), copies=tuple(copies.get(name, {}).items()) or None)
        for name, spec in specs.items()
    }


def copies_of(columns: Mapping[str, pa.Array], schema: Schema, sizes: list[tuple[int, int]]) -> dict[str, pa.Array]:
    """`sizes` are those of the stored images."""
    made: dict[str, pa.Array] = {}
    for name, spec in schema.features.items():
        if spec.copies and spec.is_variable:
            values, offsets = buffers.list_parts(columns[name])
            corners = buffers.numbers_of(values).reshape(-1, 4).T.copy()
            made |= {key: buffers.lists_from(each, offsets // 4) for key, each in zip(_CORNERS, corners, strict=True)}
        elif spec.copies:
            heights, widths = map(pa.array, np.array(sizes, np.int64).reshape(-1, 2).T.copy())
            codecs = [codec_of(file.as_buffer()[:32].to_pybytes()) for file in columns[name]]
            values = heights, widths, *(pa.array(texts, pa.large_string()) for texts in (codecs, [""] * len(sizes)))
            made |= zip(dict(spec.copies), values, strict=False)
    return made


def label_map(schema: Schema) -> bytes:
    """The classes of the boxes in protocol buffers' text format, or nothing if they have no names."""
    names = next((class_names(spec) for spec in schema.features.values() if spec.key == _LABEL_KEY), ())
    escapes = {number: f"\\{number:03o}" for number in [*range(32), *b"\\'"]}
    return "".join(
        f"item {{\n  id: {number}\n  name: '{name.translate(escapes)}'\n}}\n"
        for number, name in enumerate(names)
        if not name.startswith(NO_CLASS)
    ).encode()
