"""A fit's terms under plain labels, and which of them only a curve can show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from separatrix.models.schema import Schema

if TYPE_CHECKING:
    from separatrix.readers.formulas.naming import Factor, Piece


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
    varies_with: str = (
        ""  # A curve that it interacts with. Its own coefficients hold nowhere special.
    )
    where: str = ""  # What else it interacts with, at the values where its coefficients hold.
    # For each feature, how many differences it takes: 0 for odds, 1 for a ratio, 2 for theirs.
    orders: Sequence[int] = ()
    is_nested: bool = False  # Whether some features hold within a level of another factor.
    overlapping: Sequence[int] = ()  # The features whose rows other features of the term share.

    @property
    def baselines(self) -> list[int]:
        """The features that stand in for an intercept."""
        return [j for j, order in zip(self.features, self.orders, strict=False) if not order]

    @property
    def reference(self) -> str | None:
        others = set(self.levels) - set(self.parts)
        return others.pop() if len(others) == 1 else None

    def label_of(self, feature: int) -> str:
        part = self.parts[list(self.features).index(feature)]
        if self.is_nested:
            return part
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
    every = {
        j: pieces_of(formula.features[j], factors[n]) for n, own, _ in formula.terms for j in own
    }

    def label(factor: "Factor") -> str:
        return labels.get(factor.label, factor.label)

    def origin(factor: "Factor") -> str:
        """Where its features are zero."""
        if not factor.levels:
            return "0"
        pieces = (p for each in every.values() for p in each if p.factor == factor)
        others = set(factor.levels) - {p.field for p in pieces if p.is_level and p.is_contrast}
        return others.pop() if len(others) == 1 else "its average"

    def within(pieces: "list[Piece]", its: "list[Factor]") -> str:
        """Such as "smokes: yes against no, where race is white"."""
        moved = [
            label(p.factor)
            + f": {p.field}" * bool(p.field)
            + f" against {origin(p.factor)}" * p.is_level
            for p in pieces
            if p.is_contrast
        ]
        held = {p.factor: p.field for p in pieces if not p.is_contrast}
        held |= {f: origin(f) for f in its if all(p.factor != f for p in pieces)}
        where = " and ".join(f"{label(factor)} is {value}" for factor, value in held.items())
        return ", where ".join(filter(None, [" × ".join(moved), where]))

    for name, own, used in formula.terms:
        its, pieces = factors[name], [every[j] for j in own]
        parts = [" × ".join(piece.field for piece in each if piece.field) for each in pieces]
        is_nested = len(its) > 1 and any(not p.is_contrast for each in pieces for p in each)
        parts = [within(each, its) for each in pieces] if is_nested else parts
        wider = (others for others in factors.values() if set(others) > set(its))
        partners = dict.fromkeys(f for others in wider for f in others if f not in its)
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
                " and ".join(label(f) for f in partners if f.basis),
                ", ".join(f"{label(f)} = {origin(f)}" for f in partners),
                [sum(p.is_contrast for p in each) if each else len(its) for each in pieces],
                is_nested,
                [j for j in own if is_nested and len(every[j]) < len(its)],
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
