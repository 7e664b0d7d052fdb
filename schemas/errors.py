"""The failures that users can mend. Each message says what is wrong, where, and what to do."""

import difflib
import json
from collections.abc import Iterable

_LONGEST_QUOTE = 60


class ShardwrightError(Exception):
    """Bad data or a failed check. Commands print the message and exit 1."""


class UsageError(ShardwrightError):
    """Options that cannot work, whatever the data. Commands print the message and exit 2."""


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey or hide, so that text stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(value: object) -> str:
    """A user's value as a message shows it: quoted, on one line, and cut if long."""
    text = str(value)
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return printable(json.dumps(text, ensure_ascii=False))


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped name, or else lists the choices."""
    known = list(choices)
    if near := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {quote(near[0])}?"
    more = f" and {len(known) - 12} more" if len(known) > 12 else ""
    return f"Choose from {', '.join(quote(choice) for choice in known[:12])}{more}."


def flag(name: str) -> str:
    """The command line's spelling of an option or a setting."""
    return "--" + name.replace("_", "-")
