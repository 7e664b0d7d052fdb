"""The code on the pages of the guide. This imports nothing, so that the reader's own environment can use it too."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[1] / "docs/guide"


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"```(\w+)\n(.*?)```", (GUIDE / page).read_text(), re.DOTALL)


def needs_another_framework(code):
    return "reader.torch" in code or "import grain" in code
