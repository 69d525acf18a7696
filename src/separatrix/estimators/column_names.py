"""Showing a frame's column names to scikit-learn, which records and compares them."""

import sys
from typing import Any, Self

import sklearn

# Before 1.9 it reads a polars frame's names through `__dataframe__`, which polars 2 has dropped.
# Columns in another order would then be scored without a word.
NEEDS_PROTOCOL = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9)


def hides_names(X: Any) -> bool:
    polars = sys.modules.get("polars")
    return NEEDS_PROTOCOL and polars is not None and isinstance(X, polars.DataFrame)


class Header:
    """As much of the interchange protocol as scikit-learn asks for."""

    def __init__(self, frame: Any) -> None:
        self.shape, self._names = frame.shape, frame.columns

    def __dataframe__(self) -> Self:
        return self

    def column_names(self) -> list[str]:
        return self._names
