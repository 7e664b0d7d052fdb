"""Pascal VOC: an XML file for each image, masks in SegmentationClass, and lists of names in ImageSets."""

import posixpath
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from shardwright.pipelines.core import digests
from shardwright.pipelines.readers.guessing.splits import plain_split
from shardwright.pipelines.readers.media.annotations.folder import IMAGE, AnnotatedImage, Annotations, Folder, stem_of
from shardwright.schemas.errors import quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted
from shardwright.schemas.media.codecs import MediaError

MASKS = "SegmentationClass"
_LIST = re.compile(r"(.*/)?ImageSets/(Main/|Segmentation/|)([a-z]+)\.txt", re.IGNORECASE)
_FLAGS = ("difficult", "truncated")


def read(folder: Folder) -> Iterator[AnnotatedImage]:
    has_boxes = next(folder.paths(".xml"), None) is not None

    def files() -> Iterator[str]:
        return folder.paths(".xml") if has_boxes else filter(_is_mask, folder.paths(IMAGE))

    lists, where = _lists(folder, "Main/" if has_boxes else "Segmentation/")
    if lists:
        folder.use_lists(lists, folder.display_path + where)
    by_folder = {} if lists else folder.splits_by_path({path[: path.rfind("/") + 1] for path in files()})
    unlisted = 0
    for file in files():
        if split := folder.listed_split(stem_of(file)) if lists else by_folder[file[: file.rfind("/") + 1]]:
            path, annotations = _annotated(folder, file, has_boxes)
            yield AnnotatedImage(path, split, annotations)
        unlisted += not split
    yield from folder.listed_but_absent(where) if lists else ()
    folder.notes += [f"Left out {counted(unlisted, 'annotated image')} that no list in {where} names."] * bool(unlisted)


def _lists(folder: Folder, preferred: str) -> tuple[dict[str, list[str]], str]:
    """The names in each split, and their folder. `trainval` counts only where there is no `train`."""
    found = [match for path in folder.paths(".txt") if (match := _LIST.fullmatch(path))]
    found = [match for match in found if plain_split(match[3]) or match[3] == "trainval"]
    found = [match for match in found if match[2] == preferred] or found
    lists: dict[str, list[str]] = {}
    for match in (match for match in found if match[2] == found[0][2]):
        names = (line.strip() for line in folder.text(match[0]).splitlines())
        lists.setdefault(plain_split(match[3]) or match[3], []).extend(_name_in(name) for name in names if name)
    if (both := lists.pop("trainval", None)) and TRAIN not in lists:
        held_out = {name for names in lists.values() for name in names}
        lists[TRAIN] = [name for name in both if name not in held_out]
    return {split: names for split, names in lists.items() if names}, posixpath.dirname(found[0][0]) if found else ""


def _name_in(line: str) -> str:
    return stem_of(line) if re.search(r"\.(jpe?g|png|xml)$", line, re.IGNORECASE) else line


def _is_mask(path: str) -> bool:
    return MASKS in path.split("/")


def _annotated(folder: Folder, file: str, has_boxes: bool) -> tuple[str, Annotations]:
    found, alike = Annotations(file), folder.named(stem_of(file), IMAGE)
    path = folder.nearest([each for each in alike if "Segmentation" not in each], file)
    try:
        root = ElementTree.fromstring(folder.read(file).lstrip()) if has_boxes else None
        if root is not None and not path:
            path = folder.nearest(folder.named(stem_of(root.findtext("filename", "").strip()), IMAGE), file)
        if not path:
            raise MediaError("no one image in the folder has its name")
        if root is not None:
            _add_objects(found, root, folder, path)
    except (MediaError, ValueError) as error:
        found.problem = str(error)
    except (ElementTree.ParseError, LookupError) as error:
        found.problem = f"this is not valid XML ({error})"
    if (mask := folder.nearest(list(filter(_is_mask, alike)), file)) and (source := folder.source(mask)):
        found.mask = mask, digests.digest_of(source)
    for each in (each for each in alike if "Segmentation" in each):
        folder.use(each)
    return path or stem_of(file), found


def _add_objects(found: Annotations, root: ElementTree.Element, folder: Folder, image: str) -> None:
    height, width = (_number(root, f"size/{side}", "0") for side in ("height", "width"))
    found.size = height, width = (height, width) if height > 0 and width > 0 else folder.size_of(image)
    objects = root.findall("object")
    found.flags = {
        flag: [int(each.findtext(flag, "").strip().lower() in ("1", "true")) for each in objects] for flag in _FLAGS
    }
    for number, each in enumerate(objects, 1):
        if not (name := each.findtext("name", "").strip()):
            raise ValueError(f"object {number} has no name")
        folder.classes.add(name)
        top, left, bottom, right = (_number(each, f"bndbox/{corner}") for corner in ("ymin", "xmin", "ymax", "xmax"))
        found.boxes.append((top / height, left / width, bottom / height, right / width))
        found.labels.append(name)


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = element.findtext(path, "").strip() or default
    if not re.fullmatch(r"[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]{1,2})?", text):
        raise ValueError(f"{path} is {quote(text)}, which is not a number")
    return float(text.replace(",", "."))
