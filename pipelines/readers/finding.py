"""Expanding the files, folders, globs and archives that a user names, in an order that is the same everywhere."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterator

from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import archives, webdataset
from shardwright.pipelines.readers.guessing import left_out, paths
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import FileInfo, map_requests

_WILDCARD = re.compile(r"[*?\[]")
_MAX_ARCHIVE_DEPTH = 3

_Files = dict[str, Source]
"""Files by their paths below some folder."""


def single_file(path: str, info: FileInfo | None = None) -> Source:
    """The source for a file that an option names. It is looked up, unless the caller has its `info`."""
    if (info := info or storage.info(path)) is None:
        raise storage.MissingFileError(f"{path}: no such file. Check the path.")
    return _checked(_source(path, storage.absolute(path), info))


def _source(display_path: str, path: str, info: FileInfo) -> Source:
    """A file that is not a regular one gets a negative size, and is refused unless it is left out."""
    size = info.num_bytes if info.is_regular else -1
    return Source(
        path=path, display_path=display_path, name=display_path.rpartition("/")[2], num_bytes=size, stamp=info.stamp
    )


def _checked(source: Source) -> Source:
    check_file(source.display_path, source.path, source.num_bytes >= 0)
    return source


def check_file(display_path: str, path: str, is_regular: bool) -> None:
    if not is_regular and storage.info(path) is None:
        raise storage.MissingFileError(
            f"{display_path}: this is a link to a file that is not there. Fetch it, or remove it."
        )
    if not is_regular:
        raise ShardwrightError(
            f"{display_path}: inputs are read more than once, so a pipe will not do. Save it to a file."
        )
    if not display_path.isprintable() and any("\ud800" <= character <= "\udfff" for character in display_path):
        raise ShardwrightError(f"{display_path}: the file's name is not valid UTF-8. Rename it.")


def root_of(pattern: str) -> tuple[str, list[str]]:
    """The folder in which a glob starts, and its parts from there on. Anything else is its own root, with no parts."""
    if not (wildcard := _WILDCARD.search(pattern)):
        return pattern.rstrip("/") + "/", []
    root = pattern[: pattern.rfind("/", 0, wildcard.start()) + 1]
    return root, pattern[len(root) :].rstrip("/").split("/")


def walk(pattern: str) -> tuple[str, Iterator[tuple[str, FileInfo]]]:
    """The root of a folder or a glob, and its files by their paths from there. They are found as they are needed."""
    root, parts = root_of(pattern)
    if parts and any(storage.walk(pattern)):  # A folder's own name may have a bracket.
        root, parts = pattern.rstrip("/") + "/", []

    def may_match_below(folder: str) -> bool:
        if parts and storage.name(folder).startswith("."):
            return False
        return all(_is_named(name, [part]) for name, part in zip(folder.split("/"), before_any_depth, strict=False))

    before_any_depth = parts[: parts.index("**")] if "**" in parts else parts
    files = storage.walk(root, may_match_below, _fixed_start(parts))
    return root, (file for file in files if _glob_matches(file[0].split("/"), parts))


def _fixed_start(parts: list[str]) -> str:
    """What every path that a glob matches starts with, below the glob's root."""
    return _WILDCARD.split(parts[0])[0] if parts else ""


class Finder:
    """Expands patterns, and remembers what it left out and which Hive partitions it passed through.

    Args:
        unpack_folder: As for `archives.Unpacker`.
        is_ours: Whether an absolute path is that of the job's output, or of a file that an option names. Those may
            well lie in a folder of inputs.
    """

    def __init__(self, unpack_folder: Callable[[], str] | None, is_ours: Callable[[str], bool]) -> None:
        self._unpacker, self.is_ours = archives.Unpacker(unpack_folder), is_ours
        self.left_out = left_out.LeftOut()
        self.path_column_names: set[str] = set()
        self._known: dict[str, FileInfo | None] = {}

    def notes(self) -> list[str]:
        for reason, display_path in self._unpacker.left_out:
            self.left_out.add(reason, display_path)
        return self.left_out.notes()

    def look_up(self, patterns: list[str]) -> None:
        """Ask an object store about many patterns at once, which `expand` would do one at a time."""
        remote = list(filter(storage.is_remote, patterns))
        self._known |= zip(remote, map_requests(storage.info, remote), strict=True)

    def is_file(self, pattern: str) -> bool:
        if pattern not in self._known:
            self._known[pattern] = storage.info(pattern)
        return self._known[pattern] is not None

    def expand(self, pattern: str) -> list[Source]:
        """A file, the data under a folder or in an archive, or the data that a glob matches."""
        if info := self._known.pop(pattern) if pattern in self._known else storage.info(pattern):
            found = list(self._unpacked(single_file(pattern, info), 0))
        else:
            files, parts = self._matches(pattern)
            if not files:
                raise storage.MissingFileError(f"{pattern}: no file matches. Check the path.")
            found = list(self._data_among(files, parts, 0))
            if parts or "=" in storage.name(pattern):
                found = self._committed(found)
        if not found:
            raise ShardwrightError(" ".join([f"{pattern}: no file in it looks like data.", *self.notes()]))
        return sorted(found, key=lambda source: source.display_path.replace("/", "\0"))

    def _matches(self, pattern: str) -> tuple[_Files, list[str]]:
        """The files under a folder or a glob, and the parts of the glob from its first wildcard on."""
        if files := _files_under(pattern):
            return files, []
        parts = pattern.rstrip("/").split("/")
        for end in range(1, len(parts)):
            if archives.is_archive(archive := "/".join(parts[:end])) and storage.exists(archive):
                members = self._unpacker.members(single_file(archive))
                return _matching(members, parts[end:]), parts[end:]
        root, parts = root_of(pattern)
        if not parts:
            return {}, []
        if storage.is_remote(pattern):
            listed = storage.walk(root, prefix=_fixed_start(parts))
            return _matching({name: _source(root + name, root + name, info) for name, info in listed}, parts), parts
        for path in glob.glob(pattern, recursive=True):
            info, relative = storage.info(path), path[len(root) :]
            if info:
                files[relative] = _source(path, storage.absolute(path), info)
            else:
                files |= {storage.join(relative, name): source for name, source in _files_under(path).items()}
        return files, parts

    def _committed(self, found: list[Source]) -> list[Source]:
        """Apply the logs that a glob does not match, or that lie above a Hive partition's folder."""
        files = {source.path: source for source in found if not source.member}
        logs = {path: _source(path, path, info) for path, info in left_out.logs_around(files)}
        stale = left_out.uncommitted_files(files | logs) if logs else set()
        for source in (source for source in found if source.path in stale):
            self.left_out.add(left_out.UNCOMMITTED, source.display_path)
        return [source for source in found if source.path not in stale]

    def _data_among(self, files: _Files, parts: list[str], depth: int) -> Iterator[Source]:
        naming_parts = [part for part in parts if not _WILDCARD.match(part)]
        files = {path: source for path, source in files.items() if not self.is_ours(source.path)}
        self.path_column_names.update(key for path in files for key in paths.path_column_names(path))
        for source in self.left_out.data_among(files, lambda name: _is_named(name, naming_parts)):
            yield from self._unpacked(_checked(source), depth)

    def _unpacked(self, source: Source, depth: int) -> Iterator[Source]:
        if not archives.is_archive(source.path):
            yield source
        elif not source.path.lower().endswith(".zip") and webdataset.is_webdataset(source):
            yield source.replace(format=webdataset.FORMAT)
        elif depth >= _MAX_ARCHIVE_DEPTH:
            raise ShardwrightError(f"{source.display_path}: archives are nested more than {depth} deep. Unpack them.")
        elif not source.path.lower().endswith(".zip") and webdataset.are_rows(self._unpacker.members(source)):
            yield source.replace(format=webdataset.FORMAT)
        else:
            yield from self._data_among(self._unpacker.members(source), [], depth + 1)


def _is_named(name: str, parts: list[str]) -> bool:
    return any(name == part or fnmatch.fnmatchcase(name, part) for part in parts)


def _files_under(folder: str) -> _Files:
    display_path, absolute = folder.removesuffix("/"), storage.absolute(folder).removesuffix("/")
    return {name: _source(f"{display_path}/{name}", f"{absolute}/{name}", info) for name, info in storage.walk(folder)}


def _matching(files: _Files, wanted: list[str]) -> _Files:
    return {path: source for path, source in files.items() if _glob_matches(path.split("/"), wanted)}


def _glob_matches(parts: list[str], wanted: list[str]) -> bool:
    """Whether a glob's parts match a path, or a folder above it."""
    if not wanted or not parts:
        return not wanted
    if wanted[0] == "**":
        return any(_glob_matches(parts[skipped:], wanted[1:]) for skipped in range(len(parts)))
    return _is_named(parts[0], wanted[:1]) and _glob_matches(parts[1:], wanted[1:])
