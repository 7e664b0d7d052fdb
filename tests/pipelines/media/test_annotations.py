"""COCO, Pascal VOC and YOLO: what is read from their folders, and what is stored."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from pycocotools import mask as coco_masks

from shardwright.reader import open_records
from shardwright.schemas.media import shapes
from tests import media
from tests.annotations import COCO_IDS, Scene, scenes, voc_xml, write_coco, write_voc, write_yolo
from tests.pipelines.running import contents, write, write_jsonl

LAYOUTS = pytest.mark.parametrize("write_folder", [write_coco, write_voc, write_yolo])
ONE = Scene(40, 60, {"red": (10, 20, 30, 50)})
SKIP = "--on-bad-row skip --max-bad-share 1"


def by_number(written, split="train"):
    return {int(Path(record["path"]).stem): record for record in written.records(split)}


@LAYOUTS
def test_each_layout_gives_its_boxes_and_keeps_images_without_objects(prep, write_folder):
    written = prep.convert(write_folder("data", given := scenes(10)))
    classes, records = written.features["boxes_label"]["classes"], by_number(written)
    assert written.manifest["format_version"] == 3 and len(records) == 10
    for number, scene in enumerate(given):
        np.testing.assert_allclose(np.reshape(records[number]["boxes"], (-1, 4)), scene.shares(), atol=1e-6)
        assert [classes[each] for each in records[number]["boxes_label"]] == list(scene.objects)
    label_map = next(Path("out").glob("label_map-*.pbtxt")).read_text()
    ids = {name: int(number) for number, name in re.findall(r"id: (\d+)\n  name: '(\w+)'", label_map)}
    assert ids == {name: classes.index(name) for name in COCO_IDS} and 0 not in ids.values()
    assert (ids == COCO_IDS) == (write_folder is write_coco)
    assert "already holds this data" in prep.notes("data")
    prep.run("verify out")


@pytest.mark.slow
def test_beam_writes_the_same_bytes(prep, beam_prep):
    prep.convert(write_coco("data", scenes(10)))
    beam_prep.convert("data --workers 2", "again")
    assert contents("again") == contents("out")


def test_tensorflow_finds_the_keys_of_its_detectors(prep):
    given = scenes(5)
    written = prep.convert(write_coco("data", given, change=lambda fields: fields["annotations"][0].update(iscrowd=1)))
    lists = {f"image/object/bbox/{name}": tf.float32 for name in ("ymin", "xmin", "ymax", "xmax")}
    lists |= {"image/object/class/label": tf.int64, "image/object/is_crowd": tf.int64, "image/object/mask": tf.string}
    single = {
        "image/encoded": tf.string,
        "image/source_id": tf.string,
        "image/height": tf.int64,
        "image/width": tf.int64,
    }
    spec = {key: tf.io.RaggedFeature(dtype) for key, dtype in lists.items()}
    spec |= {key: tf.io.FixedLenFeature((), dtype) for key, dtype in single.items()}
    for record in written.serialized():
        parsed = tf.io.parse_single_example(record, spec)
        scene = given[number := int(parsed["image/source_id"].numpy())]
        assert parsed["image/encoded"] == scene.file()
        assert (parsed["image/height"], parsed["image/width"]) == scene[:2]
        np.testing.assert_allclose(np.transpose([parsed[key] for key in list(lists)[:4]]), scene.shares(), atol=1e-6)
        assert sum(parsed["image/object/is_crowd"].numpy()) == (number == 0)
        for file, name in zip(parsed["image/object/mask"], scene.objects, strict=True):
            expected = scene.painted({other: other == name for other in scene.objects}, [1])
            np.testing.assert_array_equal(tf.io.decode_png(file, channels=1), expected)


@pytest.mark.filterwarnings("ignore:__array__")
def test_polygons_and_run_length_codes_are_drawn_as_pycocotools_draws_them():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size = rng.integers(1, 60, 2).tolist()
        polygons = [rng.uniform(-10, 70, 2 * rng.integers(3, 9)).round(rng.integers(3)).tolist() for _ in range(2)]
        code = coco_masks.merge(coco_masks.frPyObjects(polygons, *size))
        expected = coco_masks.decode(code)
        edges = np.flatnonzero(np.diff(expected.ravel("F"), prepend=0, append=2))
        for counts in None, code["counts"].decode(), np.diff(edges, prepend=0).tolist():
            mask = np.zeros(size, np.uint8)
            shapes.draw(mask, polygons if counts is None else {"size": size, "counts": counts}, 1)
            np.testing.assert_array_equal(mask, expected)


def test_a_coco_file_is_read_in_parts_however_it_is_saved(prep, monkeypatch):
    expected = prep.convert(write_coco("data", scenes(6))).serialized()
    fields = json.loads(Path("data/instances.json").read_text())
    fields = {"info": {"images": [{"note": 'a "}]" \\'}]}} | dict(reversed(fields.items()))
    write("data/instances.json", "\ufeff" + json.dumps(fields, indent=1).replace("\n", "\r\n"))
    monkeypatch.setattr("shardwright.pipelines.readers.media.annotations.coco.BATCH_BYTES", 37)
    assert prep.convert("data", "again").serialized() == expected
    assert prep.convert("data/instances.json", "file").serialized() == expected
    write("data/instances.json", json.dumps(fields)[:-9])
    assert "instances.json: a bracket or a quote is never closed" in prep.refuse("data")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"bbox": [50, 10, -30, 20]}, "box 1, from x=50, y=10 to x=20, y=30, is reversed"),
        ({"bbox": [200, 10, 30, 20]}, "lies mostly outside the image, which is 60 wide and 40 high"),
        ({"category_id": 2}, "no category has the id 2"),
        ({"segmentation": [[1, 2, 3]]}, "a polygon is not a list of x and y"),
        ({"segmentation": {"size": [4, 4], "counts": [16]}}, "a run-length code does not have the size"),
    ],
)
def test_a_bad_object_is_reported_with_its_files(prep, change, problem):
    write_coco("data", [ONE] * 3, change=lambda fields: fields["annotations"][1].update(change))
    error = prep.refuse("data")
    assert "data/images/1.png (instances.json)" in error and problem in error
    assert sorted(by_number(prep.convert(f"data {SKIP}"))) == [0, 2]


def test_an_empty_box_is_counted_and_named_and_takes_its_class_along(prep):
    scene = Scene(40, 60, {"red": (5, 5, 5, 9), "blue": (10, 20, 42, 50)})
    said = prep.run(f"to-tfrecord {write_voc('data', [scene])} --output out").output
    assert "0.png (Annotations/0.xml): box 1, from x=5, y=5 to x=9, y=5, is empty" in said
    assert "1 empty one left out" in said and "was cut at its edge" in said
    [record] = open_records("out")
    np.testing.assert_allclose(record["boxes"], [[0.25, 1 / 3, 1, 5 / 6]])
    assert record["boxes_difficult"].tolist() == record["boxes_label"].tolist() == [1]


def test_each_layout_has_its_own_split_lists(prep):
    write_voc("voc", scenes(5))
    for name, text in {"train": "0\r\n1\r\n", "val": "\ufeff2", "trainval": "0\n1\n2", "red_train": "0 1"}.items():
        write(f"voc/ImageSets/Main/{name}.txt", text)
    assert "Left out 2 annotated images" in prep.notes("voc")
    written = prep.convert("voc")
    assert [sorted(by_number(written, split)) for split in written.manifest["splits"]] == [[0, 1], [2]]
    write("voc/ImageSets/Main/test.txt", "1")
    assert '"1" is listed in both' in prep.refuse("voc")
    written = prep.convert(write_yolo("yolo", scenes(5), num_held_out=2), "from-yolo")
    assert [sorted(by_number(written, split)) for split in written.manifest["splits"]] == [[2, 3, 4], [0, 1]]
    write_coco(
        "coco",
        scenes(3),
        name="annotations/instances_train2017.json",
        change=lambda f: f["images"].pop(0) and _without(f, 0),
    )
    write_coco("coco", scenes(1), name="annotations/instances_val2017.json")
    written = prep.convert("coco", "from-coco")
    assert [sorted(by_number(written, split)) for split in written.manifest["splits"]] == [[1, 2], [0]]


def _without(fields, image):
    fields["annotations"] = [each for each in fields["annotations"] if each["image_id"] != image]


@pytest.mark.parametrize(
    ("write_folder", "file", "content", "problem"),
    [
        (write_voc, "Annotations/1.xml", voc_xml(ONE)[:-5], "this is not valid XML"),
        (write_voc, "Annotations/1.xml", voc_xml(ONE).replace(">20<", ">left<"), 'bndbox/xmin is "left"'),
        (write_voc, "Annotations/1.xml", voc_xml(ONE._replace(height=90)), "annotated as 60 wide and 90 high"),
        (write_voc, "SegmentationClass/1.png", ONE.file(), "the mask has colours"),
        (write_yolo, "labels/train/1.txt", "0 0.5 0.5 0.1\n", "line 1"),
        (write_yolo, "labels/train/1.txt", "\n5 0.5 0.5 0.1 0.1\n", "line 2 has the class 5, which has no name"),
    ],
    ids=range(6),
)
def test_a_bad_file_of_annotations_is_a_bad_row(prep, write_folder, file, content, problem):
    write(f"{write_folder('data', [ONE] * 3)}/{file}", content)
    error = prep.refuse("data")
    assert problem in error and re.search(r"/1\.(xml|txt)", error)
    assert sorted(by_number(prep.convert(f"data {SKIP}"))) == [0, 2]


@pytest.mark.parametrize(
    ("content", "name"), [(b"\xef\xbb\xbf0\n\xff", "UTF-8"), ("0\n0".encode("utf-16")[:-1], "UTF-16")]
)
def test_a_file_of_annotations_that_is_not_text_is_named_with_its_line(prep, content, name):
    write(f"{write_yolo('data', [ONE] * 3)}/labels/train/1.txt", content)
    assert f"1.txt:2: this is not valid {name}." in prep.refuse("data")


def test_changed_annotations_are_noticed_and_an_append_keeps_the_ids(prep):
    prep.convert(write_voc("data", [Scene(40, 60, {"blue": (0, 0, 9, 9), "red": (9, 9, 20, 20)})]))
    grown = prep.convert(f"{write_voc('more', [ONE])} --append")
    assert sorted(grown.column("boxes_label")) == [[1, 2], [2]]
    prep.convert("more", "other")
    write("more/Annotations/0.xml", voc_xml(ONE).replace(">20<", ">21<"))
    assert "--overwrite" in prep.run("to-tfrecord more --output other", 1).stderr


def test_an_append_tells_images_with_the_same_boxes_from_duplicates(prep):
    prep.convert(write_voc("data", [ONE]))
    write(f"{write_voc('more', [ONE, ONE])}/JPEGImages/1.png", media.encoded(media.pixels(40, 60)))
    assert prep.convert("more --append --dedupe").manifest["rows"]["written"] == 2


def test_columns_of_a_table_may_be_boxes_and_masks_and_come_back_from_an_export(prep):
    write("a.png", ONE.file())
    write("m.png", media.encoded(ONE.painted({"red": 4})))
    rows = [{"photo": "a.png", "area": "m.png", "found": ONE.shares().tolist(), "found_label": [4]}]
    rows.append({"photo": "a.png", "area": None, "found": [], "found_label": []})
    flags = "--type photo=image --type found=boxes --type area=mask"
    written = prep.convert(f"{write_jsonl('a.jsonl', rows)} {flags} --resize 20")
    first = open_records("out")[0]
    assert first["area"].shape == first["photo"].shape[:2] == (20, 30) and set(first["area"].ravel()) == {0, 4}
    prep.run("export out --output rows.parquet")
    assert prep.convert("rows.parquet --like out", "like").serialized() == written.serialized()
    assert prep.convert("out", "again").serialized() == written.serialized()
    rows[0]["found_label"] = [4, 4]
    assert "does not have one value for each of its 1 box" in prep.refuse(f"{write_jsonl('a.jsonl', rows)} {flags}")


def test_a_dataset_of_annotated_images_is_an_input_like_any_other(prep):
    written = prep.convert(write_coco("data", scenes(5)))
    assert prep.convert("out", "again").serialized() == written.serialized()
    write("code.py", "def same(batch): return batch")
    assert prep.convert("data --transform code.py:same", "transformed").serialized() == written.serialized()
    assert "class 1:" in prep.run("head out -n 5").stdout
    prep.run("report out --output report.html")
    assert "1 red, 1 green, 1 blue" in Path("report.html").read_text()
