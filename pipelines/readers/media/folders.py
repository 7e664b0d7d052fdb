"""Writing the listings of a job's image and audio files. A folder is walked, and its files are never all in memory."""

import collections
import contextlib
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from shardwright.pipelines.core.names import LABEL, media_kind
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Listing, Source
from shardwright.pipelines.readers import finding
from shardwright.pipelines.readers.guessing import left_out, media, paths
from shardwright.pipelines.readers.label_patterns import LabelPattern
from shardwright.pipelines.readers.media import listing
from shardwright.pipelines.readers.media.listing import Entry
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format import naming
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import FileInfo

_File = tuple[str, FileInfo, int]
"""A file's path below its folder, its description, and its offset in an archive."""

_MAX_NAMED = 3


@dataclass
class _OpenListing:
    path: str
    file: IO[bytes]
    num_bytes: int = 0
    num_files: int = 0
    named_bytes: int = 0


class MediaLister:
    """Takes the image and audio files among a job's inputs, and gives a source for each folder and split.

    Args:
        folder: Gives the folder for the listings.
        is_ours: As for `Finder`.
        patterns: All of the job's patterns.
    """

    def __init__(
        self, folder: Callable[[], str], options: Options, is_ours: Callable[[str], bool], patterns: list[str]
    ) -> None:
        self._folder, self._options, self._is_ours = folder, options, is_ours
        self._pattern = LabelPattern(options.label_pattern) if options.label_pattern else None
        self._sources: list[Source] = []
        self._single: dict[tuple[str | None, str | None, MediaKind], list[Source]] = collections.defaultdict(list)
        self._left_out: dict[str, tuple[int, list[str]]] = {}
        self._notes: dict[str, None] = {}
        self._some_labels: set[str] = set()
        self._has_unlabelled_train = False
        roots = sorted(storage.absolute(finding.root_of(pattern)[0] or ".") + "/" for pattern in patterns)
        may_overlap = any(later.startswith(root) for root, later in itertools.pairwise(roots))
        self._splits_by_file: dict[int, str] | None = {} if may_overlap else None

    def take_folder(self, pattern: str, split: str | None) -> bool:
        """List a folder or a glob, if it holds images or audio. Returns whether it does."""
        try:
            shown, walked = finding.walk(pattern)
            root = storage.absolute(shown or ".").removesuffix("/") + "/"
            files, sample = itertools.tee((name, info, 0) for name, info in walked if not self._is_ours(root + name))
            kind = media.kind_of_folder(name for name, *_ in sample)
        except storage.StorageError:
            if storage.is_remote(pattern):
                raise
            return False  # A glob may pass over a folder that cannot be read. Otherwise `Finder` reports it.
        del sample  # It would keep every file that `files` goes on to.
        if kind:
            is_folder = pattern.rstrip("/") + "/" == shown
            has_train = is_folder and any(any(storage.walk(root + name)) for name in media.TRAIN_FOLDERS)
            self._write(Listing(kind, root, shown), files, split, has_train)
        return kind is not None

    def take_files(self, sources: list[Source], split: str | None) -> bool:
        """Take what one pattern gave, if it is images or audio: a file, or the members of archives."""
        if kind := media.kind_of_folder(source.name for source in sources):
            for source in sources:
                self._single[split, source.member.path if source.member else None, kind].append(source)
        return kind is not None

    def sources(self, is_like_labelled: bool) -> list[Source]:
        """Finish. `is_like_labelled` says that the dataset follows one with a label, so that one class is enough."""
        for (split, archive, kind), files in self._single.items():
            root = paths.common_folder([file for file in files if media_kind(file.name) == kind] or files)
            inside = [file for file in files if file.path.startswith(root)]
            for file in (file for file in files if not file.path.startswith(root)):
                self._leave_out(media.OTHER_FILES, file.shown)
            names = [file.path[len(root) :] for file in inside]
            shown = inside[0].shown.removesuffix(names[0]) if inside[0].shown.endswith(names[0]) else root
            found = (
                (name, FileInfo(file.num_bytes, file.stamp or 0), file.member.offset if file.member else 0)
                for name, file in zip(names, inside, strict=True)
            )
            has_train = archive is not None and any(name.partition("/")[0] in media.TRAIN_FOLDERS for name in names)
            self._write(Listing(kind, root, shown, archive), sorted(found) if archive else found, split, has_train)
        listings = [source.listing for source in self._sources if source.listing]
        start = len(posixpath.commonprefix([each.folder for each in listings]).rpartition("/")[0]) + 1
        has_labels = bool(listings) and self._has_labels(is_like_labelled)
        return [
            source.replace(
                name=each.folder[start:] or f"{storage.name(each.folder)}/",
                listing=each._replace(prefix=each.folder[start:], has_labels=has_labels),
            )
            for source, each in zip(self._sources, listings, strict=True)
        ]

    def notes(self) -> list[str]:
        left = [
            f"Left out {reason}: {listed(names)}"
            + (f" and {counted(count - len(names), 'other')}." if count > len(names) else ".")
            for reason, (count, names) in sorted(self._left_out.items())
        ]
        return [*left, *self._notes]

    def _has_labels(self, is_like_labelled: bool) -> bool:
        options = self._options
        if options.label not in (None, LABEL):
            return False
        if LABEL in options.drop or options.label_from_name or (self._pattern and self._pattern.has_label):
            return True
        if self._has_unlabelled_train or len(self._some_labels) < 2 - is_like_labelled:
            if not is_like_labelled:
                ways = f"{option('label_from_name', 'folder')} or {option('label_pattern')}"
                self._notes[f"The files have no labels. To take them from their paths, pass {ways}."] = None
            return False
        self._notes[f"Took each file's label from its folder. To leave it out, pass {option('drop', LABEL)}."] = None
        return True

    def _leave_out(self, reason: str, shown: str) -> None:
        count, names = self._left_out.get(reason, (0, []))
        self._left_out[reason] = count + 1, [*names, shown][:_MAX_NAMED]

    def _write(self, described: Listing, files: Iterable[_File], split: str | None, has_train: bool) -> None:
        by_split: dict[str, _OpenListing] = {}
        with contextlib.ExitStack() as closing:
            for own_split, entry in self._entries(described, files, split, has_train and split is None):
                if (opened := by_split.get(own_split)) is None:
                    path = storage.join(self._folder(), f"files-{len(self._sources) + len(by_split)}")
                    opened = by_split[own_split] = _OpenListing(path, closing.enter_context(storage.create(path)))
                opened.num_bytes += opened.file.write(entry.line())
                opened.num_files += 1
                opened.named_bytes += entry.num_bytes
        if has_train and split is None and len(by_split) > 1:
            self._notes[f"Took the splits {listed(sorted(by_split))} from the names of the folders."] = None
        self._sources += [
            Source(
                path=opened.path,
                shown=described.shown_folder or ".",
                name="",
                num_bytes=opened.num_bytes,
                format=listing.FORMAT,
                split=own_split,
                is_staged=True,
                listing=described._replace(num_files=opened.num_files),
                named_bytes=opened.named_bytes,
            )
            for own_split, opened in by_split.items()
        ]

    def _entries(
        self, described: Listing, files: Iterable[_File], given_split: str | None, has_split_folders: bool
    ) -> Iterator[tuple[str, Entry]]:
        for name, info, offset in files:
            shown = described.shown_folder + name
            if left_out.is_left_out(name):
                self._leave_out(f"{left_out.HIDDEN}, and {left_out.DESCRIPTIONS}", shown)
                continue
            if media_kind(name) != described.kind:
                self._leave_out(media.reason_to_leave_out(name), shown)
                continue
            finding.check_file(shown, described.folder + name, info.is_regular)
            split, (*folders, file_name) = given_split or TRAIN, name.split("/")
            if has_split_folders and folders and naming.is_split_name(folders[0]):
                split = folders.pop(0).lower()
            label = folders[-1] if folders else None
            if self._options.label_from_name == "file":
                label = posixpath.splitext(file_name)[0]
            elif self._options.label_from_name and "/" not in name:
                label = storage.name(described.folder)
            columns: dict[str, str | None] = {}
            if self._pattern:
                named = self._pattern.match(name, shown)
                label, split, columns = (
                    named.label if self._pattern.has_label else label,
                    named.split or split,
                    named.columns,
                )
            if self._is_new(described.folder + name, shown, split):
                self._has_unlabelled_train |= label is None and split == TRAIN
                if label is not None and len(self._some_labels) < 2:
                    self._some_labels.add(label)
                yield split, Entry(name, info.num_bytes, listing.stamp_text(info.stamp), offset, label, columns)

    def _is_new(self, path: str, shown: str, split: str) -> bool:
        """Files are remembered only if two patterns could name the same one."""
        if self._splits_by_file is None:
            return True
        if (earlier := self._splits_by_file.get(key := hash(path))) not in (None, split):
            raise UsageError(f"{shown} is given to both {earlier} and {split}. Give it to one.")
        self._splits_by_file[key] = split
        return earlier is None
