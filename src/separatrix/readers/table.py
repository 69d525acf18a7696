"""The typed table that every source becomes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from separatrix.certificate import Array
from separatrix.readers.cells import Cells
from separatrix.readers.schema import find_column, listed


@dataclass(frozen=True)
class Table:
    names: Sequence[str]
    column: Callable[[str], Cells]
    lines: Array
    has_header: bool = True
    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    hint: str = ""  # Added to any error about the table.
    skipped: Sequence[int] = ()  # The lines among the rows that hold no data.
    index: Sequence[str] = ()  # Columns that pandas or Dask stored as the rows' names.
    separator: str = ""
    is_typed: bool = False  # Whether the source tells numbers from text.
    quotes_text: bool = False  # Then a bare NA is never a level.
    stored: Callable[[str], Any] | None = None  # A file's column as polars has it, to copy through.
    numeric: Collection[str] = ()  # Columns that are known, unread, to be stored as numbers.

    def named(self, name: str, option: str) -> str:
        """The column that an option means, by its name or its number."""
        found = find_column(name, self.names)
        if found is None and name.isdigit() and 1 <= int(name) <= len(self.names):
            found = self.names[int(name) - 1]
        if found is None:
            raise ValueError(
                f"{option} names {name!r}, but the columns are {listed(self.names, 30)}."
            )
        return found

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"


@contextmanager
def explained(hint: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not hint:
            raise
        raise ValueError(f"{error} {hint}") from None
