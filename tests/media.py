"""Image and audio files for tests, made by Pillow, libsndfile and Python's own `wave`, or byte by byte."""

import io
import struct
import tarfile
import wave
import zlib

import numpy as np
import soundfile
from PIL import Image, PngImagePlugin

from tests.pipelines.running import write


def pixels(height=24, width=32, seed=0):
    """A smooth picture, with no symmetry."""
    coarse = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def encoded(image, format="PNG", **settings):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **settings)
    return file.getvalue()


def turned(orientation):
    """Settings for `encoded` that add an orientation tag."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif.tobytes()}


def turned_by_xmp(orientation, format):
    """The same, with XMP and no Exif."""
    xmp = f'<x:xmpmeta><rdf:Description a="\u00e9" tiff:Orientation="{orientation}"/></x:xmpmeta>'
    if format != "PNG":
        return {"xmp": xmp.encode()}
    (info := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp, zip=orientation == 8)
    return {"pnginfo": info}


SRGB = ((0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141))
DISPLAY_P3 = ((0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))


def profile(gamma, primaries=SRGB, name="sRGB", points=0):
    """An ICC profile, which is grey if it has no primaries. With `points`, its curve is a table of that many.

    A table's curve is that of sRGB if `gamma` is None.
    """

    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))

    levels = np.linspace(0, 1, points)
    light = levels**gamma if gamma else np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    table = light * 65535 if points else np.array([gamma * 256])
    curve, white = (
        b"curv\0\0\0\0" + struct.pack(">I", len(table)) + table.round().astype(">u2").tobytes(),
        (0.9642, 1, 0.8249),
    )
    tags = {
        b"desc": b"desc\0\0\0\0" + struct.pack(">I", len(name) + 1) + name.encode() + bytes(79),
        b"wtpt": xyz(white),
    }
    for colour, primary in zip((b"r", b"g", b"b"), primaries or (), strict=False):
        tags |= {colour + b"XYZ": xyz(primary), colour + b"TRC": curve}
    tags |= {} if primaries else {b"kTRC": curve}
    entries, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for tag, content in tags.items():
        entries += struct.pack(">4sII", tag, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(
        ">I4xI4s4s4s12x4s", start + len(body), 0x02100000, b"mntr", b"RGB " if primaries else b"GRAY", b"XYZ ", b"acsp"
    )
    return (header.ljust(68, b"\0") + xyz(white)[8:]).ljust(128, b"\0") + entries + body


def png_chunk(content):
    return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))


def deep_png(values, more=b""):
    """Pillow writes 16 bits only for grey. `values` have 1 to 4 channels."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR" + header) + more + png_chunk(b"IDAT" + rows) + png_chunk(b"IEND")


def deep_tiff(values, compress=False):
    """Unsigned values of any width and byte order, in 1 or 3 channels."""
    (height, width, channels), order = values.shape, ">" if values.dtype.byteorder == ">" else "<"
    data = zlib.compress(values.tobytes()) if compress else values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if compress else 1, 262: 1 + channels // 3}
    tags |= {273: 8, 277: channels, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def sampled_jpeg(levels, across, down):
    """Its colours are sampled once in `across` by `down` pixels. Each of `levels` is a grey block of 8 by 8."""

    def segment(marker, content):
        return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content

    rows, columns = levels.shape
    bits, last = "", 128
    for unit in levels.reshape(rows // down, down, -1, across).swapaxes(1, 2).reshape(-1, down * across).tolist():
        for step in [*np.diff(unit, prepend=last).tolist(), 0, 0]:  # The two blocks of colour are neutral.
            size = abs(step).bit_length()
            bits += f"{size:04b}" + (f"{step if step > 0 else step + (1 << size) - 1:0{size}b}" if size else "") + "0"
        last = unit[-1]
    bits += "1" * (-len(bits) % 8)
    frame = struct.pack(">BHHB", 8, rows * 8, columns * 8, 3) + bytes([1, across << 4 | down, 0, 2, 17, 0, 3, 17, 0])
    codes = bytes([0, 0, 0, 0, 12, *[0] * 12, *range(12), 16, 1, *[0] * 15, 0])
    header = segment(0xDB, bytes([0, *[8] * 64])) + segment(0xC0, frame) + segment(0xC4, codes)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return b"\xff\xd8" + header + segment(0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0])) + scan + b"\xff\xd9"


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def distance(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


def tone(hertz=440, count=800, rate=8000):
    return np.sin(2 * np.pi * hertz * np.arange(count) / rate) / 2


def wav(samples, rate=8000):
    """`samples` are [time] or [time, channels]."""
    file, samples = io.BytesIO(), np.asarray(samples)
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        writer.writeframes(np.round(samples * 32767).astype("<i2").tobytes())
    return file.getvalue()


def saved(samples, rate=8000, format="FLAC", subtype=None, **settings):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **settings)
    return file.getvalue()


def tar(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def write_pictures(folder, count=12, format="JPEG"):
    """Two folders of pictures of several sizes. One class has a bright row, and the other a bright column."""
    for number in range(count):
        picture, name = pixels(16 + number % 3, 16 + number % 5, number) // 4, ("row", "column")[number % 2]
        (picture if name == "row" else picture.swapaxes(0, 1))[6:10] = 255
        write(f"{folder}/{name}/{number:03}.{format.lower()}", encoded(picture, format))
    return folder


def write_clips(folder, count=12):
    """Two folders of low and of high tones, of several lengths."""
    random = np.random.default_rng(0)
    for number in range(count):
        name, length = ("low", "high")[number % 2], 400 + 97 * (number % 7)
        samples = tone(300 + 1500 * (number % 2) + number, length) + random.normal(0, 0.01, length)
        write(f"{folder}/{name}/{number:03}.wav", wav(samples))
    return folder
