"""What becomes of each kind of image file."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageCms, ImageOps

from shardwright.reader import open_records, read_batches
from shardwright.trainer import load_dataset
from tests.foreign import adopt, example, write_records
from tests.media import decoded, distance, encoded, pixels, turned, write_pictures
from tests.pipelines.running import write

PICTURE = pixels()
GREY = PICTURE[:, :, 0]
WHITE_LEFT = np.where(np.arange(32)[:, None] < 8, 255, PICTURE)
ALPHA = np.broadcast_to(np.where(np.arange(32) < 8, 0, 255), (24, 32)).astype(np.uint8)


def as_colour(grey):
    return np.repeat(grey[:, :, None], 3, axis=2)


def swapped_profile():
    """An ICC profile in which red and blue have changed places."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))


def irregular_jpeg():
    """Its scan says that it has no coefficients, as those of some phones do."""
    return encoded(PICTURE, "JPEG", quality=98).replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00")


def opaque_webp():
    """Its header says that it has an alpha channel."""
    data = bytearray(encoded(PICTURE, "WEBP", lossless=True))
    data[24] |= 0x10
    return bytes(data)


def unusual_files():
    """Each has a file, and what a viewer shows of it."""
    palette = Image.fromarray(PICTURE).quantize(16)
    clear = np.asarray(palette)[:, :, None] == 3
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - PICTURE)], "lossless": True}
    files = {
        "grey.jpg": (encoded(GREY, "JPEG", quality=98), as_colour(GREY)),
        "cmyk.jpg": (encoded(Image.fromarray(PICTURE).convert("CMYK"), "JPEG", quality=98), PICTURE),
        "progressive.jpg": (encoded(PICTURE, "JPEG", quality=98, progressive=True), PICTURE),
        "profile.jpg": (encoded(PICTURE, "JPEG", quality=98, icc_profile=swapped_profile()), PICTURE[:, :, ::-1]),
        "profile.png": (encoded(PICTURE, icc_profile=swapped_profile()), PICTURE[:, :, ::-1]),
        "bad-profile.png": (encoded(PICTURE, icc_profile=b"not a profile"), PICTURE),
        "deep.png": (encoded(GREY.astype(np.uint16) * 257), as_colour(GREY)),
        "one-bit.png": (encoded(GREY > 128), as_colour((GREY > 128) * 255)),
        "alpha.png": (encoded(np.dstack([PICTURE, ALPHA])), WHITE_LEFT),
        "grey-alpha.png": (encoded(np.dstack([GREY, ALPHA])), as_colour(WHITE_LEFT[:, :, 0])),
        "palette.png": (encoded(palette), np.asarray(palette.convert("RGB"))),
        "clear-palette.png": (encoded(palette, transparency=3), np.where(clear, 255, palette.convert("RGB"))),
        "alpha.webp": (encoded(np.dstack([PICTURE, ALPHA]), "WEBP", lossless=True), WHITE_LEFT),
        "animated.webp": (encoded(PICTURE, "WEBP", **frames), PICTURE),
        "animated.png": (encoded(PICTURE, "PNG", **frames), PICTURE),
        "irregular.jpg": (irregular_jpeg(), PICTURE),
        "opaque.webp": (opaque_webp(), PICTURE),
        "misnamed.jpg": (encoded(PICTURE), PICTURE),
    }
    for orientation in range(1, 9):
        tagged = Image.fromarray(PICTURE)
        tagged.getexif()[0x0112] = orientation
        shown = np.asarray(ImageOps.exif_transpose(tagged))
        for format in ("JPEG", "PNG", "WEBP") if orientation == 6 else ("JPEG",):
            files[f"turned-{orientation}.{format.lower()}"] = (
                encoded(PICTURE, format, quality=98, **turned(orientation)),
                shown,
            )
    return dict(sorted(files.items()))


@pytest.mark.usefixtures("no_bucket")
def test_every_mode_comes_out_as_a_viewer_shows_it_through_every_reader(prep):
    files = unusual_files()
    for name, (data, _) in files.items():
        write(f"in/{name}", data)
    notes = prep.notes("in")
    assert "in/alpha.png and 3 other files: the image has transparent parts, which became white." in notes
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    by_tfds = tfds.as_numpy(tfds.builder_from_directory("out").as_dataset("train", read_config=in_order))
    for (name, (_, shown)), ours, theirs in zip(files.items(), open_records("out"), by_tfds, strict=True):
        assert ours["path"] == name.encode()
        tolerance = 0.6 if name.endswith(".png") else 6
        assert (
            distance(ours["image"], shown).mean() < tolerance and distance(theirs["image"], shown).mean() < tolerance
        ), name
    options = {"batch_size": 50, "image_size": (12, 16)}
    [arrays], [tensors] = read_batches("out", **options), load_dataset("out", **options)
    assert np.array_equal(arrays["image"], tensors["image"])
    assert np.array_equal(arrays["image"], [record["image"] for record in open_records("out", image_size=(12, 16))])


def test_adopted_images_are_recognised_and_come_out_as_a_viewer_shows_them(prep):
    files = unusual_files()
    write_records("a.tfrecord", [example(**{"image/encoded": data, "blob": b"\xff\x00"}) for data, _ in files.values()])
    features = adopt(prep, "a.tfrecord").features
    assert features["image/encoded"]["media"] == {"kind": "image", "codec": "mixed", "channels": 3, "as_bytes": True}
    assert "media" not in features["blob"]
    [stored], [batch] = (read_batches("out", batch_size=50, image_size=size) for size in (None, 24))
    assert stored["image/encoded"].tolist() == [data for data, _ in files.values()]
    for (name, (_, shown)), image in zip(files.items(), batch["image/encoded"], strict=True):
        assert distance(image, shown[:, 4:28] if len(shown) == 24 else shown[4:28]).mean() < 6, name


def test_a_feature_with_one_value_that_is_no_image_is_adopted_as_bytes(prep):
    write_records("a.tfrecord", [example(x=encoded(PICTURE)), example(x=b"\xff")])
    assert adopt(prep, "a.tfrecord").features["x"] == {"dtype": "bytes", "shape": [], "encoding": "bytes_list"}


def test_ordinary_files_keep_their_bytes_and_the_manifest_describes_them(prep):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    files = {
        "a.JPG": encoded(PICTURE, "JPEG", icc_profile=srgb, **turned(1)),
        "b.png": encoded(np.dstack([PICTURE, np.full_like(GREY, 255)])),
        "c.webp": encoded(PICTURE, "WEBP"),
        "d.jpeg": encoded(GREY[:10], "JPEG"),
    }
    for name, data in files.items():
        write(f"in/{name}", data)
    written = prep.convert("in --resize 24")
    assert written.column("image") == list(files.values())
    assert written.features["image"]["media"] == {"kind": "image", "codec": "mixed", "channels": 3}
    statistics = written.statistics("image")
    assert statistics["codecs"] == {"jpeg": 2, "png": 1, "webp": 1}
    assert (statistics["images"]["heights"]["histogram"], statistics["images"]["in_colour"]) == ([[10, 1], [24, 3]], 3)
    assert "jpeg, 32 wide, 24 high" in prep.run("head out").stdout


def test_grey_files_alone_have_one_channel_until_a_colour_one_is_appended(prep):
    write("grey/a.png", encoded(GREY))
    assert prep.convert("grey").features["image"]["media"] == {"kind": "image", "codec": "png", "channels": 1}
    assert np.array_equal(next(iter(read_batches("out", batch_size=1)))["image"], GREY[None, :, :, None])
    write("colour/b.png", encoded(PICTURE))
    prep.convert("colour --append")
    assert np.array_equal(next(iter(read_batches("out", batch_size=2)))["image"], [as_colour(GREY), PICTURE])


@pytest.mark.parametrize(
    ("options", "codec", "size", "box"),
    [
        ("--resize 30", "jpeg", (30, 40), (0, 0, 160, 120)),
        ("--resize 500", "jpeg", (120, 160), (0, 0, 160, 120)),
        ("--resize 20x40 --image-codec png", "png", (20, 40), (0, 20, 160, 100)),
        ("--resize 60 --image-codec raw", "raw", (60, 60), (20, 0, 140, 120)),
        ("--image-codec raw", "raw", (120, 160), (0, 0, 160, 120)),
    ],
)
def test_resizing_agrees_with_pillow_and_tensorflow_decodes_the_result(prep, options, codec, size, box):
    data = encoded(pixels(120, 160), "JPEG", quality=95)
    written = prep.convert(f"{write('a.jpg', data)} {options}")
    assert written.features["image"]["media"]["codec"] == codec
    [stored] = written.column("image")
    expected = Image.fromarray(decoded(data)).resize(size[::-1], Image.BILINEAR, box)
    assert distance(stored if codec == "raw" else tf.io.decode_image(stored), expected).mean() < 4


def test_raw_pixels_of_two_sizes_name_the_remedy(prep):
    error = prep.refuse(f"{write_pictures('in', 2)} --image-codec raw")
    assert error.startswith("error: in/row/000.jpeg: the image is 16 wide and 16 high") and "--resize" in error


def huge_png():
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(10))) + chunk(b"IEND")


def damaged_files():
    jpeg, png, webp = (encoded(pixels(200, 200), format) for format in ("JPEG", "PNG", "WEBP"))
    return {
        "cut.jpg": (jpeg[:-200], "the JPEG file is damaged or cut short"),
        "hole.jpg": (jpeg[:1000] + jpeg[1500:], "the JPEG file is damaged or cut short"),
        "irregular.jpg": (irregular_jpeg()[:-50], "the JPEG file is damaged or cut short"),
        "header.jpg": (jpeg[:30], "the JPEG file is damaged or cut short"),
        "cut.png": (png[:-200], "the PNG file is damaged or cut short"),
        "checksum.png": (png[:-13] + bytes([png[-13] ^ 1]) + png[-12:], "the PNG file is damaged or cut short"),
        "cut.webp": (webp[:-100], "the WebP file is damaged or cut short"),
        "empty.jpg": (b"", "the file is empty"),
        "page.jpg": (b"<html>Not found</html>", "the file is not a JPEG, PNG or WebP image"),
        "huge.png": (huge_png(), "the image has 50,000 by 50,000 pixels, above the limit of 120,000,000"),
    }


@pytest.mark.parametrize("name", damaged_files())
def test_a_damaged_file_stops_the_job_with_its_path(prep, name):
    data, reason = damaged_files()[name]
    write(f"{write_pictures('in', 4)}/row/{name}", data)
    error = prep.refuse("in --split train=0.5,dev=0.5")
    assert error.startswith(f"error: in/row/{name}: {reason}")
    assert error.endswith("Replace or remove the file, or pass --on-bad-row skip.")


def test_skipped_files_are_listed_and_the_splits_are_those_of_the_good_files_alone(prep):
    options = "--split train=0.5,dev=0.5 --stratify --shuffle --shard-size 4KB"
    clean = prep.convert(f"{write_pictures('in', 20)} {options}", "clean")
    for name, (data, _) in damaged_files().items():
        write(f"in/column/005-{name}", data)
    written = prep.convert(f"in {options} --on-bad-row skip --max-bad-share 0.5")
    assert [sorted(reject) for reject in written.rejects()] == [["file", "reason"]] * 10
    assert {reject["file"] for reject in written.rejects()} == {f"column/005-{name}" for name in damaged_files()}
    assert all(written.records(split) == clean.records(split) for split in ("train", "dev"))


def test_any_damage_is_a_bad_row_or_gives_a_file_that_tensorflow_decodes(prep):
    random = np.random.default_rng(0)
    sources = [data for data, _ in unusual_files().values()] + [encoded(PICTURE, "WEBP")]
    for number in range(600):
        data = np.frombuffer(sources[number % len(sources)], np.uint8).copy()
        data[random.integers(min(len(data), random.choice([200, 5000])), size=2)] = random.integers(256, size=2)
        write(f"in/{number}.png", data.tobytes())
    written = prep.convert("in --on-bad-row skip --max-bad-share 1")
    assert 50 < written.manifest["rows"]["rejected"] < 580
    for stored, record in zip(written.column("image"), open_records("out"), strict=True):
        assert tf.io.decode_image(stored, 3, expand_animations=False).shape == record["image"].shape


def test_dedupe_compares_the_stored_images_and_not_their_names(prep):
    for name, data in {
        "a.png": encoded(PICTURE),
        "b.webp": encoded(PICTURE, "WEBP", lossless=True),
        "c.png": encoded(GREY),
    }.items():
        write(f"in/{name}", data)
    assert prep.convert("in --dedupe --resize 12").column("path") == ["a.png", "c.png"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("a.png --resize 0", "--resize cannot be"),
        ("a.png --resize 3x", "--resize cannot be"),
        ("a.png --sample-rate 8000", "--sample-rate is for audio files"),
        ("a.csv --resize 8", "--resize is for image files"),
        ("a.png a.csv", "cannot be read together with a.csv"),
    ],
)
def test_options_that_do_not_fit_are_refused(prep, options, words):
    write("a.png", encoded(PICTURE)), write("a.csv", "x,y\n1,2\n")
    assert words in prep.refuse(options, 2)


def test_the_report_has_thumbnails_and_sizes(prep):
    write(f"{write_pictures('in', 4)}/row/<b>.jpg", encoded(pixels(600, 900), "JPEG"))
    prep.convert("in")
    prep.run("report out --output page.html")
    with open("page.html") as file:
        page = file.read()
    assert page.count("<img") == 5 and "Sizes of image" in page and "longest 900 pixels" in page
    assert "&lt;b&gt;.jpg" in page and "<b>" not in page and len(page) < 40_000
