"""The `label_pattern` option: a regular expression that finds a label, a split and other columns in a file's name."""

import re
from typing import NamedTuple

from shardwright.pipelines.core.declarations import check_split_name
from shardwright.pipelines.core.names import LABEL, PATH
from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.format.naming import TRAIN

GROUP, _SPLIT = "group", "split"
_EXAMPLE = option("label_pattern", "^([a-z]+)_")


class NameParts(NamedTuple):
    label: str | None
    split: str | None
    columns: dict[str, str | None]


class LabelPattern:
    """The label is the group named `label`, or else the first group that has no name."""

    def __init__(self, text: str) -> None:
        try:
            self._regex = regex = re.compile(text)
        except re.error as error:
            raise UsageError(
                f"{option('label_pattern')} is not a regular expression: {error}. Try {_EXAMPLE}."
            ) from None
        if not regex.groups:
            raise UsageError(f"{option('label_pattern')} needs parentheses around the label, as in {_EXAMPLE}.")
        for name in sorted(regex.groupindex.keys() & {PATH, "image", "audio"}):
            raise UsageError(f"{option('label_pattern')} names a group {quote(name)}, as a column is. Rename it.")
        unnamed = (number for number in range(1, regex.groups + 1) if number not in regex.groupindex.values())
        self._label_group = regex.groupindex.get(LABEL) or next(unnamed, None)
        self._sees_folders = "/" in text.replace("[^/]", "")
        self.has_label = self._label_group is not None
        self.has_split = _SPLIT in regex.groupindex
        self.columns = [name for name in regex.groupindex if name not in (LABEL, _SPLIT)]

    def match(self, path: str, shown: str) -> NameParts:
        """Search a file's name, or its whole `path` if the pattern has a slash."""
        searched = path if self._sees_folders else path.rpartition("/")[2]
        if not (found := self._regex.search(searched)):
            raise ShardwrightError(
                f"{shown}: {option('label_pattern')} does not match {quote(searched)}. Change the pattern, or give a "
                "glob that leaves the file out."
            )
        split = found.groupdict().get(_SPLIT)
        split = TRAIN if split and split.lower() in (TRAIN, "training") else split
        return NameParts(
            (found[self._label_group] or None) if self._label_group else None,
            check_split_name(split) if split else None,
            {name: found[name] for name in self.columns},
        )

    def apply(self, source: Source) -> Source:
        """Give all the rows of an ordinary file what its name says."""
        label, split, columns = self.match(source.name, source.shown)
        return source.replace(
            label=label or source.label,
            split=split or source.split,
            is_split_given=source.is_split_given or split is not None,
            partitions=(*source.partitions, *columns.items()),
        )
