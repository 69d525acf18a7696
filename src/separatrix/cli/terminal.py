"""Everything that the commands print or write. Users' text stays text on the way."""

import json
import math
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from separatrix.report.document import Section, as_text, printable, short
from separatrix.solvers.monitor import Listener


def warn(message: str, kind: str = "Note") -> None:
    print(f"{kind}: {short(message, 4000)}", file=sys.stderr)


def is_terminal(path: Path) -> bool:
    if not path.is_char_device():
        return False
    with path.open("wb") as device:
        return device.isatty()


def show(sections: Sequence[Section]) -> None:
    print(as_text(sections))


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


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[str | Path | None]) -> None:
    """Refuse before the work, not after it."""
    taken = [Path("/dev/stdin" if path == "-" else path).resolve() for path in inputs if path]
    for path in filter(None, outputs):
        target = path.resolve()
        is_same = target.exists() and any(p.exists() and p.samefile(target) for p in taken)
        is_part = target.exists() and any(folder in taken for folder in target.parents)
        if (target in taken or is_same or is_part) and not target.is_char_device():
            raise ValueError(f"Writing to {path} would overwrite another file of this command.")
        if path.is_dir() or not target.parent.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
        if not os.access(path if path.exists() else target.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission denied.")
        taken.append(target)


@contextmanager
def writing() -> Iterator[None]:
    """Let a signal raise, so that a half-written temporary file is removed before the end."""
    caught: list[int] = []

    def stop(number: int, _: object) -> None:
        caught.append(number)
        raise KeyboardInterrupt

    numbers = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    live = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, stop) for number in live}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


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
