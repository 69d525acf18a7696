"""A summary as plain text and tables, which the terminal and the HTML page both show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from separatrix.readers.schema import clipped

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Grid:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | Grid]


def printable(text: object) -> str:
    """Control characters spelled out, so that a label cannot steer a terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def short(name: object, most: int = 28) -> str:
    return clipped(printable(name), most)
