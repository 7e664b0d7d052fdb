"""The dataset format of docs/format.md: the manifest, features, statistics, indexes, names and checksums."""
