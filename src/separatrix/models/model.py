"""A fitted model: a predictor with its certificate, its results and what it was fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from separatrix.certificate import Array, Certificate, Claim
from separatrix.data.scaling import Scaling
from separatrix.models.linear import layout
from separatrix.models.predictor import Predictor
from separatrix.models.predictor import Support as Support  # The first release's pickles look here.
from separatrix.models.results import Absent, Result
from separatrix.models.schema import Schema

R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Model(Predictor):
    estimator: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)  # The estimator's.
    certificate: Certificate | None = None  # None for a model from another program.
    results: tuple[Result, ...] = ()
    schema: Schema | None = None
    column_names: Sequence[str] | None = None  # Of the data frame that it was fitted on.

    def result(self, kind: type[R]) -> R | None:
        return next((result for result in self.results if isinstance(result, kind)), None)

    def with_results(self, *results: Result) -> "Model":
        """Each replaces any other of its kind."""
        latest = {type(result): result for result in (*self.results, *results)}
        return replace(self, results=tuple(latest.values()))

    def attributes(self) -> dict[str, Any]:
        return {k: v for result in self.results for k, v in result.attributes().items()}

    @property
    def present(self) -> Array:
        """Which of the user's classes had weight, and so are the predictor's."""
        absent = self.result(Absent)
        return absent.present if absent else np.ones(len(self.classes), dtype=bool)

    @property
    def claim(self) -> Claim | None:
        return self.certificate.claim if self.certificate else None

    @property
    def has_labels(self) -> bool:
        """Whether its training rows had any."""
        return self.estimator != "OneClassSVM"

    def with_claim(self, claim: Claim) -> "Model":
        assert self.certificate is not None
        return replace(self, certificate=replace(self.certificate, claim=claim))

    def calibrated(self) -> "Model":
        """With the probabilities of the classes as they occur, and not as they were weighted."""
        factors = self.certificate.class_weight if self.certificate else None
        if factors is None or not self.rule.has_log_odds:
            return self
        return replace(self, prior_shift=-np.log(factors))

    def user_code(self) -> str | None:
        """The part, if any, that is the user's own code."""
        if self.kernel.function is not None:
            return "kernel is a Python callable"
        return self.certificate.claim.user_code() if self.certificate else None

    def in_user_units(self, scaling: Scaling) -> "Model":
        """This model, which was fitted on scaled columns, for the columns as they were."""
        if self.coef is None:
            return replace(self, scaling=scaling)
        coef = self.coef / scaling.scale
        shift = coef @ scaling.centre
        results = tuple(result.in_user_units(scaling, shift) for result in self.results)
        intercept = self.intercept - shift
        return replace(self, coef=coef, intercept=intercept, results=results, scaling=scaling)

    def widened(self, columns: Array, d: int, scaling: Scaling | None) -> "Model":
        """This model, which was fitted on some of d columns, for all of them."""

        def spread(table: Array) -> Array:
            shape = len(table), d + table.shape[1] - len(columns)
            wide = np.zeros(shape, order=layout(d))  # Untouched, so free.
            wide[:, columns], wide[:, d:] = table[:, : len(columns)], table[:, len(columns) :]
            return wide

        support, proof = self.held_support and self.support, self.certificate
        if support and (S := support.vectors) is not None:
            vectors = type(S)((S.data, columns[S.indices], S.indptr), (S.shape[0], d))
            support = replace(support, vectors=vectors)
        coef = None if self.coef is None else spread(self.coef)
        proof = proof and replace(proof, claim=proof.claim.widened(spread))
        return replace(
            self, n_features=d, coef=coef, held_support=support, certificate=proof, scaling=scaling
        )

    def feature_names(self) -> Sequence[str]:
        if self.schema is not None:
            return self.schema.feature_names(self.n_features)
        given = self.column_names
        return [f"x{j}" for j in range(self.n_features)] if given is None else list(given)
