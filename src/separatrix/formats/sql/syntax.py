"""Pieces of plain SQL, which `dialects` then translates. Users' text stays text in them."""

from collections.abc import Callable, Sequence
from typing import Any


def _checked(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the name {text!r}.")
    return text


def name(text: str) -> str:
    return '"' + _checked(text).replace('"', '""') + '"'


def string(text: str) -> str:
    return "'" + _checked(text).replace("'", "''") + "'"


def number(value: float) -> str:
    """With an exponent, since DuckDB reads a plain decimal as a fixed-point number."""
    text = repr(float(value))
    return f"({text}{'e0' * ('e' not in text)})"


def label(value: Any) -> str:
    return str(value) if type(value) in (int, float) else string(str(value))


def nested(terms: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """SQLite limits the depth of an expression, and the arguments of a function."""
    if len(terms) > 50:
        return nested([nested(terms[i : i + 50], join) for i in range(0, len(terms), 50)], join)
    return join(terms) if len(terms) > 1 else terms[0]


def total(terms: Sequence[str]) -> str:
    return nested(terms, lambda some: "(" + "\n      + ".join(some) + ")")


def case(subject: str, branches: Sequence[tuple[str, Any]], otherwise: Any) -> str:
    whens = "".join(f" WHEN {test} THEN {value}" for test, value in branches)
    return (
        f"CASE{' ' * bool(subject)}{subject}{whens} ELSE {otherwise} END"
        if branches
        else str(otherwise)
    )
