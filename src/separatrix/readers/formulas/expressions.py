"""The small language inside a formula's terms: columns, arithmetic, comparisons and functions."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from formulaic import FactorValues, transforms
from formulaic.utils.code import sanitize_variable_names

from separatrix.certificate import Array
from separatrix.errors import MAX_INFERENCE_COEFFICIENTS, MAX_MAGNITUDE
from separatrix.models.schema import Column
from separatrix.readers import dates
from separatrix.readers.formulas.splines import natural_spline
from separatrix.readers.levels import level_reader, matcher, numbered
from separatrix.readers.numbers import Numerals
from separatrix.readers.schema import listed

UNARY = ["abs", "cos", "exp", "expm1", "floor", "log10", "log1p", "log2", "sin", "sqrt"]
MATHS: dict[str, Callable[..., Any]] = {
    **{name: partial(lambda function, x: function(x), getattr(np, name)) for name in UNARY},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    **dict.fromkeys(("maximum", "pmax"), lambda x, y: np.maximum(x, y)),
    **dict.fromkeys(("minimum", "pmin"), lambda x, y: np.minimum(x, y)),
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
    "offset": lambda x: x,
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "ceiling": lambda x: np.ceil(x),
    "integer": lambda x: np.trunc(x),
}


def _summary(statistic: Callable[[Array], Any], x: Array, *, _state: dict[str, Any]) -> Array:
    return np.full(len(x), _state.setdefault("value", float(statistic(x))))


SUMMARIES: dict[str, Any] = {"mean": np.mean, "median": np.median, "sd": partial(np.std, ddof=1)}
# These learn knots, means or the like from the training rows.
LEARNERS: dict[str, Callable[..., Any]] = {
    "bs": partial(transforms.basis_spline, extrapolation="extend"),
    "ns": natural_spline,
    **{name: partial(_summary, statistic) for name, statistic in SUMMARIES.items()},
    **{name: transforms.TRANSFORMS[name] for name in ("cr", "cc", "poly", "center", "scale")},
}
CONTRASTS = {
    name: transforms.TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")
}
CONTRASTS |= {
    f"contr.{name.lower()}": getattr(transforms.ContrastsRegistry, name.lower())
    for name in CONTRASTS
}
FACTORS = ("C", "factor", "relevel")
FUNCTIONS = {"I", "c", "cut", "numeric", *FACTORS, *MATHS, *LEARNERS, *CONTRASTS}
ARITHMETIC: dict[type, Callable[..., Array]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
}
COMPARISONS: dict[type, Callable[..., Array]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
MOST_COPIES = 2_000_000  # Of counted rows. Past that, evenly spaced ranks stand for them.
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)""")


def outside_quotes(text: str, changes: Sequence[tuple[str, Any]]) -> str:
    """The text after each of these substitutions, which leave strings and `names` alone."""
    pieces = QUOTED.split(text)
    for pattern, new in changes:
        pieces[::2] = [re.sub(pattern, new, piece) for piece in pieces[::2]]
    return "".join(pieces)


def function_name(node: ast.AST) -> str:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


@dataclass(frozen=True)
class Expression:
    tree: ast.expr
    aliases: Mapping[str, str]  # For names in backticks.

    @classmethod
    def of(cls, text: str) -> "Expression":
        """As in R, & and | bind less tightly than a comparison."""
        aliases: dict[str, str] = {}
        plain = outside_quotes(text, [("&+", " and "), (r"\|+", " or ")])
        tree = ast.parse(sanitize_variable_names(plain, {}, aliases), mode="eval").body
        return cls(tree, aliases)

    def name(self, node: ast.AST) -> str | None:
        """The column that a node names. R's names have dots."""
        text = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        return self.aliases.get(text, text) if re.fullmatch(r"[\w.]+", text) else None

    def spelled(self, node: ast.AST) -> str:
        """A part of it as text, with its backticks."""
        names = [
            (rf"\b{alias}\b", f"`{name}`".replace("\\", r"\\"))
            for alias, name in self.aliases.items()
        ]
        return outside_quotes(ast.unparse(node), names)

    def variables(self, node: ast.AST | None = None, is_setting: bool = False) -> list[str]:
        """The columns that it uses. Anything outside the language is refused."""
        node = node or self.tree
        if (name := self.name(node)) is not None:
            return [] if is_setting and name in CONTRASTS else [name]
        children: Sequence[ast.AST]
        match node:
            case ast.Constant(int() | float() | str() | None):
                children = []
            case ast.List(children) | ast.Tuple(children) | ast.BoolOp(_, children):
                pass
            case ast.UnaryOp(_, operand):
                children = [operand]
            case ast.BinOp(left, kind, right) if type(kind) in ARITHMETIC:
                children = [left, right]
            case ast.Compare(left, [kind], [right]) if not isinstance(kind, ast.Is | ast.IsNot):
                children = [left, right]
            case ast.Call(_, arguments, keywords) if function_name(node) in FUNCTIONS and all(
                keyword.arg and keyword.arg[0] != "_" for keyword in keywords
            ):
                settings = [*arguments[1:], *(keyword.value for keyword in keywords)]
                first = [name for each in arguments[:1] for name in self.variables(each)]
                return first + [name for each in settings for name in self.variables(each, True)]
            case ast.Call() if function_name(node) in ("strata", "cluster"):
                raise ValueError(
                    f"{ast.unparse(node)!r} is no term. Name matched sets by matched= or "
                    "--matched, a survey's strata by strata= or --strata, and clusters by "
                    "clusters= or --cluster"
                )
            case _:
                shown = sorted(name for name in FUNCTIONS if "." not in name)
                raise ValueError(
                    f"{ast.unparse(node)!r} is not allowed in a formula. It takes columns, "
                    f"arithmetic, comparisons and these functions: {', '.join(shown)}."
                )
        return [name for child in children for name in self.variables(child)]


@dataclass(frozen=True)
class Levels:
    """A text column: each row's level's number, or -1 for an unseen one."""

    numbers: Array
    column: Column


@dataclass(frozen=True)
class Coded:
    """Values that a term uses as levels, with the order and the contrasts that were typed."""

    values: Levels | Array
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    reference: Any = None  # Goes first. As in R, a number is a position.


def as_value(column: Column, part: Array) -> Levels | Array:
    if column.kind == "category":
        return Levels(np.nan_to_num(part, nan=-1).astype(int), column)
    return part == 1 if column.is_truth and np.isin(part, (0, 1)).all() else part


def as_number(constant: Any) -> Any:
    """Text that is compared with numbers or dates is read as their cells are."""
    if not isinstance(constant, str):
        return constant
    days = dates.readings([constant])
    for value in (Numerals([constant]).values(".")[0], days["dmy"][0]):
        if np.isfinite(value) and not abs(days["dmy"] - days["mdy"]) > 0:
            return value
    raise ValueError(f"{constant!r} is no number, nor a date such as '2024-12-31'")


def place_among(constant: Any, levels: Sequence[Any]) -> int:
    place = matcher(numbered(map(str, levels)))(str(constant))
    if place < 0:
        raise ValueError(f"{constant!r} is not among the levels {listed(levels)}")
    return place


def _written_out(x: Array, copies: Array) -> Array:
    if (total := copies.sum()) <= MOST_COPIES:
        return np.repeat(x, copies.astype(int))
    order = np.argsort(x)
    ranks = np.linspace(1, total, MOST_COPIES).round()
    return x[order][np.searchsorted(np.cumsum(copies[order]), ranks).clip(max=len(x) - 1)]


@dataclass
class Evaluator:
    """Evaluates one expression on n rows."""

    expression: Expression
    values: Mapping[str, Levels | Array]
    n: int
    state: dict[str, Any]  # What each learner has learned; one that is new adds to it.
    is_first: bool
    counts_truths: bool = True
    copies: Array | None = None  # How many times each row counts for a learner.
    undefined: Array = field(init=False)  # The rows where some part has no value.
    outside: Array = field(init=False)  # Those that are past a spline's knots.

    def __post_init__(self) -> None:
        self.undefined, self.outside = np.zeros((2, self.n), dtype=bool)

    def number(self, value: Any) -> Array:
        if isinstance(value, Levels):
            raise ValueError(f"{value.column.name!r} holds text, where a number is needed")
        if isinstance(value, str):
            raise ValueError(f"{value!r} is text, where a number is needed")
        if not isinstance(value, np.ndarray | np.generic | int | float) or np.ndim(value) > 1:
            raise ValueError("arithmetic needs columns and numbers")
        return np.asarray(value, dtype=float)

    def defined(self, value: Any) -> Array:
        """A finite number for each row. One of the others stands in where there is none."""
        values = np.broadcast_to(self.number(value), self.n)
        is_odd = ~(abs(values) <= MAX_MAGNITUDE)
        self.undefined = self.undefined | is_odd
        return np.where(is_odd, 0.0 if is_odd.all() else values[is_odd.argmin()], values)

    def _truth(self, node: ast.expr) -> Array:
        return self.defined(self.evaluate(node)) != 0

    def _level_number(self, constant: Any, column: Column) -> float:
        number = level_reader(column)(str(constant))
        if not number >= 0 and self.is_first:
            raise ValueError(f"{constant!r} is not among the levels {listed(column.levels)}")
        return number if number >= 0 else -2

    def _compare(self, left: Any, kind: type, right: Any) -> Array:
        if kind in (ast.In, ast.NotIn):
            items = right if isinstance(right, list) else [right]
            found = reduce(np.logical_or, [self._compare(left, ast.Eq, item) for item in items])
            return found if kind is ast.In else ~found
        texts = [side for side in (left, right) if isinstance(side, Levels)]
        if not texts:
            return COMPARISONS[kind](*(self.defined(as_number(side)) for side in (left, right)))
        column = texts[0].column
        if kind not in (ast.Eq, ast.NotEq) and not column.is_ordered:
            raise ValueError(f"the levels of {column.name!r} have no order to compare by")

        def numbers(side: Any) -> Any:
            if isinstance(side, np.ndarray):
                raise ValueError(f"{column.name!r} holds text, and is compared with numbers")
            if not isinstance(side, Levels):
                return self._level_number(side, column)
            if side is texts[0]:
                return side.numbers
            places = np.array([*map(level_reader(column), side.column.levels), -1])
            return np.where(places >= 0, places, -2)[side.numbers]

        return COMPARISONS[kind](numbers(left), numbers(right))

    def _learned(self, node: ast.Call, x: Any, settings: list[Any], named: dict[str, Any]) -> Any:
        name, state = function_name(node), self.state.setdefault(ast.unparse(node), {})
        if "boundary_knots" in named:
            named["lower_bound"], named["upper_bound"] = named.pop("boundary_knots")
        if "knots" in named:
            named["knots"] = np.ravel(named["knots"]).tolist()
        sizes = [*settings[:1], named.get("df"), named.get("degree")]
        if any(isinstance(size, np.ndarray) for size in sizes) and name != "scale":
            raise ValueError(f"{name} takes one column")
        if any(
            isinstance(size, int | float) and size > MAX_INFERENCE_COEFFICIENTS for size in sizes
        ):
            raise ValueError(f"{name} is past the limit of {MAX_INFERENCE_COEFFICIENTS:,} columns")
        x = self.defined(x)
        if not state and self.copies is not None:
            LEARNERS[name](_written_out(x, self.copies), *settings, **named, _state=state)
        result = LEARNERS[name](x, *settings, **named, _state=state)
        if "lower_bound" in state and name != "cc":
            self.outside = self.outside | (x < state["lower_bound"]) | (x > state["upper_bound"])
        if name in ("center", "scale", *SUMMARIES):
            return np.asarray(result)
        return result if isinstance(result, FactorValues) else FactorValues(result)

    def _coded(
        self, values: Any, contrasts: Any = None, *, levels: Any = None, ref: Any = None
    ) -> Coded:
        if isinstance(values, Coded):
            return Coded(values.values, contrasts or values.contrasts, levels or values.levels, ref)
        if not (isinstance(values, Levels) or getattr(values, "dtype", None) == np.bool_):
            values = self.defined(values)
        return Coded(values, contrasts, levels, ref)

    def _call(self, node: ast.Call) -> Any:
        name, given = function_name(node), [*map(self.evaluate, node.args)]
        named = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        if name in MATHS:
            return MATHS[name](*map(self.number, given), **named)
        if name in CONTRASTS:
            return CONTRASTS[name](*given, **named)
        if name == "c" and not named:
            return given
        if not given:
            raise ValueError(f"{name} needs a column")
        if name in LEARNERS:
            return self._learned(node, given[0], given[1:], named)
        if name == "cut":
            return self._cut(*given, **named)
        if name in FACTORS:
            if len(given) == 2 and name != "C":
                named["levels" if name == "factor" else "ref"] = given.pop()
            return self._coded(*given, **named)
        if len(given) > 1 or named:
            raise ValueError(f"{name} takes one argument")
        return given[0] if name == "I" else self._numeric(given[0])

    def _cut(self, x: Any, breaks: Any, right: bool = True) -> Levels:
        """R's. A value outside the breaks has no level."""
        ends = np.unique(np.asarray(breaks, dtype=float))
        if len(ends) < 2:
            raise ValueError("cut needs a list of breaks, such as c(0, 40, 65, Inf)")
        form = "({:g},{:g}]" if right else "[{:g},{:g})"
        levels = tuple(form.format(*pair).replace("inf", "Inf") for pair in pairwise(ends))
        places = np.searchsorted(ends, self.defined(x), "left" if right else "right") - 1
        column = Column("cut", "category", levels=levels, is_ordered=True)
        return Levels(np.where(places < len(levels), places, -1), column)

    def _numeric(self, value: Any) -> Array:
        """R's as.numeric: the number that a level spells, or else its rank in a declared order."""
        if isinstance(value, Coded):
            raise ValueError(
                "a factor's ranks depend on its levels; use the factor, or a comparison"
            )
        if not isinstance(value, Levels):
            return self.number(value)
        column = value.column
        numbers = Numerals(column.levels).values(".")
        if np.isnan(numbers).any():
            if not column.is_ordered:
                raise ValueError(
                    f"the levels of {column.name!r} are not numbers, and have no order"
                )
            numbers = np.arange(1.0, len(column.levels) + 1)
        return np.append(numbers, np.nan)[value.numbers]

    def evaluate(self, node: ast.expr) -> Any:
        """The node must have passed `Expression.variables`."""
        if (name := self.expression.name(node)) is not None:
            return self.values[name] if name in self.values else CONTRASTS[name]()
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [*map(self.evaluate, items)]
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self._truth(operand)
            case ast.UnaryOp(sign, operand):
                return self.number(self.evaluate(operand))[()] * (
                    -1 if isinstance(sign, ast.USub) else 1
                )
            case ast.BoolOp(kind, operands):
                join = np.logical_and if isinstance(kind, ast.And) else np.logical_or
                return reduce(join, map(self._truth, operands))
            case ast.BinOp(left, kind, right):
                sides = self.evaluate(left), self.evaluate(right)
                are_truths = all(getattr(side, "dtype", None) == np.bool_ for side in sides)
                keeps_truths = are_truths and not self.counts_truths
                return ARITHMETIC[type(kind)](*(sides if keeps_truths else map(self.number, sides)))
            case ast.Compare(left, [comparison], [right]):
                return self._compare(self.evaluate(left), type(comparison), self.evaluate(right))
        assert isinstance(node, ast.Call)
        return self._call(node)
