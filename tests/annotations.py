"""Pictures with painted objects, and their annotations in each layout."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests import media
from tests.pipelines.running import write

PAINTS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
COCO_IDS = {"red": 1, "green": 3, "blue": 7}


class Scene(NamedTuple):
    height: int
    width: int
    objects: dict
    """From a paint to the top, left, bottom and right of its rectangle, in pixels."""

    def painted(self, values, depth=()):
        pixels = np.zeros((self.height, self.width, *depth), np.uint8)
        for name, (top, left, bottom, right) in self.objects.items():
            pixels[top:bottom, left:right] = values[name]
        return pixels

    def file(self, orientation=1):
        return media.encoded(self.painted(PAINTS, [3]), **(media.turned(orientation) if orientation > 1 else {}))

    def shares(self):
        return np.reshape(list(self.objects.values()), (-1, 4)) / ([self.height, self.width] * 2)


def scenes(count, seed=0):
    """Each object has a third of the width to itself. Every fifth picture has none."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        height, third = int(rng.integers(40, 90)), int(rng.integers(16, 30))
        objects = {}
        for place, name in enumerate(list(PAINTS)[: 3 - number % 2] if number % 5 < 4 else ()):
            top, left = int(rng.integers(height - 12)), place * third + int(rng.integers(4))
            objects[name] = (
                top,
                left,
                int(rng.integers(top + 12, height + 1)),
                (place + 1) * third - int(rng.integers(4)),
            )
        made.append(Scene(height, 3 * third, objects))
    return made


def write_coco(folder, scenes, orientations=(1,), change=lambda fields: None, name="instances.json"):
    fields = {"images": [], "annotations": [], "categories": [{"id": n, "name": name} for name, n in COCO_IDS.items()]}
    for number, scene in enumerate(scenes):
        write(f"{folder}/images/{number}.png", scene.file(orientations[number % len(orientations)]))
        fields["images"].append(
            {"id": number, "file_name": f"{number}.png", "height": scene.height, "width": scene.width}
        )
        for paint, (top, left, bottom, right) in scene.objects.items():
            outline = [left, top, right, top, right, bottom, left, bottom]
            fields["annotations"].append(
                {"id": len(fields["annotations"]), "image_id": number, "category_id": COCO_IDS[paint], "iscrowd": 0}
                | {"bbox": [left, top, right - left, bottom - top], "segmentation": [outline]}
            )
    change(fields)
    write(f"{folder}/{name}", json.dumps(fields))
    return folder


def voc_xml(scene):
    objects = "".join(
        f"<object><name>{name}</name><difficult>{int(name == 'blue')}</difficult><bndbox><xmin>{left}</xmin>"
        f"<ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, (top, left, bottom, right) in scene.objects.items()
    )
    return f"<annotation><size><width>{scene.width}</width><height>{scene.height}</height></size>{objects}</annotation>"


def write_voc(folder, scenes, orientations=(1,)):
    """Its masks have a palette, and the classes' numbers in the order of their names."""
    for number, scene in enumerate(scenes):
        write(f"{folder}/JPEGImages/{number}.png", scene.file(orientations[number % len(orientations)]))
        write(f"{folder}/Annotations/{number}.xml", voc_xml(scene))
        mask = Image.fromarray(scene.painted({"blue": 1, "green": 2, "red": 3}))
        mask.putpalette([9, 9, 9, 200, 0, 90, 0, 70, 0, 50, 50, 250])
        write(f"{folder}/SegmentationClass/{number}.png", media.encoded(mask))
    return folder


def write_yolo(folder, scenes, num_held_out=0):
    for number, scene in enumerate(scenes):
        split = "val" if number < num_held_out else "train"
        write(f"{folder}/images/{split}/{number}.png", scene.file())
        lines = [
            f"{list(PAINTS).index(name)} {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}\r\n"
            for name, (top, left, bottom, right) in zip(scene.objects, scene.shares(), strict=True)
        ]
        if lines:
            write(f"{folder}/labels/{split}/{number}.txt", "".join(lines))
    write(f"{folder}/data.yaml", f"train: /elsewhere/images/train\nval: ../images/val\nnames: {list(PAINTS)}")
    return folder
