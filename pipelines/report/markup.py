"""HTML in which a dataset's text cannot become markup: any string that `tag` did not make is escaped."""

import html
from collections.abc import Iterable, Sequence

from shardwright.schemas.errors import printable

_VOID = ("img", "meta")


class Html(str):
    """Markup that is ready. Whatever is made from it by string operations is plain text again."""

    __slots__ = ()


Content = str | Iterable["Content"] | None


def _rendered(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(printable(content))
    return "".join(map(_rendered, content or ()))


def tag(name: str, /, *children: Content, **attributes: object) -> Html:
    """An element. `class_` gives the attribute `class`, and `http_equiv` gives `http-equiv`."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{spelled}>" + ("" if name in _VOID else f"{_rendered(children)}</{name}>"))


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], style: str = "figures") -> Html:
    heads = tag("tr", (tag("th", cell) for cell in header))
    return tag("table", heads, (tag("tr", (tag("td", cell) for cell in row)) for row in rows), class_=style)
