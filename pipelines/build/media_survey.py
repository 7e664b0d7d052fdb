"""What the whole input shows about its media: the clips' sample rates, and the values of images of more than 8 bits.

The pass that infers types gathers it. Opening every file there would slow down ordinary jobs, so it looks at a few
files of each run of rows, and at all of the run only if those few differ in their rate or have such values.
"""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.pipelines.build.plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.readers.named_files import read_named
from shardwright.schemas import media
from shardwright.schemas.columns import nesting
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.text.cells import any_matches, fold_name

_RUN_ROWS, _PROBE_EVERY = 256, 32
_MAX_UNITS_OF_SMALL_JOB = 4
"""In such a job, the first run of each unit is looked at in full."""


@dataclass
class ColumnSurvey:
    rows: int = 0
    rates: dict[int, int] = field(default_factory=dict)
    """The number of clips by sample rate."""
    extent: tuple[float, float] | None = None
    """The lowest and the highest value of the images that have more than 8 bits."""
    has_floats: bool = False

    def merge(self, other: "ColumnSurvey") -> None:
        self.rows += other.rows
        self.rates = dict(collections.Counter(self.rates) + collections.Counter(other.rates))
        ends = [*(self.extent or ()), *(other.extent or ())]
        self.extent = (min(ends), max(ends)) if ends else None
        self.has_floats |= other.has_floats

    @property
    def usual_rate(self) -> int | None:
        return max(self.rates, key=lambda rate: (self.rates[rate], rate), default=None)


@dataclass
class MediaSurvey:
    columns: dict[str, ColumnSurvey] = field(default_factory=dict)

    def of(self, column: str) -> ColumnSurvey:
        return self.columns.setdefault(fold_name(column), ColumnSurvey())

    def merge(self, other: "MediaSurvey") -> None:
        for column, survey in other.columns.items():
            self.of(column).merge(survey)

    def add(self, rows: SourceRows, plan: RowPlan) -> None:
        for column, kind in _columns_to_survey(rows, plan).items():
            values = nesting.flatten(rows.batch.columns[column], untyped=False)
            present, leaves = np.flatnonzero(~values.missing), values.leaves
            if len(leaves) != len(rows.batch) or not (nesting.is_text(leaves) or nesting.is_bytes(leaves)):
                continue
            survey = self.of(column)
            for start in range(0, len(present), _RUN_ROWS):
                run = present[start : start + _RUN_ROWS]
                is_early = survey.rows < _RUN_ROWS and len(plan.units) <= _MAX_UNITS_OF_SMALL_JOB
                probes = run if is_early else np.union1d(run[::_PROBE_EVERY], run[-1:])
                found = _survey(kind, _files(rows, leaves, probes, plan))
                if found.extent or len(found.rates) > 1:
                    found.merge(_survey(kind, _files(rows, leaves, np.setdiff1d(run, probes), plan)))
                else:
                    found.rates = dict.fromkeys(found.rates, len(run))
                found.rows = len(run)
                survey.merge(found)


def _columns_to_survey(rows: SourceRows, plan: RowPlan) -> dict[str, MediaKind]:
    """Those that may become media, unless their rate or their range is given."""
    options, columns = plan.options, rows.batch.columns
    kinds: dict[str, str | None] = {name: found.kind for name, found in plan.media.items() if found.is_guessed}
    if plan.schema:
        specs = plan.schema.features.items()
        kinds = {
            spec.columns(name)[0]: spec.media for name, spec in specs if not (spec.sample_rate or spec.pixel_range)
        }
    elif kinds or any(text in ("image", "audio") for _, text in options.types):
        kinds |= {name: text for pattern, text in options.types for name in columns if any_matches([name], pattern)}
    wanted: dict[MediaKind, object] = {"image": options.pixel_range, "audio": options.sample_rate}
    folded = {fold_name(name): kind for kind in wanted for name in kinds if kinds[name] == kind and not wanted[kind]}
    if plan.is_inherited or not folded:
        return {}
    return {name: folded[fold_name(name)] for name in columns if fold_name(name) in folded}


def _files(rows: SourceRows, values: pa.Array, chosen: np.ndarray, plan: RowPlan) -> Iterator[bytes]:
    """A file that cannot be read is left to the pass that writes it."""
    files = (values[row].as_py() for row in chosen.tolist())
    if nesting.is_text(values):
        named = zip(chosen.tolist(), files, strict=True)
        places = [rows.named_file(row, name, plan.media_folder) for row, name in named if name]
        return (file for file in read_named(places) if isinstance(file, bytes))
    return filter(None, files)


def _survey(kind: MediaKind, files: Iterator[bytes]) -> ColumnSurvey:
    survey = ColumnSurvey()
    for file in files:
        with contextlib.suppress(MediaError):
            if kind == "audio":
                survey.merge(ColumnSurvey(rates={media.audio.sample_rate_of(file): 1}))
            elif deep := media.images.deep_pixels(file):
                survey.merge(ColumnSurvey(extent=deep.extent(), has_floats=deep.has_floats))
    return survey
