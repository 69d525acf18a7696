"""The scikit-learn face of the solvers."""

from importlib import import_module
from typing import Any

# Only `logit` and `load` make these, so the package does not export them.
UNEXPORTED = ("OrderedLogisticRegression", "ConditionalLogisticRegression")


def estimator_class(name: str) -> Any:
    """The class that a model names. It is loaded only now, since it brings scikit-learn."""
    home = "separatrix.estimators.likelihood" if name in UNEXPORTED else "separatrix"
    return getattr(import_module(home), name)
