"""Deciding whether an ICC profile calls for a conversion to sRGB, by what it does to some colours."""

import contextlib
import functools
import io
import itertools

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

PROBES = np.array(list(itertools.product((48, 112, 176, 240), repeat=3)), np.uint8)
TOLERANCE = 4
"""A profile that is within this many levels of a usual one, on every probe, is not worth a second compression."""

_P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])


def _from_display_p3(colours: NDArray) -> NDArray:
    linear = (((colours / 255 + 0.055) / 1.055) ** 2.4 @ _P3_TO_SRGB.T).clip(0, 1)
    return 255 * np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


USUAL_RESULTS = np.array([PROBES, _from_display_p3(PROBES)], np.float32)
"""What sRGB and Display P3 make of the probes.

Phones tag most photos with Display P3. It is close to sRGB, and converting would cost each a second compression.
"""


@functools.lru_cache(maxsize=16)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to convert, or if the profile is one that a viewer would ignore."""
    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        own = ImageCms.getOpenProfile(io.BytesIO(profile))
        # Little CMS's shortcut for grey profiles is off by up to 10 in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        transform = ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
        if mode == "CMYK":
            return transform
        probes, usual = (PROBES[:, 0], PROBES[None, :, :1]) if mode == "L" else (PROBES, USUAL_RESULTS)
        results = np.asarray(transform.apply(Image.fromarray(probes[None])), np.float32)
        return transform if np.abs(results - usual).max(axis=(1, 2)).min() > TOLERANCE else None
    return None
