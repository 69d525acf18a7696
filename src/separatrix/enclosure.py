"""`enclose`: where the exact optimum lies, seen from a model's coefficients as they stand.

A solver proposes a point much nearer to the optimum. The checker alone bounds the optimum
around that point, so a poor proposal can only widen the answer.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from separatrix import verdicts
from separatrix.certificate import Array, Chunks, LogisticClaim, Matrix, Verdict
from separatrix.check.arithmetic import Refuted
from separatrix.check.regions import UP, Region
from separatrix.check.regions.labels import has_region, is_certain, region_of
from separatrix.data import checks
from separatrix.data.soft import is_table
from separatrix.data.threads import own_threads
from separatrix.families.table import spec_of
from separatrix.fit.evidence import parameters_of
from separatrix.formats.records import Pickled
from separatrix.models.model import Model
from separatrix.models.results import Absent
from separatrix.readers.files import sets_in
from separatrix.solvers.monitor import Monitor
from separatrix.storage import one_label_model_of
from separatrix.workflow.again import gathered

WITNESS_TOL, WITNESS_STEPS = 1e-13, 300
Proof = tuple[Model, Model, dict[str, Array]]  # A model, its witness, and the region around that.


@dataclass(frozen=True)
class Enclosure(Pickled):
    """The result of `enclose`: proved bounds on the exact optimum.

    Attributes
    ----------
    coef_radius : ndarray or None
        An exact optimum lies within this distance of each entry of `coef_`. It is inf where
        nothing is proved, and None under a kernel.
    intercept_radius : ndarray
        The same for `intercept_`.
    zero : ndarray of bool or None
        The coefficients that are zero at every optimum. None under a kernel.
    """

    _records = ("_proof",)
    coef_radius: Array | None
    intercept_radius: Array
    zero: Array | None
    _estimator: Any = field(repr=False)  # As it was when it was enclosed.
    _proof: Proof | None = field(repr=False)

    def certain(self, X: Any) -> Array:
        """Find the rows for which the exact optimum is proved to give the model's label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. They are taken to have no offset.

        Returns
        -------
        ndarray of bool of shape (n_samples,)
            False means only that nothing was proved.
        """
        X = self._estimator._validated(self._estimator._as_rows(X), reset=False)
        if self._proof is None:
            return np.zeros(X.shape[0], bool)
        model, witness, region = self._proof
        ties = "scored" if model.break_ties else "first"
        votes = ties if model.rule.has_pair_planes else None
        deciding = replace(witness, threshold=model.threshold, positive=model.positive).deciding()
        parameters, found = parameters_of(deciding), []
        for _, rows in checks.row_chunks(X, len(model.intercept)):
            labels = model.decide(model.scores(rows))
            scaled = model.scaling.apply(rows) if model.scaling else rows
            found.append(is_certain(Region(**region), parameters, scaled, labels, votes))
        return np.concatenate(found)


def _witness(model: Model, chunks: Chunks) -> Model | None:
    """The same problem solved to rounding, with its claim in its certificate."""
    assert model.certificate is not None
    data, spec, claim = (
        gathered(model, chunks),
        spec_of(model).fixed(model),
        model.certificate.claim,
    )
    steps = WITNESS_STEPS if isinstance(claim, LogisticClaim) else np.inf
    try:
        draft = spec.solve(
            data,
            Monitor(WITNESS_TOL, steps),
            None if model.coef is None else model.in_fit_units().theta,
        )
    except ValueError:  # There is no optimum.
        return None
    if isinstance(claim, LogisticClaim) and isinstance(draft.claim, LogisticClaim):
        claim = replace(claim, dual_point=draft.claim.dual_point, aliases=draft.claim.aliases)
    found = draft.model.in_user_units(model.scaling) if model.scaling else draft.model
    return replace(found, certificate=replace(model.certificate, claim=claim))


def _radii(model: Model, witness: Model, region: Region) -> Array:
    radius, scaling = region.radius.copy(), model.scaling
    if scaling is not None and model.coef is not None:
        radius[:, :-1] /= scaling.scale
        used = np.flatnonzero(scaling.centre)
        radius[:, -1] += radius[:, used] @ abs(scaling.centre[used])
    own, other = (
        each.intercept[:, None] if each.coef is None else each.theta for each in (model, witness)
    )
    return UP * (radius + abs(own - other))


@own_threads()
def _enclosed(
    model: Model, pieces: verdicts.Pieces, offset: Any, sets: Any = None
) -> tuple[Array, Array, Proof | None]:
    """The radii of [W b], the zeros, and what a test of rows needs."""
    certificate, width = model.certificate, 0 if model.coef is None else model.coef.shape[1]
    if certificate is None:
        raise ValueError(
            "The model has no certificate, so the problem that it solves is not known."
        )
    try:
        chunks = verdicts.evidence(model, certificate, pieces, offset, sets)[0]
        witness = (
            _witness(model, chunks) if has_region(certificate.claim, parameters_of(model)) else None
        )
        region = (
            witness
            and witness.certificate
            and region_of(witness.certificate.claim, parameters_of(witness), chunks)
        )
    except Refuted as refusal:
        raise ValueError(f"Nothing can be enclosed: {refusal}.") from None
    if not (witness and region):
        shape = len(model.intercept), width
        return np.full((shape[0], width + 1), np.inf), np.zeros(shape, bool), None
    return _radii(model, witness, region), region.zero, (model, witness, vars(region))


def with_distance(
    verdict: Verdict, model: Model, X: Matrix, y: Array, weights: Array | None
) -> Verdict:
    """For a claim whose gap alone says nothing of the coefficients."""
    if model.claim is None or not has_region(model.claim, parameters_of(model)):
        return verdict
    radius = _enclosed(*verdicts.offset_apart(model, lambda: [(X, y, weights)], None))[0][
        :, :-1
    ].max()
    return verdicts.at_distance(verdict, radius) if radius < np.inf else verdict


def enclose(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
) -> Enclosure:
    """Bound the distance from a model's coefficients to those of the exact optimum.

    It covers logistic regression with an L1 or L2 penalty, both or neither, and SVMs with the L2
    penalty. For other models every radius is inf.

    Parameters
    ----------
    model : estimator
        A fitted separatrix estimator.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels.
    sample_weight : array-like of shape (n_samples,), optional
        The weights that the fit was given.
    offset : array-like, optional
        The offset that the fit was given.

    Returns
    -------
    Enclosure
        A radius for each coefficient, the proved zeros, and a test of predicted labels.

    Raises
    ------
    TypeError
        If the model is not from separatrix.
    ValueError
        If the model has no certificate, or the data does not match it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegression, enclose
    >>> X, y = load_iris(return_X_y=True)
    >>> found = enclose(LogisticRegression().fit(X, y), X, y)
    >>> bool(found.coef_radius.max() < 1e-4), bool(found.certain(X).all())
    (True, True)
    """
    if is_table(y):
        raise ValueError("enclose needs one label for each row: no soft labels or further targets.")
    if not one_label_model_of(model).has_labels:
        raise ValueError("enclose does not take a one-class model.")
    held, rows = one_label_model_of(model), model._validated(model._as_rows(X), reset=False)
    try:
        fitted, pieces, offset = verdicts.offset_apart(
            held, lambda: [(rows, y, sample_weight)], offset
        )
    except Refuted as refusal:
        raise ValueError(f"Nothing can be enclosed: {refusal}.") from None
    radius, zero, proof = _enclosed(fitted, pieces, offset, sets_in(X, held.schema))
    if fitted is not held:  # A formula's offset has the coefficient 1 exactly.
        radius, zero = np.insert(radius, -1, 0, axis=1), np.pad(zero, [(0, 0), (0, 1)])
    if (absent := held.result(Absent)) and held.rule.has_class_planes:
        radius, zero = abs(absent.spread(radius.T, 0.0).T), absent.spread(zero.T, 1.0).T != 0
    rest = copy(model), proof if fitted is held else None
    if held.coef is None:
        return Enclosure(None, radius[:, -1], None, *rest)
    return Enclosure(radius[:, :-1], radius[:, -1], zero, *rest)
