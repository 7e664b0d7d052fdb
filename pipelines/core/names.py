"""The column names that have a fixed meaning, and the rule by which names are compared."""

import re

from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.media.codecs import EXTENSIONS

LABEL = "label"
FEATURES = "features"
"""The column that holds the numbers of a matrix without a header."""
TEXT = "text"
IDS = "ids"
"""The feature that holds the token ids of plain text."""
PATH = "path"
"""The column that names the file of an image or a clip."""
SYSTEM_PROMPT, TOOLS = "system", "tools"
"""The columns that may stand beside a conversation."""
FIRST_QUESTION = "first question"
"""The column that is added to conversations, so that those which start alike can stay in one split."""
SOURCE_ID, ANNOTATED_SIZE = "source_id", "annotated size"
"""The columns with an annotated image's id, and with the height and the width that its annotations state."""
DOCUMENT = "document"
"""The column that names a tagged sentence's document."""
LABEL_POSITIONS = ("first", "last")
"""The values of the `label` option that choose a column by its position."""
FASTTEXT_PREFIX = "__label__"
"""What fastText puts before a label at the start of a line."""
UNNAMED = re.compile(r"column_[0-9]+")
"""The names given to columns whose header cell is empty."""
PANDAS_INDEX = "__index_level_"
"""The start of the name under which pandas stores an unnamed index in Arrow and Parquet."""
ROW_NAMES = re.compile(r"Unnamed: 0(\.[0-9]+)*|\.\.\.1|__null_dask_index__|__index_level_[0-9]+__")
"""The names that pandas, readr and Dask give to a column of row numbers that had none."""
MEDIA_NAME = re.compile(rf"\.({'|'.join(EXTENSIONS)})\b".encode(), re.IGNORECASE)


def media_kind(file_name: str) -> MediaKind | None:
    """What a file's extension says that it holds, which is also the name of its column."""
    _, dot, extension = file_name.rpartition(".")
    return EXTENSIONS.get(extension.lower()) if dot else None


def rendered_column(feature: str) -> str:
    """The column in which a chat's marked text waits to be tokenized."""
    return f"{feature} as rendered"
