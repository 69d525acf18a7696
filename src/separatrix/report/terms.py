"""A fit's terms under plain labels, and which of them only a curve can show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from separatrix.models.schema import Schema


@dataclass(frozen=True)
class PlainTerm:
    name: str  # As the table of tests has it.
    label: str
    features: Sequence[int]
    parts: Sequence[str]  # For each feature: its level or levels, or nothing.
    levels: Sequence[str] = ()  # All of them, if it is one factor with a feature for each but one.
    basis: str = ""  # "spline" or "polynomial", if its features are basis functions.
    is_curved: bool = False  # Then no feature can change alone, and none has an odds ratio.
    columns: Sequence[int] = ()  # The places of those that it uses.

    @property
    def reference(self) -> str | None:
        others = set(self.levels) - set(self.parts)
        return others.pop() if len(others) == 1 else None

    def label_of(self, feature: int) -> str:
        part = self.parts[list(self.features).index(feature)]
        part += "" if self.reference is None else f" against {self.reference}"
        return f"{self.label}: {part}" if part else self.label


def _of_formula(schema: Schema, labels: Mapping[str, str]) -> list[PlainTerm]:
    from separatrix.readers.formulas.naming import factors_by_term, pieces_of

    assert schema.formula is not None
    formula, found = schema.formula, []
    factors = factors_by_term(formula)
    alone = [(factors[name][0], used) for name, _, used in formula.terms if len(factors[name]) == 1]
    numbers = [(factor, used) for factor, used in alone if len(used) == 1 and not factor.levels]
    curved = {
        used[0]
        for factor, used in numbers
        if factor.basis or (factor.is_power and sum(its == used for _, its in numbers) > 1)
    }
    for name, own, used in formula.terms:
        its, pieces = factors[name], [pieces_of(formula.features[j], factors[name]) for j in own]
        parts = [" × ".join(piece.field for piece in each if piece.field) for each in pieces]
        is_factor = len(its) == 1 and all(each and each[0].is_level for each in pieces)
        basis = next((factor.basis for factor in its if factor.basis), "")
        has_numbers = not all(factor.levels for factor in its)
        found.append(
            PlainTerm(
                name,
                " × ".join(labels.get(factor.label, factor.label) for factor in its),
                own,
                parts,
                its[0].levels if is_factor else (),
                basis,
                bool(basis) or (has_numbers and not curved.isdisjoint(used)),
                [formula.variables.index(variable) for variable in used],
            )
        )
    return found


def plain_terms(
    schema: Schema, names: Sequence[str], labels: Mapping[str, str] | None = None
) -> list[PlainTerm]:
    """`names` are the features', and `labels` has other words for any of the plain ones."""
    labels = labels or {}
    if schema.formula is not None:
        return _of_formula(schema, labels)
    if not schema.is_table:
        return [PlainTerm(name, labels.get(name, name), [j], [""]) for j, name in enumerate(names)]
    return [
        PlainTerm(
            column.name,
            labels.get(column.name, column.name),
            own,
            column.levels[column.has_reference :] if column.kind == "category" else [""],
            column.levels if column.kind == "category" else (),
            columns=[place],
        )
        for place, (column, own) in enumerate(zip(schema.columns, schema.owned(), strict=True))
    ]
