"""The one rule by which the names of folders and files give splits, for every kind of data.

If every path names a split, each file goes to its own. If only some do, the job stops, unless the word is more likely
to be there by chance, as in a class `test_tube` or a program's `test_parser.py`.
"""

import collections
import contextlib
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.readers.guessing.paths import common_folder
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage

_SPELLINGS = {
    TRAIN: "train training",
    "test": "test testing",
    "validation": "validation validating validate",
    "valid": "valid",
    "val": "val",
    "dev": "dev devel development",
    "eval": "eval evaluation",
    "holdout": "holdout heldout",
}
_FILLERS = ("", "set", "sets", "data", "dataset", "split", "part", "shard", "of", "files", "images", "audio")
"""Words that may stand beside a split's name, or be joined to it, and add nothing to it."""
_SPLIT_OF_WORD = {
    word + end: split for split, words in _SPELLINGS.items() for word in words.split() for end in _FILLERS
}
_RESPELLED = {"t10k": "test", "trainval": "train val", "devtest": "test", "held.out": "heldout", "hold.out": "holdout"}
"""MNIST's name for its test set, and names that are not one word."""
_MAY_NAME_A_SPLIT = re.compile("train|test|val|dev|h[eo]ld|t10k")
_SHARD = re.compile(r"(\w+)-[0-9]{5}-of-[0-9]{5}\b.*", re.ASCII)
_SOURCE_CODE = re.compile(r"\.(pyi?|ipynb|[ch](pp)?|cc|cs|go|rs|java|kt|scala|swift|[jt]sx?|rb|php|sh|lua|jl|[rR])$")
words_of = re.compile(r"[^\W\d_]+").findall
_FEW_FILES = 100
"""Among more files than this, one whose longer name has a word such as `test` has it by chance."""
_FEW_FOLDERS = 3
"""More folders than this with names of their own, beside one named `train`, are not splits."""


class NamedSplit(NamedTuple):
    split: str
    part: str
    """The name of the folder or the file that gives it."""


class _Mark(NamedTuple):
    """A word in a path that names a split."""

    split: str
    other_words: tuple[str, ...]
    """The rest of the name, without extensions, numbers and fillers. If it is empty, the name is a plain one."""
    depth: int = 0


@dataclass(frozen=True)
class SplitContext:
    """What the rule knows besides the paths."""

    options: Options
    roots: Sequence[str] = ()
    """The inputs that were given no split, as they were typed, up to the folder of any wildcard."""
    has_train: bool = False
    """Whether train has other rows: those of another input, or of the dataset that is appended to."""
    earlier: Sequence[Input] = ()
    """The inputs of that dataset."""
    classes: Collection[str] = ()


def may_name_a_split(text: str) -> bool:
    """A quick test, which nearly every other name fails."""
    return _MAY_NAME_A_SPLIT.search(text.lower()) is not None


def plain_split(name: str) -> str | None:
    """The split that a name such as `Testing` or `test-01.csv` stands for."""
    marks = _marks(name)
    return marks[0].split if len(marks) == 1 and not marks[0].other_words else None


def splits_of(paths: Mapping[str, str], context: SplitContext, are_media: bool = False) -> dict[str, NamedSplit]:
    """The splits that some files' paths give. It is empty if they all go to train.

    Args:
        paths: The display path of each absolute path. One that ends in a slash stands for files of that folder.
    """
    if not paths:
        return {}
    start = len(common_folder(paths))
    found: dict[str, NamedSplit] = {}
    has_other_splits = any(entry.split not in (TRAIN, None) for entry in context.earlier)
    if has_other_splits or may_name_a_split("\n".join(path[start:] for path in paths)):
        found = _Paths(paths, start, context, are_media).splits()
    if not found and context.has_train and (shared := _split_of_all(paths, start, context)):
        found = dict.fromkeys(paths, shared)
    for path, named in found.items():
        check_not_drawn(named.split, paths[path], context)
    return found


def check_not_drawn(split: str, display_path: str, context: SplitContext) -> None:
    if split != TRAIN and split in dict(context.options.split) and not context.earlier:
        raise UsageError(
            f"{display_path} is already in the split {split}, which {option('split')} would also draw from train. Give "
            f"{option('split')} other names, or divide all the files anew with {option('inputs', {'train': 'PATH'})}."
        )


def check_one_split(folders: Collection[str], display_path: str) -> None:
    """Refuse a file, such as a WebDataset tar, whose rows come from the folders of several splits."""
    named = {split for folder in folders if (split := next(filter(None, map(plain_split, folder.split("/"))), None))}
    if len(named) > 1:
        raise ShardwrightError(
            f"{display_path}: it has folders for the splits {listed(sorted(named))}, and all its rows would go to one. "
            f"Pack each split by itself, or give them all to train with {option('inputs', {'train': 'PATH'})}."
        )


def notes_on(found: Mapping[str, NamedSplit]) -> list[str]:
    if not (splits := {named.split for named in found.values()}) - {TRAIN}:
        return []
    example = option("inputs", {"train": "PATH"})
    return [f"Took the splits from the paths: {listed(sorted(splits))}. To choose others, name them, as in {example}."]


def held_out_among(names: Collection[str], are_media: bool = False) -> str | None:
    """One of some relative paths in an existing dataset's train that this rule would hold out."""
    for name in filter(may_name_a_split, names):
        if next(filter(None, map(plain_split, name.split("/"))), TRAIN) != TRAIN:
            return name
    with contextlib.suppress(ShardwrightError):  # A doubt is no evidence.
        found = splits_of({f"/{name}": name for name in names}, SplitContext(Options()), are_media)
        return next((path[1:] for path, named in found.items() if named.split != TRAIN), None)
    return None


def two_rules_error(display_path: str, split: str, earlier: str) -> ShardwrightError:
    return ShardwrightError(
        f"{display_path}: its path names the split {split}, but the dataset has {earlier} in train. Add the new files "
        f"to train too with {option('inputs', {'train': 'PATH'})}, or hold them all out with "
        f"{option('overwrite', True)} in place of {option('append', True)}."
    )


@functools.lru_cache(maxsize=1024)
def _marks(name: str) -> tuple[_Mark, ...]:
    if not may_name_a_split(name) or _SOURCE_CODE.search(name):
        return ()
    text = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    for spelling, words in _RESPELLED.items():
        text = re.sub(spelling, words, text)
    stem = text.partition(".")[0]
    others = tuple(word for word in words_of(stem) if word not in _SPLIT_OF_WORD and word not in _FILLERS)
    return tuple(_Mark(_SPLIT_OF_WORD[word], others) for word in words_of(text) if word in _SPLIT_OF_WORD)


class _Paths:
    """Some paths, from the level at which they start to differ."""

    def __init__(self, paths: Mapping[str, str], start: int, context: SplitContext, are_media: bool) -> None:
        self._display_path, self._context, self._are_media = paths, context, are_media
        self._parts = {path: path[start:].split("/") for path in paths}
        self._marks = {
            path: [
                mark._replace(depth=depth)
                for depth, part in enumerate(parts)
                for mark in _marks(part)
                if not (mark.other_words and part in context.classes)
            ]
            for path, parts in self._parts.items()
        }
        self._roots = {storage.absolute(root or ".")[start:] for root in context.roots}
        self._remove_shared_words()

    def _remove_shared_words(self) -> None:
        """A word that every longer name has, as in `blood_test_2023.csv` and `blood_test_2024.csv`, divides nothing."""
        if not all(self._marks.values()):
            return
        counts = (
            collections.Counter(mark.split for mark in marks if mark.other_words) for marks in self._marks.values()
        )
        for split in functools.reduce(collections.Counter.__and__, counts).elements():
            for marks in self._marks.values():
                marks.remove(next(mark for mark in marks if mark.split == split and mark.other_words))

    def splits(self) -> dict[str, NamedSplit]:
        found = self._by_own_names() or self._at_one_depth() or self._one_each(self._marks)
        if len({named.split for named in found.values()}) > 1:
            self._check_some_are_plain(found)
            return found
        if not found:
            self._check_no_doubt()
        is_held_out = any(named.split != TRAIN for named in found.values())
        return found if self._context.has_train and is_held_out else {}

    def _by_own_names(self) -> dict[str, NamedSplit]:
        """Beside a folder or shards named `train`, each other name is a split's own, as are `test_a` and `extra`."""
        known = {entry.split for entry in self._context.earlier} | {TRAIN}
        folders = {path: (parts[0].lower(), parts[0]) for path, parts in self._parts.items() if parts[1:]}
        shards = {
            path: (found[1], parts[-1]) for path, parts in self._parts.items() if (found := _SHARD.fullmatch(parts[-1]))
        }
        for named in (each for each in (folders, shards) if len(each) == len(self._parts)):
            splits = {name: name if name in known else _own_split(name) for name, _ in named.values()}
            unmarked = [name for name in splits if name not in known and not _marks(name)]
            is_named = plain_split if unmarked else _marks
            has_held_out = any(name in known or is_named(name) for name, split in splits.items() if split != TRAIN)
            are_splits = splits.keys() <= known or (TRAIN in splits and len(unmarked) <= _FEW_FOLDERS)
            if has_held_out and are_splits and all(map(naming.is_split_name, splits.values())):
                return {path: NamedSplit(splits[name], part) for path, (name, part) in named.items()}
        return {}

    def _at_one_depth(self) -> dict[str, NamedSplit]:
        """The outermost level at which all paths name splits. Below it, `train` may well be a class."""
        for depth in sorted({mark.depth for mark in next(iter(self._marks.values()))}):
            level = {path: [mark for mark in marks if mark.depth == depth] for path, marks in self._marks.items()}
            found = self._one_each(level)
            if len({named.split for named in found.values()}) > 1:
                return found
        return {}

    def _one_each(self, marks_of: dict[str, list[_Mark]]) -> dict[str, NamedSplit]:
        if any(len({mark.split for mark in marks}) != 1 for marks in marks_of.values()):
            return {}
        return {path: NamedSplit(marks[0].split, self._parts[path][marks[0].depth]) for path, marks in marks_of.items()}

    def _check_some_are_plain(self, found: dict[str, NamedSplit]) -> None:
        """With no train beside them, `ab_test.csv` and `dev_tools.csv` may be two topics."""
        if not any(named.split == TRAIN or plain_split(named.part) for named in found.values()):
            rests = {mark.other_words for marks in self._marks.values() for mark in marks}
            if len(rests) > 1 and not self._context.has_train:
                path = next(iter(found))
                raise _doubt_error(self._display_path[path], found[path].split)

    def _check_no_doubt(self) -> None:
        """Refuse if some files look held out, though the paths do not give every file one split."""
        trains = {
            self._place(path, mark) for path, marks in self._marks.items() for mark in marks if mark.split == TRAIN
        }
        tops = {parts[0].lower().partition(".")[0] for parts in self._parts.values()}
        for path, marks in self._marks.items():
            for mark in marks:
                part = self._parts[path][mark.depth]
                if part in self._context.classes or (mark.split == "valid" and "invalid" in tops):
                    continue
                is_train = mark.split == TRAIN
                is_paired = not is_train and self._place(path, mark) in trains
                is_odd = self._may_be_a_class(path, mark, len(tops)) if is_train else self._looks_held_out(path, mark)
                if is_paired or (is_odd and not self._is_the_label(path, mark)):
                    raise _doubt_error(self._display_path[path], mark.split)

    def _place(self, path: str, mark: _Mark) -> tuple[object, ...]:
        """It is equal for `reviews_train.csv` and `reviews_test.csv` in one folder."""
        return *self._parts[path][: mark.depth], mark.other_words

    def _is_top_folder(self, path: str, mark: _Mark) -> bool:
        """Whether the word is the plain name of an input folder, or of one at the first level."""
        folders = self._parts[path][:-1]
        is_top = mark.depth == 0 or "/".join(folders[: mark.depth + 1]) in self._roots
        return is_top and mark.depth < len(folders) and not mark.other_words

    def _may_be_a_class(self, path: str, mark: _Mark, num_folders: int) -> bool:
        """`train/` beside `bus/` holds pictures of trains, and beside `query/` it is a split."""
        is_among_few = 1 < num_folders <= _FEW_FOLDERS + 1 and len(self._context.roots) == 1
        return self._are_media and is_among_few and self._is_top_folder(path, mark)

    def _looks_held_out(self, path: str, mark: _Mark) -> bool:
        if self._are_media or _SOURCE_CODE.search(path):
            return self._is_top_folder(path, mark)
        return not mark.other_words or len(self._parts) <= _FEW_FILES

    def _is_the_label(self, path: str, mark: _Mark) -> bool:
        """Whether the user has said that this name is a class."""
        below = len(self._parts[path]) - 1 - mark.depth
        return self._context.options.label_from_name == {0: "file", 1: "folder"}.get(below, "")


def _own_split(name: str) -> str:
    return TRAIN if {mark.split for mark in _marks(name)} == {TRAIN} else re.sub("[-. ]", "_", name)


def _split_of_all(paths: Mapping[str, str], start: int, context: SplitContext) -> NamedSplit | None:
    """The split that a name shared by all the files gives them, if they would otherwise join other rows in train."""
    path, display_path = next(iter(paths.items()))
    known = {entry.split for entry in context.earlier if entry.split != TRAIN}
    root = next((root for root in context.roots if f"{path}/".startswith(f"{storage.absolute(root or '.')}/")), "")
    *above, own = root.rstrip("/").split("/")
    names = [own, *path[len(storage.absolute(root or ".")) + 1 : start].split("/"), storage.name(path[start:])]
    if len(paths) > 1 and len(storage.absolute(root or ".")) >= start:  # The other files lie in other inputs.
        names = names[-1:]
    for name in names[:-1]:
        if name not in context.classes and (split := name.lower() if name.lower() in known else plain_split(name)):
            return NamedSplit(split, name)
    marks = [(name, mark) for name in names if name not in context.classes for mark in _marks(name)]
    earlier = [(entry.split, mark) for entry in context.earlier for mark in _marks(storage.name(entry.name))]
    for name, mark in marks:
        is_shared = name in names[:-1] or all(
            any(other.split == mark.split for other in _marks(storage.name(each))) for each in paths
        )
        if not is_shared or mark.split == TRAIN or any((at, old.split) == (TRAIN, mark.split) for at, old in earlier):
            continue
        is_paired = any(old.split == mark.split or old.other_words == mark.other_words for _, old in earlier)
        if not is_paired or len({each.split for _, each in marks}) > 1:
            raise _doubt_error(display_path, mark.split)
        return NamedSplit(mark.split, name)
    for number, split in enumerate(map(plain_split, reversed(above))):
        if split and split != TRAIN and (number == 0 or split in known):
            raise _doubt_error(display_path, split)
    return None


def _doubt_error(display_path: str, split: str) -> ShardwrightError:
    return ShardwrightError(
        f"{display_path}: its path may name the split {split}, but not every input is plainly named as one. Give each "
        f"input its split, as in {option('inputs', {'test': 'PATH'})}, or give them all to train with "
        f"{option('inputs', {'train': 'PATH'})}."
    )
