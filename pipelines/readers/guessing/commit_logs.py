"""The logs that say which of a folder's files hold its rows. Reading every file would add stale or repeated rows."""

import itertools
import json
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import FileInfo

_TABLE_LOG = re.compile(r"(?:^|/)(?:(_delta_log)/|(\.hoodie)/|(metadata)/[^/]*\.metadata\.json$)")
_TABLE_FORMATS = ("Delta Lake", "Hudi", "Iceberg")
_TRANSACTION = re.compile(r"_(started|committed)_([0-9]+)")
_STREAM_LOG = "_spark_metadata"
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)+$")
_ANY_LOG = re.compile(rf"_delta_log/|\.hoodie/|\.metadata\.json|_started_|_committed_|{_STREAM_LOG}/")


def uncommitted(files: dict[str, Source]) -> set[str]:
    """The paths among `files` that a log replaced or never committed. A table that needs its own reader is refused."""
    logs = {path: source for path, source in files.items() if _ANY_LOG.search(path)}
    for path, source in logs.items():
        if found := _TABLE_LOG.search(path):
            folder = source.shown.removesuffix(path[found.start() :]) or "."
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
            table = _PARTITIONS.sub("", folder)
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
            f"{log.shown}: this log says which files hold the rows, and it is damaged. Name those files as inputs."
        ) from None
