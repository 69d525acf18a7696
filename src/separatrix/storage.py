"""Saving, loading and verifying: the public functions that take any fitted subject."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from separatrix.certificate import Verdict
from separatrix.fit.separability import Separability, verify_proof
from separatrix.fit.verification import user_chunks, verify_model
from separatrix.formats import native
from separatrix.formats.files import read_model
from separatrix.models.model import Model
from separatrix.readers.source import Location


def model_of(subject: Any) -> Model:
    if not hasattr(subject, "_model"):
        raise TypeError(
            "Expected a separatrix estimator or a result of "
            f"separability(), not a {type(subject).__name__}. "
            "For a pipeline, pass its last step and the transformed rows."
        )
    return subject._model()


def verify(subject: Any, X: Any, y: Any, sample_weight: Any = None, exact: bool = False) -> Verdict:
    """Check a fitted estimator, as its coefficients now stand, or a result of `separability`.

    Pass the training data. With `exact=True` the checker bounds its own rounding, so that
    the verdict is a proof; a separability result is always checked exactly.
    """
    if isinstance(subject, Separability):
        # Classes that cannot be separated stay so, whatever other classes join them.
        factors = None if subject.separable else np.ones(len(subject.classes))
        return verify_proof(subject, user_chunks(X, y, sample_weight, subject.classes, factors))
    model = model_of(subject)
    factors = model.certificate.class_weight if model.certificate else None
    return verify_model(model, user_chunks(X, y, sample_weight, model.classes, factors), exact)


def _is_data(value: Any) -> bool:
    """Splitters, scorers and random generators are code, and play no part in a fitted model."""
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return isinstance(value, str | Real | np.generic | np.ndarray | dict | None)


def save(subject: Any, path: Location) -> None:
    """Write a fitted estimator, or a result of `separability`, with its proof and no pickle."""
    if not isinstance(subject, Separability):
        model = model_of(subject)
        params = {name: value for name, value in subject.get_params().items() if _is_data(value)}
        facts = dict(model.facts)
        if hasattr(subject, "feature_names_in_"):
            facts["feature_names_in_"] = subject.feature_names_in_
        subject = replace(model, params=params, facts=facts)
    native.write(subject, path)


def load(path: Location) -> Any:
    """An estimator or a separability result, from a native, LIBSVM or LIBLINEAR file."""
    subject = read_model(path)
    if isinstance(subject, Separability):
        return subject
    from separatrix.estimators.registry import ESTIMATORS

    estimator = ESTIMATORS[subject.estimator](**subject.params)
    estimator._adopt(subject)
    return estimator
