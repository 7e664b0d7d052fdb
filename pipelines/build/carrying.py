"""What carries over when a job's rows come from a dataset, directly or through `prep export`.

With `like` or `append`, the features are fixed already, and only their columns differ from those of the raw files.
Otherwise the dataset is read like any table, so every option and a transform apply, and a column then takes the
feature that it had, unless the user chose another or its values no longer fit.
"""

import contextlib
import dataclasses
import itertools

import numpy as np

from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.columns import selection
from shardwright.pipelines.columns.inference import Findings
from shardwright.pipelines.columns.profile import Profile
from shardwright.pipelines.core.names import FIRST_QUESTION
from shardwright.pipelines.core.options import WAYS_TO_SPLIT, Options, ReadOptions
from shardwright.pipelines.core.request import InputPattern, Request
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import datasets, registry
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.columnar import ColumnarFileReader
from shardwright.pipelines.readers.finding import single_file
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.base import DatasetView
from shardwright.schemas.features.registry import class_names, layout_companions, type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.categories import load_categories
from shardwright.schemas.format.features import FeatureSpec, companions
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text.cells import fold_name, is_among

_TOKEN_OPTIONS = ("tokenizer", "keep_case", "eos", "special_tokens", "pack", "packing")
_NOT_NUMBERS = {"text", "code", "bytes"}


def _columns_of(dataset: Dataset) -> dict[str, list[str]]:
    view = DatasetView(dataset)
    return {name: type_of(view.features[name]).source_names(view, name) for name in dataset.manifest.main_features}


def id_columns_of(dataset: Dataset) -> dict[str, list[str]]:
    return {names[0]: names[1:] for names in _columns_of(dataset).values() if names[1:]}


def _recorded_schema(dataset: Dataset) -> Schema:
    """The manifest's entries stand for it if the dataset is adopted, or if its records are windows of several rows."""
    manifest = dataset.manifest
    if "schema" in manifest.options and "window" not in manifest.options:
        return Schema.model_validate(manifest.options["schema"])
    return Schema(features={name: FeatureSpec.of(manifest.features[name]) for name in manifest.main_features})


def schema_for_rows_of(dataset: Dataset) -> Schema:
    """The dataset's features, each made from the column that `read_arrow` gives it."""
    recorded = _recorded_schema(dataset).features
    specs = {
        name: recorded[name].replace(column=None if column == name else column, join=None)
        for name, (column, *_) in _columns_of(dataset).items()
    }
    return Schema(label=dataset.manifest.label, features=specs)


def are_rows_of(model: Dataset, request: Request) -> bool:
    """Whether the input has the columns that `read_arrow` gives, where those differ from the raw ones.

    The rows of a transform may well have the same columns as before it, so only a mark tells those apart.
    """
    first = next(iter(request.inputs), None)
    if request.transform or not isinstance(first, InputPattern) or (request.append and model.manifest.transform):
        return False
    if given := datasets.first_dataset(request):
        return not model.manifest.transform or given.manifest.generation == model.manifest.generation
    extension = first.pattern.rpartition(".")[2].lower()
    differs = id_columns_of(model) or schema_for_rows_of(model).features != _recorded_schema(model).features
    if extension not in ("parquet", "jsonl", "csv") or not (differs or model.manifest.transform):
        return False
    with contextlib.suppress(ShardwrightError):
        reader = registry.reader_for(single_file(first.pattern).replace(format=extension), ReadContext(request.options))
        if model.manifest.transform:
            marks = reader.file_schema().metadata if isinstance(reader, ColumnarFileReader) else None
            return (marks or {}).get(datasets.EXPORTED_FROM) == model.manifest.generation.encode()
        batch = next(filter(len, reader.read(FileRange(source=0))), None)
        return batch is not None and set(batch.columns) == set(itertools.chain(*_columns_of(model).values()))
    return False


def for_table(options: Options, model: Dataset, request: Request) -> Options:
    """Inherited options, without those that say how the raw files were read."""
    names = vars(ReadOptions()).keys() - {"on_bad_row", "max_bad_share"}
    reading = {name: getattr(request.options, name) for name in names}
    keep = options.keep or (_kept_in_packed_rows(model) if options.pack else ())
    if Options.recorded_in(model.manifest).chat_features:
        options = options.replace(text=(), group=None if options.group == FIRST_QUESTION else options.group)
    if options.window:
        options = options.replace(window=None, horizon=None, group=None, time=options.time if options.split else None)
    return options.replace(**reading, keep=keep, split_by=request.options.split_by)


def _kept_in_packed_rows(dataset: Dataset) -> tuple[str, ...]:
    features = dataset.manifest.features
    return tuple(sorted(dataset.manifest.non_inputs - companions(features))) if layout_companions(features) else ()


def options_for(origin: Dataset, given: Options, request: Request) -> Options:
    """Add the dataset's ways of tokenizing, splitting and storing pixels, unless the request has its own."""
    recorded, texts = Options.recorded_in(origin.manifest), id_columns_of(origin)
    by_ids = {column: text for text, columns in texts.items() for column in columns}
    given = given.replace(
        **{n: tuple(by_ids.get(c, c) for c in getattr(given, n)) for n in ("columns", "drop", "text")}
    )
    if given.columns and (label := origin.manifest.label) and not given.label:
        given = given.replace(columns=(*given.columns, label))
    chosen = request.explicit | request.options.non_defaults().keys()
    names = ["image_codec"] * (recorded.image_codec == "raw" and not given.resize)
    if any(map(selection.column_filter(given, None), texts)):
        names += ["pack", "packing"] if given.vocab else _TOKEN_OPTIONS
        given = given.replace(vocab=given.vocab or "given")
    if given.max_length or given.pad_to or given.label:
        names = [name for name in names if name not in ("pack", "packing")]
    kept = filter(selection.column_filter(given.replace(pack=None), None), _kept_in_packed_rows(origin))
    given = given.replace(keep=given.keep or tuple(kept))
    if given.split and not any(getattr(given, name) for name in WAYS_TO_SPLIT):
        names += _options_against_leaks(origin, recorded)
    return given.replace(**{name: getattr(recorded, name) for name in names if name not in chosen})


def _options_against_leaks(origin: Dataset, recorded: Options) -> list[str]:
    """The options that kept like rows from leaking between its splits. They hold for new splits too."""
    column = recorded.time or recorded.group
    if column and not any(fold_name(name) == fold_name(column) for name in _columns_of(origin)):
        raise UsageError(
            f"{origin.display_path} was split by {quote(column)}, which it does not store. Split the raw files again, "
            f"or draw its rows at random with {option('split_by', 'row')}."
        )
    names = ["time", "date_order"] if recorded.time else ["group", "time", "date_order"]
    return [*names, "split_by", "similarity"] if recorded.split_by == "cluster" else names


def carry(plan: DatasetPlan, origin: Dataset, request: Request) -> DatasetPlan:
    """Give a plan the dataset's features, categories and vocabulary."""
    options, schema, notes = plan.options, schema_for_rows_of(origin), []
    if options.vocab and not request.options.vocab:
        vocabulary = load_vocabulary(origin)
        if request.options.eos and request.options.eos not in vocabulary.ids:
            raise UsageError(
                f"{origin.display_path} has no token {quote(request.options.eos)}. Choose one of its own, or tokenize "
                f"the text again with {option('vocab')}."
            )
        eos_id = vocabulary.ids[request.options.eos] if request.options.eos else vocabulary.eos_id
        vocabulary = dataclasses.replace(vocabulary, eos_id=eos_id, special_tokens=options.special_tokens)
        plan = dataclasses.replace(plan, vocabulary=vocabulary)
    pooled = [str(each.stored_split) for each in plan.sources if each.stored_split not in (None, each.split)]
    if pooled and options.split:
        notes.append(f"The rows of {' and '.join(pooled)} are divided anew, with those of train.")
    for name in (name for name in WAYS_TO_SPLIT if getattr(options, name) != getattr(request.options, name)):
        notes.append(
            f"As when the dataset was made, the rows are split with {options.spelled(name, getattr(options, name))}."
        )
    if any(split.num_documents for split in origin.manifest.splits.values()):
        notes.append("The rows keep their order, but the new dataset does not record where their documents start.")
    is_label_kept = schema.label and not (options.pack or is_among(schema.label, options.drop))
    return dataclasses.replace(
        plan,
        carried=schema if is_label_kept else schema.replace(label=None),
        id_columns=id_columns_of(origin),
        categories=load_categories(origin),
        notes=plan.notes + notes,
    )


def with_carried(drafted: Schema, plan: RowPlan, findings: Findings) -> Schema:
    if plan.carried is None:
        return drafted
    options, features, label = plan.options, {}, drafted.label
    by_column = {spec.columns(name)[0]: (name, spec) for name, spec in plan.carried.features.items()}
    for column, chosen in drafted.features.items():
        name, spec = by_column.get(column, (column, chosen))
        is_open = chosen.replace(input=None) in (FeatureSpec(), FeatureSpec(tokens=spec.tokens))
        if column not in by_column or not is_open or not _fits(spec, findings.profiles[fold_name(column)]):
            features[column] = chosen
            continue
        if options.pack or options.max_length or options.pad_to:
            spec = spec.replace(max_length=None, pad_to=None)
        if spec.missing == "never" or plan.transform:  # Other inputs and a transform may bring missing values.
            spec = spec.replace(missing=None)
        if column == label or is_among(column, options.text):
            spec = spec.replace(input=None, ids=None)
        spec = spec.replace(input=False) if chosen.input is False else spec
        name = column if name != column and (name in drafted.features or column == label) else name
        features[name] = spec.replace(column=None if name == column else column)
    return Schema(label=label, features=features)


def _fits(spec: FeatureSpec, profile: Profile) -> bool:
    kinds = profile.summaries["."].kinds.keys() - {"absent"}
    if not kinds:
        return True
    if class_names(spec):
        return kinds <= _NOT_NUMBERS and set(profile.values or ()) <= set(class_names(spec))
    if not type_of(spec).reads_numbers:
        return kinds <= _NOT_NUMBERS
    has_same_depth = all(shape.count(",") + (shape != "[]") == len(spec.shape or ()) for shape in profile.shapes)
    return has_same_depth and all(_is_held_by(np.dtype(spec.dtype), kind) for kind in kinds)


def _is_held_by(dtype: np.dtype, kind: str) -> bool:
    """`kind` is a dtype's name, or `int` or `float` for the numbers of a text file."""
    if kind in _NOT_NUMBERS or " " in kind:
        return False
    return np.can_cast(kind, dtype, "same_kind" if kind in ("int", "float") else "safe")
