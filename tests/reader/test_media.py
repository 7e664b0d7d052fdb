"""Resizing and augmentation, and the order in which images come."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shardwright.reader import open_records, read_batches
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.media import crops
from shardwright.schemas.media.resizing import resize_each, resize_into
from tests.foreign import adopt, example, write_records
from tests.media import decoded, distance, encoded, pixels, write_pictures
from tests.pipelines.running import write

sides, draws = st.integers(1, 70), st.tuples(*[st.floats(0, 1, exclude_max=True)] * 3)


@given(st.tuples(sides, sides), st.tuples(sides, sides), st.integers(1, 4), draws, st.booleans())
def test_resizing_equals_pillows_bilinear_filter(size, target, channels, draws, flip):
    picture = np.random.default_rng(size).integers(256, size=(*size, channels), dtype=np.uint8)
    height, width = size[0] * (1 - draws[0] / 2), size[1] * (1 - draws[0] / 2)
    crop = crops.Crop((size[0] - height) * draws[1], (size[1] - width) * draws[2], height, width)
    box = crop.left, crop.top, min(crop.left + width, size[1]), min(crop.top + height, size[0])
    planes = [Image.fromarray(plane).resize(target[::-1], Image.BILINEAR, box) for plane in picture.transpose(2, 0, 1)]
    resize_into(result := np.empty((*target, channels), np.uint8), picture, crop, flip)
    assert distance(result[:, ::-1] if flip else result, np.dstack(planes)).max() <= 3


@given(st.tuples(sides, sides, st.integers(1, 4)), st.tuples(sides, sides), draws)
def test_pictures_resized_together_equal_those_resized_singly_and_a_missing_one_is_black(size, target, draws):
    pictures = np.random.default_rng(size).integers(256, size=(2, *size), dtype=np.uint8)
    boxes = [crops.random_crop(size, target, draws), crops.central_crop(size, target)]
    expected, found = (np.full((3, *target, size[2]), fill, np.uint8) for fill in (0, 9))
    resize_into(expected[2], pictures[0], boxes[0], flip=True)
    resize_into(expected[0], pictures[1], boxes[1])
    places, spans = np.array([2, 0, 1]) * found[0].size, np.array([[0, 1], [1, 2], [2, 2]]) * pictures[0].size
    choices = np.array([*boxes, boxes[0]], np.float64), np.array([True, False, False])
    resize_each(found.ravel(), places, found.shape[1:], pictures.ravel(), spans, size, *choices)
    np.testing.assert_array_equal(found, expected)


@given(st.tuples(sides, sides), st.tuples(sides, sides), draws)
def test_a_random_crop_has_the_targets_proportions_and_lies_nearly_within_the_picture(size, target, draws):
    top, left, height, width = crops.random_crop(size, target, draws)
    assert height / width == pytest.approx(target[0] / target[1])
    for start, length, extent in (top, height, size[0]), (left, width, size[1]):
        assert -length / 10 - 0.5 <= start and start + length <= extent + length / 10 + 0.5


def test_crops_never_change_because_stored_runs_depend_on_them():
    first, second = crops.draws_for(np.array([0, 12345]), seed=7, epoch=2).tolist()
    found = [crops.random_crop((256, 341), (224, 224), first), crops.random_crop((28, 28), (28, 28), second)]
    assert [tuple(round(value, 3) for value in crop) for crop in found] == [
        (3, 27, 240.788, 240.788),
        (0, 2, 28.0, 28.0),
    ]


def by_path(batches):
    return {
        path: image.tobytes() for batch in batches for path, image in zip(batch["path"], batch["image"], strict=True)
    }


@pytest.mark.parametrize("codec", ["keep", "raw --resize 16"])
def test_augmentation_depends_only_on_the_seed_the_epoch_and_the_example(prep, codec):
    prep.convert(f"{write_pictures('in', 30)} --image-codec {codec} --shard-size 6KB")

    def read(batch_size=8, shuffle_seed=1, **options):
        return read_batches(
            "out", batch_size=batch_size, shuffle_seed=shuffle_seed, image_size=12, augment=True, **options
        )

    expected = by_path(read())
    assert (
        by_path(read(5, threads=1)) == by_path(read(lanes=4)) == by_path(pickle.loads(pickle.dumps(read()))) == expected
    )
    assert by_path(batch for rank in range(3) for batch in read(rank=rank, world_size=3)) == expected
    assert by_path(read(epochs=2, start_step=4)) == by_path(read(epoch=1))
    for other in by_path(read(epoch=1)), by_path(read(shuffle_seed=2)):
        assert sum(other[path] == image for path, image in expected.items()) < 5


def test_an_array_of_its_final_size_is_only_shifted_and_flipped(prep):
    picture = np.arange(1, 197, dtype=np.uint8).reshape(14, 14)
    np.savez("a.npz", image=np.tile(picture, (200, 1, 1)))
    prep.convert("a.npz")
    shifted = [np.pad(picture, 1)[y : y + 14, x : x + 14] for y in range(3) for x in range(3)]
    for augment, expected in (
        (False, [picture]),
        ("flip", [picture, picture[:, ::-1]]),
        ("crop", shifted),
        (True, shifted + [each[:, ::-1] for each in shifted]),
    ):
        [batch] = read_batches("out", batch_size=200, augment=augment)
        assert {image.tobytes() for image in batch["image"]} == {image.tobytes() for image in expected}


def test_a_large_jpeg_that_is_decoded_at_a_fraction_still_agrees_with_pillow(prep):
    prep.convert(write("a.jpg", data := encoded(pixels(603, 801), "JPEG")))
    [batch] = read_batches("out", batch_size=1, image_size=(30, 60))
    expected = Image.fromarray(decoded(data)).resize((60, 30), Image.BILINEAR, (0, 101, 801, 501.5))
    assert distance(batch["image"][0], expected).mean() < 2.5


def test_arguments_that_do_not_fit_are_refused_at_the_call(prep):
    prep.convert(write_pictures("in", 3))
    prep.convert(write("a.csv", "x\n1\n"), "table")
    for folder, options, words in (
        ("out", {}, "differ in size, and a batch needs one. Pass it, as in image_size=224"),
        ("out", {"image_size": (8, 0)}, "image_size cannot be"),
        ("out", {"image_size": 8.5}, "image_size cannot be"),
        ("out", {"image_size": 8, "augment": "rotate"}, "augment cannot be"),
        ("table", {"augment": True}, "no feature is an image"),
    ):
        with pytest.raises(ShardwrightError, match=words):
            read_batches(folder, batch_size=2, **options)
    assert list(next(iter(read_batches("out", batch_size=2, columns=["label"])))) == ["label"]


def test_a_damaged_adopted_image_is_an_error_that_names_its_record(prep):
    data = encoded(pixels(100, 100), "JPEG")
    write_records("a.tfrecord", [example(x=data), example(x=data[:-100])])
    adopt(prep, "a.tfrecord")
    for read in (
        lambda: list(read_batches("out", batch_size=2, image_size=8)),
        lambda: open_records("out", image_size=8)[1],
    ):
        with pytest.raises(ShardwrightError, match=r'a\.tfrecord: record 1: "x": the JPEG file is damaged'):
            read()


def test_large_images_that_are_sorted_by_class_still_mix(prep):
    """A window holds 220 of these, and a perfect shuffle would put 48 of the 100 classes in a batch."""
    for number in range(600):
        write(f"in/{number // 6:03}/{number}.png", encoded(np.zeros((1, 1), np.uint8)))
    prep.convert("in --resize 224 --image-codec raw")
    batches = read_batches("out", batch_size=60, shuffle_seed=0, columns=["label"])
    assert np.mean([len(set(batch["label"])) for batch in batches]) > 45


def test_a_stored_dataset_of_version_2_gives_its_images_and_audio():
    [batch] = read_batches(Path(__file__).parents[1] / "fixtures/dataset-v2/media", batch_size=3)
    assert np.array_equal(batch["photo"], [np.full((2, 3, 3), [10 * n, 100, 200]) for n in range(3)])
    assert batch["sound"].tolist() == [[0, 0, 0, 0], [0.25, 0.25, 0.25, 0], [0.5] * 4]
    assert batch["sound_length"].tolist() == [2, 3, 4]
