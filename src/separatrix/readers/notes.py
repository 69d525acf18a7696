"""What a reader says about a file. A note is text, and its kind is for the code that sorts it."""

from collections.abc import Iterable
from typing import Literal, Self

Kind = Literal["imputed", "blanks kept", "rows left out", "label missing", "dates", "leak", "other"]


class Note(str):
    kind: Kind

    def __new__(cls, text: str, kind: Kind = "other") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def _kind_of(note: str) -> Kind:
    return note.kind if isinstance(note, Note) else "other"


def of_kind(notes: Iterable[str], *kinds: Kind) -> list[str]:
    return [note for note in notes if _kind_of(note) in kinds]


def apart_from(notes: Iterable[str], *kinds: Kind) -> list[str]:
    return [note for note in notes if _kind_of(note) not in kinds]
