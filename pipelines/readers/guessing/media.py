"""Guessing whether a folder is one of images or of audio, from the names of its first files."""

import collections
import itertools
import posixpath
from collections.abc import Iterable

from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.readers.guessing import left_out
from shardwright.schemas.format.features import MediaKind

OTHER_FILES = "files of other kinds"

_SAMPLE_FILES = 200
_TABLE_EXTENSIONS = (".csv", ".tsv", ".jsonl", ".parquet")


def kind_of_folder(names: Iterable[str]) -> MediaKind | None:
    """The kind that most of the files are. A file that is named like one of them, such as a caption, does not count."""
    sample = list(itertools.islice((name for name in names if not left_out.is_left_out(name)), _SAMPLE_FILES))
    kinds = collections.Counter(filter(None, map(media_kind, sample)))
    stems = {posixpath.splitext(name)[0] for name in sample if media_kind(name)}
    num_others = sum(posixpath.splitext(name)[0] not in stems for name in sample)
    return kinds.most_common(1)[0][0] if kinds.total() > num_others else None


def reason_to_leave_out(name: str) -> str:
    if name.lower().endswith(_TABLE_EXTENSIONS):
        return "tables (if one names the files and their labels, give it as the input instead)"
    return OTHER_FILES
