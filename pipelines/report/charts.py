"""The report's charts and images, as inline SVG and data URLs, so that the page needs no script or other file."""

import base64
import struct
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.report.markup import Html, tag
from shardwright.schemas.format.features import Feature

_WIDTH, _HEIGHT = 480, 110
_MAX_POINTS = 1_000
_MIN_SIDE, _MAX_SIDE = 8, 256
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_COLOURS = {1: 0, 3: 2, 4: 6}
"""PNG's colour type for each number of channels."""
_IMAGE_SIGNATURES = {_PNG: "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}
_MAX_ENCODED_BYTES = 512 << 10


def histogram(counts: Sequence[int], titles: Sequence[str], left: str, right: str) -> Html:
    """A histogram with a label at each end. A bar whose count is not zero is always visible."""
    width, tallest = _WIDTH / len(counts), max(*counts, 1)
    heights = [max(_HEIGHT * count / tallest, 1) for count in counts]
    bars = (
        tag(
            "rect",
            tag("title", f"{title}: {count:,}"),
            x=f"{index * width:.1f}",
            y=f"{_HEIGHT - height:.1f}",
            width=f"{width - 1:.1f}",
            height=f"{height:.1f}",
        )
        for index, (count, title, height) in enumerate(zip(counts, titles, heights, strict=True))
        if count
    )
    ends = tag("div", tag("span", left), tag("span", f"tallest: {max(counts):,}"), tag("span", right), class_="ends")
    return tag("div", _svg(list(bars), "histogram"), ends)


def bar(share: float, label: str) -> Html:
    """A bar that fills `share` of a table cell, drawn behind its label."""
    return tag("div", tag("i", style=f"width:{share:.1%}"), tag("span", label), class_="bar")


def curve(values: NDArray) -> Html:
    """A line chart of a vector's values."""
    shown = np.nan_to_num(values[:: -(-len(values) // _MAX_POINTS)].astype(np.float64), posinf=0, neginf=0)
    xs, ys = np.linspace(0, _WIDTH, len(shown)), (1 - _scaled(shown)) * _HEIGHT
    points = " ".join(f"{x:.1f},{y:.0f}" for x, y in zip(xs, ys, strict=True))
    return _svg([tag("polyline", points=points)], "curve")


def _svg(shapes: list[Html], style: str) -> Html:
    return tag("svg", shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", preserveAspectRatio="none", class_=style)


def _scaled(values: NDArray) -> NDArray:
    """Scale values to the range from 0 to 1."""
    halves = values / 2 - values.min() / 2
    return halves / (halves.max() or 1)


def picture(feature: Feature, values: NDArray) -> Html | None:
    """An image of the value, if it is an array of pixels or a PNG, JPEG or GIF file."""
    if feature.dtype == "bytes" and not feature.shape:
        data = values.item()
        kind = next((kind for start, kind in _IMAGE_SIGNATURES.items() if data.startswith(start)), None)
        return _image(kind, data) if kind and len(data) <= _MAX_ENCODED_BYTES else None
    pixels = values[..., None] if values.ndim == 2 else values
    if (
        not feature.is_numeric
        or feature.is_variable
        or feature.mask
        or pixels.ndim != 3
        or pixels.shape[2] not in _PNG_COLOURS
        or min(pixels.shape[:2]) < _MIN_SIDE
    ):
        return None
    stride = -(-max(pixels.shape[:2]) // _MAX_SIDE)
    pixels = pixels[::stride, ::stride]
    if pixels.dtype != np.uint8:
        pixels = np.round(255 * _scaled(np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)))
    return _image("png", _png(pixels.astype(np.uint8)))


def _image(kind: str, data: bytes) -> Html:
    return tag("img", src=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", alt="An image")


def _png(pixels: NDArray[np.uint8]) -> bytes:
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOURS[channels], 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each row starts with its filter type, 0.
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return _PNG + b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
