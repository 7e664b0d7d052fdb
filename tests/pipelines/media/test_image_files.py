"""What becomes of each kind of image file."""

import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageCms, ImageOps

from shardwright.reader import open_records, read_batches
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.media.images import AnyImage
from shardwright.trainer import load_dataset
from tests.foreign import adopt, example, write_records
from tests.media import (
    DISPLAY_P3,
    decoded,
    deep_png,
    deep_tiff,
    distance,
    encoded,
    pixels,
    png_chunk,
    profile,
    sampled_jpeg,
    tar,
    turned,
    turned_by_xmp,
    write_pictures,
)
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


def from_linear(values):
    light = values / 255
    return np.round(255 * np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light))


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
    blocks = np.arange(12).reshape(3, 4) * 20
    tall = np.arange(16).reshape(4, 4) * 15
    files |= {
        "linear.jpg": (encoded(PICTURE, "JPEG", quality=98, icc_profile=profile(1)), from_linear(PICTURE)),
        "linear.png": (encoded(PICTURE, icc_profile=profile(1, points=20)), from_linear(PICTURE)),
        "linear.webp": (encoded(PICTURE, "WEBP", lossless=True, icc_profile=profile(1)), from_linear(PICTURE)),
        "linear-grey.png": (encoded(GREY, icc_profile=profile(1, None)), as_colour(from_linear(GREY))),
        "sampled-411.jpg": (sampled_jpeg(blocks, 4, 1), as_colour(np.kron(blocks, np.ones((8, 8))))),
        "sampled-441.jpg": (sampled_jpeg(tall, 1, 4), as_colour(np.kron(tall, np.ones((8, 8))))),
        "sampled-410.jpg": (sampled_jpeg(tall, 4, 2), as_colour(np.kron(tall, np.ones((8, 8))))),
        "xmp-and-exif.jpg": (encoded(PICTURE, "JPEG", quality=98, **turned(1), **turned_by_xmp(6, "JPEG")), PICTURE),
        "xmp-8.png": (encoded(PICTURE, **turned_by_xmp(8, "PNG")), np.rot90(PICTURE)),
    }
    for format in ("JPEG", "PNG", "WEBP"):
        data = encoded(PICTURE, format, quality=98, **turned_by_xmp(6, format))
        files[f"xmp-6.{format.lower()}"] = data, np.rot90(PICTURE, -1)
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


def middle(picture, side):
    return ImageOps.fit(Image.fromarray(picture.astype(np.uint8)), (side, side), Image.BILINEAR)


def test_adopted_images_are_recognised_and_come_out_as_a_viewer_shows_them(prep):
    files = unusual_files()
    write_records("a.tfrecord", [example(**{"image/encoded": data, "blob": b"\xff\x00"}) for data, _ in files.values()])
    features = adopt(prep, "a.tfrecord").features
    assert features["image/encoded"]["media"] == {"kind": "image", "codec": "mixed", "channels": 3, "as_bytes": True}
    assert "media" not in features["blob"]
    [stored], [batch] = (read_batches("out", batch_size=50, image_size=size) for size in (None, 24))
    assert stored["image/encoded"].tolist() == [data for data, _ in files.values()]
    for (name, (_, shown)), image in zip(files.items(), batch["image/encoded"], strict=True):
        assert distance(image, middle(shown, 24)).mean() < 6, name


def test_a_feature_with_one_value_that_is_no_image_is_adopted_as_bytes(prep):
    write_records("a.tfrecord", [example(x=encoded(PICTURE)), example(x=b"\xff")])
    assert adopt(prep, "a.tfrecord").features["x"] == {"dtype": "bytes", "shape": [], "encoding": "bytes_list"}


def test_ordinary_files_keep_their_bytes_and_the_manifest_describes_them(prep):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    files = {
        "a.JPG": encoded(PICTURE, "JPEG", icc_profile=srgb, **turned(1)),
        "b.png": encoded(np.dstack([PICTURE, np.full_like(GREY, 255)])),
        "c.webp": encoded(PICTURE, "WEBP"),
        "cc.jpg": encoded(PICTURE, "JPEG", icc_profile=profile(None, DISPLAY_P3, "A phone's", 256)),
        "d.jpeg": encoded(GREY[:10], "JPEG"),
    }
    for name, data in files.items():
        write(f"in/{name}", data)
    written = prep.convert("in --resize 24")
    assert written.column("image") == list(files.values())
    assert written.features["image"]["media"] == {"kind": "image", "codec": "mixed", "channels": 3}
    statistics = written.statistics("image")
    assert statistics["codecs"] == {"jpeg": 3, "png": 1, "webp": 1}
    assert (statistics["images"]["heights"]["histogram"], statistics["images"]["in_colour"]) == ([[10, 1], [24, 4]], 4)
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
    header = png_chunk(b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT" + zlib.compress(bytes(10))) + png_chunk(b"IEND")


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
        "page.jpg": (b"<html>Not found</html>", "the file is not an image in a format that Pillow decodes"),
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


def other_formats():
    """Each has a file, and what a viewer shows of it."""
    palette = Image.fromarray(PICTURE).quantize(64)
    lossless = {"bmp": "BMP", "dib": "DIB", "tiff": "TIFF", "ppm": "PPM", "tga": "TGA", "pcx": "PCX", "qoi": "QOI"}
    lossless |= {"jp2": "JPEG2000", "sgi": "SGI", "dds": "DDS"}
    half = Image.fromarray(PICTURE).reduce(2)
    return {f"plain.{extension}": (encoded(PICTURE, format), PICTURE) for extension, format in lossless.items()} | {
        "palette.gif": (encoded(palette, "GIF"), palette.convert("RGB")),
        "lossy.avif": (encoded(PICTURE, "AVIF", quality=100, subsampling="4:4:4"), PICTURE),
        "icon.ico": (encoded(PICTURE, "ICO", sizes=[(32, 24)]), PICTURE),
        "grey.pgm": (encoded(GREY, "PPM"), as_colour(GREY)),
        "alpha.tif": (encoded(np.dstack([PICTURE, ALPHA]), "TIFF", compression="tiff_lzw"), WHITE_LEFT),
        "cmyk.tif": (encoded(Image.fromarray(PICTURE).convert("CMYK"), "TIFF"), PICTURE),
        "fax.tif": (encoded(GREY > 128, "TIFF", compression="group4"), as_colour((GREY > 128) * 255)),
        "linear.tif": (encoded(PICTURE, "TIFF", icc_profile=profile(1)), from_linear(PICTURE)),
        "pyramid.tif": (encoded(PICTURE, "TIFF", save_all=True, append_images=[half]), PICTURE),
        "turned.tif": (encoded(PICTURE, "TIFF", **turned(6)), np.rot90(PICTURE, -1)),
        "xmp.tif": (encoded(PICTURE, "TIFF", tiffinfo={700: turned_by_xmp(6, "TIFF")["xmp"]}), np.rot90(PICTURE, -1)),
    }


@pytest.mark.parametrize("given", ["in", "names.csv", "files.parquet --type image=image", "a.tar"])
def test_other_formats_are_not_left_out_and_are_stored_as_png(prep, given):
    files = dict(sorted(other_formats().items()))
    write("names.csv", "file,y\n" + "".join(f"{write(f'in/{name}', data)},0\n" for name, (data, _) in files.items()))
    pq.write_table(pa.table({"image": [data for data, _ in files.values()]}), "files.parquet")
    members = {}
    for number, (name, (data, _)) in enumerate(files.items()):
        members |= {f"{number:02}.{name.partition('.')[2]}": data, f"{number:02}.cls": b"0"}
    write("a.tar", tar(members))
    written = prep.convert(given + " --label y" * (given == "names.csv"))
    assert written.features["image"]["media"] == {"kind": "image", "codec": "png", "channels": 3}
    for stored, (name, (_, shown)) in zip(written.column("image"), files.items(), strict=True):
        assert distance(tf.io.decode_png(stored, 3), shown).mean() < 1, name


def test_postscript_is_not_given_to_a_decoder_that_runs_it(prep):
    write("in/a.tif", encoded(PICTURE, "EPS"))
    assert "in/a.tif: the file is not an image in a format" in prep.refuse("in")


def test_a_photo_that_no_decoder_reads_is_not_left_out_unnoticed(prep):
    write(f"{write_pictures('in', 4)}/row/a.HEIC", b"\0\0\0\x18ftypheic" + bytes(100))
    assert "in/row/a.HEIC: the file is not an image in a format" in prep.refuse("in")


def test_a_tiff_of_several_pages_is_not_cut_to_its_first(prep):
    write("a.tif", encoded(PICTURE, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)] * 2))
    assert "a.tif: the TIFF file has 3 pages, and a row holds one image" in prep.refuse("a.tif")


@pytest.mark.filterwarnings("ignore")
def test_no_damage_to_any_format_raises_another_error_than_ours():
    random, rejected = np.random.default_rng(0), 0
    sources = [data for data, _ in other_formats().values()] + [*deep_files(PICTURE.astype(int) * 16).values()]
    for data in sources:
        for number in range(40):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[random.integers(-120, 120, size=2) % len(data)] = random.choice([0, 1, 2, 8, 255], size=2)
            try:
                image = AnyImage(damaged.tobytes() if number % 2 else data[: len(data) * number // 40])
                assert image.pixels().shape == (*image.size, image.channels)
            except MediaError:
                rejected += 1
    assert rejected > 18 * len(sources)


def deep_files(values):
    """The same colour values in each format that has more than 8 bits. A file named grey has their first channel."""
    grey, opaque = values[:, :, 0], np.full((*values.shape[:2], 1), 65535)
    return {
        "colour.png": deep_png(values),
        "colour-alpha.png": deep_png(np.dstack([values, opaque])),
        "colour.ppm": b"P6 32 24 65535\n" + values.astype(">u2").tobytes(),
        "colour.tif": deep_tiff(values.astype("<u2")),
        "colour-big-endian.tif": deep_tiff(values.astype(">u2")),
        "colour-zipped.tif": deep_tiff(values.astype(">u2"), compress=True),
        "grey.png": encoded(grey.astype(np.uint16)),
        "grey-alpha.png": deep_png(np.dstack([grey, opaque])),
        "grey.pgm": encoded(grey.astype(np.uint16), "PPM"),
        "grey.tif": encoded(grey.astype(np.uint16), "TIFF", compression="tiff_lzw"),
        "grey-big-endian.tif": deep_tiff(grey[:, :, None].astype(">u2")),
        "grey-32.tif": encoded(grey.astype(np.int32), "TIFF"),
        "grey-float.tif": encoded(grey.astype(np.float32), "TIFF"),
    }


def test_twelve_bits_are_spread_over_eight_in_every_format(prep):
    files = dict(sorted(deep_files(np.round(PICTURE / 255 * 4095)).items()))
    for name, data in files.items():
        write(f"in/{name}", data)
    assert "the values from 0 to 4095 were spread over 8" in prep.notes("in")
    for name, record in zip(files, open_records("out"), strict=True):
        assert np.array_equal(record["image"], as_colour(GREY) if name.startswith("grey") else PICTURE), name


def flat(value, dtype=np.uint16, format="PNG"):
    """An image with the value on its right, and a little less on its left."""
    return encoded(np.tile(np.array([value - 1, value], dtype), (2, 1)), format)


def levels(folder="out"):
    return [int(record["image"][0, 1, 0]) for record in open_records(folder)]


def test_one_range_holds_for_all_files_and_partitions_and_for_later_jobs(prep):
    values = [200] * 597 + [1000, 200, 200]  # The one bright file is not among those that are probed first.
    for number, value in enumerate(values):
        write(f"in/{number:03}.png", flat(value))
    assert len(prep.convert("in --shard-size 4KB").shards()) > 4
    assert levels() == [round(value * 255 / 1023) for value in values]
    prep.convert(f"{write('dark/a.png', flat(100))} --like out", "like")
    prep.convert("dark --append")
    assert levels("like") == levels()[-1:] == [25]
    error = prep.refuse(f"{write('bright.png', flat(4000))} --like out")
    assert "the image has values from 3999 to 4000, and the dataset spreads 0 to 1023 over 8 bits" in error
    prep.run("infer-schema in --output schema.json")
    prep.convert("dark --schema schema.json", "declared")
    assert levels("declared") == [25]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 0.2, 1], np.float32, [0, 51, 255]),
        ([-1, np.nan, 1], np.float32, [21, 0, 234]),
        ([-1000, 1000, 3000], np.int32, [21, 128, 234]),
        ([29_000, 30_000, 31_000], np.uint16, [21, 128, 234]),
        ([0, 3, 20], np.int32, [0, 3, 20]),
        ([0, 1 << 30, (1 << 32) - 1], np.uint32, [0, 64, 255]),
    ],
    ids=["fractions", "gaps", "signed", "offset", "small", "unsigned"],
)
def test_floats_and_wide_integers_are_not_clipped_or_flattened(prep, values, dtype, expected):
    array = np.array([values], dtype)
    prep.convert(write("a.tif", deep_tiff(array[:, :, None]) if dtype == np.uint32 else encoded(array, "TIFF")))
    assert open_records("out")[0]["image"].ravel().tolist() == expected


def test_the_value_that_a_geotiff_has_for_no_data_is_not_part_of_the_range(prep):
    prep.convert(write("a.tif", encoded(np.array([[-9999, 0.2, 1]], np.float32), "TIFF", tiffinfo={42113: "-9999"})))
    assert open_records("out")[0]["image"].ravel().tolist() == [0, 51, 255]


def test_a_given_range_clips(prep):
    write("in/a.png", flat(150)), write("in/b.png", flat(4000))
    prep.convert("in --pixel-range 100,355")
    assert levels() == [50, 255]


def test_twelve_bits_are_not_adopted_as_nearly_black_images(prep):
    write_records("a.tfrecord", [example(x=flat(4000))])
    assert "media" not in adopt(prep, "a.tfrecord").features["x"]


def glyphs():
    """Each has a file, and the level behind its shapes."""

    def glyph(left, right=None, outline=None):
        image = np.zeros((24, 32, 4), np.uint8)
        for start, colour in (2, left), (18, right or left):
            image[4:20, start : start + 12] = (*(outline or colour), 255)
            image[5:19, start + 1 : start + 11] = (*colour, 255)
        return encoded(image)

    white, black, shape = (255, 255, 255), (0, 0, 0), np.pad(np.full((16, 24), 255, np.uint8), 4)
    return {
        "white.png": (glyph(white), 0),
        "black.png": (glyph(black), 255),
        "red.png": (glyph((200, 0, 0)), 255),
        "cream.png": (glyph((255, 250, 240)), 0),
        "both.png": (glyph(white, black), 128),
        "outlined.png": (glyph(white, outline=black), 255),
        "grey.png": (encoded(np.dstack([np.full_like(shape, 255), shape])), 0),
        "keyed.png": (encoded(np.maximum(shape, 250), transparency=250), 0),
        "keyed-colour.png": (encoded(as_colour(np.maximum(shape, 250)), transparency=(250,) * 3), 0),
        "deep.png": (deep_png(np.dstack([np.full(shape.shape, 65535), shape.astype(int) * 257])), 0),
    }


def test_shapes_on_transparency_survive_whatever_their_colour(prep):
    files = dict(sorted(glyphs().items()))
    for name, (data, _) in files.items():
        write(f"in/{name}", data)
    prep.convert("in")
    for (name, (_, background)), record in zip(files.items(), open_records("out"), strict=True):
        image = record["image"]
        assert (image[0] == background).all(), name
        assert min(distance(image[4, column], image[0, column]).max() for column in (8, 24)) > 100, name
