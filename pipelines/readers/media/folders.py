"""Writing the listings of a job's image and audio files. A folder is walked, and its files are never all in memory."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator

from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import InputPattern, Request
from shardwright.pipelines.core.sources import Listing, Source
from shardwright.pipelines.readers import finding
from shardwright.pipelines.readers.guessing import left_out, media, paths
from shardwright.pipelines.readers.guessing.splits import SplitContext
from shardwright.pipelines.readers.media import listing, row_facts
from shardwright.pipelines.readers.media.annotations import coco
from shardwright.pipelines.readers.media.annotations.listing import AnnotationLister, Clues
from shardwright.pipelines.readers.media.row_facts import File, FoundFiles, Model, RowFacts
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import FileInfo

_File = tuple[str, FileInfo, int]
"""A file's path below its folder, its description, and its offset in an archive."""

_MAX_NAMED = 3


class MediaLister:
    """Takes the image and audio files among a job's inputs, and gives a source for each folder and split.

    Args:
        folder: Gives the folder for the listings.
        is_ours: As for `Finder`.
        context: As for `RowFacts`.
    """

    def __init__(
        self,
        folder: Callable[[], str],
        request: Request,
        options: Options,
        is_ours: Callable[[str], bool],
        context: SplitContext | None,
        model: Model,
    ) -> None:
        self._folder, self._request, self._options, self._is_ours = folder, request, options, is_ours
        self._context, self._model = context, model
        self._inputs: list[FoundFiles] = []
        self._sources: list[Source] = []
        self._annotated = AnnotationLister(folder, context, is_ours)
        self._single: dict[tuple[str | None, str | None, MediaKind], list[Source]] = collections.defaultdict(list)
        self._left_out: dict[str, tuple[int, list[str]]] = {}
        self._notes: list[str] = []
        self.metadata: list[Source] = []
        """The tables that `sources` joined to the files."""
        patterns = [given.pattern for given in request.inputs if isinstance(given, InputPattern)]
        roots = sorted(storage.absolute(finding.root_of(pattern)[0] or ".") + "/" for pattern in patterns)
        may_overlap = any(later.startswith(root) for root, later in itertools.pairwise(roots))
        self._splits_by_file: dict[int, str] | None = {} if may_overlap else None

    def close(self) -> None:
        for found in self._inputs:
            found.close()

    def take_folder(self, pattern: str, split: str | None) -> bool:
        """List a folder or a glob, if it holds images or audio. Returns whether it does."""
        if self._options.format:
            self._annotated.take(pattern, split, self._options.format)
            return True
        clues, left_out_before = Clues(), dict(self._left_out)

        def seen(walked: Iterable[tuple[str, FileInfo]]) -> Iterator[_File]:
            for name, info in (each for each in walked if not self._is_ours(root + each[0])):
                clues.see(name, info.num_bytes * info.is_regular)
                yield name, info, 0

        try:
            display_path, walked = finding.walk(pattern)
            root = storage.absolute(display_path or ".").removesuffix("/") + "/"
            files, sample = itertools.tee(seen(walked))
            kind = media.kind_of_folder(name for name, *_ in sample if not row_facts.is_metadata_table(name))
        except storage.StorageError:
            if storage.is_remote(pattern):
                raise
            return False  # A glob may pass over a folder that cannot be read. Otherwise `Finder` reports it.
        del sample  # It would keep every file that `files` goes on to.
        if kind:
            self._take(Listing(kind, root, display_path), files, split)
        if not (format_name := clues.format_in(root)):
            return kind is not None
        if kind:
            self._inputs.pop().close()
            self._left_out = left_out_before
        self._annotated.take(pattern, split, format_name)
        return True

    def take_files(self, sources: list[Source], split: str | None) -> bool:
        """Take what one pattern gave, if it is images or audio: a file, the members of archives, or a COCO file."""
        first, is_named = sources[0], self._options.format == "coco"
        is_one_file = len(sources) == 1 and not first.member
        if is_one_file and (is_named or (first.name.endswith(".json") and coco.is_coco(first))):
            self._annotated.take_coco_file(first, split, self._request.media_folder)
            return True
        if self._options.format:
            raise UsageError(
                f"{option('format', self._options.format)} reads a folder. Give that of {first.display_path}."
            )
        names = (source.name for source in sources if not row_facts.is_metadata_table(source.name))
        if kind := media.kind_of_folder(names):
            for source in sources:
                self._single[split, source.member.path if source.member else None, kind].append(source)
        return kind is not None

    def sources(self) -> list[Source]:
        """Finish, and write the listings."""
        for (split, archive, kind), files in self._single.items():
            self._take_single(files, kind, archive, split)
        if (annotated := self._annotated.sources()) and self._inputs:
            raise UsageError(
                f"{annotated[0].display_path} has annotations, and {self._inputs[0].listing.display_folder} has none. "
                "Prepare each by itself."
            )
        if not self._inputs:
            return _named(annotated, has_labels=False)
        facts = RowFacts(self._inputs, self._request, self._options, self._context, self._model)
        for found, joined in zip(self._inputs, facts.metadata, strict=True):
            for path in found.tables.keys() - joined.tables.keys():
                self._leave_out(media.reason_to_leave_out(path), found.tables[path].display_path)
            self.metadata += joined.tables.values()
        for number, found in enumerate(self._inputs):
            self._write(found, facts.entries(number))
        if self.metadata:
            tables = listed([table.display_path for table in self.metadata])
            self._notes.append(f"Joined the rows of {tables} to their files.")
        self._notes += facts.notes
        return _named(self._sources, facts.has_labels)

    def notes(self) -> list[str]:
        left = [
            f"Left out {reason}: {listed(names)}"
            + (f" and {counted(count - len(names), 'other')}." if count > len(names) else ".")
            for reason, (count, names) in sorted(self._left_out.items())
        ]
        return [*left, *self._notes, *self._annotated.notes]

    def _leave_out(self, reason: str, display_path: str) -> None:
        count, names = self._left_out.get(reason, (0, []))
        self._left_out[reason] = count + 1, [*names, display_path][:_MAX_NAMED]

    def _take_single(self, files: list[Source], kind: MediaKind, archive: str | None, split: str | None) -> None:
        wanted = [file for file in files if media_kind(file.name) == kind or row_facts.is_metadata_table(file.name)]
        root = paths.common_folder(file.path for file in wanted or files)
        inside = [file for file in files if file.path.startswith(root)]
        for file in (file for file in files if not file.path.startswith(root)):
            self._leave_out(media.OTHER_FILES, file.display_path)
        names = [file.path[len(root) :] for file in inside]
        first = inside[0].display_path
        display_path = first.removesuffix(names[0]) if first.endswith(names[0]) else root
        found = (
            (name, FileInfo(file.num_bytes, file.stamp or 0), file.member.offset if file.member else 0)
            for name, file in zip(names, inside, strict=True)
        )
        self._take(Listing(kind, root, display_path, archive), sorted(found) if archive else found, split)

    def _take(self, described: Listing, files: Iterable[_File], split: str | None) -> None:
        self._inputs.append(found := FoundFiles(described, split))
        found.fill(self._media_among(files, found))

    def _media_among(self, files: Iterable[_File], found: FoundFiles) -> Iterator[File]:
        described = found.listing
        for name, info, offset in files:
            display_path, path = described.display_folder + name, described.folder + name
            if left_out.is_left_out(name):
                self._leave_out(f"{left_out.HIDDEN}, and {left_out.DESCRIPTIONS}", display_path)
            elif media_kind(name) == described.kind:
                finding.check_file(display_path, path, info.is_regular)
                yield name, info.num_bytes, info.stamp, offset
            elif row_facts.is_metadata_table(name):
                finding.check_file(display_path, path, info.is_regular)
                found.tables[name] = listing.listed_file(described, name, info.num_bytes, info.stamp, offset)
            else:
                self._leave_out(media.reason_to_leave_out(name), display_path)

    def _write(self, found: FoundFiles, entries: Iterable[tuple[str, listing.Entry]]) -> None:
        with listing.ListingWriter(self._folder, f"files-{len(self._sources)}", found.listing) as writer:
            for split, entry in entries:
                if self._is_new(found.listing, entry.name, split):
                    writer.add(split, entry)
        format_name = listing.WITH_METADATA if self.metadata else listing.FORMAT
        self._sources += writer.sources(format_name, found.split is not None or self._context is None)

    def _is_new(self, described: Listing, name: str, split: str) -> bool:
        """Files are remembered only if two patterns could name the same one."""
        if self._splits_by_file is None:
            return True
        if (earlier := self._splits_by_file.get(key := hash(described.folder + name))) not in (None, split):
            raise UsageError(
                f"{described.display_folder}{name} is given to both {earlier} and {split}. Give it to one."
            )
        self._splits_by_file[key] = split
        return earlier is None


def _named(sources: list[Source], has_labels: bool) -> list[Source]:
    """Name the listings by their paths from the deepest folder that holds them all."""
    listings = [source.listing for source in sources if source.listing]
    start = len(paths.common_folder(each.folder for each in listings))
    return [
        source.replace(
            name=each.folder[start:] or f"{storage.name(each.folder)}/",
            listing=each._replace(prefix=each.folder[start:], has_labels=has_labels),
        )
        for source, each in zip(sources, listings, strict=True)
    ]
