"""A summary as plain text and tables, which the terminal and the HTML page both show."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from separatrix.printing import for_stdout
from separatrix.readers.schema import clipped

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Grid:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_from: int = 99  # From this column on, cells are words and not figures.


@dataclass(frozen=True)
class Picture:
    """Only the page shows it. Small ones stand side by side."""

    draw: Callable[[Any], Any]  # On Matplotlib's axes.
    height: float = 5.4
    is_small: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | Grid | Picture]


def printable(text: object) -> str:
    """Control characters spelled out, so that a label cannot steer a terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def short(name: object, most: int = 28) -> str:
    return clipped(printable(name), most)


def _grid_lines(grid: Grid) -> Iterator[str]:
    from rich.cells import cell_len

    rows = [[for_stdout(short(cell, 120)) for cell in row] for row in [grid.headings, *grid.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if grid.caption:
        yield f"  {printable(grid.caption)}"
    for first, *others in rows:
        cells = (
            " " * (w - cell_len(c)) * (j < grid.text_from) + c
            for j, (c, w) in enumerate(zip(others, widths[1:], strict=True), 1)
        )
        yield "  ".join(["", first + " " * (widths[0] - cell_len(first)), *cells]).rstrip()


def as_text(sections: Sequence[Section]) -> str:
    """The first section has no title."""
    lines = []
    for index, section in enumerate(sections):
        lines += [f"\n{printable(section.title)}"] * bool(index)
        for item in section.items:
            if isinstance(item, Grid):
                lines += _grid_lines(item)
            elif isinstance(item, str):
                lines.append(("  " if index else "") + printable(item))
    return for_stdout("\n".join(lines))


def as_html(item: str | Grid) -> str:
    def safe(text: str) -> str:
        return escape(printable(text))

    if isinstance(item, str):
        return f"<p>{safe(item)}</p>"
    caption = f"<caption>{safe(item.caption)}</caption>" * bool(item.caption)
    looks = [' class="words"' * (j >= item.text_from) for j in range(len(item.headings))]

    def row(cells: Sequence[str], tag: str) -> str:
        rest = (
            f"<{tag}{look}>{safe(cell)}</{tag}>"
            for cell, look in zip(cells[1:], looks[1:], strict=True)
        )
        return f"<tr><th>{safe(cells[0])}</th>{''.join(rest)}</tr>"

    head, body = row(item.headings, "th"), "\n".join(row(cells, "td") for cells in item.rows)
    table = f"<table>{caption}<thead>{head}</thead><tbody>\n{body}</tbody></table>"
    return f'<div class="scroll" tabindex="0">{table}</div>'
