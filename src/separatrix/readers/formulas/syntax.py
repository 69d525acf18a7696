"""Parsing a formula, in formulaic's spelling or R's. No part of it may vanish in silence."""

import ast
import keyword
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import ASTNode, Factor, Token

from separatrix.models.schema import Formula
from separatrix.readers.formulas.expressions import (
    FACTORS,
    QUOTED,
    Expression,
    function_name,
    outside_quotes,
)
from separatrix.readers.schema import find_column
from separatrix.readers.table import Table


def _counted_out(match: re.Match[str]) -> str:
    """R's 1:3."""
    first, last = int(match[1]), int(match[2])
    step = 1 if first <= last else -1
    return str(list(range(first, last + step, step)))


R_CALLS = [(r"\b\w+::(?=\w+\()", ""), (r"\bas\.(factor|numeric|integer)\(", r"\1(")]
RESERVED = set(keyword.kwlist) - {"True", "False", "None", "and", "or", "not", "in"}
R_OPERATORS: list[tuple[str, Any]] = [
    (rf"\b({'|'.join(sorted(RESERVED))})\b(?!\.)", r"\1_"),  # Such as a column, class.
    (r"\^", "**"),
    ("%in%", "@"),
    ("%/%", "//"),
    ("%%", "%"),
    ("&&", "&"),
    (r"\|\|", "|"),
    (r"\bTRUE\b|(?<=raw=)T\b|(?<=raw = )T\b", "True"),
    (r"\bFALSE\b|(?<=right=)F\b|(?<=right = )F\b", "False"),
    (r"\bInf\b", "1e999"),
    (r"(?<![\w.])(\d{1,3}):(\d{1,3})(?![\w.])", _counted_out),
    (r"\bBoundary\.knots\b", "boundary_knots"),
]
R_NEGATION = [("!(?!=)", " not "), ("&", " and "), (r"\|", " or ")]
LEFT_FORMS = (
    "must start with 'outcome ~', a comparison such as 'score > 3 ~', or "
    "'cbind(successes, failures) ~'. Put `backticks` around a name with spaces or signs."
)


@dataclass(frozen=True)
class Left:
    variables: tuple[str, ...]
    expressions: tuple[str, ...] = ()  # One for an outcome, or two for counts; none for a label.

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(re.sub(r"^`([^`]*)`$", r"\1", text) for text in self.expressions)


@contextmanager
def explained(text: str) -> Iterator[None]:
    errors = (SyntaxError, ValueError, TypeError, LookupError, RuntimeError, ArithmeticError)
    try:
        with np.errstate(all="ignore"):
            yield
    except (formulaic.errors.FormulaicError, *errors) as error:
        cause = re.sub(r"\x1b\[[\d;]*m", "", str(error)).partition("\n")[0].rstrip(".")
        if re.match(r"Unknown operator '[<>=!&]", cause):
            cause += ". Put a condition inside I()"
        elif isinstance(error, SyntaxError):
            cause = f"{(error.text or '').strip()!r} is not an expression that it knows"
        cause = re.sub(r"^.*<lambda>\(\)|^Evaluator\.\w+\(\)", "a function", cause)
        raise ValueError(f"The formula {text!r} cannot be applied: {cause}.") from None


class _AsInR(ast.NodeTransformer):
    """R's %in%, %% and %/% bind more tightly than * and /. Here @ stands for %in%."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, is_special = node.left, isinstance(node.op, ast.MatMult | ast.Mod | ast.FloorDiv)
        if is_special and isinstance(left, ast.BinOp) and left.col_offset == node.col_offset:
            turned = self.visit(left)
            if isinstance(turned, ast.BinOp) and isinstance(turned.op, ast.Mult | ast.Div):
                turned.right = self._special(turned.right, node.op, self.visit(node.right))
                return turned
            return self._special(turned, node.op, self.visit(node.right))
        return self._special(self.visit(left), node.op, self.visit(node.right))

    @staticmethod
    def _special(left: ast.expr, kind: ast.operator, right: ast.expr) -> ast.expr:
        if isinstance(kind, ast.MatMult):
            return ast.Compare(left, [ast.In()], [right])
        return ast.BinOp(left, kind, right)


def _as_python(typed: str) -> str:
    code = outside_quotes(typed, R_OPERATORS)
    if outside_quotes(code, R_NEGATION[:1]) != code:
        code = outside_quotes(code, R_NEGATION).strip()
    if outside_quotes(typed, [("%(in|/)?%", "")]) != typed:
        expression = Expression.of(code)
        code = expression.spelled(_AsInR().visit(expression.tree))
    return code


def _sides(text: str) -> tuple[str, str]:
    plain = outside_quotes(text, R_CALLS)
    place = QUOTED.sub(lambda match: " " * len(match[0]), plain).find("~")
    left, right = plain[: max(place, 0)].strip(), plain[place + 1 :].strip()
    if not (left and right):
        raise ValueError(f"The formula {text!r} {LEFT_FORMS}")
    return left, right


def left_side(text: str, table: Table) -> Left:
    left = _sides(text)[0]
    bare = re.sub(r"^`([^`]*)`$", r"\1", left)
    if find_column(bare, table.names) or re.fullmatch(r"[\w. ]+|`[^`]*`", left):
        return Left((bare,))
    with explained(text):
        whole = Expression.of(_as_python(left))
        tree, spelled = whole.tree, whole.spelled
        while (
            isinstance(tree, ast.Call)
            and function_name(tree) in ("C", "factor")
            and len(tree.args) == 1
            and not tree.keywords
        ):
            tree = tree.args[0]
        if (name := whole.name(tree)) is not None:
            return Left((name,))
        match tree:
            case ast.Call(ast.Name("cbind"), [first, second], []):
                parts = [first, second]
            case ast.BinOp(first, ast.Add(), second) if whole.name(first) and whole.name(second):
                parts = [first, second]
            case ast.BinOp(events, ast.Div(), trials):
                events_text, trials_text = spelled(events), spelled(trials)
                raise ValueError(
                    "for events out of trials, write successes and failures: "
                    f"cbind({events_text}, {trials_text} - {events_text})"
                )
            case ast.Call() if function_name(tree) in FACTORS:
                raise ValueError("the reference class is set by --reference, or reference=")
            case ast.BinOp(_, ast.Add(), _):
                raise ValueError(f"it {LEFT_FORMS}")
            case _:
                parts = [tree]
        names = [name for part in parts for name in whole.variables(part)]
        if not names:
            raise ValueError(f"it {LEFT_FORMS}")
    return Left(tuple(dict.fromkeys(names)), tuple(map(spelled, parts)))


def _tokens(text: str) -> list[Token]:
    with explained(text):
        return list(tokenize(_sides(text)[1]))


def has_dot(text: str) -> bool:
    return any(token.token == "." for token in _tokens(text))


def named(text: str, table: Table) -> dict[str, str]:
    """The columns that the right side names as terms, each with its first spelling there."""
    found: dict[str, str] = {}
    for token in _tokens(text):
        if token.kind == Token.Kind.NAME:
            found.setdefault(table.named(token.token, "The formula"), token.token)
    return found


def _translated(text: str, table: Table) -> str:
    """The right side, with R's spellings as Python's, and one spelling for each column."""
    right, spellings = _sides(text)[1], named(text, table)
    for token in reversed(_tokens(text)):
        if token.kind == Token.Kind.PYTHON:
            with explained(text):
                new = _as_python(token.token)
        elif token.kind == Token.Kind.NAME:
            new = spellings[table.named(token.token, "The formula")]
        elif token.token == "in":  # R's a %in% b is a:b, and formulaic's adds b.
            right = right[: token.source_start] + ":" + right[token.source_end + 2 :]
            continue
        else:
            continue
        start = right.index(token.token, token.source_start)
        if new != token.token and token.kind == Token.Kind.NAME and right[start - 1] != "`":
            new = f"`{new}`"
        right = right[:start] + new + right[start + len(token.token) :]
    return right


def _context(available: Sequence[str]) -> dict[str, Any]:
    return {"__formulaic_variables_available__": list(available)}


def terms_of(formula: Formula) -> Any:
    """formulaic's terms. Nothing is evaluated."""
    terms = formulaic.Formula(formula.right, _context=_context(formula.available))
    if not isinstance(terms, formulaic.SimpleFormula):
        raise ValueError("it has several parts, and only one is fitted")
    return terms


def expression_of(factor: Any) -> Expression:
    if factor.eval_method == Factor.EvalMethod.LOOKUP:
        return Expression(ast.Name("column"), {"column": factor.expr})
    return Expression.of(factor.expr)


def factors_of(term: Any) -> list[Any]:
    return [factor for factor in term.factors if factor.eval_method != Factor.EvalMethod.LITERAL]


def factor_names(formula: Formula) -> dict[str, set[str]]:
    """For each term's name. One term contains another if it has all of that one's factors."""
    return {str(term): {factor.expr for factor in factors_of(term)} for term in terms_of(formula)}


def variables_of(term: Any) -> list[str]:
    names = (name for factor in factors_of(term) for name in expression_of(factor).variables())
    return list(dict.fromkeys(names))


def is_offset(term: Any) -> bool:
    return any(function_name(expression_of(f).tree) == "offset" for f in factors_of(term))


def discrete(formula: Formula) -> set[str]:
    """The variables that it uses as levels."""
    found = set()
    for factor in (factor for term in terms_of(formula) for factor in factors_of(term)):
        expression = expression_of(factor)
        for node in ast.walk(expression.tree):
            if isinstance(node, ast.Call) and function_name(node) in FACTORS and node.args:
                found.add(expression.name(node.args[0]) or "")
    return found


def _require_no_loss(node: Any, context: dict[str, Any], may_be_absent: set[str]) -> None:
    """Formulas drop a repeated factor, and ignore the removal of a term that is not there."""
    if not isinstance(node, ASTNode):
        return
    for argument in node.args:
        _require_no_loss(argument, context, may_be_absent)
    sides = [list(argument.to_terms(context=context)) for argument in node.args]
    symbol = node.operator.symbol
    if symbol == "-":
        for term in sides[-1]:
            is_there = len(sides) > 1 and term in sides[0]
            if term.degree and not is_there and str(term) not in may_be_absent:
                raise ValueError(
                    f"it takes away {term}, which is not among the terms before that. "
                    "For a difference of columns, write I(a - b)"
                )
    elif symbol in ("**", "^") and len(sides[0]) == 1 and str(sides[1][0]) != "1":
        raise ValueError(
            f"outside I(), a power only crosses terms. For a number's power, write "
            f"I({sides[0][0]}^{sides[1][0]})"
        )
    elif symbol in ("*", ":", "/") and len(sides[0]) == len(sides[1]) == 1:
        for factor in set(factors_of(sides[0][0])) & set(factors_of(sides[1][0])):
            raise ValueError(f"{factor} crossed with itself is {factor}. Write I({factor}^2)")


def begin(text: str, left: Left, others: Sequence[str], table: Table) -> Formula:
    """The formula before it has seen any data. `others` are the columns that "." stands for."""
    right, spellings = _translated(text, table), named(text, table)
    available = tuple(spellings.get(name, name) for name in others)
    with explained(text):
        terms = terms_of(Formula(text, available, (), right=right))
        context = _context(available)
        tree = DefaultFormulaParser().get_ast(right, context=context)
        context["__formulaic_variables_used_lhs__"] = []
        _require_no_loss(
            tree, context, {*spellings.values()} - {*available} if has_dot(text) else set()
        )
        names = dict.fromkeys(name for term in terms for name in variables_of(term))
        for term in terms:
            calls = (ast.walk(expression_of(factor).tree) for factor in factors_of(term))
            count = sum(function_name(node) == "offset" for nodes in calls for node in nodes)
            if count > (is_offset(term) and len(term.factors) == 1):
                raise ValueError(f"an offset must be a term of its own, unlike that in {term}")
            if not left.expressions and str(term) == spellings.get(
                table.named(left.variables[0], "The formula")
            ):
                raise ValueError(f"the outcome {term} is on both sides")
    return Formula(
        text,
        available,
        tuple(names),
        counts=left.names if len(left.expressions) == 2 else (),
        right=right,
        left=left.expressions,
        left_variables=left.variables,
    )
