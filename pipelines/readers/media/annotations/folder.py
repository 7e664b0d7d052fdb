"""What the three layouts share: an index of a folder's files in bounded memory, and one image's annotations."""

import posixpath
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.sources import Listing, Source
from shardwright.pipelines.readers import finding, streams
from shardwright.pipelines.readers.guessing import splits
from shardwright.pipelines.readers.media.listing import listed_file
from shardwright.schemas import media
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.features.class_label import NO_CLASS
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import MAX_CLASSES
from shardwright.schemas.io import storage

IMAGE = "image"


class Annotations(msgspec.Struct, omit_defaults=True):
    """What is known of one image. It is the `row` of the image's entry in a listing."""

    file: str
    """Where it was read."""
    size: tuple[float, float] = (0, 0)
    """The height and the width that were annotated. Zeros stand for the image as a viewer shows it."""
    boxes: list[tuple[float, float, float, float]] = []
    labels: list[str] = []
    flags: dict[str, list[int]] = {}
    """For each box, whether it is a crowd, or difficult, or truncated."""
    shapes: list[str] | None = None
    """For each box, the JSON of its COCO segmentation."""
    mask: tuple[str, str] | None = None
    """A file, and its digest."""
    source_id: str | None = None
    problem: str = ""
    """Why it is a bad row."""


class AnnotatedImage(NamedTuple):
    path: str
    split: str
    annotations: Annotations


class Classes:
    """The classes of all the folders of a job. Ids that the files give are kept, and 0 is the background."""

    def __init__(self) -> None:
        self._by_id: dict[int, str] = {}
        self._unnumbered: set[str] = set()

    def add(self, name: str) -> None:
        self._unnumbered.add(name)

    def fix(self, number: int, name: str, where: str) -> str:
        """Returns the name, with the id if another class has it too."""
        if any(known == name and other != number for other, known in self._by_id.items()):
            name = f"{name} ({number})"
        if self._by_id.setdefault(number, name) != name:
            raise ShardwrightError(
                f"{where}: the class {number} is {quote(name)}, and in another file it is "
                f"{quote(self._by_id[number])}. Number the classes alike in all files."
            )
        return name

    def names(self) -> tuple[tuple[str, ...], list[str]]:
        """The name of each id, and notes for the user."""
        by_id, notes = self._by_id, []
        if by_id and not (min(by_id) >= 0 and max(by_id) < MAX_CLASSES):
            by_id = {number: by_id[given] for number, given in enumerate(sorted(by_id), 1)}
            notes.append("Numbered the classes anew from 1, since their ids are too large or negative.")
        elif 0 in by_id:
            by_id = {number + 1: name for number, name in by_id.items()}
            notes.append("Added 1 to the id of each class, since detectors take 0 for the background.")
        names = [by_id.get(number, f"{NO_CLASS}{number})") for number in range(max(by_id, default=0) + 1)]
        return (*names, *sorted(self._unnumbered.difference(names))), notes


class Folder:
    """Its files are named by their paths below it. They wait in a temporary database, which layouts may use too.

    Attributes:
        given_split: The one that the user gave it to.
    """

    def __init__(
        self,
        pattern: str,
        given_split: str | None,
        context: splits.SplitContext | None,
        classes: Classes,
        is_ours: Callable[[str], bool],
    ) -> None:
        self.given_split, self._context, self.classes = given_split, context, classes
        self.display_path, walked = finding.walk(pattern)
        self.root = storage.absolute(self.display_path or ".").removesuffix("/") + "/"
        self.listing = Listing("image", self.root, self.display_path)
        self.notes: list[str] = []
        self.database = sqlite3.connect("")
        self.database.execute("CREATE TABLE files (path PRIMARY KEY, stem, kind, size, stamp, is_used) WITHOUT ROWID")
        files = ((p, info) for p, info in walked if info.is_regular and not (is_ours(self.root + p) or _is_hidden(p)))
        self.database.executemany(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?, 0)",
            ((path, stem_of(path), _kind_of(path), info.num_bytes, str(info.stamp)) for path, info in files),
        )
        self.database.execute("CREATE INDEX stems ON files (stem)")

    def paths(self, kind: str) -> Iterator[str]:
        """Those of all images, or of the files with one extension."""
        query = "SELECT path FROM files WHERE kind = ? ORDER BY path"
        return (path for (path,) in self.database.execute(query, [kind]))

    def named(self, stem: str, kind: str) -> list[str]:
        query = "SELECT path FROM files WHERE stem = ? AND kind = ? ORDER BY path"
        return [path for (path,) in self.database.execute(query, [stem, kind])]

    def source(self, path: str) -> Source | None:
        for size, stamp in self.database.execute("SELECT size, stamp FROM files WHERE path = ?", [path]):
            return listed_file(self.listing, path, size, int(stamp))
        return None

    def read(self, path: str) -> bytes:
        source = self.source(path)
        assert source is not None
        return source.read_whole()

    def text(self, path: str) -> str:
        data = self.read(path)
        encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
        return streams.decoded(data, encoding, self.display_path + path)

    def size_of(self, image: str) -> tuple[int, int]:
        """Its height and width before any turn, for annotations that do not state them."""
        opened = media.images.AnyImage(self.read(image))
        return (opened.size[1], opened.size[0]) if opened.orientation > 4 else opened.size

    def nearest(self, candidates: list[str], file: str) -> str | None:
        """The candidate whose path has the most words in common with a file's, unless two have as many."""
        words = set(splits.words_of(file))
        scores = [len(words.intersection(splits.words_of(posixpath.dirname(path)))) for path in candidates]
        return candidates[scores.index(max(scores))] if scores.count(max(scores, default=-1)) == 1 else None

    def use(self, path: str) -> None:
        self.database.execute("UPDATE files SET is_used = 1 WHERE path = ?", [path])

    def unused_images(self) -> tuple[int, str]:
        """How many no layout has asked for, and the first."""
        query = "SELECT count(*), min(path) FROM files WHERE kind = ? AND NOT is_used"
        return self.database.execute(query, [IMAGE]).fetchone()

    def splits_by_path(self, paths: Iterable[str]) -> dict[str, str]:
        """The split of each file, or of each folder that ends in a slash."""
        named = {self.root + path: path for path in paths}
        found: dict[str, splits.NamedSplit] = {}
        if self._context and not self.given_split:
            found = splits.splits_of({at: self.display_path + path for at, path in named.items()}, self._context, True)
            self.notes += splits.notes_on(found)
        return {path: found[at].split if at in found else self.given_split or TRAIN for at, path in named.items()}

    def use_lists(self, lists: dict[str, list[str]], where: str) -> None:
        """Take the splits from the folder's own lists of names. `listed_split` then looks a name up."""
        self.database.execute("CREATE TABLE listed (name PRIMARY KEY, split, is_found)")
        for split, names in lists.items():
            if self._context and not self.given_split:
                splits.check_not_drawn(split, where, self._context)
            for name in names:
                self.database.execute("INSERT OR IGNORE INTO listed VALUES (?, ?, 0)", [name, split])
                if (other := self.listed_split(name, is_found=False)) != (self.given_split or split):
                    raise ShardwrightError(
                        f"{where}: {quote(name)} is listed in both {other} and {split}. Keep it in one."
                    )
        if not self.given_split:
            self.notes.append(f"Took the splits from {where}: {', '.join(lists)}.")

    def listed_split(self, name: str, is_found: bool = True) -> str | None:
        self.database.execute("UPDATE listed SET is_found = ? WHERE name = ?", [is_found, name])
        found = self.database.execute("SELECT split FROM listed WHERE name = ?", [name]).fetchone()
        return found and (self.given_split or found[0])

    def listed_but_absent(self, where: str) -> Iterator[AnnotatedImage]:
        for name, split in self.database.execute("SELECT name, split FROM listed WHERE NOT is_found").fetchall():
            problem = "it is listed, and there is no such image with annotations"
            yield AnnotatedImage(name, self.given_split or split, Annotations(where, problem=problem))


def stem_of(path: str) -> str:
    return posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])[0]


def _kind_of(path: str) -> str:
    return IMAGE if media_kind(path) == IMAGE else posixpath.splitext(path)[1].lower()


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.split("/"))
