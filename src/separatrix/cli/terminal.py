"""Everything that the commands print or write. Users' text stays text on the way."""

import csv
import io
import json
import math
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from separatrix.report.document import Grid, Section, printable
from separatrix.solvers.monitor import Listener

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")


def warn(message: str, kind: str = "Note") -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def _print_grid(grid: Grid) -> None:
    from rich.cells import cell_len

    rows = [[printable(cell) for cell in row] for row in [grid.headings, *grid.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if grid.caption:
        print(f"  {printable(grid.caption)}")
    for first, *others in rows:
        cells = (" " * (w - cell_len(c)) + c for c, w in zip(others, widths[1:], strict=True))
        print("  ".join(["", first + " " * (widths[0] - cell_len(first)), *cells]).rstrip())


def show(sections: Sequence[Section]) -> None:
    for index, section in enumerate(sections):
        if index:
            print(f"\n{section.title}")
        for item in section.items:
            if isinstance(item, Grid):
                _print_grid(item)
            else:
                print(("  " if index else "") + printable(item))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.ma.masked_invalid(value).tolist()
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def answer(record: Mapping[str, Any], notes: Sequence[str]) -> None:
    for note in notes:
        warn(note)
    print(json.dumps(_plain({**record, "notes": notes})))


def inert(label: Any) -> str:
    """A cell that no spreadsheet runs as a formula."""
    text = str(label)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[str | Path | None]) -> None:
    """Refuse before the work, not after it."""
    taken = [Path(path).resolve() for path in inputs if path]
    for path in filter(None, outputs):
        target = path.resolve()
        if target in taken and not target.is_char_device():
            raise ValueError(f"Writing to {path} would overwrite another file of this command.")
        if path.is_dir() or not target.parent.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
        if not os.access(path if path.exists() else target.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission denied.")
        taken.append(target)


@contextmanager
def writing() -> Iterator[None]:
    """Let Ctrl-C raise, so that a half-written temporary file is removed."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def progress(tol: float) -> Iterator[Listener | None]:
    """A bar that fills as the gap falls from 1 to `tol`, on a logarithmic scale."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        console.show_cursor()  # Ctrl-C leaves no chance to restore it.
        task = bar.add_task("starting", total=1)

        def listen(stage: str, gap: float) -> None:
            share = min(math.log(max(gap, tol)) / math.log(tol), 0.999)
            text = f"relative gap {gap:.1e}  {printable(stage)}"
            bar.update(task, completed=share, description=text)

        yield listen
