"""A worksheet as a table."""

import polars as pl

from separatrix.readers.delimited import FIELD, assemble
from separatrix.readers.numbers import DOT_GROUPED
from separatrix.readers.schema import Options, find_column, listed
from separatrix.readers.table import Table, explained


def _cells(text: pl.Series, number: pl.Series, truth: pl.Series) -> list[str]:
    """Number cells keep all their digits, and none looks as if its point could group thousands."""
    is_number = text.cast(pl.Float64, strict=False).is_not_null() & truth.is_not_null()
    is_cut = is_number & (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    text = number.cast(pl.String).zip_with(is_cut, text).fill_null("")
    return (text + "0").zip_with(is_number & text.str.contains(DOT_GROUPED), text).to_list()


def read(raw: bytes, options: Options) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(raw)
        names = book.sheet_names
        sheet = names[0] if options.sheet is None else find_column(options.sheet, names)
        if sheet is None:
            raise ValueError(f"There is no sheet {options.sheet!r}, only {listed(names, 30)}.")
        # As text, numbers lose digits. As truth values, only true number cells give any.
        views = [
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float", "boolean")
        ]
    except fastexcel.FastExcelError as error:
        raise ValueError(f"The workbook cannot be read: {error}") from None
    rows = zip(*map(_cells, *views), strict=True)
    records = [(i + 1, FIELD.join(row)) for i, row in enumerate(rows) if any(row)]
    hint = (
        f"Read the first of the sheets {listed([*map(repr, names)], 30)}; --sheet chooses another."
    )
    hint *= len(names) > 1 and options.sheet is None
    with explained(hint):
        return assemble(records, options, "row", hint)
