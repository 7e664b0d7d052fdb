"""Guessing what the inputs' paths say about their rows: a label, and the columns of Hive partitions."""

import collections
import functools
import posixpath
import re
import urllib.parse
from collections.abc import Iterable

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import registry, streams
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.features.registry import class_names
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage
from shardwright.schemas.text.cells import fold_name

_HIVE_PARTITION = re.compile(r"(?:^|(?<=/))([^/=]+)=([^/]*)(?=/)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_TEXT_EXTENSIONS = ("", ".txt", ".text", ".md", ".dat", ".data")


def common_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds all the paths, with a final slash."""
    return posixpath.commonprefix(list(paths)).rpartition("/")[0] + "/"


def path_column_names(relative_path: str) -> list[str]:
    partitions = _HIVE_PARTITION.findall(relative_path) if "=" in relative_path else []
    return [urllib.parse.unquote(key) for key, _ in partitions]


def with_path_columns(
    sources: list[Source], keys: set[str], options: Options, schema: Schema | None
) -> tuple[list[Source], list[str]]:
    """Give each source the values of its folders named `key=value`, typed as pyarrow types them.

    Args:
        keys: The keys of the folders below the ones that the user named. A folder above those counts too if it
            differs within a split, or if the schema has its column.
    """
    partitioned = [source for source in sources if "=" in source.path and not source.is_staged]
    for split in {source.split for source in partitioned}:
        of_split = [source.path for source in partitioned if source.split == split]
        start = len(common_folder(of_split))
        keys = keys.union(*(path_column_names(path[start:]) for path in of_split))
    specs = {fold_name(spec.columns(name)[0]): spec for name, spec in (schema.features if schema else {}).items()}
    found: dict[str, dict[str, str]] = {}
    for source in partitioned:
        # A folder that gives the label must not give it away as a feature too.
        path = storage.parent(source.path) if options.label_from_name == "folder" else source.path
        pairs = (map(urllib.parse.unquote, pair) for pair in _HIVE_PARTITION.findall(path))
        found[source.path] = {key: value for key, value in pairs if key in keys or fold_name(key) in specs}
    if not (used := list(dict.fromkeys(key for values in found.values() for key in values))):
        return sources, []
    as_text = {fold_name(name) for name, kind in options.types if kind in ("string", "str")}
    as_text |= {column for column, spec in specs.items() if spec.dtype == "string" or class_names(spec)}
    as_text |= {fold_name(key) for key in used if not _are_integers({values.get(key) for values in found.values()})}

    def typed(key: str, value: str) -> tuple[str, int | str | None]:
        return key, None if value == _NO_VALUE else value if fold_name(key) in as_text else int(value)

    sources = [
        source.replace(path_columns=tuple(typed(*pair) for pair in values.items()))
        if (values := found.get(source.path))
        else source
        for source in sources
    ]
    if not (names := listed([quote(key) for key in used if not schema or fold_name(key) in specs])):
        return sources, []
    if not registry.reader_class(sources[0].format).mixes_with_others:
        remedy = f"To make a folder the label, pass {option('label_from_name', 'folder')}."
        return sources, [f"Left out the partitions {names}, because {sources[0].format} has no columns. {remedy}"]
    return sources, [f"Took these columns from the names of folders: {names}."]


def _are_integers(values: set[str | None]) -> bool:
    """Whether they all spell integers, and no two spell the same one, as `07` and `7` do."""
    texts = [value for value in values if value is not None and value != _NO_VALUE]
    return all(map(_INTEGER.fullmatch, texts)) and len(set(map(int, texts))) == len(texts)


def with_labels(sources: list[Source], part: str | None, classes: tuple[str, ...]) -> tuple[list[Source], list[str]]:
    """Give each source the label that its name or its folder's stands for. `classes` are those that are known."""
    if part is None or sources[0].listing:
        return sources, []
    if part == "folder":
        return [source.replace(label=storage.name(storage.parent(source.path))) for source in sources], []
    names = [posixpath.splitext(streams.plain_name(storage.name(source.path))) for source in sources]
    if classes:
        labels = [end[1:] if stem not in classes and _may_be_a_label(end) else stem for stem, end in names]
    else:
        by_extension = _are_told_apart_by_extension(sources, names)
        labels = [end[1:] if by_extension else stem for stem, end in names]
    notes = [
        f"Took the labels from the files' extensions, as in {source.display_path}, since the rest of their names is "
        "alike."
        for source, label, (stem, _) in zip(sources, labels, names, strict=True)
        if label != stem
    ]
    return [source.replace(label=label) for source, label in zip(sources, labels, strict=True)], notes[:1]


@functools.lru_cache(maxsize=256)
def _may_be_a_label(extension: str) -> bool:
    """A number marks a part of a file, as in `cats.001`."""
    usual = {*_TEXT_EXTENSIONS, *(end for name in registry.FORMATS for end in registry.reader_class(name).extensions)}
    return extension.lower() not in usual and not extension[1:].isdigit()


def _are_told_apart_by_extension(sources: list[Source], names: list[tuple[str, str]]) -> bool:
    """Whether files such as `reviews.pos` and `reviews.neg` would otherwise be merged into one class."""
    by_stem: dict[str, dict[str, Source]] = collections.defaultdict(dict)
    stems: dict[str, set[str]] = collections.defaultdict(set)
    for source, (stem, end) in zip(sources, names, strict=True):
        stems[source.split].add(stem)
        if _may_be_a_label(end):
            by_stem[stem][end] = source
    if not (merged := next((list(files.values()) for files in by_stem.values() if len(files) > 1), None)):
        return False
    if all(len(of_split) == 1 for of_split in stems.values()):
        return True
    raise ShardwrightError(
        f"{merged[0].display_path} and {merged[1].display_path} differ only in their extensions, and other files "
        "differ in their names, so either could be the label. Put each class in a folder, and pass "
        f"{option('label_from_name', 'folder')}."
    )
