"""Expanding the files, folders and globs that a user names into sources, in an order that is the same everywhere."""

import fnmatch
import glob
import os
import posixpath
import re

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.request import InputPattern, Request
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import detection, idx, registry
from shardwright.pipelines.readers.detection import Expected
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.format import naming
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage

_WILDCARD = re.compile(r"[*?\[]")
_MARKER_FILES = ("_SUCCESS", "Thumbs.db", "desktop.ini")


def single_file(path: str) -> Source:
    """The source for a file that an option names."""
    if (size := storage.size(path)) is None:
        raise storage.MissingFileError(f"{path}: no such file. Check the path.")
    return _source(path, size)


def _source(path: str, size: int) -> Source:
    if not storage.is_remote(path) and not os.path.isfile(path):
        raise ShardwrightError(f"{path}: inputs are read more than once, so a pipe will not do. Save it to a file.")
    if not path.isprintable() and any("\ud800" <= character <= "\udfff" for character in path):
        raise ShardwrightError(f"{path}: the file's name is not valid UTF-8. Rename it.")
    return Source(path=storage.absolute(path), shown=path, name=storage.name(path), num_bytes=size)


def expand(pattern: str) -> list[Source]:
    """A file, all the files under a folder, or what a glob matches. Hidden files are left out."""
    if (size := storage.size(pattern)) is not None:
        return [_source(pattern, size)]
    found = _files_under(pattern)
    if not found and _WILDCARD.search(pattern):
        found = _matching(pattern)
    if not found:
        raise storage.MissingFileError(f"{pattern}: no file matches. Check the path.")
    return [_source(path, size) for path, size in sorted(found.items(), key=lambda item: item[0].split("/"))]


def _files_under(folder: str) -> dict[str, int]:
    return {
        storage.join(folder, name): size
        for name, size in storage.files(folder, recursive=True).items()
        if "/." not in f"/{name}" and storage.name(name) not in _MARKER_FILES
    }


def _matching(pattern: str) -> dict[str, int]:
    if storage.is_remote(pattern):
        root = storage.parent(_WILDCARD.split(pattern)[0])
        wanted = pattern.rstrip("/").split("/")
        return {path: size for path, size in _files_under(root).items() if _glob_matches(path.split("/"), wanted)}
    found: dict[str, int] = {}
    for path in glob.glob(pattern, recursive=True):
        size = storage.size(path)
        found |= _files_under(path) if size is None else {path: size}
    return found


def _glob_matches(parts: list[str], wanted: list[str]) -> bool:
    """Whether a glob's parts match a path, or a folder above it."""
    if not wanted or not parts:
        return not wanted
    if wanted[0] == "**":
        return any(_glob_matches(parts[skipped:], wanted[1:]) for skipped in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], wanted[0]) and _glob_matches(parts[1:], wanted[1:])


def gather(request: Request) -> list[Source]:
    """The request's data files, each once, with its split and its name in the manifest."""
    output = storage.absolute(request.output)
    others = [request.split_file, request.vocab_file, request.embeddings, request.schema]
    excluded = {storage.absolute(path) for path in others if path} | {output}
    excluded |= {naming.sidecar(path) for path in excluded}
    sources: dict[str, Source] = {}
    for given in request.inputs:
        if isinstance(given, Source):  # Staged rows.
            sources[given.path] = given
            continue
        assert isinstance(given, InputPattern), "tables are staged before the job is planned"
        pattern, split = given.pattern, given.split or TRAIN
        if storage.absolute(pattern) == output:
            raise UsageError(f"{pattern} is both an input and the {option('output')}. Choose another output.")
        for source in expand(pattern):
            if source.path == output and not (request.overwrite or storage.exists(naming.sidecar(output))):
                raise UsageError(
                    f"{option('output', request.output)} would replace one of the inputs. Choose another output."
                )
            # What we write, and what an option names, may well lie in the folder of inputs.
            if source.shown != pattern and (source.path in excluded or source.path.startswith(f"{output}/")):
                continue
            if (earlier := sources.setdefault(source.path, source.replace(split=split))).split != split:
                raise UsageError(f"{source.shown} is given to both {earlier.split} and {split}. Give it to one.")
    if not sources:
        raise UsageError("There is no input. Name files, folders or globs.")
    return named(list(sources.values()))


def named(sources: list[Source]) -> list[Source]:
    """Name the user's files by their paths from the deepest folder that holds them all."""
    folders = [storage.parent(source.path) + "/" for source in sources if not source.is_staged]
    root = posixpath.commonprefix(folders).rpartition("/")[0]
    return [source if source.is_staged else source.replace(name=source.path[len(root) + 1 :]) for source in sources]


def with_formats(sources: list[Source], request: Request, options: ReadOptions, expected: Expected) -> list[Source]:
    """Detect each file's format, and pair it with its labels. One file decides for all that share its extension."""
    labels = [source for pattern in request.labels for source in expand(pattern)]
    customary = {idx.labels_path(source.path) for source in sources}
    sources = [source for source in sources if source.path not in customary | {label.path for label in labels}]
    decided: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: not source.num_bytes):
        if not source.is_staged and (extension := detection.extension_of(source)) not in decided:
            decided[extension] = options.format or detection.detect_format(source, options, expected)
    sources = [source.replace(format=source.format or decided[detection.extension_of(source)]) for source in sources]
    if labels and len(labels) != len(sources):
        raise UsageError(
            f"There are {len(labels)} {option('labels')} files for {len(sources)} inputs. Give one each, in order."
        )
    for source in sources:
        formats = {source.format, sources[0].format}
        if len(formats) > 1 and not all(registry.reader_class(name).mixes_with_others for name in formats):
            raise ShardwrightError(
                f"{source.shown} looks like {source.format}, and {sources[0].shown} like {sources[0].format}. "
                f"Leave one out, or name the {option('format')}."
            )
    found: list[Source | None] = [*labels] or [_customary_labels(source, options) for source in sources]
    return [source.replace(labels=label and _as_labels(label)) for source, label in zip(sources, found, strict=True)]


def _customary_labels(source: Source, options: ReadOptions) -> Source | None:
    path = idx.labels_path(source.shown) if source.format == "idx" and not options.label_from_name else None
    return single_file(path) if path and storage.exists(path) else None


def _as_labels(source: Source) -> Source:
    found = detection.detect_format(source, ReadOptions(encoding="latin-1"), "text")
    return source.replace(format=found)
