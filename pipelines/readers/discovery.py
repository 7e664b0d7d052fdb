"""From a request's inputs to its sources, each with its split, its name in the manifest, its format and its labels."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from shardwright.pipelines.core.options import Options, ReadOptions
from shardwright.pipelines.core.request import InputPattern, Request
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import datasets, idx, registry, streams
from shardwright.pipelines.readers.finding import Finder, root_of
from shardwright.pipelines.readers.guessing import formats, paths, splits
from shardwright.pipelines.readers.labels import LabelPattern
from shardwright.pipelines.readers.media.folders import MediaLister
from shardwright.pipelines.readers.media.row_facts import Model
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage

_MAX_FORMAT_NOTES = 10


@dataclass
class Found:
    sources: list[Source]
    notes: list[str]
    """What was guessed or left out."""
    path_column_names: set[str]
    superseded: list[str]
    """The files that a log has replaced, or never committed."""
    metadata: list[Source] = field(default_factory=list)
    """The tables whose rows were joined to images or clips."""


def finder_for(request: Request, unpack_folder: Callable[[], str] | None) -> Finder:
    output = storage.absolute(request.output)
    others = [request.split_file, request.vocab_file, request.embeddings, request.schema]
    excluded = {storage.absolute(path) for path in others if path}
    excluded |= {naming.sidecar(path) for path in (*excluded, output)}
    # A file that the output would replace is ours only if we may replace it.
    if request.overwrite or storage.exists(naming.sidecar(output)):
        excluded.add(output)
    return Finder(unpack_folder, lambda path: path in excluded or path.startswith(f"{output}/"))


def gather(
    request: Request, finder: Finder, lister: MediaLister | None = None, opens_datasets: bool = False
) -> list[Source]:
    """The request's data files, each once, with its split and its name in the manifest. `lister` takes any media."""
    output = storage.absolute(request.output)
    sources: dict[str, Source] = {}
    finder.look_up([given.pattern for given in request.inputs if isinstance(given, InputPattern)])
    for given in request.inputs:
        if isinstance(given, Source):  # Staged rows.
            sources[given.path] = given
            continue
        assert isinstance(given, InputPattern), "tables are staged before the job is planned"
        pattern, split = given.pattern, given.split or TRAIN
        if storage.absolute(pattern) == output:
            raise UsageError(f"{pattern} is both an input and the {option('output')}. Choose another output.")
        may_be_dataset = opens_datasets and (pattern.endswith(".json") or not finder.is_file(pattern))
        if may_be_dataset and (manifest := datasets.manifest_at(pattern)):
            for source in datasets.sources_of(manifest, given.split, request):
                sources[f"{source.path}\0{source.stored_split}"] = source
            continue
        if lister and not finder.is_file(pattern) and lister.take_folder(pattern, given.split):
            continue
        found = finder.expand(pattern)
        for source in () if lister and lister.take_files(found, given.split) else found:
            if source.path == output:
                raise UsageError(
                    f"{option('output', request.output)} would replace one of the inputs. Choose another output."
                )
            source = source.replace(split=split, is_split_given=True) if given.split else source
            if (earlier := sources.setdefault(source.path, source)).split != split:
                raise UsageError(f"{source.display_path} is given to both {earlier.split} and {split}. Give it to one.")
            if given.split:
                sources[source.path] = source
    if listings := lister.sources() if lister else []:
        if sources or request.labels:
            other = next(iter(sources.values())).display_path if sources else option("labels")
            raise UsageError(
                f"{listings[0].display_path} holds images or audio, which cannot be read together with {other}. Give "
                "only those files, or only a table that names them and their labels."
            )
        return listings
    if not sources:
        raise UsageError("There is no input. Name files, folders or globs.")
    return named(list(sources.values()))


def named(sources: list[Source]) -> list[Source]:
    """Name the user's files by their paths from the deepest folder that holds them all."""
    start = len(paths.common_folder(source.path for source in sources if not source.is_staged))
    return [
        source if source.is_staged or source.name == source.path[start:] else source.replace(name=source.path[start:])
        for source in sources
    ]


def discover(
    request: Request,
    options: Options,
    unpack_folder: Callable[[], str] | None,
    known: Schema | None = None,
    earlier: Sequence[Input] = (),
) -> Found:
    """The sources of a job that reads rows.

    Args:
        unpack_folder: Gives a folder for the copies of archives.
        known: The schema that the rows must fit, if there is one yet.
        earlier: The first inputs of the dataset that is appended to.
    """
    finder, context = finder_for(request, unpack_folder), split_context(request, options, known, earlier)
    model = Model(bool(known.label) if known else None, frozenset(_classes_of(known)), earlier)
    lister = None
    if unpack_folder and options.format in (None, *registry.FOLDER_FORMATS):
        lister = MediaLister(unpack_folder, request, options, finder.is_ours, context, model)
    with contextlib.closing(lister) if lister else contextlib.nullcontext():
        sources = gather(request, finder, lister, opens_datasets=True)
    if lister and sources[0].listing:
        return Found(sources, [*finder.notes(), *lister.notes()], set(), [], lister.metadata)
    finder.look_up(list(request.labels))
    labels = [source for pattern in request.labels for source in finder.expand(pattern)]
    label_paths = {idx.labels_path(source.path) for source in sources if "idx" in source.name}
    label_paths |= {label.path for label in labels}
    sources, format_notes = _with_formats([source for source in sources if source.path not in label_paths], options)
    if labels and len(labels) != len(sources):
        raise UsageError(
            f"There are {len(labels)} {option('labels')} files for {len(sources)} inputs. Give one each, in order."
        )
    for index, source in enumerate(sources):
        if label := labels[index] if labels else _customary_labels(source, finder, options):
            found = formats.format_of(label, ReadOptions(encoding="latin-1"), "text")
            sources[index] = source.replace(labels=label.replace(format=found.name))
    sources, split_notes = with_splits(sources, context)
    if not (options.format or request.like):  # New data for a known schema may well be one row.
        format_notes += formats.check_are_rows(sources, options)
    notes = [*finder.notes(), *format_notes, *split_notes]
    return Found(sources, notes, finder.path_column_names, finder.left_out.superseded())


def plain_files(request: Request, unpack_folder: Callable[[], str] | None, encoding: str | None) -> list[Source]:
    """Sources whose rows are only looked at, so they need no split and no label."""
    sources = gather(request, finder_for(request, unpack_folder), opens_datasets=True)
    return [_with_formats([source], Options(encoding=encoding))[0][0] for source in sources]


def _expected_format(options: Options) -> formats.Expected:
    if options.label or options.text or options.columns or options.drop or options.join:
        return "table"
    return "text" if options.sentences or options.unwrap or options.whole_documents or options.vocab else None


def _with_formats(sources: list[Source], options: Options) -> tuple[list[Source], list[str]]:
    """One file decides for all that share its extension."""
    decided: dict[str, str] = {}
    extensions, notes = list(map(streams.extension_of, sources)), []
    for source, extension in sorted(zip(sources, extensions, strict=True), key=lambda pair: not pair[0].num_bytes):
        if not source.format and extension not in decided:
            found = formats.Format(options.format or "")
            found = found if found.name else formats.format_of(source, options, _expected_format(options))
            decided[extension] = found.name
            if found.is_guessed:
                notes.append(f"{source.display_path}: took the format to be {found.name}, from its first lines.")
    sources = [
        source if source.format else source.replace(format=decided[extension])
        for source, extension in zip(sources, extensions, strict=True)
    ]
    for source in sources:
        names = {source.format, sources[0].format}
        if len(names) > 1 and not all(registry.reader_class(name).mixes_with_others for name in names):
            raise ShardwrightError(
                f"{source.display_path} looks like {source.format}, and {sources[0].display_path} like "
                f"{sources[0].format}. Leave one out, or name the {option('format')}."
            )
    return sources, notes[:_MAX_FORMAT_NOTES]


def _customary_labels(source: Source, finder: Finder, options: ReadOptions) -> Source | None:
    if source.format != "idx" or options.label_from_name or not (path := idx.labels_path(source.display_path)):
        return None
    with contextlib.suppress(storage.MissingFileError):
        return finder.expand(path)[0]
    return None


def split_context(
    request: Request, options: Options, known: Schema | None = None, earlier: Sequence[Input] = ()
) -> splits.SplitContext | None:
    """It is None if an option gives each row its split. The arguments are as for `discover`."""
    if request.split_file or (options.label_pattern and LabelPattern(options.label_pattern).has_split):
        return None
    unsplit = [given for given in request.inputs if isinstance(given, InputPattern) and given.split is None]
    return splits.SplitContext(
        options,
        roots=[root_of(given.pattern)[0] for given in unsplit],
        has_train=bool(earlier) or any(given.split == TRAIN for given in request.inputs),
        earlier=earlier,
        classes=frozenset(_classes_of(known)),
    )


def _classes_of(known: Schema | None) -> tuple[str, ...]:
    return known.classes if known else ()


def with_splits(sources: list[Source], context: splits.SplitContext | None) -> tuple[list[Source], list[str]]:
    """Give the files for which the user named no split the ones that their paths name. Also returns notes."""
    unsplit = {
        source.path: source.display_path for source in sources if not (source.is_split_given or source.is_staged)
    }
    if not (found := splits.splits_of(unsplit, context) if context else {}):
        return sources, []
    sources = [source.replace(split=found[source.path].split) if source.path in found else source for source in sources]
    return sources, splits.notes_on(found)
