"""From a path on the command line to rows: in memory, streamed from Parquet, or on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.blocks import Blocks
from separatrix.data.checks import as_weights, encode
from separatrix.data.dataset import Dataset
from separatrix.data.pieces import Piece, piece_dataset, streamed
from separatrix.data.scaling import Scaling
from separatrix.families.additive.spec import is_vast
from separatrix.families.ordered import OrderedSpec
from separatrix.fit.separability import Separability
from separatrix.models.model import Model
from separatrix.models.schema import Schema
from separatrix.readers import parquet
from separatrix.readers.columnar import is_parquet
from separatrix.readers.files import (
    check_labels,
    layout_of,
    read_like,
    read_training,
)
from separatrix.readers.missing import MISSING
from separatrix.readers.ordering import class_order
from separatrix.readers.schema import Data, Options
from separatrix.workflow.recipe import Recipe, standardizer

Parts = Callable[[], Iterator[Data]]


@dataclass(frozen=True)
class Training:
    recipe: Recipe
    data: Dataset
    schema: Schema
    notes: list[str]
    n_rows: int
    parts: Parts  # As read, in the user's units.
    whole: Data | None  # None if the rows are never all in this process.

    def sample(self) -> tuple[Matrix, Array, Array, list[Array]]:
        """All rows, or the first piece: classes, -1 without weight; weights; and missing cells."""
        part = next(self.parts())
        assert part.y is not None
        weights = as_weights(part.sample_weight, len(part.y))
        labels = np.where(weights > 0, encode(part.y, weights, self.data.classes, None)[0], -1)
        return part.X, labels, weights, [np.isnan(column) for column in part.parts]


def _load(piece: parquet.Piece, scaling: Scaling | None) -> Piece:
    part = piece.read()
    assert part.y is not None
    X = part.X if scaling is None else scaling.apply(part.X)
    return X, part.y, as_weights(part.sample_weight, len(part.y))


def _in_pieces(
    path: str, options: Options, recipe: Recipe, scheduler: str | None
) -> Training | None:
    """None if the folds must keep groups together, which needs the whole table."""
    place: Callable[[list[Callable[[], Piece]]], Blocks] = streamed
    if scheduler is None:
        survey = parquet.learn(path, options)
    else:
        from separatrix.data.cluster import connect, from_loaders

        client = connect(scheduler)
        survey = client.submit(parquet.learn, parquet.whole(path), options).result()
        place = partial(from_loaders, client)
    if survey.has_groups:
        return None
    schema, notes, n_rows = survey.schema, survey.notes, survey.n_rows
    pieces = list(parquet.pieces(path, schema, options))

    def build(scaling: Scaling | None) -> Dataset:
        loaders: list[Callable[[], Piece]] = [partial(_load, piece, scaling) for piece in pieces]
        return piece_dataset(place(loaders), recipe.class_weight, names=schema.feature_names(0))

    data = build(None)
    check_labels(data.classes, n_rows, schema.label)
    scaling = standardizer(data, schema) if recipe.standardize else None
    data = replace(build(scaling), scaling=scaling) if scaling else data
    return Training(recipe, data, schema, notes, n_rows, lambda: (p.read() for p in pieces), None)


def training_rows(
    path: str,
    options: Options,
    recipe: Recipe,
    can_stream: bool = False,
    scheduler: str | None = None,
) -> Training:
    rows = _read(path, options, recipe, can_stream, scheduler)
    if recipe.linear_spec is None or not (rows.recipe.spec.takes_cells and is_vast(rows.data)):
        return rows
    reason = (
        f"With {rows.data.n_features:,} columns and {len(rows.data.classes):,} classes, an "
        "additive model would be slow"
    )
    if path == "-" or Path(path).is_fifo():
        raise ValueError(f"{reason}. For a pipe, pass --model logistic or --model additive.")
    note = f"{reason}, so this one is logistic. To wait, pass --model additive."
    del rows  # A linear model reads the cells another way, and one copy is enough.
    linear = replace(recipe, spec=recipe.linear_spec)
    rows = _read(path, replace(options, is_direct=False), linear, can_stream, scheduler)
    return replace(rows, notes=[note, *rows.notes])


def _read(
    path: str, options: Options, recipe: Recipe, can_stream: bool, scheduler: str | None
) -> Training:
    if scheduler is not None and not is_parquet(path):
        raise ValueError(f"--scheduler takes a Parquet file or a folder of them, unlike {path}.")
    if scheduler is not None and not can_stream:
        raise ValueError(
            "--scheduler cannot go with a kernel, a formula, inference, groups, --time or --cv loo."
        )
    is_streamed = scheduler is not None or (can_stream and parquet.is_large(path))
    if is_streamed and (rows := _in_pieces(path, options, recipe, scheduler)):
        return rows
    if scheduler is not None:
        raise ValueError("--scheduler cannot hold out rows whose identifier repeats. Pass --cv 0.")
    table = read_training(path, options, check_labels)
    assert table.y is not None
    if recipe.linear_spec is not None and not table.schema.is_table:
        recipe = replace(recipe, spec=recipe.linear_spec)
    if isinstance(recipe.spec, OrderedSpec):
        recipe = replace(recipe, spec=OrderedSpec(class_order(table, recipe.spec.order or True)))
    elif table.schema.formula and "fit_intercept" in vars(recipe.spec):
        recipe = replace(
            recipe,
            spec=recipe.spec.of(
                {**vars(recipe.spec), "fit_intercept": table.schema.formula.has_intercept}
            ),
        )
    elif table.schema.formula and not (table.schema.formula.has_intercept or options.matched):
        raise ValueError("Only a logistic model can do without the intercept.")
    n_rows = table.count_rows()
    return Training(
        recipe,
        recipe.prepared(table),
        table.schema,
        table.notes,
        n_rows,
        lambda: iter([table]),
        table,
    )


def parts_for(subject: Model | Separability, path: str, options: Options, labelled: bool) -> Parts:
    """A file read as the subject's training file was. Each call streams it again."""
    names = subject.column_names if isinstance(subject, Model) else subject.feature_names
    schema = subject.schema
    # A model from Python, or from format 2, has no plan that says that its class NA is text.
    planned = schema.outcomes[0].levels if schema and schema.outcomes else ()
    classes = [c for c in map(str, subject.classes.tolist()) if c not in planned]
    options = replace(
        options, not_na=[*options.not_na, *(c for c in classes if c.casefold() in MISSING)]
    )
    # A piece would number its matched sets for itself.
    if parquet.is_large(path) and not (schema and schema.matched):
        layout = layout_of(schema, subject.n_features, names)
        return lambda: (piece.read(labelled) for piece in parquet.pieces(path, layout, options))
    whole = read_like(path, schema, subject.n_features, names, options, labelled)
    return lambda: iter([whole])


def for_test_file(options: Options) -> Options:
    """The model knows the columns; only the spelling of the file carries over."""
    return replace(
        options,
        label=None,
        weight=None,
        sampling_weight=None,
        drop=(),
        categorical=(),
        feature=(),
        formula=None,
        group=None,
        cluster=None,
        strata=None,
        matched=None,
        time=None,
        has_errors=False,
    )
