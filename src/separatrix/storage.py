"""Saving and loading any fitted subject."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from separatrix.estimators import estimator_class
from separatrix.fit.separability import Separability
from separatrix.formats import native
from separatrix.formats.files import read_model
from separatrix.models.model import Model
from separatrix.readers.source import Location


def model_of(subject: Any) -> Model:
    if not hasattr(subject, "_model"):
        raise TypeError(
            "Expected a separatrix estimator or a result of "
            f"separability(), not a {type(subject).__name__}. "
            "For a pipeline, pass its last step, which takes the rows as the earlier steps "
            "transform them; for a search, pass its best_estimator_. To save either whole, "
            "pickle it."
        )
    return subject._model()


def one_label_model_of(subject: Any) -> Model:
    model = model_of(subject)
    if model.rule.is_multilabel:
        raise ValueError("This needs a model with one label for each row, and not many targets.")
    return model


def _plain(value: Any) -> Any:
    """A series or a range becomes an array."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    is_listed = isinstance(value, range) or (hasattr(value, "__array__") and np.ndim(value) > 0)
    return np.asarray(value) if is_listed else value


def _is_data(value: Any) -> bool:
    """Splitters, scorers and random generators are code, and play no part in a fitted model."""
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return isinstance(value, str | Real | np.generic | np.ndarray | Mapping | None)


def save(subject: Any, path: Location) -> None:
    """Write a model or a separability result to a file, with its proof.

    The file holds no pickle and no code, so parameters such as a splitter or a scorer are left
    out. It is written whole or not at all.

    Parameters
    ----------
    subject : estimator or Separability
        A fitted separatrix estimator, or a result of `separability`.
    path : str or path
        The file to write. The usual suffix is .sx.

    Raises
    ------
    TypeError
        If the subject is something else, such as a pipeline.
    ValueError
        If the model is not fitted, holds Python code such as a kernel function, or is larger
        than 8 GiB.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SVC, load, save
    >>> X, y = load_iris(return_X_y=True)
    >>> save(SVC().fit(X, y), "iris.sx")
    >>> load("iris.sx").predict(X[:2]).tolist()
    [0, 0]
    """
    if not isinstance(subject, Separability):
        model = model_of(subject)
        if hasattr(subject, "_objects"):
            raise ValueError("This model cannot be saved: its kernel is a Python callable.")
        params = {name: _plain(value) for name, value in model.params.items()}
        params = {name: value for name, value in params.items() if _is_data(value)}
        if given := model.params.get("covariance_estimator"):  # The verdict depends on knowing it.
            params["covariance_estimator"] = str(given)
        subject = replace(model, params=params)
    native.write(subject, path)


def load(path: Location) -> Any:
    """Read a model or a separability result from a file.

    Parameters
    ----------
    path : str or path
        A file from `save` or the command line, or a LIBSVM or LIBLINEAR model.

    Returns
    -------
    estimator or Separability
        A model from LIBSVM or LIBLINEAR has no certificate.

    Raises
    ------
    ValueError
        If the file is damaged, is no model file, or needs a newer release.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SVC, load, save
    >>> X, y = load_iris(return_X_y=True)
    >>> save(SVC().fit(X, y), "iris.sx")
    >>> load("iris.sx").predict(X[:2]).tolist()
    [0, 0]
    """
    subject = read_model(path)
    if isinstance(subject, Separability):
        return subject
    estimator = estimator_class(subject.estimator)(**subject.params)
    estimator._adopt(subject)
    return estimator
