"""What a parameter's value means, and refusing one that is out of its range."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

# While scikit-learn retires a parameter or changes its default, `get_params()` gives a placeholder.
# Each means here what it means there.
PLACEHOLDERS: dict[tuple[str, str], Any] = {
    ("C", "deprecated"): 1.0,
    ("Cs", "deprecated"): 10,
    ("l1_ratios", "warn"): None,
    ("probability", "deprecated"): False,
    ("scoring", "warn"): None,
    ("use_legacy_attributes", "deprecated"): False,
    ("use_legacy_attributes", "warn"): True,
}


def meaning(name: str, value: Any) -> Any:
    return PLACEHOLDERS.get((name, value), value) if isinstance(value, str) else value


def check_number(
    name: str, value: Any, low: float, high: float = np.inf, ends: str = "(]", whole: bool = False
) -> None:
    is_number = isinstance(value, Integral if whole else Real)
    if (
        not (is_number and low <= value <= high)
        or (value, ends[0]) == (low, "(")
        or (value, ends[1]) == (high, ")")
    ):
        kind = "a whole number" if whole else "a number"
        raise ValueError(
            f"{name} must be {kind} in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}."
        )


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(
        isinstance(value, str | bool | np.bool_ | None) and value == choice for choice in choices
    ):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
