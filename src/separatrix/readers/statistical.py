"""Files of Stata, SPSS and SAS, with their value labels. A declared missing code is a null."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from separatrix.readers.cells import Cells, Rows, Text, spelled_number
from separatrix.readers.schema import Options
from separatrix.readers.series import table_of
from separatrix.readers.source import Location
from separatrix.readers.table import Table

# How a file starts, its program, and pyreadstat's function for it.
SIGNATURES = [
    (rb"<stata_dta>|[h-s][\x01\x02]\x01", "Stata", "read_dta"),
    (rb"\$FL[23]@", "SPSS", "read_sav"),
    (rb"HEADER RECORD\*{7}LIB", "SAS", "read_xport"),
    (rb"\0{12}\xc2\xea\x81\x60", "SAS", "read_sas7bdat"),
]
MOST_CODES = 100  # In a declared range that is listed one by one.


def _labelled(cells: Cells, labels: Mapping[Any, str]) -> Cells:
    """Levels in the order of their codes, if every value has a label.

    Where only some have, as on a scale with labelled ends, the column stays as it is stored.
    """
    numeric = {code: label for code, label in labels.items() if not isinstance(code, str)}
    codes = numeric if cells.kind == "number" else labels
    levels = {spelled_number(code): codes[code] for code in sorted(codes) if codes[code].strip()}
    levels = {code: label for code, label in levels.items() if code not in cells.codes}
    if not levels or set(cells.text.spellings) - {"", *levels}:
        return replace(cells, value_labels=levels)

    def spell(rows: Rows) -> Text:
        text = cells.spell(rows)
        return Text.of(map(levels.get, text.spellings)).take(text.places)

    order = list(dict.fromkeys(levels.values()))
    return replace(cells, kind="levels", spell=spell, order=order, value_labels=levels)


def _declared(ranges: Sequence[Mapping[str, Any]], labels: Mapping[Any, str]) -> tuple[str, ...]:
    """SPSS's missing codes and their labels, for later files that do not declare them."""
    codes = []
    for low, high in ((each["lo"], each["hi"]) for each in ranges):
        if low == high:
            codes.append(low)
            continue
        codes += [code for code in labels if low <= code <= high]
        codes += range(math.ceil(low), math.floor(high) + 1) if high - low <= MOST_CODES else []
    named = [labels[code] for code in codes if code in labels]
    return tuple(dict.fromkeys([*map(spelled_number, codes), *named]))


def _catalogued(path: Location, formats: dict[str, str], encoding: str | None) -> dict[str, Any]:
    """Each column's value labels, which SAS keeps in a second file under its format's name."""
    import pyreadstat

    beside = [Path(path).with_suffix(".sas7bcat"), Path(path).with_name("formats.sas7bcat")]
    if (file := next(filter(Path.is_file, beside), None)) is None:
        return {}
    known = pyreadstat.read_sas7bcat(str(file), encoding, "dict")[1].value_labels
    return {name: known[form] for name, form in formats.items() if form in known}


def read(raw: bytes, path: Location, options: Options) -> Table | None:
    """None unless the bytes are such a file."""
    found = next((row for row in SIGNATURES if re.match(row[0], raw)), None)
    if found is None:
        return None
    import pyreadstat

    _, program, function = found

    def read_file(**settings: Any) -> Any:
        return getattr(pyreadstat, function)(
            io.BytesIO(raw), output_format="polars", encoding=options.encoding, **settings
        )

    try:
        frame, facts = read_file()
        labels, ranges = facts.variable_value_labels, {}
        if function == "read_sas7bdat":
            labels = _catalogued(path, facts.variable_to_label, options.encoding)
        if program == "SPSS":
            ranges = read_file(metadataonly=True, user_missing=True)[1].missing_ranges
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise ValueError(f"{path} cannot be read as a {program} file: {error}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not in UTF-8. Name its encoding with --encoding.") from None
    table = table_of(frame)

    @cache
    def column(name: str) -> Cells:
        codes = _declared(ranges.get(name, ()), labels.get(name, {}))
        cells = replace(table.column(name), codes=codes)
        return _labelled(cells, labels[name]) if name in labels else cells

    return replace(table, column=column)
