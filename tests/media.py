"""Image and audio files for tests, made by Pillow and by Python's own `wave`."""

import io
import tarfile
import wave

import numpy as np
from PIL import Image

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
