"""scikit-learn's bundled data sets, as tables."""

import polars as pl

from separatrix.readers.series import table_of
from separatrix.readers.table import Table

NAMES = ("iris", "wine", "digits", "breast-cancer")


def example(name: str) -> Table:
    name = name.lower().replace("_", "-")
    if name not in NAMES:
        raise ValueError(f"There is no example {name!r}; the examples are {', '.join(NAMES)}.")
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    frame = pl.DataFrame(
        bunch.data, schema=[str(column) for column in bunch.feature_names], orient="row"
    )
    return table_of(
        frame.with_columns(pl.Series("target", bunch.target_names[bunch.target].tolist()))
    )
