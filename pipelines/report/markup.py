"""Building HTML in which a dataset's text cannot become markup. Any string that `tag` did not make is escaped."""

import html
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.errors import printable
from shardwright.schemas.features.number import scaled

_VOID_ELEMENTS = ("img", "meta")
_WIDTH, _HEIGHT = 480, 110
_MAX_POINTS = 1_000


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


def card(title: str | None, *content: Content) -> Html:
    return tag("div", tag("h3", title) if title is not None else None, content, class_="card")


def faint(text: str) -> Html:
    return tag("p", text, class_="faint")


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], style: str = "figures") -> Html:
    heads = tag("tr", (tag("th", cell) for cell in header))
    return tag("table", heads, (tag("tr", (tag("td", cell) for cell in row)) for row in rows), class_=style)


def histogram(counts: Sequence[int], titles: Sequence[str], left: str, right: str) -> Html:
    """A histogram with a label at each end. A bar whose count is not zero is always visible."""
    width, tallest = _WIDTH / len(counts), max(*counts, 1)
    heights = [max(_HEIGHT * count / tallest, 1) for count in counts]
    bars = (
        tag(
            "rect",
            tag("title", f"{title}: {count:,}"),
            x=f"{index * width:.1f}",
            y=f"{_HEIGHT - height:.1f}",
            width=f"{width - 1:.1f}",
            height=f"{height:.1f}",
        )
        for index, (count, title, height) in enumerate(zip(counts, titles, heights, strict=True))
        if count
    )
    ends = tag("div", tag("span", left), tag("span", f"tallest: {max(counts):,}"), tag("span", right), class_="ends")
    return tag("div", _svg(list(bars), "histogram"), ends)


def bar(share: float, label: str) -> Html:
    """A bar that fills `share` of a table cell, drawn behind its label."""
    return tag("div", tag("i", style=f"width:{share:.1%}"), tag("span", label), class_="bar")


def curve(values: NDArray) -> Html:
    """A line chart of a vector's values."""
    shown = np.nan_to_num(values[:: -(-len(values) // _MAX_POINTS)].astype(np.float64), posinf=0, neginf=0)
    xs, ys = np.linspace(0, _WIDTH, len(shown)), (1 - scaled(shown)) * _HEIGHT
    points = " ".join(f"{x:.1f},{y:.0f}" for x, y in zip(xs, ys, strict=True))
    return _svg([tag("polyline", points=points)], "curve")


def _svg(shapes: list[Html], style: str) -> Html:
    return tag("svg", shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", preserveAspectRatio="none", class_=style)
