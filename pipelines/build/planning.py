"""The planning that all three jobs share: whatever can be decided, or refused, before any worker starts."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from shardwright.pipelines.build.media_columns import with_media
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.stage import fingerprint_of
from shardwright.pipelines.columns import inference, selection
from shardwright.pipelines.core.conflicts import check_conflicts
from shardwright.pipelines.core.digests import describe
from shardwright.pipelines.core.names import FIRST_QUESTION, LABEL
from shardwright.pipelines.core.options import WAYS_TO_SPLIT, Options
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.sources import SourceList
from shardwright.pipelines.readers import discovery, partitioning, registry
from shardwright.pipelines.readers.finding import single_file
from shardwright.pipelines.readers.guessing import paths
from shardwright.pipelines.readers.labels import GROUP, LabelPattern
from shardwright.pipelines.readers.media import row_facts
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.features.schema import Schema, read_schema
from shardwright.schemas.format.manifest import Dataset, Transform
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.text.cells import is_among
from shardwright.schemas.text.words import TAGS

P = TypeVar("P", bound=RowPlan)


def start_plan(
    kind: type[P], request: Request, options: Options, folder: Callable[[], str] | None, model: Schema | None = None
) -> P:
    """A plan with its sources, but without its schema and its partitions.

    Args:
        folder: Gives the folder for the unpacked copies of archives.
        model: The schema of a dataset that the job appends to, or is to be like.
    """
    known = model or (read_schema(request.schema) if request.schema else None)
    has_categories = bool(known and known.categorical)
    check_conflicts(options, has_categories)
    pattern = LabelPattern(options.label_pattern) if options.label_pattern else None
    if pattern and pattern.has_label and (request.labels or options.label_from_name):
        other = option("labels" if request.labels else "label_from_name")
        raise UsageError(f"{option('label_pattern')} and {other} are two sources of labels. Choose one.")
    may_group = options.split and not (options.stratify or options.split_by or options.time)
    if pattern and GROUP in pattern.columns and may_group:
        options = options.replace(group=options.group or GROUP)
        check_conflicts(options, has_categories)
    elsewhere = "labels" if request.labels else "label_from_name" if request.options.label_from_name else None
    elsewhere = elsewhere or ("label_pattern" if pattern and pattern.has_label else None)
    if elsewhere and request.options.label not in (None, LABEL):
        raise UsageError(f"{option('label')} and {option(elsewhere)} are two sources of labels. Choose one.")
    earlier = Dataset.open(request.output).manifest.inputs if model and request.append else ()
    packed, found = request.transform, discovery.discover(request, options, folder, known, earlier)
    sources, path_notes = paths.with_path_columns(found.sources, found.path_column_names, options, known)
    sources, label_notes = paths.with_labels(sources, options.label_from_name, known.classes if known else ())
    if pattern:
        sources = [source if source.is_staged else pattern.apply(source) for source in sources]
    if _leaves_way_of_splitting_open(options) and not options.has_split_counts:
        options = options.replace(group=registry.reader_class(sources[0].format).default_group(sources[0], options))
    if options.window and options.group and not (model or request.schema or is_among(options.group, options.drop)):
        # A series' name is embedded, and also stands beside each of its forecasts.
        is_input = not options.columns or is_among(options.group, options.columns)
        categorical = (*options.categorical, *[options.group] * is_input)
        options = options.replace(keep=(*options.keep, options.group), categorical=categorical)
    plan = kind(
        output=storage.absolute(request.output),
        display_output=request.output,
        options=options,
        sources=SourceList.of(sources),
        notes=[*found.notes, *path_notes, *label_notes],
        launcher_inputs=[describe(table, row_facts.ROLE) for table in found.metadata],
        has_schema_file=request.schema is not None,
        superseded=found.superseded if request.append else [],
        split_file=single_file(request.split_file) if request.split_file else None,
        media_folder=storage.absolute(request.media_folder) if request.media_folder else None,
        transform=Transform(name=packed.name, fingerprint=packed.fingerprint) if packed else None,
        has_transform_version=bool(packed and packed.has_version),
    )
    _check_options_fit_format(plan)
    return plan


def _leaves_way_of_splitting_open(options: Options) -> bool:
    return bool(options.split) and not any(getattr(options, name) for name in WAYS_TO_SPLIT)


def with_chat_defaults(options: Options, request: Request) -> Options:
    """No conversation is cut by packing, and those that start with the same question do not leak between splits."""
    if request.chat_template and not options.chat:
        raise UsageError(f"{option('chat_template')} is for conversations. Name them with {option('chat', 'COLUMN')}.")
    if not options.chat_features:
        return options
    if options.pack and options.packing == "concat" and "packing" in request.explicit:
        raise UsageError(f"{option('packing', 'concat')} would cut conversations. Leave it out.")
    if _leaves_way_of_splitting_open(options) and (options.chat[1:] or not options.has_split_counts):
        options = options.replace(group=FIRST_QUESTION)
    return options.replace(packing="best-fit") if options.pack else options


def _check_options_fit_format(plan: RowPlan) -> None:
    options, first = plan.options, plan.sources[0]
    for_text = {
        option("sentences"): options.sentences,
        option("unwrap"): options.unwrap,
        option("documents"): options.documents != "file",
        option("split_by", options.split_by): options.split_by == "stretch"
        or (options.split_by == "document" and not options.has_documents),
    }
    for name in (name for name, is_given in for_text.items() if is_given and not plan.is_text):
        raise UsageError(
            f"{name} is for plain text, and {first.display_path} looks like {first.format}. Check {option('format')}."
        )
    counts = {registry.reader_class(name).counts: name for name in plan.sources.formats}
    if options.skip_rows and "row" in counts:
        raise UsageError(f"{option('skip_rows')} leaves out lines, and {counts['row']} has none. Leave it out.")
    if options.label_from_name and plan.sources.has_labels_files:
        raise UsageError(f"{option('labels')} and {option('label_from_name')} are two sources of labels. Choose one.")
    for name in (name for name in ("label_from_name", "label_pattern") if getattr(options, name)):
        if staged := [source for source in plan.sources if source.is_staged and not source.listing]:
            raise UsageError(f"{staged[0].display_path} has no file name for {option(name)}. Use {option('label')}.")
    if plan.split_file:
        registry.reader_class(first.format).check_split_file(plan.split_file, list(plan.sources))


def label_column(plan: RowPlan) -> str | None:
    """The column that the options make the label."""
    first = plan.sources[0]
    is_added = first.label is not None or plan.sources.has_labels_files
    if first.listing:
        is_added = first.listing.has_labels and LABEL not in plan.options.drop
    return LABEL if is_added or registry.reader_class(first.format).has_own_label else plan.options.label


def declared_schema(plan: RowPlan, label: str | None, schema_file: str | None) -> Schema | None:
    """As much of the schema as the user's file or the input's format fixes, with the options applied to it."""
    options = plan.options
    if options.chat_features:
        if schema_file:
            raise UsageError(f"Conversations have features of their own. Leave out {option('schema')}.")
        return inference.with_lengths(selection.for_chats(options), options)
    if schema_file:
        schema: Schema | None = _schema_from_file(schema_file, label, options)
        if plan.is_text and schema and schema.label and not (label or plan.transform) and TRAIN in plan.sources.splits:
            raise UsageError(
                f"{schema_file} has a label, and plain text has no column for it. Say where it is, with "
                f"{option('label', 'first')}, {option('labels')} or {option('label_from_name')}."
            )
    else:
        schema = None if plan.transform else _schema_of_format(plan, label)
    if schema is None:
        return None
    schema = selection.with_options(schema, options)
    return inference.with_lengths(schema, options) if schema.is_complete else schema


def _schema_from_file(path: str, label: str | None, options: Options) -> Schema:
    if options.columns or options.drop or options.join:
        raise UsageError(
            f"A {option('schema')} says which columns to use. Leave out {option('columns')}, {option('drop')} and "
            f"{option('join')}."
        )
    schema = read_schema(path)
    if schema.tokens and not options.vocab:
        raise UsageError(
            f"{path} has a feature of tokens. Add {option('vocab', 'auto')}, or {option('vocab', 'FILE')}."
        )
    if label is None:
        return schema
    if named := selection.label_among(schema.features, label):
        return schema.replace(label=named)
    raise UsageError(f"{path} has no feature {quote(label)} to be the label. Add it there.")


def _schema_of_format(plan: RowPlan, label: str | None) -> Schema | None:
    options = plan.options
    reader = registry.reader_class(plan.sources[0].format)
    if offered := reader.schema_for(plan.sources[0], options, label, tokenized=bool(options.vocab)):
        is_chosen = selection.column_filter(options, None)
        return offered.replace(
            features={n: s for n, s in offered.features.items() if is_chosen(n) or n == offered.label}
        )
    schema = reader.fixed_schema(options, label, tokenized=bool(options.vocab))
    if schema and options.pad_to:  # The user's length replaces any that the format suggests.
        return schema.replace(features={name: spec.replace(max_length=None) for name, spec in schema.features.items()})
    return schema


def finish_plan(plan: P, schema: Schema | None, label: str | None) -> P:
    """Add the schema and the label, and divide the sources into partitions."""
    if schema and schema.label:
        label = schema.features[schema.label].columns(schema.label)[0]
    plan = with_media(dataclasses.replace(plan, schema=schema, label=label))
    if plan.options.stratify and not plan.label:
        raise UsageError(f"{option('stratify')} keeps the classes' shares, so it needs a {option('label')}.")
    if plan.transform and not schema and (own := _schema_of_format(plan, label if label == LABEL else None)):
        is_sequence = any(spec.is_variable for spec in own.features.values())
        own = inference.with_lengths(own, plan.options) if is_sequence else own
        plan = dataclasses.replace(plan, format_schema=own, label=label or (own.label if own.label == TAGS else None))
    partitions = partitioning.plan_partitions(plan.sources, plan.read_context(), plan.options.shard_size)
    return dataclasses.replace(plan, partitions=partitions, stage_fingerprint=fingerprint_of(plan))
