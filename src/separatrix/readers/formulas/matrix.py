"""A formula's features and outcome. The first use learns its knots and levels."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.sentinels import UNSET

from separatrix.certificate import Array
from separatrix.errors import MAX_LEVELS, MAX_MAGNITUDE, MAX_SEPARATION_ENTRIES
from separatrix.models.schema import Column, Formula
from separatrix.readers.formulas import syntax
from separatrix.readers.formulas.expressions import (
    Coded,
    Evaluator,
    Expression,
    Levels,
    as_value,
    function_name,
    place_among,
)
from separatrix.readers.schema import listed

OFFSET = "(offset)"
MOST_CELLS = 5 * MAX_SEPARATION_ENTRIES  # A formula's features are dense.


@dataclass(frozen=True)
class Applied:
    formula: Formula
    X: Array
    undefined: Mapping[str, Array]  # For each factor that has no value in some rows, those rows.
    outside: Mapping[str, Array]  # The same, for rows past a spline's knots.


def _distinct(values: Levels | Array) -> tuple[list[Any], Array]:
    """The levels in their order, and each row's place among them, or -1."""
    if isinstance(values, Levels):
        return list(values.column.levels), values.numbers
    distinct, places = np.unique(values, return_inverse=True)
    is_whole = distinct.dtype != bool and not (distinct % 1).any() and abs(distinct).max() < 2**53
    return (distinct.astype(int) if is_whole else distinct).tolist(), places


def _learned_levels(coded: Coded, found: list[Any], places: Array) -> list[Any]:
    levels = [found[place] for place in np.unique(places[places >= 0]).tolist()]
    if len(levels) > MAX_LEVELS:
        raise ValueError(f"a factor is past the limit of {MAX_LEVELS:,} levels")
    if coded.levels is not None:
        typed = list(dict.fromkeys(found[place_among(level, found)] for level in coded.levels))
        if lacking := [level for level in levels if level not in typed]:
            raise ValueError(f"the list of levels lacks {listed(lacking)}")
        levels = [level for level in typed if level in levels]
    if isinstance(coded.reference, int):
        if not 1 <= coded.reference <= len(levels):
            raise ValueError(f"a number for ref is a position among the levels {listed(levels)}")
        levels.insert(0, levels.pop(coded.reference - 1))
    elif coded.reference is not None:
        levels.insert(0, levels.pop(place_among(coded.reference, levels)))
    return levels


def _categorical(
    coded: Coded, known: list[Any] | None, used: Array | slice
) -> tuple[Any, list[Any], Array]:
    """The factor as formulaic takes it, its levels, and the rows that have none of them."""
    found, places = _distinct(coded.values)
    levels = _learned_levels(coded, found, places[used]) if known is None else known
    key = str if isinstance(coded.values, Levels) else float
    numbers = {key(level): number for number, level in enumerate(levels)}
    codes = np.array([*(numbers.get(key(level), -1) for level in found), -1])[places]
    contrasts = coded.contrasts
    if isinstance(contrasts, TreatmentContrasts) and contrasts.base is not UNSET:
        contrasts = TreatmentContrasts(levels[place_among(contrasts.base, levels)])
    values = pd.Categorical.from_codes(np.maximum(codes, 0), levels)
    return C(values, contrasts, levels=levels), levels, codes < 0


def _require_size(terms: Any, widths: Mapping[str, int], n: int, most: float) -> None:
    """`widths` leaves out each factor's reference level, so the count is the least possible."""
    count = sum(math.prod(widths[f.expr] for f in syntax.factors_of(term)) for term in terms)
    if count > most:
        raise ValueError(
            f"its {count:,} coefficients are past this inference's limit of {most:,}. "
            "If a factor's levels are matched sets, pass it as --matched, or matched="
        )
    if count * n > MOST_CELLS:
        raise ValueError(
            f"about {count:,} features of {n:,} rows are past the limit of {MOST_CELLS:,} cells"
        )


def _lacks_margin(name: str, terms: Any) -> bool:
    """Then a condition needs a column for false too, as in R. Otherwise 1 and 0 span the same."""
    sets = [{factor.expr for factor in syntax.factors_of(term)} for term in terms]
    return any(name in factors and factors - {name} not in sets for factors in sets)


def _looked_up(term: Any) -> Any:
    """The term with each factor as a mere name, so that formulaic evaluates nothing."""
    own = syntax.factors_of(term)
    return Term(Factor(f.expr, eval_method="lookup") if f in own else f for f in term.factors)


def _values(
    names: Sequence[str], columns: Sequence[Column], parts: Sequence[Array]
) -> dict[str, Any]:
    return dict(zip(names, map(as_value, columns, parts), strict=True))


def _applied(
    formula: Formula, values: Mapping[str, Any], n: int, most: float, copies: Array | None
) -> Applied:
    used = slice(None) if copies is None else copies > 0
    terms, is_first = syntax.terms_of(formula), not formula.features
    state, levels = copy.deepcopy(dict(formula.state)), dict(formula.levels)
    evaluated, widths, undefined, outside = {}, {}, {}, {}
    for name, factor in {f.expr: f for term in terms for f in syntax.factors_of(term)}.items():
        expression = syntax.expression_of(factor)
        expression.variables()
        rows = Evaluator(expression, values, n, state, is_first, formula.counts_truths, copies)
        value, widths[name] = rows.evaluate(expression.tree), 1
        if getattr(value, "dtype", None) == np.bool_ and is_first and _lacks_margin(name, terms):
            value = Coded(value)
        elif isinstance(value, np.ndarray) and name in formula.levels:
            value = Coded(rows.defined(value))
        if isinstance(value, Levels | Coded):
            coded = value if isinstance(value, Coded) else Coded(value)
            value, levels[name], is_unseen = _categorical(coded, formula.levels.get(name), used)
            rows.undefined, widths[name] = rows.undefined | is_unseen, len(levels[name]) - 1
        elif isinstance(value, formulaic.FactorValues):
            widths[name] = len(value) if isinstance(value, dict) else value.size // n
        else:
            value = rows.defined(value)
        evaluated[name], undefined[name], outside[name] = value, rows.undefined, rows.outside
    _require_size(terms, widths, n, most)
    spec = formulaic.ModelSpec(
        formulaic.SimpleFormula([*map(_looked_up, terms)]), na_action="ignore", output="numpy"
    )
    matrix = spec.get_model_matrix(pd.DataFrame(index=range(n)), context=evaluated)
    names, all_X = matrix.model_spec.column_names, np.asarray(matrix, dtype=float)
    places = {
        term: matrix.model_spec.term_indices[_looked_up(term)] for term in terms if term.degree
    }
    has_huge = not max(all_X.max(initial=0), -all_X.min(initial=0)) <= MAX_MAGNITUDE
    for term, own in places.items():
        factors = [factor.expr for factor in syntax.factors_of(term)]
        if has_huge:
            is_huge = ~(abs(all_X[:, own]) <= MAX_MAGNITUDE).all(axis=1)
            undefined[factors[0]] = undefined[factors[0]] | is_huge
        if (is_odd := np.any([undefined[name] for name in factors], axis=0)).any():
            all_X[np.ix_(is_odd, own)] = np.nan
    offsets = [j for term in list(places) if syntax.is_offset(term) for j in places.pop(term)]
    order = [j for own in places.values() for j in own]
    features, X = [names[j] for j in order], all_X.take(order, axis=1)
    if not order:  # A model needs a feature, if only zeros.
        features, X = [""], np.zeros((n, 1))
    if offsets:
        features, X = [*features, OFFSET], np.column_stack([X, all_X[:, offsets].sum(axis=1)])
    if is_first:
        starts = np.cumsum([0, *map(len, places.values())]).tolist()
        formula = replace(
            formula,
            features=tuple(features),
            terms=tuple(
                (str(term), tuple(range(start, start + len(own))), tuple(syntax.variables_of(term)))
                for (term, own), start in zip(places.items(), starts, strict=False)
            ),
            has_intercept=any(not term.degree for term in terms),
            has_offset=bool(offsets),
            state=state,
            levels=levels,
            means=tuple(X[used].mean(axis=0).tolist()),
        )
    elif tuple(features) != formula.features:
        raise ValueError("it gives other terms than it did in the fit")
    undefined, outside = ({k: v for k, v in odd.items() if v.any()} for odd in (undefined, outside))
    if undefined:
        X = np.where(np.isnan(X), formula.means or 0.0, X)
    return Applied(formula, X, undefined, outside)


def applied(
    formula: Formula,
    columns: Sequence[Column],
    parts: Sequence[Array],
    n: int,
    most: float,
    copies: Array | None = None,
) -> Applied:
    """Of columns with no missing cell. A term takes its training mean where it is undefined.

    Knots and levels are learned as if each row were there `copies` times.
    """
    with syntax.explained(formula.text):
        return _applied(formula, _values(formula.variables, columns, parts), n, most, copies)


def outcome(
    formula: Formula,
    columns: Sequence[Column],
    parts: Sequence[Array],
    kept: Array,
    place: Callable[[int], str],
) -> Array:
    """Each row's class, or its successes and failures. Only the rows `kept` mean anything."""
    values, found = _values(formula.left_variables, columns, parts), []
    with syntax.explained(formula.text):
        for text in formula.left:
            expression = Expression.of(text)
            expression.variables()
            rows = Evaluator(expression, values, len(kept), {}, is_first=not formula.features)
            value = rows.evaluate(expression.tree)
            if function_name(expression.tree) == "cut" and not formula.counts:
                if (is_odd := ((value.numbers < 0) | rows.undefined) & kept).any():
                    raise ValueError(f"{text} has no class on {place(int(is_odd.argmax()))}")
                return np.array(value.column.levels)[value.numbers]
            numbers = rows.defined(value)
            is_odd = numbers < 0 if formula.counts else ~np.isin(numbers, (0, 1))
            if (is_odd := (is_odd | rows.undefined) & kept).any():
                wanted = "a number and not negative" if formula.counts else "true or false"
                raise ValueError(
                    f"{text} must be {wanted}, and is not on {place(int(is_odd.argmax()))}"
                )
            found.append(numbers)
    if formula.counts:
        return np.column_stack(found)
    return value if value.dtype == bool else numbers.astype(np.int64)
