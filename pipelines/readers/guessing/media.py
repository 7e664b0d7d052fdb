"""Whether a folder holds images or audio, and which of the folders above each file names its class.

As in torchvision and Keras, that is the outermost one, here counted from the first level at which the paths differ.
"""

import collections
import itertools
import posixpath
from collections.abc import Collection, Iterable
from typing import NamedTuple

from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.readers.guessing import left_out
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.format.naming import TRAIN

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


class Folder(NamedTuple):
    """A folder that holds files of one split."""

    input: int
    split: str
    names: tuple[str, ...]
    """The folders on the way to it from the input, with its own name last."""
    split_name: str | None
    """The name among those that gives its split."""
    display_path: str

    def around_split(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names above the split's folder, and those below it."""
        if self.split_name not in self.names:
            return (), self.names
        at = self.names.index(self.split_name)
        return self.names[:at], self.names[at + 1 :]

    @property
    def innermost(self) -> str | None:
        above, below = self.around_split()
        return (below or above or (None,))[-1]


def labels_of(folders: Collection[Folder], classes: Collection[str]) -> dict[Folder, str | None]:
    """Each folder's label. `classes` are those of an existing dataset, whose level then counts, whichever it is."""
    train = [folder for folder in folders if folder.split == TRAIN] or list(folders)
    is_below = any(folder.around_split()[1] for folder in train)  # Otherwise the layout is `cat/train`.
    names = {folder: folder.around_split()[is_below] for folder in folders}
    depth = _first_difference(names[folder] for folder in train)

    def at_depth(folder: Folder) -> str | None:
        """If the paths do not differ, the innermost folder is the only class."""
        return next(iter(names[folder][-1:] if depth is None else names[folder][depth:]), None)

    if classes:
        return {folder: _known_class(folder, names[folder], classes) or at_depth(folder) for folder in folders}
    by_input: dict[int, set[str | None]] = {}
    for folder in train:
        by_input.setdefault(folder.input, set()).add(at_depth(folder))
    found = {label for labels in by_input.values() if len(labels) > 1 for label in labels}

    def label_of(folder: Folder) -> str | None:
        """Another split or input may have more or fewer folders above its classes."""
        if (label := at_depth(folder)) in found:
            return label
        return next((name for name in names[folder] if name in found), None if label == folder.split_name else label)

    return {folder: label_of(folder) for folder in folders}


def _first_difference(paths: Iterable[tuple[str, ...]]) -> int | None:
    levels: dict[int, set[str]] = {}
    for path in paths:
        for depth, name in enumerate(path):
            levels.setdefault(depth, set()).add(name)
    return next((depth for depth, names in levels.items() if len(names) > 1), None)


def _known_class(folder: Folder, names: tuple[str, ...], classes: Collection[str]) -> str | None:
    known = list(dict.fromkeys(name for name in names if name in classes))
    if len(known) > 1:
        raise ShardwrightError(
            f"{folder.display_path}: both {quote(known[0])} and {quote(known[-1])} are classes of the dataset. Choose "
            f"the innermost folder with {option('label_from_name', 'folder')}, or another with "
            f"{option('label_pattern')}."
        )
    return known[0] if known else None
