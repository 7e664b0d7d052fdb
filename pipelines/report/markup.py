"""Building HTML in which a dataset's text cannot become markup. Any string that `tag` did not make is escaped."""

import html
from collections.abc import Iterable, Sequence

from shardwright.schemas.errors import printable

_VOID_ELEMENTS = ("img", "meta")


class Html(str):
    """Markup that needs no escaping. String operations on it return a plain `str`, which is escaped again."""

    __slots__ = ()


Content = str | Iterable["Content"] | None


def _rendered(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(printable(content))
    return "".join(map(_rendered, content or ()))


def tag(name: str, /, *children: Content, **attributes: object) -> Html:
    """An HTML element. The keyword `class_` gives the attribute `class`, and `http_equiv` gives `http-equiv`."""
    attribute_text = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{attribute_text}>" + ("" if name in _VOID_ELEMENTS else f"{_rendered(children)}</{name}>"))


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], style: str = "figures") -> Html:
    heads = tag("tr", (tag("th", cell) for cell in header))
    return tag("table", heads, (tag("tr", (tag("td", cell) for cell in row)) for row in rows), class_=style)
