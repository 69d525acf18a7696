"""From a path on the command line to rows: in memory, streamed from Parquet, or on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.blocks import Blocks
from separatrix.data.checks import as_weights
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.pieces import Piece, piece_dataset, streamed
from separatrix.data.scaling import Scaling
from separatrix.fit.separability import Separability
from separatrix.models.model import Model
from separatrix.models.schema import Schema
from separatrix.readers import parquet
from separatrix.readers.files import check_labels, numeric_schema, read_like, read_training
from separatrix.readers.frames import is_parquet
from separatrix.readers.schema import Data, Options

Parts = Callable[[], Iterator[Data]]


@dataclass(frozen=True)
class Training:
    data: Dataset
    schema: Schema
    notes: list[str]
    n_rows: int
    parts: Parts  # As read, in the user's units.
    whole: Data | None  # None if the rows are never all in this process.

    def sample(self) -> tuple[Matrix, Array]:
        """Rows to draw: all, or the first piece. A row without weight has the class -1."""
        part = next(self.parts())
        assert part.y is not None
        weights = as_weights(part.sample_weight, len(part.y))
        return part.X, np.where(weights > 0, np.searchsorted(self.data.classes, part.y), -1)


def _standardizer(data: Dataset) -> Scaling:
    means, variances = data.moments()
    centre = np.zeros_like(means) if data.is_sparse else means  # Centring would fill the zeros.
    return Scaling(centre, np.sqrt(np.where(variances > 0, variances, 1.0)))


def _load(piece: parquet.Piece, scaling: Scaling | None) -> Piece:
    part = piece.read()
    assert part.y is not None
    X = part.X if scaling is None else scaling.apply(part.X)
    return X, part.y, as_weights(part.sample_weight, len(part.y))


def _in_pieces(path: str, options: Options, standardize: bool, scheduler: str | None) -> Training:
    place: Callable[[list[Callable[[], Piece]]], Blocks] = streamed
    if scheduler is None:
        schema, notes, n_rows = parquet.learn(path, options)
    else:
        from separatrix.data.cluster import connect, from_loaders

        client = connect(scheduler)
        schema, notes, n_rows = client.submit(parquet.learn, parquet.whole(path), options).result()
        place = partial(from_loaders, client)
    pieces = list(parquet.pieces(path, schema, options))

    def build(scaling: Scaling | None) -> Dataset:
        loaders: list[Callable[[], Piece]] = [partial(_load, piece, scaling) for piece in pieces]
        return piece_dataset(place(loaders), names=schema.feature_names(0))

    data = build(None)
    check_labels(data.classes, n_rows, schema.label)
    scaling = _standardizer(data) if standardize else None
    data = replace(build(scaling), scaling=scaling) if scaling else data
    return Training(data, schema, notes, n_rows, lambda: (p.read() for p in pieces), None)


def training_rows(
    path: str,
    options: Options,
    standardize: bool = False,
    can_stream: bool = False,
    scheduler: str | None = None,
) -> Training:
    if scheduler is not None and not is_parquet(path):
        raise ValueError(f"--scheduler takes a Parquet file or a folder of them, unlike {path}.")
    if scheduler is not None or (can_stream and parquet.is_large(path)):
        return _in_pieces(path, options, standardize, scheduler)
    table = read_training(path, options, check_labels)
    assert table.y is not None
    names = table.schema.feature_names(table.X.shape[1])
    data = dataset(table.X, table.y, table.sample_weight, names=names)
    scaling = _standardizer(data) if standardize else None
    if scaling is not None:
        data = dataset(scaling.apply(table.X), table.y, table.sample_weight, names=names)
    return Training(
        replace(data, scaling=scaling),
        table.schema,
        table.notes,
        len(table.y),
        lambda: iter([table]),
        table,
    )


def parts_for(subject: Model | Separability, path: str, options: Options, labelled: bool) -> Parts:
    """A file read as the subject's training file was. Each call streams it again."""
    names = subject.column_names if isinstance(subject, Model) else subject.feature_names
    schema = subject.schema
    if parquet.is_large(path):
        is_table = schema is not None and schema.index_base is None
        layout = schema if schema and is_table else numeric_schema(subject.n_features, names)
        return lambda: (piece.read(labelled) for piece in parquet.pieces(path, layout, options))
    whole = read_like(path, schema, subject.n_features, names, options, labelled)
    return lambda: iter([whole])


def for_test_file(options: Options) -> Options:
    """The model knows the columns; only the spelling of the file carries over."""
    return replace(options, label=None, weight=None, drop=(), categorical=())
