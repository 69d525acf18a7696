"""Reading a file or a frame: to train on, or as a model's training file was read."""

import warnings
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.forking import can_use_polars
from separatrix.models.schema import Column, Missing, Schema
from separatrix.readers import frames, svmlight
from separatrix.readers.identifiers import memberships
from separatrix.readers.learning import implied_groups, learn_schema, question_independence
from separatrix.readers.notes import of_kind
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Data, Options, clipped, find_column
from separatrix.readers.source import Location
from separatrix.readers.table import Table, explained

MAX_FRACTIONAL_LABELS = 20


def open_source(source: Any, options: Options) -> Table | str:
    """A frame or a file as a table; or the text of an svmlight file."""
    if frames.is_frame(source):
        return frames.from_frame(source)
    if not isinstance(source, str | PathLike):
        raise TypeError(
            f"The data must be a path or a pandas or polars frame, not a {type(source).__name__}."
        )
    if can_use_polars():
        from separatrix.readers.opening import open_file
    else:
        from separatrix.readers.apart import open_file
    return open_file(source, options)


def check_labels(classes: Array, n_rows: int, label: str | None) -> None:
    """Refuse labels that are constant, or are measurements or names rather than classes."""
    count = len(classes)
    is_fractional = classes.dtype.kind == "f" and (classes % 1).any()
    is_measured = is_fractional and (count > MAX_FRACTIONAL_LABELS or 2 < count == n_rows)
    where = "The label" if label is None else f"The label column {label!r}"
    hint = "; --label chooses another column" * bool(label)
    if count == 1:
        only = classes.tolist()[0]
        raise ValueError(
            f"{where} has only one class, {clipped(repr(only))}, and two are needed{hint}."
        )
    if is_measured or MAX_FRACTIONAL_LABELS < count == n_rows:
        raise ValueError(
            f"{where} takes {count:,} distinct values in {n_rows:,} rows, so it looks continuous "
            f"rather than a set of classes{hint}."
        )


def read_training(
    path: Location, options: Options, check: Callable[..., None] | None = None
) -> Data:
    """`check` is as `check_labels`."""
    source = open_source(path, options)
    with explained("" if isinstance(source, str) else source.hint):
        if isinstance(source, str):
            named = options.group, options.cluster, options.strata, options.matched, options.time
            if options.formula or any(named):
                raise ValueError(
                    "An svmlight file has no named columns for a formula, groups, clusters, "
                    "strata, sets or times."
                )
            data = svmlight.read(source, options)
        else:
            reader = Reader(source, options)
            schema = learn_schema(reader)
            question_independence(reader, schema)
            data = reader.read(schema, labelled=True, groups=implied_groups(reader, schema))
        if check and data.y is not None:
            causes = of_kind(data.notes, "label missing")
            with explained(" ".join(causes)):
                check(np.unique(data.y), len(data.y), data.schema.label)
    return data


def numeric_schema(n_features: int, names: Sequence[str] | None) -> Schema:
    """For a model that never saw a table: plain numbers, by name if it has names."""
    known = [f"column{j + 1}" for j in range(n_features)] if names is None else list(names)
    return Schema(tuple(map(Column, known)), "", None, (*known, ""), names is not None, "error")


def layout_of(schema: Schema | None, n_features: int, names: Sequence[str] | None) -> Schema:
    """How a model reads a table, whatever it was fitted on."""
    return schema if schema and schema.is_table else numeric_schema(n_features, names)


def svmlight_like(text: str, schema: Schema | None, n_features: int, options: Options) -> Data:
    """The rows may come back wider than the model."""
    if options.by:
        raise ValueError("--by names a column, and an svmlight file has no named columns.")
    if schema and (schema.formula or any(column.kind != "number" for column in schema.columns)):
        raise ValueError(
            "This is an svmlight file, but the model was fitted on a "
            "table with text or date columns, or by a formula."
        )
    return svmlight.read(text, options, None if schema is None else schema.index_base, n_features)


def read_like(
    path: Location,
    schema: Schema | None,
    n_features: int,
    names: Sequence[str] | None,
    options: Options,
    labelled: bool,
) -> Data:
    """Read a file as a model's training file was read."""
    if isinstance(source := open_source(path, options), str):
        return svmlight_like(source, schema, n_features, options)
    with explained(source.hint):
        return Reader(source, options).read(layout_of(schema, n_features, names), labelled)


def frame_rows(frame: Any, schema: Schema, n_features: int) -> Matrix:
    """A model's features from a frame: of the training file's columns, or of those features."""
    table, names = frames.from_frame(frame), list(schema.feature_names(n_features))
    is_encoded = any(find_column(column.name, table.names) is None for column in schema.columns)
    if is_encoded and len(table.names) == n_features:
        if table.names == [str(j) for j in range(n_features)]:
            return np.asarray(frame)
        found = [
            find_column(n, table.names) or find_column(n.replace("=", "_", 1), table.names)
            for n in names
        ]
        if None not in found and len(set(found)) == n_features:
            return np.column_stack([table.column(str(name)).numbers for name in found])
        if not schema.has_header and all(column.kind == "number" for column in schema.columns):
            return np.asarray(frame)
    data = Reader(table, Options()).read(schema, labelled=False)
    for note in data.notes:
        warnings.warn(note, stacklevel=5)
    return data.X


def complete_rows(frame: Any, schema: Schema | None) -> Array | None:
    """Which rows a fit kept, if it dropped the incomplete ones and this frame has its columns."""
    if not (schema and schema.is_table and schema.missing == "drop" and frames.is_frame(frame)):
        return None
    table = frames.from_frame(frame)

    def has(columns: Sequence[Column]) -> bool:
        return bool(columns) and all(find_column(c.name, table.names) for c in columns)

    if not has(schema.columns):
        return None
    found = Reader(table, Options()).locate(schema, labelled=has(schema.outcomes))
    return found.kept & ~np.isnan(found.parts).any(axis=0)


def sets_in(frame: Any, schema: Schema | None) -> Array | None:
    """The matched sets, if the model has a column of them and this is a frame that holds it."""
    if not (schema and schema.matched and frames.is_frame(frame)):
        return None
    reader = Reader(frames.from_frame(frame), Options(na=schema.na, not_na=schema.not_na))
    name = find_column(schema.matched, reader.table.names)
    return None if name is None else memberships(reader, name)


def as_texts(given: Any) -> list[str]:
    """Of an argument that takes one name or code, or several."""
    return [str(each) for each in (given if np.ndim(given) or isinstance(given, set) else [given])]


def read_data(
    path: Any,
    label: str | None = None,
    *,
    weight: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    missing: Missing = "impute",
    header: bool | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    reference_levels: bool = False,
    na: Sequence[str] = (),
    not_na: Sequence[str] = (),
    feature: Sequence[str] = (),
) -> Data:
    """Read a file or a frame into features and labels, as ``separatrix fit`` does.

    Text columns are one-hot encoded, dates become days, and identifiers are left out.

    Parameters
    ----------
    path : str, path or DataFrame
        A table, an svmlight file, a pandas or polars frame, or "example:NAME".
    label : str, optional
        The column of labels; by default the last.
    weight : str, optional
        A column of sample weights.
    drop : list of str, optional
        Columns to leave out.
    categorical : list of str, optional
        Columns to treat as categories, even if they hold numbers or dates.
    missing : {"impute", "drop", "error"}, default="impute"
        Whether to fill a missing value with the mean or the commonest level, drop its row, or
        raise.
    header : bool, optional
        Whether the first row names the columns. By default this is detected.
    encoding : str, optional
        The encoding of a text file; by default UTF-8.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where numbers such as 1,234 are ambiguous.
    dates : {"dmy", "mdy"}, optional
        The order of day and month. It is needed only where dates such as 01/02/2024 are
        ambiguous.
    sheet : str, optional
        The sheet of a workbook; by default the first.
    reference_levels : bool, default=False
        Whether to leave out each text column's first level, as an unpenalised fit needs.
    na : list of str, optional
        Further cell values that mean missing.
    not_na : list of str, optional
        Cell values, such as "NA" or "99", that do not mean missing.
    feature : list of str, optional
        Columns to keep even if they look like identifiers.

    Returns
    -------
    Data
        Has `X`, `y`, `feature_names` and `sample_weight`. Its `notes` list whatever was
        assumed, imputed or skipped.

    Raises
    ------
    ValueError
        If the data cannot be parsed or is ambiguous, or an option is invalid.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> from separatrix import read_data
    >>> data = read_data("example:iris")
    >>> data.X.shape, data.feature_names[0]
    ((150, 4), 'sepal length (cm)')
    """
    for name, value, choices in (
        ("missing", missing, ("impute", "drop", "error")),
        ("decimal", decimal, (".", ",", None)),
        ("dates", dates, ("dmy", "mdy", None)),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    options = Options(
        label=label,
        weight=weight,
        drop=as_texts(drop),
        categorical=as_texts(categorical),
        missing=missing,
        header=header,
        encoding=encoding,
        decimal=decimal,
        dates=dates,
        sheet=sheet,
        reference_levels=reference_levels,
        na=as_texts(na),
        not_na=as_texts(not_na),
        feature=as_texts(feature),
    )
    return read_training(path, options)
