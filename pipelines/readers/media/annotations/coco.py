"""COCO: one JSON object with lists of images, of annotations and of categories, in any order.

The file is read in parts, and its lists are joined in the folder's database, so no list is ever whole in memory.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec
import numpy as np

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers.base import BATCH_BYTES, ReadContext
from shardwright.pipelines.readers.media.annotations.folder import IMAGE, AnnotatedImage, Annotations, Folder, stem_of
from shardwright.pipelines.readers.text import TextReader
from shardwright.schemas.errors import ShardwrightError, option, printable, quote
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.media.codecs import MediaError

T = TypeVar("T")

_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(info|licenses|images|annotations|categories|type)"\s*:')
_FIELDS = re.compile(rb'"(file_name|bbox|supercategory)"\s*:')
_LISTS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_HEAD_BYTES = 256 << 10
_QUOTE, _BACKSLASH, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\[]{}'


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Category(msgspec.Struct):
    id: int
    name: str | int


def is_coco(source: Source) -> bool:
    """JSON Lines may have the same keys, but its first object ends before its second line."""
    head = source.read(0, _HEAD_BYTES)
    is_lines = re.search(rb"\}\r?\n\{", head)
    return bool(_START.match(head) and _FIELDS.search(head) and _LISTS.search(head) and not is_lines)


def read(folder: Folder, files: list[Source] | None = None) -> Iterator[AnnotatedImage]:
    """`files` are the files of annotations. By default they are found in the folder."""
    if files is None:
        found = [source for path in folder.paths(".json") if (source := folder.source(path)) and is_coco(source)]
        # COCO's own folder also has captions and keypoints for the same images.
        files = [source for source in found if stem_of(source.name).startswith("instances")] or found
    if not files:
        raise ShardwrightError(
            f"{folder.display_path}: no .json file in it has COCO's lists. Check {option('format')}."
        )
    splits = folder.splits_by_path(source.name for source in files)
    for source in files:
        yield from _read_file(folder, source, splits[source.name])


def _read_file(folder: Folder, source: Source, split: str) -> Iterator[AnnotatedImage]:
    database, where, names, has_shapes = folder.database, source.display_path, {}, False
    database.executescript(
        "DROP TABLE IF EXISTS images; DROP TABLE IF EXISTS objects; "
        "CREATE TABLE images (id, json); CREATE TABLE objects (image, json)"
    )
    for key, texts in itertools.groupby(_elements(source), lambda pair: pair[0]):
        numbered = enumerate((text for _, text in texts), 1)
        if key == b"images":
            rows = ((str(_decoded(text, _Image, f"{where}: image {n:,}").id), text) for n, text in numbered)
            database.executemany("INSERT INTO images VALUES (?, ?)", rows)
        for number, text in numbered if key == b"annotations" else ():
            each = _decoded(text, _Object, f"{where}: annotation {number:,}")
            has_shapes = has_shapes or len(each.segmentation) > len(b"[[],[]]")
            database.execute("INSERT INTO objects VALUES (?, ?)", [str(each.image_id), text])
        for number, text in numbered if key == b"categories" else ():
            category = _decoded(text, _Category, f"{where}: category {number:,}")
            names[category.id] = folder.classes.fix(category.id, str(category.name), where)
    database.executescript("CREATE INDEX by_image ON objects (image); CREATE INDEX by_id ON images (id)")
    for query, problem in [
        ("SELECT id FROM images GROUP BY id HAVING count(*) > 1", "two images have the id {}. Give each its own"),
        (
            "SELECT image FROM objects WHERE image NOT IN (SELECT id FROM images)",
            "no image has the id {}, which an annotation names. Add it",
        ),
    ]:
        for (number,) in database.execute(f"{query} LIMIT 1"):
            raise ShardwrightError(f"{where}: {problem.format(quote(number))}.")
    for number, text in database.execute("SELECT id, json FROM images ORDER BY rowid"):
        texts = database.execute("SELECT json FROM objects WHERE image = ? ORDER BY rowid", [number])
        objects = [_decoded(each, _Object, where) for (each,) in texts]
        path, annotations = _annotated(folder, source, _decoded(text, _Image, where), objects, names)
        annotations.shapes = [bytes(each.segmentation).decode() for each in objects] if has_shapes else None
        yield AnnotatedImage(path, split, annotations)


def _annotated(
    folder: Folder, source: Source, image: _Image, objects: list[_Object], names: dict[int, str]
) -> tuple[str, Annotations]:
    found, name = Annotations(source.name, source_id=str(image.id)), image.file_name.replace("\\", "/")
    alike = [path for path in folder.named(stem_of(name), IMAGE) if path.endswith(posixpath.basename(name))]
    path = folder.nearest([each for each in alike if f"/{each}".endswith(f"/{name}")] or alike, source.name)
    if path is None:
        found.problem = f"it may be {alike[0]} or {alike[1]}" if alike else "there is no such image in the folder"
        return name, found
    try:
        height, width = (image.height, image.width) if image.height and image.width else folder.size_of(path)
        found.labels = [names[each.category_id] for each in objects]
    except (MediaError, KeyError) as error:
        found.problem = str(error) if isinstance(error, MediaError) else f"no category has the id {error}"
        return path, found
    found.size, found.flags = (height, width), {"crowd": [int(bool(each.iscrowd)) for each in objects]}
    corners = (each.bbox for each in objects)
    found.boxes = [(y / height, x / width, (y + high) / height, (x + wide) / width) for x, y, wide, high in corners]
    return path, found


def _decoded(text: bytes, kind: type[T], where: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ShardwrightError(
            f"{where} is not as COCO's format has it ({printable(str(error))}). Correct it."
        ) from None


def _elements(source: Source) -> Iterator[tuple[bytes, bytes]]:
    """The JSON of each object in each list of the file's one object, with the list's key."""
    state, pending, key = np.zeros(3, np.int64), b"", b""
    for chunk in TextReader(source, ReadContext()).chunks(FileRange(source=0), BATCH_BYTES):
        edges = [0] * bool(pending) + (_edges(ndarrays.as_bytes(chunk), state) + len(pending)).tolist()
        pending += chunk
        for start, stop in zip(edges[::2], edges[1::2], strict=False):
            if pending[start] == _QUOTE:
                key = pending[start + 1 : stop]
            else:
                yield key, pending[start : stop + 1]
        pending = pending[edges[-1] :] if len(edges) % 2 else b""
        if len(pending) > limits.LINE_BYTES:
            break
    source.check_unchanged()
    if state.any():
        raise ShardwrightError(f"{source.display_path}: a bracket or a quote is never closed. Copy the file again.")


@compiled
def _edges(text: Bytes, state: Ints) -> Ints:
    """The first and the last byte of each string of the outer object, and of each object two levels below it.

    `state` carries the depth, and whether a string or an escape is open, from one part of the file to the next.
    """
    edges, (depth, in_string, is_escaped) = [0][:0], state
    for at, byte in enumerate(text):
        if is_escaped or (in_string and byte != _QUOTE):
            is_escaped = not is_escaped and byte == _BACKSLASH
            continue
        depth -= byte in (_CLOSE_LIST, _CLOSE_OBJECT)
        in_string ^= byte == _QUOTE
        if (depth == 1 and byte == _QUOTE) or (depth == 2 and byte in (_OPEN_OBJECT, _CLOSE_OBJECT)):
            edges.append(at)
        depth += byte in (_OPEN_LIST, _OPEN_OBJECT)
    state[:] = depth, in_string, np.int64(is_escaped)
    return np.array(edges)
