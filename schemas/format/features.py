"""A feature's type, and how that type is laid out in a `tf.train.Example`."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic

from shardwright.schemas.io.stored import Stored

DType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "string", "bytes",
]  # fmt: skip
Encoding = Literal["int64_list", "float_list", "bytes_list", "raw"]
Shape = tuple[Annotated[int, pydantic.Field(ge=1)] | None, ...]

MediaKind = Literal["image", "audio"]
Codec = Literal["jpeg", "png", "webp", "wav", "flac", "raw", "mixed"]

SPAN_WIDTH = 3
"""A span is a segment's length, its document's number, and its start in that document."""

_LIST_ENCODINGS: dict[str, Encoding] = {
    "bool": "int64_list",
    "int64": "int64_list",
    "float32": "float_list",
    "string": "bytes_list",
    "bytes": "bytes_list",
}


def encoding_of(dtype: str) -> Encoding:
    """Return the Example list that stores a dtype. A dtype without a list is `raw`: one little-endian byte string."""
    return _LIST_ENCODINGS.get(dtype, "raw")


def length_name(name: str) -> str:
    """Return the key under which a batch holds the lengths of a variable-length feature."""
    return f"{name}_length"


def segment_name(name: str) -> str:
    """Return the key under which a batch says which of a packed row's documents each token is from."""
    return f"{name}_segment"


def position_name(name: str) -> str:
    """Return the key under which a batch holds each token's position in its segment."""
    return f"{name}_position"


class Media(Stored):
    """What a feature of images or audio holds. Each value is one file's bytes, or with the codec `raw` its pixels."""

    kind: MediaKind
    codec: Codec = pydantic.Field(description="With `mixed`, each file's first bytes tell its own.")
    channels: Literal[1, 3] = pydantic.Field(description="With 3, single images may still be stored as grey.")
    sample_rate: pydantic.PositiveInt | None = pydantic.Field(default=None, description="For audio, in hertz.")
    as_bytes: Literal[True] | None = pydantic.Field(
        default=None, description="Readers give the files' bytes, unless they are asked for an image size."
    )


class CategoryIds(Stored):
    """The ids of a categorical feature: 0 for a missing value, then its known values, and then its hash buckets."""

    known: pydantic.NonNegativeInt
    buckets: pydantic.PositiveInt

    @property
    def size(self) -> int:
        return 1 + self.known + self.buckets


class Feature(Stored):
    """One named value that every record has."""

    dtype: DType
    shape: Shape = pydantic.Field(description="Row-major. The first dimension is null if it varies in length.")
    encoding: Encoding = pydantic.Field(
        default="raw", description="How the values are stored. It follows from dtype, and is stated for other readers."
    )
    classes: tuple[str, ...] | None = pydantic.Field(
        default=None, description="The values are indices into this list of class names."
    )
    tokens: Literal[True] | None = pydantic.Field(
        default=None, description="The values are ids in the dataset's vocabulary."
    )
    categories: CategoryIds | None = pydantic.Field(
        default=None, description="The values are ids in the feature's own list of categories. Version 2."
    )
    present: str | None = pydantic.Field(
        default=None, description="Names the feature that is 0 where this one is missing and holds a fill value."
    )
    mask: str | None = pydantic.Field(
        default=None, description="Names the feature that is 0 at the steps where this one is padding."
    )
    spans: str | None = pydantic.Field(
        default=None,
        description="The rows are packed. Names the feature that has three numbers for each segment of a row: its "
        "length, its document's number, and its start in that document. Version 2.",
    )
    media: Media | None = pydantic.Field(default=None, description="The values are images or audio. Version 2.")
    input: Literal[False] | None = pydantic.Field(
        default=None, description="The feature is no input of a model unless it is asked for, as with row names."
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _default_encoding(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(fields.get("dtype"), str):
            return {"encoding": encoding_of(fields["dtype"])} | fields
        return fields

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Feature":
        if None in self.shape[1:]:
            raise ValueError("only the first dimension may vary")
        if self.encoding != encoding_of(self.dtype):
            raise ValueError(f"{self.dtype} is stored as {encoding_of(self.dtype)}, not {self.encoding}")
        if (self.tokens or self.categories or self.classes is not None) and self.dtype != "int64":
            raise ValueError("ids of tokens, categories and classes must be int64")
        if self.spans and not (self.tokens and len(self.shape) == 1 and self.shape[0]):
            raise ValueError("a packed feature must be a fixed number of tokens")
        if media := self.media:
            expected = ("uint8", 3) if media.codec == "raw" else ("bytes", 0)
            if (
                (self.dtype, len(self.shape)) != expected
                or self.is_variable
                or self.is_audio != bool(media.sample_rate)
            ):
                raise ValueError("media must be one byte string, or raw pixels, and only audio has a sample rate")
        return self

    @property
    def is_audio(self) -> bool:
        return self.media is not None and self.media.kind == "audio"

    @property
    def is_variable(self) -> bool:
        return bool(self.shape) and self.shape[0] is None

    @property
    def is_numeric(self) -> bool:
        return self.encoding != "bytes_list"

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape without its varying dimension: that of one step for a sequence, or else the full shape."""
        return tuple(size for size in self.shape if size is not None)

    @property
    def width(self) -> int:
        """The number of values in `fixed_shape`."""
        return math.prod(self.fixed_shape)

    def __str__(self) -> str:
        if self.media and not self.is_numeric:
            return self.media.kind
        sizes = ", ".join("null" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" if self.shape else self.dtype


def companions(features: Mapping[str, Feature]) -> set[str]:
    """Return the companion features, which only mark where another feature is missing, padded or divided."""
    return {name for f in features.values() for name in (f.present, f.mask, f.spans) if name is not None}


def packed_features(name: str, length: int) -> dict[str, Feature]:
    """Return the two features of a packed dataset."""
    spans = f"{name}_spans"
    return {
        name: Feature(dtype="int64", shape=(length,), tokens=True, spans=spans),
        spans: Feature(dtype="int64", shape=(None, SPAN_WIDTH)),
    }


def derived_names(features: Mapping[str, Feature]) -> dict[str, str]:
    """Map the keys that a reader adds for packed features to the names of those features."""
    return {key(name): name for name, f in features.items() if f.spans for key in (segment_name, position_name)}


def variable_names(features: Mapping[str, Feature]) -> list[str]:
    """Return the names of the sequences and of any audio, in the order in which an index stores their lengths."""
    return sorted(name for name, feature in features.items() if feature.is_variable or feature.is_audio)
