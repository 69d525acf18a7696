"""Opening a file in a fresh process, for a forked one in which polars would hang."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace

from separatrix.readers.schema import Options
from separatrix.readers.source import Location
from separatrix.readers.table import Table


def open_file(path: Location, options: Options) -> Table | str:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((os.fspath(path), options)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    if done.returncode:
        raise ValueError(f"{path} cannot be read: {done.stderr.decode(errors='replace')[-500:]}")
    found: Table | str | Exception = pickle.loads(done.stdout)
    if isinstance(found, Exception):
        raise found
    return found


def _without_polars(table: Table) -> Table:
    columns = {name: table.column(name) for name in table.names}
    columns = {name: replace(cells, spell=cells.text.take) for name, cells in columns.items()}
    return replace(table, column=columns.__getitem__, stored=None)


def _answer() -> Table | str | Exception:
    from separatrix.readers import opening

    try:
        found = opening.open_file(*pickle.load(sys.stdin.buffer))
        return found if isinstance(found, str) else _without_polars(found)
    except (ValueError, OSError) as error:
        return error


if __name__ == "__main__":
    pickle.dump(_answer(), sys.stdout.buffer)
