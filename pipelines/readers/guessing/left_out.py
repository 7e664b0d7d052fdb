"""Guessing which files of a folder are not data, by the conventions of the tools that write such folders."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterator

from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers.guessing import commit_logs
from shardwright.schemas.formatting import listed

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


class LeftOut:
    """Chooses the data among the files of folders, and remembers what it left out."""

    def __init__(self) -> None:
        self._by_reason: dict[str, dict[str, None]] = {}

    def add(self, reason: str, shown: str) -> None:
        self._by_reason.setdefault(reason, {})[shown] = None

    def data_among(self, files: dict[str, Source], is_named: Callable[[str], bool]) -> Iterator[Source]:
        """Yield the data among some files, which are keyed by their paths below a folder.

        Args:
            is_named: Whether the user's pattern asks for a file or a folder of this name.
        """
        uncommitted = commit_logs.uncommitted(files)

        @functools.cache
        def hidden_part(folder: str) -> str | None:
            """The path of the outermost hidden folder."""
            parent, name = posixpath.split(folder)
            is_hidden = _HIDDEN.fullmatch(name) and not is_named(name)
            return (hidden_part(parent) or (folder if is_hidden else None)) if folder else None

        for path, source in files.items():
            folder, _, name = path.rpartition("/")
            if hidden := hidden_part(folder):
                self.add(HIDDEN, f"{source.shown.removesuffix(path)}{hidden}/")
            elif (reason := _reason(folder, name, files)) and not is_named(name):
                self.add(reason, source.shown)
            elif path in uncommitted:
                self.add(UNCOMMITTED, source.shown)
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
