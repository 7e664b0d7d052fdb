"""Tar and zip archives, whose members are read like a folder's files.

A member of a plain tar file is read where it lies. Any other archive is first unpacked into one file in the job's work
folder, so that workers can read its members in any order. No member's name is ever used as a path to write to.
"""

import lzma
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Member, Source
from shardwright.pipelines.readers import streams
from shardwright.schemas.errors import ShardwrightError, UsageError, one_line
from shardwright.schemas.io import storage

_NAME = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|gzip|bz2|xz|zst|zstd))$", re.IGNORECASE)
_COPY_BYTES = 4 << 20
_MAX_LINK_BYTES = 4096
_LINKS = "links that lead to no file of their archive"
_REPLACED = "members that a later one of the same name replaces"

_Place = tuple[str, int, int]
"""A member's name, and the offset and the size of its bytes."""


def is_archive(path: str) -> bool:
    return _NAME.search(path[-10:]) is not None


class Unpacker:
    """Lists the members of archives, and unpacks each archive at most once.

    Args:
        folder: Gives the folder for unpacked copies. It is None if the job needs files that exist by themselves.
    """

    def __init__(self, folder: Callable[[], str] | None) -> None:
        self._folder = folder
        self._members: dict[str, dict[str, Source]] = {}
        self.left_out: list[tuple[str, str]] = []
        """The reason and the path of each member that is not read."""

    def members(self, archive: Source) -> dict[str, Source]:
        """An archive's files by name. If a name was added twice, the last one counts, as it would on disk."""
        if archive.path not in self._members:
            if self._folder is None:
                raise UsageError(f"{archive.display_path}: this command cannot read inside an archive. Unpack it.")
            copy = f"archive-{len(self._members)}"
            members = self._members[archive.path] = {}
            for source in self._list(archive, self._folder, copy):
                if source.name in members:
                    self.left_out.append((_REPLACED, source.display_path))
                members[source.name] = source
            archive.check_unchanged()
        return self._members[archive.path]

    def _list(self, archive: Source, folder: Callable[[], str], copy: str) -> Iterator[Source]:
        is_zip, stored = archive.path.lower().endswith(".zip"), archive
        links: dict[str, str] = {}
        try:
            if is_zip or streams.compression_of(archive, ReadOptions()):
                path = storage.join(folder(), copy)
                with storage.create(path) as file:
                    if is_zip:
                        places = list(_unzip(archive, file, links))
                    else:
                        with streams.open_stream(archive, ReadOptions()) as stream:
                            file.writelines(iter(lambda: stream.read(_COPY_BYTES), b""))
                    stored = Source(
                        path=path, display_path=archive.display_path, name=archive.name, num_bytes=file.tell()
                    )
            if not is_zip:
                places = list(_tar_places(stored, links))
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
            cause = one_line(error) or "it ends too soon"
            raise ShardwrightError(
                f"{archive.display_path}: the archive is damaged or cut short ({cause}). Copy or download it again."
            ) from None
        start = stored.member.offset if stored.member else 0
        for name, offset, size in [*places, *self._linked(archive, places, links)]:
            name = _normal(name)
            if name == storage.name(archive.path):  # pandas names the only member of a.csv.tar.gz after the archive.
                name = _NAME.sub("", name)
            path, display_path = f"{archive.path}/{name}", f"{archive.display_path}/{name}"
            member = Member(stored.stored_path, start + offset)
            yield Source(
                path=path, display_path=display_path, name=name, num_bytes=size, stamp=stored.stamp, member=member
            )

    def _linked(self, archive: Source, places: list[_Place], links: dict[str, str]) -> Iterator[_Place]:
        """A symbolic link to another member stands for it, as it would on disk. No link leads out of the archive."""
        files = {_normal(name): (offset, size) for name, offset, size in places} if links else {}
        for name, target in links.items():
            if place := files.get(posixpath.normpath(posixpath.join(posixpath.dirname(_normal(name)), target))):
                yield name, *place
            else:
                self.left_out.append((_LINKS, f"{archive.display_path}/{name}"))


def _normal(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _unzip(archive: Source, copy: IO[bytes], links: dict[str, str]) -> Iterator[_Place]:
    with archive.open() as file, zipfile.ZipFile(file) as zipped:
        for entry in zipped.infolist():
            if stat.S_ISLNK(entry.external_attr >> 16):
                with _open_zipped(archive, zipped, entry) as member:
                    links[entry.filename] = member.read(_MAX_LINK_BYTES).decode(errors="replace")
            elif not entry.is_dir():
                offset = copy.tell()
                with _open_zipped(archive, zipped, entry) as member:
                    shutil.copyfileobj(member, copy, _COPY_BYTES)
                yield entry.filename, offset, copy.tell() - offset


def _tar_places(stored: Source, links: dict[str, str]) -> Iterator[_Place]:
    files: dict[str, tuple[int, int]] = {}
    with stored.open() as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for entry in tar:
            if entry.issparse():
                raise ShardwrightError(f"{stored.display_path}: {entry.name} is a sparse file. Unpack the archive.")
            if entry.isfile() or (entry.islnk() and entry.linkname in files):
                files[entry.name] = files[entry.linkname] if entry.islnk() else (entry.offset_data, entry.size)
                yield entry.name, *files[entry.name]
            elif not entry.isdir():
                links[entry.name] = entry.linkname
        # `tarfile` takes a damaged header, or the end of a file that was cut between members, for the end.
        end = file.seek(tar.offset)
        if end >= stored.num_bytes or any(rest.strip(b"\0") for rest in iter(lambda: file.read(_COPY_BYTES), b"")):
            raise tarfile.ReadError(f"there is neither a member nor the end at byte {end:,}")


def _open_zipped(archive: Source, zipped: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return zipped.open(entry)
    except RuntimeError:  # This includes NotImplementedError.
        raise ShardwrightError(
            f"{archive.display_path}: {entry.filename} is encrypted, or compressed by an unusual method. Unpack the "
            "archive."
        ) from None
