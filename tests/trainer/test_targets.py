"""Boxes and masks stay on their objects, whatever is done to the image, in every reader."""

import numpy as np
import pytest

from shardwright.reader import open_records, read_batches
from shardwright.trainer import load_dataset
from tests.annotations import PAINTS, scenes, write_coco, write_voc
from tests.trainer.commands import refused


def check(image, boxes, labels, mask, classes):
    """Returns the number of boxes. An edge may be off by a pixel, where each resizing has blended the paint."""
    named = {classes[label]: box * np.tile(image.shape[:2], 2) for label, box in zip(labels, boxes, strict=True)}
    for name, paint in PAINTS.items():
        level = image[:, :, np.argmax(paint)]
        is_marked = mask == classes.index(name)
        assert is_marked[level > 240].all() and not is_marked[level < 15].any()
        if (level > 128).any(axis=0).sum() < 2 or (level > 128).any(axis=1).sum() < 2:
            assert name not in named or min(named[name][2:] - named[name][:2]) < 2.5
            continue
        rows, columns = np.nonzero(level > 128)
        np.testing.assert_allclose(
            named[name], [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1], atol=1.25
        )
    assert set(mask.ravel()) <= {0, 255, *map(classes.index, PAINTS)}
    return len(named)


@pytest.mark.parametrize(
    ("write_folder", "flags"),
    [
        (write_coco, ""),
        (write_voc, "--resize 36"),
        (write_coco, "--resize 48x64"),
        (write_voc, "--resize 64x48 --image-codec raw"),
    ],
)
def test_each_painted_object_is_found_under_its_box_and_its_mask(prep, write_folder, flags):
    given = scenes(24)
    written = prep.convert(f"{write_folder('data', given, orientations=range(1, 9))} {flags}")
    classes, total = written.features["boxes_label"]["classes"], sum(len(scene.objects) for scene in given)
    keys = "image", "boxes", "boxes_label", "mask"
    for settings in {}, {"image_size": (56, 40)}:
        assert sum(check(*map(row.get, keys), classes) for row in open_records("out", **settings)) == total
    for augment in False, "flip", "crop", True:
        settings = {"batch_size": 7, "image_size": (44, 52), "augment": augment, "shuffle_seed": 1, "epochs": 3}
        batches, found = list(read_batches("out", **settings)), 0
        for batch in batches:
            for row, length in enumerate(batch["boxes_length"]):
                image, boxes, labels, mask = (batch[key][row] for key in keys)
                assert length == batch["boxes_label_length"][row] and not boxes[length:].any()
                found += check(image, boxes[:length], labels[:length], mask, classes)
        assert found == 3 * total if augment in (False, "flip") else 2 * total < found <= 3 * total
    for batch, tensors in zip(batches, load_dataset("out", **settings).as_numpy_iterator(), strict=True):
        for key, values in batch.items():
            np.testing.assert_array_equal(tensors[key], values)
    for batch, alone in zip(batches, read_batches("out", columns=["boxes_label"], **settings), strict=True):
        np.testing.assert_array_equal(alone["boxes_label"], batch["boxes_label"])


def test_the_trainer_says_that_it_has_no_detector(prep):
    prep.convert(write_coco("data", scenes(3)))
    assert "TorchBatches" in refused("run --manifest out --run-dir run")
