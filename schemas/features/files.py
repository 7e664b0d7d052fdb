"""The base of the feature types whose rows hold a file, such as images and audio."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.errors import UsageError, quote
from shardwright.schemas.features.base import DatasetView, FeatureType
from shardwright.schemas.format.features import Feature, FeatureSpec, Shape
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.kernels.ndarrays import Bytes, Flags
from shardwright.schemas.media.crops import Crop
from shardwright.schemas.media.frames import Frame

if TYPE_CHECKING:
    import pyarrow as pa


class FileOptions(Protocol):
    """The options of `prep` that say how files are stored."""

    @property
    def resize(self) -> int | tuple[int, int] | None: ...
    @property
    def image_codec(self) -> str: ...
    @property
    def pixel_range(self) -> tuple[float, float] | None: ...
    @property
    def sample_rate(self) -> int | None: ...


@dataclass
class FileSurvey:
    """What some files of a column show that no single one does."""

    rows: int = 0
    rates: dict[int, int] = field(default_factory=dict)
    """The number of clips by sample rate."""
    extent: tuple[float, float] | None = None
    """The lowest and the highest value of the images that have more than 8 bits."""
    has_floats: bool = False

    def merge(self, other: FileSurvey) -> None:
        self.rows += other.rows
        self.rates = dict(Counter(self.rates) + Counter(other.rates))
        ends = [*(self.extent or ()), *(other.extent or ())]
        self.extent = (min(ends), max(ends)) if ends else None
        self.has_floats |= other.has_floats

    @property
    def usual_rate(self) -> int | None:
        return max(self.rates, key=lambda rate: (self.rates[rate], rate), default=None)


class DecodedFile(Protocol):
    changes: list[str]
    """Sentences for the user's notes, on what is done to the file without being asked for."""
    frame: Frame | None
    """For an image."""

    def encode(self) -> bytes:
        """The stored value. This cannot fail."""


class Augmentation(NamedTuple):
    """How one example is changed at random. The default is a central crop."""

    crop_draws: Sequence[float] | None = None
    is_flipped: bool = False
    crop: Crop | None = None
    """For an image that has targets, and for those, the part to take, as shares of the image."""


class Placed(NamedTuple):
    """One row of a `Target`, as it is stored."""

    value: Any
    changes: Sequence[str] = ()
    """As in `DecodedFile`."""
    is_kept: Flags | None = None
    """Which of its steps are stored, if not all are. Its followers lose the same ones."""


class Target(FeatureType):
    """A type whose values are places in an image, and so must move with it."""

    may_be_cut = may_have_gaps = False

    def placed(self, value: Any, frame: Frame) -> Placed:
        """Make one row's value, or its file, fit the stored image. It raises `MediaError` if it cannot."""
        raise NotImplementedError

    def column_of(self, values: list[Any]) -> pa.Array:
        """The stored column, from each row's placed value. A row that has none gives None."""
        raise NotImplementedError

    def moved(self, values: NDArray, crops: NDArray, flips: Flags, size: tuple[int, int]) -> tuple[NDArray, Flags]:
        """For a sequence of numbers: its steps in a batch, and which of them are left. Each has its own crop."""
        raise NotImplementedError

    def draw(self, pixels: Bytes, name: str, record: Mapping[str, NDArray]) -> None:
        """Show it on a thumbnail of its image."""


class FileType(FeatureType):
    """A type whose rows hold a file, or name one. Its methods raise `MediaError` for a file that cannot be used.

    A row keeps its name or its bytes until a pass needs the stored value, since decoding is slow.
    """

    may_have_gaps = False
    blank: ClassVar[int] = 0
    """What a missing file is decoded to."""

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return self.name in (getattr(feature.media, "kind", feature.media), feature.type)

    def row_shape(self, spec: FeatureSpec, depth: int) -> Shape:
        return ()

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        return columns.casting.to_text(leaves, as_bytes=True)

    def adopted(self, name: str, spec: FeatureSpec, has_vocabulary: bool) -> FeatureSpec:
        raise UsageError(f"Only image files can be adopted as media. Give {quote(name)} another type, such as bytes.")

    def is_decoded_by_default(self, feature: Feature) -> bool:
        return feature.media is not None and not (feature.media.as_bytes or feature.is_numeric)

    def extent(self, dataset: DatasetView, name: str) -> str:
        return "; ".join(self.facts(dataset, name))

    def with_statistics(self, feature: Feature, parts: Sequence[Statistics]) -> Feature:
        if feature.is_numeric or not feature.media:
            return feature
        codecs = {codec for part in parts for codec in part.codecs or ()}
        channels = 3 if any(part.images and part.images.in_colour for part in parts) else 1
        codec = codecs.pop() if len(codecs) == 1 else "mixed"
        return feature.replace(media=feature.media.replace(codec=codec, channels=channels))

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        codecs = sum((Counter(part.codecs) for part in dataset.statistics(name)), Counter[str]())
        yield " and ".join(f"{count:,} " * (len(codecs) > 1) + codec for codec, count in codecs.most_common())

    def description(self, feature: Feature) -> str:
        """All that must be equal for a model of one dataset to take the files of another."""
        return f"{self.name} files"

    def needs_survey(self, spec: FeatureSpec, options: FileOptions) -> bool:
        """Whether `completed` needs to know more about the column's files."""
        return False

    def measure(self, file: bytes) -> FileSurvey:
        return FileSurvey()

    def completed(
        self, name: str, spec: FeatureSpec, options: FileOptions, survey: FileSurvey | None, usual_size: tuple[int, ...]
    ) -> FeatureSpec:
        """Settle how a new dataset stores the files. `survey` is None until the pass that infers types has made it."""
        return spec.replace(dtype="bytes", shape=())

    def open(self, file: bytes, spec: FeatureSpec, options: FileOptions) -> DecodedFile:
        """Decode a file from anywhere, to store it."""
        raise NotImplementedError

    def decode(self, feature: Feature, file: bytes, is_foreign: bool) -> NDArray:
        """Decode a stored file at its own size. It is empty if the value is missing."""
        raise NotImplementedError

    def decode_into(self, row: Bytes, file: bytes, is_foreign: bool, augmentation: Augmentation) -> None:
        """Fill a row of a batch, without its padding. `is_foreign` says that another program may have stored it."""
        raise NotImplementedError
