"""Finding the columns that hold or name images or audio, and measuring those files.

The first rows of the first input show which columns they are. The pass that infers types then gathers the clips' sample
rates, and the range of values in images of more than 8 bits. Opening every file there would slow down ordinary jobs, so
it looks at a few files of each run of rows, and at the whole run only if those differ in rate or have such values.
"""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardwright.pipelines.build.row_plans import MediaColumn, RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.columns import selection
from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import FileRange, SourceList
from shardwright.pipelines.readers import registry, webdataset
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.media.listing import read_named
from shardwright.schemas import media
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.files import FileSurvey, FileType
from shardwright.schemas.features.registry import holds_files, of_type, type_of
from shardwright.schemas.features.schema import Schema, parse_type
from shardwright.schemas.format.features import FeatureSpec, MediaKind
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers
from shardwright.schemas.media.codecs import MediaError, kind_of
from shardwright.schemas.text.cells import any_matches, fold_name

_RUN_ROWS, _PROBE_EVERY = 256, 32
_MAX_PARTITIONS_OF_SMALL_JOB = 4
"""In such a job, the first run of each partition is looked at in full."""
P = TypeVar("P", bound=RowPlan)

_SAMPLE_ROWS = 8
_ASSUMED_FILE_BYTES = 256 << 10
_HUGGING_FACE_BYTES, _HUGGING_FACE_PATH = ".bytes", ".path"


@dataclass
class MediaSurvey:
    columns: dict[str, FileSurvey] = field(default_factory=dict)

    def of(self, column: str) -> FileSurvey:
        return self.columns.setdefault(fold_name(column), FileSurvey())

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
                is_early = survey.rows < _RUN_ROWS and len(plan.partitions) <= _MAX_PARTITIONS_OF_SMALL_JOB
                probes = run if is_early else np.union1d(run[::_PROBE_EVERY], run[-1:])
                found = _survey(kind, _files(rows, leaves, probes, plan))
                if found.extent or len(found.rates) > 1:
                    found.merge(_survey(kind, _files(rows, leaves, np.setdiff1d(run, probes), plan)))
                else:
                    found.rates = dict.fromkeys(found.rates, len(run))
                found.rows = len(run)
                survey.merge(found)


def _columns_to_survey(rows: SourceRows, plan: RowPlan) -> dict[str, FileType]:
    """Those that may become media, unless their type already knows all that it needs."""
    columns = rows.batch.columns
    if plan.is_inherited:
        return {}
    if plan.schema:
        specs = {spec.columns(name)[0]: spec for name, spec in plan.schema.features.items()}
    else:
        specs = {name: FeatureSpec(media=found.kind) for name, found in plan.media.items() if found.is_guessed}
        declared = [(pattern, parse_type(text)) for pattern, text in plan.options.types]
        if specs or any(holds_files(spec) for _, spec in declared):
            specs |= {name: spec for pattern, spec in declared for name in columns if any_matches([name], pattern)}
    kinds = of_type(FileType, specs).items()
    folded = {fold_name(name): kind for name, kind in kinds if kind.needs_survey(specs[name], plan.options)}
    return {name: folded[fold_name(name)] for name in columns if fold_name(name) in folded}


def _files(rows: SourceRows, values: pa.Array, chosen: np.ndarray, plan: RowPlan) -> Iterator[bytes]:
    """A file that cannot be read is left to the pass that writes it."""
    files = (values[row].as_py() for row in chosen.tolist())
    if nesting.is_text(values):
        named = zip(chosen.tolist(), files, strict=True)
        places = [rows.named_file(row, name, plan.media_folder) for row, name in named if name]
        return (file for file in read_named(places) if isinstance(file, bytes))
    return filter(None, files)


def _survey(kind: FileType, files: Iterator[bytes]) -> FileSurvey:
    survey = FileSurvey()
    for file in files:
        with contextlib.suppress(MediaError):
            survey.merge(kind.measure(file))
    return survey


def with_media(plan: P) -> P:
    """Give a plan its columns of media. Its schema, if it has one yet, is completed for them."""
    # A transform is given every column, and new data may have its media in another column than the dataset had.
    context = plan.read_context()
    context = dataclasses.replace(context, wanted=lambda _: True) if plan.transform or plan.is_inherited else context
    reader = registry.reader_for(plan.sources[0], context)
    batch = _first_batch(reader)
    found = dict(_media_columns(plan, reader, batch)) if batch else {}
    plan = dataclasses.replace(plan, media=found)
    if plan.schema:
        plan = dataclasses.replace(plan, schema=complete_media(plan.schema, plan, None))
    elif batch and reader.source.format == webdataset.FORMAT and webdataset.CLASS in batch.columns and not plan.label:
        plan = dataclasses.replace(plan, label=None if plan.transform else webdataset.CLASS)
    named = sum(column.file_bytes for name, column in found.items() if column.names_files and _is_used(name, plan))
    if batch and named and not reader.source.listing:
        # A table's partitions must be even in the work that its files make, which is far more than its own.
        ratio = named * len(batch) / sum(array.nbytes for array in batch.columns.values())
        sources = [source.replace(named_bytes=int(source.num_bytes * ratio)) for source in plan.sources]
        plan = dataclasses.replace(plan, sources=SourceList.of(sources))
    return plan


def _first_batch(reader: Reader) -> RowBatch | None:
    if not reader.source.num_bytes:  # WriteDataset checks its options before it has any rows.
        return None
    try:
        return next(filter(len, reader.read(FileRange(source=0))), None) if reader.may_hold_media() else None
    except storage.StorageError:
        raise
    except ShardwrightError:
        return None  # A later pass reports the damage, in its turn among the other faults.


def _is_used(column: str, plan: RowPlan) -> bool:
    if plan.schema:
        return any(holds_files(spec) and spec.columns(name)[0] == column for name, spec in plan.schema.features.items())
    declared = (pattern for pattern, text in plan.options.types if holds_files(parse_type(text)))
    return plan.media[column].is_guessed or any(any_matches([column], pattern) for pattern in declared)


def _media_columns(plan: RowPlan, reader: Reader, batch: RowBatch) -> Iterator[tuple[str, MediaColumn]]:
    options, listing = plan.options, reader.source.listing
    is_asked_for = _is_media_format(plan) or bool(_media_options(options) or plan.media_folder)
    label = selection.label_among(batch.columns, plan.label)
    candidates = [name for name in batch.columns if name not in (label, options.group, *batch.row_names)]
    for name in candidates:
        rows, values = _sample(batch.columns[name])
        names_files = bool(values) and isinstance(values[0], str)
        kind = _most_common(list(map(media_kind if names_files else kind_of, values)))
        embedded = batch.columns.get(name.removesuffix(_HUGGING_FACE_PATH) + _HUGGING_FACE_BYTES)
        if not kind or (embedded is not None and embedded.null_count < len(batch)):
            continue
        files = values
        if names_files:
            named = zip(batch.positions[rows].tolist(), values, strict=True)
            places = [reader.named_file(position, value, plan.media_folder) for position, value in named]
            files = [file for file in read_named(places) if isinstance(file, bytes)]
            if not files and all(value.lower().endswith(".au") for value in values):
                continue  # They are more likely Australian addresses than Sun's audio files.
        # A program may rely on reading a table's names or bytes as they are, so a guess leaves it able to.
        is_guessed = bool(files) and (is_asked_for or not names_files or candidates == [name])
        as_bytes = not (is_asked_for or names_files or name.endswith(_HUGGING_FACE_BYTES))
        sizes = (reader.source.named_bytes, listing.num_files) if listing else (sum(map(len, files)), len(files) or 1)
        yield name, MediaColumn(kind, names_files, is_guessed, as_bytes, sizes[0] // sizes[1], _first_size(kind, files))


def _media_options(options: Options) -> dict[str, str]:
    """The options for images or audio that were given, each with the kind that it is for."""
    kinds = {"resize": "image", "image_codec": "image", "pixel_range": "image", "sample_rate": "audio"}
    return {name: kind for name, kind in kinds.items() if name in options.non_defaults()}


def _is_media_format(plan: RowPlan) -> bool:
    return plan.sources[0].listing is not None or plan.sources[0].format == webdataset.FORMAT


def _sample(array: pa.Array) -> tuple[list[int], list[Any]]:
    """Some evenly spaced rows that hold one string or one byte string each, and their values."""
    if pa.types.is_primitive(array.type) or pa.types.is_nested(array.type) or array.null_count == len(array):
        return [], []
    leaves = nesting.flatten(array, untyped=False).leaves
    if len(leaves) != len(array) or not (nesting.is_text(leaves) or nesting.is_bytes(leaves)):
        return [], []
    present = np.flatnonzero(~buffers.nulls_of(leaves))
    rows = present[:: len(present) // _SAMPLE_ROWS + 1]
    return rows.tolist(), leaves.take(rows).to_pylist()


def _most_common(kinds: list[MediaKind | None]) -> MediaKind | None:
    """One damaged value does not hide what a column is."""
    counts = collections.Counter(kinds).most_common()
    return next((kind for kind, count in counts if kind and 2 * count >= len(kinds)), None)


def _first_size(kind: MediaKind, files: list[bytes]) -> tuple[int, ...]:
    """The first image's height and width. It is empty if no file tells."""
    for file in files if kind == "image" else ():
        with contextlib.suppress(MediaError):
            return media.images.AnyImage(file).size
    return ()


def guess_media(schema: Schema, plan: RowPlan, survey: MediaSurvey) -> tuple[Schema, list[str]]:
    """Make features of the media that a drafted schema leaves untyped. Also returns notes for the user."""
    if plan.schema:
        return schema if plan.is_inherited else complete_media(schema, plan, survey), []
    features: dict[str, FeatureSpec] = {}
    notes, descriptions = [], set()
    for column, spec in schema.features.items():
        found, name = plan.media.get(column), column
        is_declared = holds_files(spec)
        if not found or spec.dtype or type_of(spec).dtype or spec.join or not (is_declared or found.is_guessed):
            if found and found.names_files and spec == FeatureSpec() and column != schema.label:
                notes.append(_advice_on_names(column, found))
            features[column] = spec
            continue
        if column.endswith(_HUGGING_FACE_BYTES) and column.removesuffix(_HUGGING_FACE_BYTES) not in schema.features:
            name = column.removesuffix(_HUGGING_FACE_BYTES)
            descriptions.add(name + _HUGGING_FACE_PATH)
        elif found.names_files and not is_declared and found.kind not in {*map(fold_name, schema.features), *features}:
            name, features[column] = found.kind, spec.replace(input=False)
        if not (is_declared or _is_media_format(plan)):
            kept = option("types", {column: "string" if found.names_files else "bytes"})
            what = "the names of " * found.names_files + f"{found.kind} files"
            notes.append(f"Took {quote(column)} to be {what}. To store it as it is, pass {kept}.")
        as_bytes = (found.as_bytes and not is_declared) or None
        features[name] = (spec if is_declared else spec.replace(media=found.kind)).replace(
            as_bytes=as_bytes, column=column if name != column else None
        )
    features |= {name: FeatureSpec(input=False) for name in descriptions & features.keys()}
    return complete_media(schema.replace(features=features), plan, survey), notes


def _advice_on_names(column: str, found: MediaColumn) -> str:
    folder = "" if found.file_bytes else f", with the folder that holds them as {option('media_folder')}"
    return (
        f"The column {quote(column)} looks like names of {found.kind} files, and is stored as text. To store the "
        f"files, pass {option('types', {column: found.kind})}{folder}."
    )


def complete_media(schema: Schema, plan: RowPlan, survey: MediaSurvey | None) -> Schema:
    """Give the features of media their types, sample rates and ranges, as far as these are known without a survey."""
    options, features = plan.options, dict(schema.features)
    for name, kind in of_type(FileType, schema.features).items():
        spec = schema.features[name]
        alike = [column for column, found in plan.media.items() if found.kind == kind.name]
        if spec.columns(name)[0] not in plan.media and len(alike) == 1 and plan.is_inherited and not plan.transform:
            spec = spec.replace(column=alike[0])  # New data may come in another form, such as a folder for a table.
        found = plan.media.get(spec.columns(name)[0])
        form = found.usual_form if found and found.kind == kind.name else ()
        seen = survey.of(spec.columns(name)[0]) if survey else None
        features[name] = spec if plan.is_inherited else kind.completed(name, spec, options, seen, form)
    for name, needed in _media_options(options).items():
        if not any(type_of(spec).name == needed for spec in features.values()):
            raise UsageError(
                f"{option(name)} is for {needed} files, and no column holds any. If one holds their names or bytes, "
                f"say so with {option('types', {'COLUMN': needed})}."
            )
    return schema.replace(features=features)


def row_bytes(schema: Schema, plan: RowPlan) -> int:
    """Roughly what a row's media take, in their files or as raw pixels. It is 0 if there are none."""
    total = 0
    for name, spec in schema.features.items():
        if holds_files(spec):
            found = plan.media.get(spec.columns(name)[0])
            file_bytes = found.file_bytes if found else _ASSUMED_FILE_BYTES
            total += max(file_bytes, math.prod(filter(None, spec.shape or ())), 1)
    return total
