"""What a formula's features are made of, in words that a reader of a paper knows."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from separatrix.models.schema import Formula
from separatrix.readers.formulas import syntax
from separatrix.readers.formulas.expressions import FACTORS, function_name, outside_quotes

BASES = {**dict.fromkeys(("ns", "bs", "cr", "cc"), "spline"), "poly": "polynomial"}
WRAPPERS = ("I", "cut", *FACTORS, *BASES)


@dataclass(frozen=True)
class Factor:
    code: str  # As formulaic spells it.
    label: str
    levels: tuple[str, ...] = ()
    basis: str = ""  # What kind of curve it is, if its features are basis functions.
    is_power: bool = False


@dataclass(frozen=True)
class Piece:
    """One factor of a feature, and which of that factor's columns it takes."""

    factor: Factor
    field: str = ""
    is_level: bool = False
    is_contrast: bool = True  # Otherwise it only picks out the rows of its level.


def _factor(formula: Formula, factor: object, code: str) -> Factor:
    expression = syntax.expression_of(factor)
    node, basis = expression.tree, ""
    while isinstance(node, ast.Call) and function_name(node) in WRAPPERS and node.args:
        node, basis = node.args[0], basis or BASES.get(function_name(node), "")
    label = expression.name(node)
    if label is None:
        text = outside_quotes(expression.spelled(node), [(r" \*\* ", "^"), (r"\bnp\.", "")])
        label = text.replace("`", "")
    levels = tuple(map(str, formula.levels.get(code, ())))
    is_power = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)
    return Factor(code, label, levels, basis, is_power)


def factors_by_term(formula: Formula) -> dict[str, list[Factor]]:
    return {
        str(term): [_factor(formula, factor, factor.expr) for factor in syntax.factors_of(term)]
        for term in syntax.terms_of(formula)
    }


def _readings(name: str, factor: Factor) -> Iterator[tuple[Piece, str]]:
    """The ways in which a name can start with this factor, and what each leaves."""
    if not name.startswith(factor.code):
        return
    rest = name[len(factor.code) :]
    for mark in ("[T.", "["):
        for level in factor.levels:
            if rest.startswith(field := f"{mark}{level}]"):
                yield Piece(factor, level, True, mark == "[T."), rest[len(field) :]
    if match := re.match(r"\[(.*?)\](?=:|$)", rest, re.DOTALL):
        yield Piece(factor, match[1]), rest[match.end() :]
    yield Piece(factor), rest


def pieces_of(name: str, factors: Sequence[Factor]) -> list[Piece]:
    """A feature's name joins its factors with colons, and a level may hold any character."""
    for factor in factors:
        others = [other for other in factors if other is not factor]
        for piece, rest in _readings(name, factor):
            if not rest:
                return [piece]
            if rest[0] == ":" and (later := pieces_of(rest[1:], others)):
                return [piece, *later]
    return []
