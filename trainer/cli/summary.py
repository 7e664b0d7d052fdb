"""The figures of `trainer evaluate`, as lines for a person."""

from collections.abc import Iterator
from typing import Any

from shardwright.schemas.errors import printable

_MAX_IN_A_MATRIX = 30
_MAX_CONFUSIONS = 20


def lines(figures: dict[str, Any]) -> Iterator[str]:
    yield f"split     {figures['split']}"
    yield f"step      {figures['step']:,}"
    yield f"examples  {figures['examples']:,}"
    if figures["scored"] != figures["examples"]:
        yield f"scored    {figures['scored']:,}"
    for name in ("loss", "accuracy", "majority", "rmse", "mae"):
        if figures.get(name) is not None:
            yield f"{name:<10}{figures[name]:{'.6g' if name in ('rmse', 'mae') else '.4f'}}"
    if "classes" not in figures:
        return
    classes, confusion = figures["classes"], figures["confusion"]
    shares = ("precision", "recall", "f1")
    rows = [
        [name, f"{of['examples']:,}", *("-" if of[share] is None else f"{of[share]:.3f}" for share in shares)]
        for name, of in classes.items()
    ]
    yield from _table([["class", "examples", *shares], *rows])
    if len(classes) <= _MAX_IN_A_MATRIX:
        rows = [[true, *(str(confusion.get(true, {}).get(guess, ".")) for guess in classes)] for true in classes]
        yield from _table([["true \\ predicted", *classes], *rows])
    else:
        wrong = [(n, true, guess) for true, row in confusion.items() for guess, n in row.items() if guess != true]
        rows = [[true, guess, f"{n:,}"] for n, true, guess in sorted(wrong, reverse=True)[:_MAX_CONFUSIONS]]
        yield from _table([["true", "most often taken for", "examples"], *rows])


def _table(rows: list[list[str]]) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    yield ""
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
