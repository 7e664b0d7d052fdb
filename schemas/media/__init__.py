"""Decoding, resizing and encoding one image or clip.

The codecs are slow to load, so code that is not only for media says `media.images`, which imports that module then.
"""

from typing import TYPE_CHECKING

from shardwright.schemas.lazy import submodules_of

if TYPE_CHECKING:
    from shardwright.schemas.media import audio, codecs, crops, depth, images, resizing, shapes  # noqa: F401
else:
    __getattr__ = submodules_of(__name__)
