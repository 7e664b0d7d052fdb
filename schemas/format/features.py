"""The stored descriptions of a feature: its entry in a manifest, and the one in a schema that says how it is made."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import PositiveInt

from shardwright.schemas.io.stored import Stored

DType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "string", "bytes",
]  # fmt: skip
Encoding = Literal["int64_list", "float_list", "bytes_list", "raw"]
Shape = tuple[Annotated[int, pydantic.Field(ge=1)] | None, ...]

MediaKind = Literal["image", "audio"]
Codec = Literal["jpeg", "png", "webp", "wav", "flac", "raw", "mixed"]
Holds = Literal["numbers", "text", "codes"]
"""What a categorical column holds, which decides the values that are one category.

Numbers and text are compared by their identity, and among numbers a word such as NA is missing. Codes are compared as
they are written, so that 3.10 is not 3.1. A dataset that does not say was made by release 0.1, which listed codes.
"""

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


def past_name(label: str) -> str:
    """Return the name of the feature that holds a label's own values in a window."""
    return f"{label}_past"


def loss_mask_name(name: str) -> str:
    """Return the name of the feature that says which of a chat's tokens are to be predicted."""
    return f"{name}_loss_mask"


class Media(Stored):
    """What a feature of images or audio holds. Each value is one file's bytes, or with the codec `raw` its pixels."""

    kind: MediaKind
    codec: Codec = pydantic.Field(description="With `mixed`, each file's first bytes tell its own.")
    channels: Literal[1, 3] = pydantic.Field(description="With 3, single images may still be stored as grey.")
    sample_rate: PositiveInt | None = pydantic.Field(default=None, description="For audio, in hertz.")
    as_bytes: Literal[True] | None = pydantic.Field(
        default=None, description="Readers give the files' bytes, unless they are asked for an image size."
    )


class CategoryIds(Stored):
    """The ids of a categorical feature: 0 for a missing value, then its known values, and then its hash buckets."""

    known: pydantic.NonNegativeInt
    buckets: PositiveInt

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
    loss_mask: str | None = pydantic.Field(
        default=None, description="Names the feature that is true on each token that is to be predicted. Version 3."
    )
    media: Media | None = pydantic.Field(default=None, description="The values are images or audio. Version 2.")
    type: str | None = pydantic.Field(
        default=None, description="The name of a feature type that has no field of its own here. Version 3."
    )
    key: str | None = pydantic.Field(
        default=None, description="Its key in the records, if that is not its name. Version 3."
    )
    followers: tuple[str, ...] | None = pydantic.Field(
        default=None,
        description="An image names the boxes and masks that move with it, and boxes name the lists that have a value "
        "for each box. Version 3.",
    )
    copies: tuple[str, ...] | None = pydantic.Field(
        default=None, description="Names the features that only describe this one to other programs. Version 3."
    )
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
            is_one_value = (self.dtype, len(self.shape)) == expected and not self.is_variable
            if not is_one_value or (media.kind == "audio") != bool(media.sample_rate):
                raise ValueError("media must be one byte string, or raw pixels, and only audio has a sample rate")
        return self

    @property
    def companions(self) -> list[str]:
        """The features that only mark where this one is missing, padded, divided or learned, and its copies."""
        names = self.present, self.mask, self.spans, self.loss_mask, *(self.copies or ())
        return [name for name in names if name is not None]

    @property
    def sample_rate(self) -> int | None:
        return self.media.sample_rate if self.media else None

    @property
    def has_lengths(self) -> bool:
        """Whether a shard's index holds each record's length, which is in steps or in samples."""
        return self.is_variable or self.sample_rate is not None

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
    def is_sequence(self) -> bool:
        """Whether its length varies, or did before it was padded."""
        return self.is_variable or self.mask is not None

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The shape of one step of a sequence, or of the whole of any other feature."""
        return self.fixed_shape[1:] if self.mask else self.fixed_shape

    @property
    def width(self) -> int:
        """The number of values in `fixed_shape`."""
        return math.prod(self.fixed_shape)

    def __str__(self) -> str:
        if self.media and not self.is_numeric:
            return self.media.kind
        return self.type or (self.dtype + shape_text(self.shape) if self.shape else self.dtype)


def companions(features: Mapping[str, Feature]) -> set[str]:
    return {name for feature in features.values() for name in feature.companions}


def names_by_key(features: Mapping[str, Feature]) -> dict[str, str]:
    """Map each feature's key in the records to its name."""
    return {feature.key or name: name for name, feature in features.items()}


def variable_names(features: Mapping[str, Feature]) -> list[str]:
    """Return the names of the sequences and of any audio, in the order in which an index stores their lengths."""
    return sorted(name for name, feature in features.items() if feature.has_lengths)


class FeatureSpec(Stored):
    """How one feature is made from the input. Any field that is None is inferred."""

    dtype: DType | None = None
    shape: Shape | None = None
    column: str | None = None
    """The column to read, if its name differs from the feature's."""
    join: tuple[str, ...] | None = pydantic.Field(default=None, min_length=1)
    """Columns of numbers to join into one vector."""
    tokens: bool | None = None
    categorical: Literal[True] | None = None
    """The values, or lists of values, become ids in a vocabulary of the feature's own."""
    classes: tuple[str, ...] | None = None
    missing: Literal["never", "rows", "elements"] | None = None
    max_length: PositiveInt | None = None
    pad_to: PositiveInt | None = None
    input: bool | None = None
    """False if models are to be given the feature only when they ask for it."""
    media: MediaKind | None = None
    """The column holds image or audio files, or their names."""
    sample_rate: PositiveInt | None = None
    pixel_range: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None
    """The values that become 0 and 255, in images of more than 8 bits."""
    as_bytes: Literal[True] | None = None
    """As in `Media`."""
    holds: Holds | None = None
    """For categories, which values are the same. For classes, `numbers` makes words such as NA missing."""
    unit: str | None = pydantic.Field(default=None, min_length=1)
    """The currency or percent sign that its numbers may be written with."""
    ids: PositiveInt | None = None
    """The values are ids, which a model embeds. This is roughly how many different ones train has."""
    type: str | None = None
    key: str | None = None
    followers: tuple[str, ...] | None = None
    """These three are as in `Feature`."""
    copies: tuple[tuple[str, DType], ...] | None = None
    loss_mask: Literal[True] | None = None
    """The tokens are those of a chat or a completion."""

    @classmethod
    def of(cls, feature: Feature) -> "FeatureSpec":
        """As much as a manifest's entry shows of how it was made."""
        is_list = feature.tokens or feature.categories
        return cls(
            **feature.model_dump(include={"dtype", "tokens", "classes", "type"}),
            shape=(None, *feature.shape[1:]) if feature.mask or (is_list and feature.shape) else feature.shape,
            pad_to=feature.shape[0] if feature.mask else None,
            categorical=True if feature.categories else None,
            media=feature.media.kind if feature.media else None,
            sample_rate=feature.sample_rate,
        )

    @pydantic.model_validator(mode="after")
    def _check(self) -> "FeatureSpec":
        if self.shape and None in self.shape[1:]:
            raise ValueError("only the first dimension may be null")
        if self.tokens and (self.dtype not in (None, "int64") or self.shape not in (None, (None,))):
            raise ValueError("a feature of tokens must be int64 with shape [null]")
        if self.categorical and (self.tokens or self.join or self.media or self.classes is not None):
            raise ValueError("a categorical feature is one column, and has no tokens, classes or media")
        if self.categorical and (self.dtype not in (None, "int64") or self.shape not in (None, (), (None,))):
            raise ValueError("a categorical feature must be int64 with shape [] or [null]")
        if self.categorical and self.missing not in (None, "never"):
            raise ValueError("a categorical feature stores a missing value as the id 0, and needs no `missing`")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is named twice")
        if self.classes is not None and self.dtype not in (None, "int64", "string"):
            raise ValueError("a feature with classes is stored as int64")
        if self.join and (self.column or self.tokens or self.shape not in (None, (len(self.join),))):
            raise ValueError(f"these joined columns make a vector of shape [{len(self.join)}]")
        if self.shape is not None and not self.is_variable and (self.max_length or self.pad_to):
            raise ValueError("max_length and pad_to need a shape that starts with null")
        has_wide_steps = self.is_variable and self.shape != (None,)
        if self.missing == "elements" and (self.tokens or self.shape == () or has_wide_steps):
            raise ValueError("only a fixed shape, or a sequence of single values, can have missing elements")
        if self.media and (self.tokens or self.join or self.classes or self.longest or self.missing == "elements"):
            raise ValueError("an image or a clip is one value, and has no tokens, classes or length")
        if self.ids and (self.shape or self.join or self.dtype == "bytes"):
            raise ValueError("a feature of ids must be one number or string")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("pixel_range must start with its lower value")
        return self

    @property
    def is_variable(self) -> bool:
        return self.shape is not None and self.shape[:1] == (None,)

    @property
    def is_complete(self) -> bool:
        has_class_ids = self.classes is None or self.dtype == "int64"
        return has_class_ids and None not in (self.dtype, self.shape, self.missing)

    @property
    def has_missing_steps(self) -> bool:
        return self.is_variable and self.missing == "elements"

    @property
    def longest(self) -> int | None:
        return min(filter(None, (self.max_length, self.pad_to)), default=None)

    def columns(self, name: str) -> tuple[str, ...]:
        """The columns that the feature called `name` is made from."""
        return self.join or (self.column or name,)


def shape_text(shape: Shape) -> str:
    return "[" + ", ".join("null" if size is None else str(size) for size in shape) + "]"
