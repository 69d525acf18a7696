"""Figures of models and proofs. `labels` are class numbers, with -1 for a row to leave out."""

from separatrix.errors import MissingExtraError

try:
    import matplotlib  # noqa: F401
except ImportError:
    raise MissingExtraError("Drawing", "plot") from None
