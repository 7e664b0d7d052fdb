"""The failures that users can mend. Each message says what is wrong, where, and what to do."""

import difflib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

_MAX_QUOTE_LENGTH = 60
_OPTION = re.compile("\0<(\\[[ -~]*\\])>\0")
"""What `option` puts in a message. No path holds a zero byte and `quote` escapes it, so data cannot forge one."""

OptionSpelling = Callable[[str, Any], str]
"""Writes an option from its name and its value. The value is None where the message gives only the name."""


def option(name: str, value: Any = None) -> str:
    """A placeholder for an option in a message. Python callers see a keyword there, and commands show a flag."""
    return f"\0<{json.dumps([name, value])}>\0"


def as_keyword(name: str, value: Any) -> str:
    return name if value is None else f"{name}={value!r}"


def spell_options(message: str, spelling: OptionSpelling = as_keyword) -> str:
    """Replace the placeholders that `option` left in a message."""
    return _OPTION.sub(lambda match: spelling(*json.loads(match[1])), message)


class ShardwrightError(Exception):
    """Bad data or a failed check. Commands print the message and exit 1.

    Attributes:
        template: The message, with its options still as placeholders.
        details: Further lines, such as the traceback of a user's own function.
    """

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(spell_options(message) + (f"\n{details}" if details else ""))
        self.template, self.details = message, details


class UsageError(ShardwrightError):
    """Options that cannot work, whatever the data. Commands print the message and exit 2."""


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey or hide, so that text stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_line(value: object) -> str:
    """Text, such as a library's message, with one space in place of each run of whitespace."""
    return " ".join(str(value).split())


def quote(value: object) -> str:
    """A user's value as a message shows it: quoted, on one line, and cut if long."""
    text = str(value)
    if len(text) > _MAX_QUOTE_LENGTH:
        text = text[:_MAX_QUOTE_LENGTH] + "..."
    return printable(json.dumps(text, ensure_ascii=False))


def literal(value: object) -> str:
    """Like `quote`, but only a string gets quotes. It is for a message about a value's type."""
    return quote(value) if isinstance(value, str) else quote(repr(value))[1:-1]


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
