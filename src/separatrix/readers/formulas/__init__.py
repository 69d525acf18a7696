"""Formulas. formulaic expands the terms and codes the contrasts; we evaluate the expressions.

A formula in a model file is a stranger's text, so none of it is ever run as Python.
"""

from separatrix.errors import MissingExtraError

try:
    import formulaic  # noqa: F401
except ImportError:
    raise MissingExtraError("A formula", "formula") from None
