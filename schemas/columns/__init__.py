"""Operations on Arrow columns: parsing, casting, comparing and summarizing their values.

The reader is installed without Arrow, so a feature type says `columns.casting`, which imports that module then.
"""

from typing import TYPE_CHECKING

from shardwright.schemas.lazy import submodules_of

if TYPE_CHECKING:
    from shardwright.schemas.columns import casting, documents, identity, nesting, summaries  # noqa: F401
else:
    __getattr__ = submodules_of(__name__)
