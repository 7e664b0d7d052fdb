"""YOLO: a text file for each image, with a class and a box on each line, and the classes' names in a YAML file."""

import math
import posixpath
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.readers.guessing.splits import plain_split
from shardwright.pipelines.readers.media.annotations.folder import IMAGE, AnnotatedImage, Annotations, Folder, stem_of
from shardwright.schemas.errors import ShardwrightError, printable, quote
from shardwright.schemas.format.statistics import MAX_CLASSES


def read(folder: Folder) -> Iterator[AnnotatedImage]:
    settings, where = _settings(folder)
    names = _names(folder, settings)
    known = {number: folder.classes.fix(number, name, folder.display_path) for number, name in names.items()}
    if lists := _lists(folder, settings):
        folder.use_lists(lists, folder.display_path + (where or "*.txt"))
    by_folder = {} if lists else folder.splits_by_path({path[: path.rfind("/") + 1] for path in folder.paths(IMAGE)})
    for path in folder.paths(IMAGE):
        if split := folder.listed_split(path) if lists else by_folder[path[: path.rfind("/") + 1]]:
            yield AnnotatedImage(path, split, _annotations(folder, path, known, "kpt_shape" in settings))
    yield from folder.listed_but_absent(where) if lists else ()


def _settings(folder: Folder) -> tuple[dict[str, Any], str]:
    import yaml

    for path in (*folder.paths(".yaml"), *folder.paths(".yml")):
        try:
            settings = yaml.safe_load(folder.text(path))
        except yaml.YAMLError as error:
            raise ShardwrightError(
                f"{folder.display_path}{path}: this is not valid YAML ({printable(str(error))}). Correct it."
            ) from None
        if isinstance(settings, dict) and isinstance(settings.get("names"), list | dict):
            return settings, path
    return {}, ""


def _names(folder: Folder, settings: dict[str, Any]) -> dict[int, str]:
    """It is empty if no file names the classes."""
    names = settings.get("names")
    for path in [] if names else [*folder.named("classes", ".txt"), *folder.paths(".names")][:1]:
        names = folder.text(path).strip().splitlines()
    pairs = names.items() if isinstance(names, dict) else enumerate(names or ())
    return {int(number): str(name).strip() for number, name in pairs if str(number).isdigit()}


def _lists(folder: Folder, settings: dict[str, Any]) -> dict[str, list[str]]:
    """The images of each split, if files list them, or if the settings name folders that exist here."""
    given = {split: settings[split] for split in ("train", "val", "test") if settings.get(split)}
    given = given or {split: path for path in folder.paths(".txt") if "/" not in path and (split := plain_split(path))}
    lists: dict[str, list[str]] = {}
    for split, places in given.items():
        places = [_tail(str(place)) for place in (places if isinstance(places, list) else [places])]
        # A set without a held-out split names its training images twice.
        if split == "train" or given[split] != given.get("train"):
            lists[split] = [image for place in places for image in _images_at(folder, place)]
    return {split: images for split, images in lists.items() if images} if lists.get("train") else {}


def _tail(path: str) -> list[str]:
    return [part for part in path.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _images_at(folder: Folder, parts: list[str]) -> list[str]:
    """Paths were often written on another machine, so the longest end of one that exists here is taken."""
    for place in ("/".join(parts[start:]) for start in range(len(parts))):
        if place.endswith(".txt") and folder.source(place):
            return [_image_named(folder, _tail(line)) for line in folder.text(place).splitlines() if line.strip()]
        if images := [path for path in folder.paths(IMAGE) if path.startswith(f"{place}/")]:
            return images
    return []


def _image_named(folder: Folder, parts: list[str]) -> str:
    ends = ["/".join(parts[start:]) for start in range(len(parts))]
    found = next(filter(folder.source, ends), None)
    return found or folder.nearest(folder.named(stem_of(ends[0]), IMAGE), ends[0]) or ends[0]


def _annotations(folder: Folder, image: str, known: dict[int, str], has_keypoints: bool) -> Annotations:
    beside = posixpath.splitext(image)[0] + ".txt"
    before, is_found, after = f"/{beside}".rpartition("/images/")
    file = next(filter(folder.source, [f"{before}/labels/{after}"[1:]] * bool(is_found) + [beside]), None)
    found = Annotations(file or image)
    for line, text in enumerate(folder.text(file).splitlines() if file else (), 1):
        if not text.strip():
            continue
        if (parsed := _parsed(text.split()[: 5 if has_keypoints else None])) is None:
            found.problem = f"line {line}, {quote(text)}, is not a class and then x, y, width and height from 0 to 1"
        elif known and parsed[0] not in known:
            found.problem = f"line {line} has the class {parsed[0]}, which has no name"
        else:
            found.boxes.append(parsed[1])
            found.labels.append(known.get(parsed[0]) or folder.classes.fix(parsed[0], str(parsed[0]), found.file))
        if found.problem:
            break
    return found


def _parsed(words: list[str]) -> tuple[int, tuple[float, float, float, float]] | None:
    """A line has a box, perhaps with a confidence, or else a polygon, which gives the box around it."""
    try:
        number, *values = map(float, words)
    except ValueError:
        return None
    if not (all(map(math.isfinite, values)) and number.is_integer() and 0 <= number < MAX_CLASSES - 1):
        return None
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        return int(number), (y - height / 2, x - width / 2, y + height / 2, x + width / 2)
    if len(values) < 6 or len(values) % 2:
        return None
    return int(number), (min(values[1::2]), min(values[::2]), max(values[1::2]), max(values[::2]))
