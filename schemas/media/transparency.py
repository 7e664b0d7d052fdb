"""Choosing what to put behind an image's transparent parts, so that its shapes stay visible."""

import numpy as np

from shardwright.schemas.kernels.ndarrays import Bytes

BACKGROUNDS = {255: "white", 0: "black", 128: "grey"}
"""In order of preference."""
MIN_CONTRAST = 32
"""A pixel is hidden by a background if none of its channels differs from it by this much."""
MAX_HIDDEN = 0.1
"""The share of the shapes that a background may hide."""


def background_for(pixels: Bytes, alpha: Bytes) -> int:
    """The first background that hides little of the shapes' outline or little of their area, or else the least.

    So white behind a white shape is fine if that has a dark outline, and behind a dark shape with a white fringe.
    """
    opaque = np.pad(alpha == 255, 1, constant_values=True)
    opaque = opaque[:-2] & opaque[1:-1] & opaque[2:]
    outline = alpha * ~(opaque[:, :-2] & opaque[:, 1:-1] & opaque[:, 2:])
    planes = list(pixels.transpose(2, 0, 1))
    darkest, lightest = np.minimum.reduce(planes), np.maximum.reduce(planes)
    shares = {}
    for level in BACKGROUNDS:
        is_hidden = (darkest > level - MIN_CONTRAST) & (lightest < level + MIN_CONTRAST)
        shares[level] = min(weights[is_hidden].sum() / max(weights.sum(), 1) for weights in (outline, alpha))
        if shares[level] <= MAX_HIDDEN:
            return level
    return min(shares, key=shares.__getitem__)
