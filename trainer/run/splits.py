"""Finds the split to evaluate on, among whatever splits a dataset has."""

from shardwright.schemas.format.manifest import Manifest

_DEV_NAMES = ("dev", "validation", "valid", "val")


def dev_split(manifest: Manifest) -> str | None:
    """Return the name of the split that is evaluated during training, if any. It is never the test split."""
    return next((name for name in _DEV_NAMES if name in manifest.splits), None)


def preferred_split(manifest: Manifest, preferences: tuple[str, ...]) -> str:
    """Return the first of `preferences` that exists, or else the first split. "dev" stands for `dev_split`."""
    names = (dev_split(manifest) if name == "dev" else name for name in preferences)
    return next(name for name in (*names, *manifest.splits) if name is not None and name in manifest.splits)
