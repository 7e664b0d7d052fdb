"""Guessing which files of a folder are not data, by the conventions of the tools that write such folders."""

import functools
import itertools
import json
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import FileInfo

HIDDEN = "hidden or working files"
DESCRIPTIONS = "descriptions of the data"
UNCOMMITTED = "files that the folder's own log does not commit"

_WORKING_FILES = (
    r"\..*",
    r"_(SUCCESS|FAILED|FAILURE|DONE|STARTED|MANIFEST)(\.(crc|json))?|_temporary|_logs|__magic(_job-.*)?",  # Hadoop
    r".*(\._COPYING_|_\$folder\$)",
    r"_(common_)?metadata|_spark_metadata|_(started|committed)_(vacuum)?[0-9]+",  # Parquet, Spark and Databricks
    r"_(task_)?tmp\..*|_orc_acid_version|_metadata_acid|_impala_insert_staging",  # Hive and Impala
    r"__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|~\$.*",
)
"""Other names that start with an underscore are data, as are `__init__.py` and a camera's `_DSC0001.jpg`."""
_HIDDEN = re.compile("|".join(_WORKING_FILES), re.DOTALL)
_PROSE = r"(\.(?i:md|markdown|txt|rst|html?|pdf))?"
_DESCRIPTION = re.compile(
    rf"(?i:read_?me|licen[cs]e){_PROSE}|(.*[-_. ])?(README|LICEN[CS]E)([-_. ][^.]*|(\.[0-9]+)*){_PROSE}"
    rf"|(AUTHORS|CHANGELOG|CHANGES|CITATION|CONTRIBUTING|COPYING|COPYRIGHT|DATASHEET|NOTICE|(MD5|SHA[0-9]+)SUMS){_PROSE}"
    r"|CITATION\.(cff|bib)|.*\.(md5|sha1|sha256)"
    r"|(dataset_infos?|dataset_dict|dataset-metadata|datapackage|croissant)\.json"
)
_HUGGING_FACE_STATE = re.compile(r"state\.json|cache-[0-9a-f]+(_[0-9]+_of_[0-9]+)?\.arrow")
"""What `datasets` keeps beside a dataset_info.json."""
_DATA_EXTENSIONS = (".csv", ".tsv", ".jsonl", ".parquet", ".npy")
_TABLE_LOG = re.compile(r"(?:^|/)(?:(_delta_log)/|(\.hoodie)/|(metadata)/[^/]*\.metadata\.json$)")
_TABLE_FORMATS = ("Delta Lake", "Hudi", "Iceberg")
_TRANSACTION = re.compile(r"_(started|committed)_([0-9]+)")
_STREAM_LOG = "_spark_metadata"
_HIVE_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)+$")
_ANY_LOG = re.compile(rf"_delta_log/|\.hoodie/|\.metadata\.json|_started_|_committed_|{_STREAM_LOG}/")


class LeftOut:
    """Chooses the data among the files of folders, and remembers what it left out."""

    def __init__(self) -> None:
        self._by_reason: dict[str, dict[str, None]] = {}

    def add(self, reason: str, display_path: str) -> None:
        self._by_reason.setdefault(reason, {})[display_path] = None

    def data_among(self, files: dict[str, Source], is_named: Callable[[str], bool]) -> Iterator[Source]:
        """Yield the data among some files, which are keyed by their paths below a folder.

        Args:
            is_named: Whether the user's pattern asks for a file or a folder of this name.
        """
        uncommitted = uncommitted_files(files)

        @functools.cache
        def hidden_part(folder: str) -> str | None:
            """The path of the outermost hidden folder."""
            parent, name = posixpath.split(folder)
            is_hidden = _HIDDEN.fullmatch(name) and not is_named(name)
            return (hidden_part(parent) or (folder if is_hidden else None)) if folder else None

        for path, source in files.items():
            folder, _, name = path.rpartition("/")
            if hidden := hidden_part(folder):
                self.add(HIDDEN, f"{source.display_path.removesuffix(path)}{hidden}/")
            elif (reason := _reason(folder, name, files)) and not is_named(name):
                self.add(reason, source.display_path)
            elif path in uncommitted:
                self.add(UNCOMMITTED, source.display_path)
            else:
                yield source

    def superseded(self) -> list[str]:
        return list(self._by_reason.get(UNCOMMITTED, ()))

    def notes(self) -> list[str]:
        notes = [f"Left out {reason}: {listed(sorted(names), 8)}." for reason, names in sorted(self._by_reason.items())]
        return [*notes[:-1], f"{notes[-1]} A file that you name as an input is always read."] if notes else []


def _reason(folder: str, name: str, files: dict[str, Source]) -> str | None:
    if media_kind(name):
        return HIDDEN if name.startswith(".") else None
    if _HIDDEN.fullmatch(name):
        return HIDDEN
    if _HUGGING_FACE_STATE.fullmatch(name) and posixpath.join(folder, "dataset_info.json") in files:
        return HIDDEN
    return DESCRIPTIONS if _DESCRIPTION.fullmatch(name) and not name.endswith(_DATA_EXTENSIONS) else None


def is_left_out(path: str) -> bool:
    """Whether a relative path is left out of a folder by its names alone."""
    *folders, name = path.split("/")
    return any(map(_HIDDEN.fullmatch, folders)) or _reason("", name, {}) is not None


def uncommitted_files(files: dict[str, Source]) -> set[str]:
    """The paths among `files` that a log replaced or never committed. A table that needs its own reader is refused."""
    logs = {path: source for path, source in files.items() if _ANY_LOG.search(path)}
    for path, source in logs.items():
        if found := _TABLE_LOG.search(path):
            folder = source.display_path.removesuffix(path[found.start() :]) or "."
            raise ShardwrightError(
                f"{folder}: this is a {_TABLE_FORMATS[(found.lastindex or 1) - 1]} table, and only its log says which "
                "of its files and rows still count. Export it as Parquet, or read it with its own library and give "
                "the table to to_tfrecord in Python."
            )
    return _outside_transactions(files, logs) | _outside_streams(files, logs) if logs else set()


def logs_around(paths: Iterable[str]) -> Iterator[tuple[str, FileInfo]]:
    """Find the logs that could govern some files, by absolute path, where a glob or a subfolder has left them out."""
    places: dict[tuple[str, str], None] = {}
    for folder, name in map(posixpath.split, paths):
        if "-tid-" in name:
            places |= dict.fromkeys((folder, prefix) for prefix in ("_started_", "_committed_"))
        if name.startswith("part-") or name.endswith((".parquet", ".orc", ".avro")):
            table = _HIVE_PARTITIONS.sub("", folder)
            places |= dict.fromkeys((f"{table}/{log}", "") for log in ("_delta_log", ".hoodie", _STREAM_LOG))
            if table.endswith("/data"):
                places[f"{posixpath.dirname(table)}/metadata", ""] = None

    def listed(place: tuple[str, str]) -> list[tuple[str, FileInfo]]:
        folder, prefix = place
        files = ((f"{folder}/{name}", info) for name, info in storage.walk(folder, prefix=prefix))
        logs = (file for file in files if _ANY_LOG.search(file[0]))
        return list(logs if prefix or folder.endswith(_STREAM_LOG) else itertools.islice(logs, 1))

    return itertools.chain.from_iterable(storage.map_files(listed, places, next(iter(places), ("", ""))[0]))


def _outside_transactions(files: dict[str, Source], logs: dict[str, Source]) -> set[str]:
    """Databricks marks each write with `_started_N`, and lists the files that it replaced in `_committed_N`."""
    removed, unfinished = set(), set()
    for path, source in logs.items():
        folder, name = posixpath.split(path)
        if not (found := _TRANSACTION.fullmatch(name)):
            continue
        if found[1] == "committed":
            names = _parse(source, lambda text: list(map(str, json.loads(text or "{}").get("removed", ()))))
            removed |= {posixpath.join(folder, name) for name in names}
        elif posixpath.join(folder, f"_committed_{found[2]}") not in logs:
            unfinished.add((folder, found[2]))
    written = ((path, re.search(r"-tid-([0-9]+)-", posixpath.basename(path))) for path in files)
    return removed | {path for path, by in written if by and (posixpath.dirname(path), by[1]) in unfinished}


def _outside_streams(files: dict[str, Source], logs: dict[str, Source]) -> set[str]:
    """Spark's streaming sink lists the files of each finished batch, after a line that gives the log's version."""
    listed: dict[str, set[str]] = {}
    for path, source in logs.items():
        folder, name = posixpath.split(path)
        if posixpath.basename(folder) == _STREAM_LOG and re.fullmatch(r"[0-9]+(\.compact)?", name):
            paths = _parse(source, lambda text: [str(json.loads(line)["path"]) for line in text.splitlines()[1:]])
            names = listed.setdefault(folder.removesuffix(_STREAM_LOG), set())
            names.update(urllib.parse.unquote(posixpath.basename(listed_path)) for listed_path in paths)
    return {
        path
        for folder, names in listed.items()
        for path in files
        if path.startswith(folder) and posixpath.basename(path) not in names
    }


def _parse(log: Source, parse: Callable[[str], Any]) -> list[str]:
    try:
        return parse(log.read(0, log.num_bytes).decode())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ShardwrightError(
            f"{log.display_path}: this log says which files hold the rows, and it is damaged. Name those files as "
            "inputs."
        ) from None
