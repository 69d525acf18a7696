"""Verifying: the model that the user holds, on all the rows that they give, in words."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from separatrix.certificate import Array, Certificate, Chunks, Claim, Matrix, Verdict, relative_gap
from separatrix.check.arithmetic import Refuted, require
from separatrix.check.claims import check, count_rows
from separatrix.check.parameters import Parameters
from separatrix.check.penalty import require_variances
from separatrix.data import checks, soft
from separatrix.data.arrangement import as_sets
from separatrix.data.arrays import is_dask
from separatrix.data.targets import as_targets, has_names_of, target_chunks
from separatrix.errors import NotSeparableError, SeparationError
from separatrix.families.table import spec_of
from separatrix.fit.evidence import extended, parameters_of
from separatrix.fit.separability import CompleteSeparation, Separability
from separatrix.models.model import Model
from separatrix.models.results import Absent
from separatrix.readers.files import complete_rows, sets_in
from separatrix.readers.schema import counted, listed
from separatrix.storage import model_of
from separatrix.workflow.again import solved_again

Pieces = Callable[[], Iterable[tuple[Any, Any, Any]]]  # Each call streams X, y and the weights.


def _strangers(
    labels: Array | soft.SoftLabels, codes: Array, weights: Array, classes: Array
) -> Iterable[tuple[int, Any]]:
    """Rows with weight in a label that is none of the classes, and that label."""
    if not isinstance(labels, soft.SoftLabels):
        rows = np.flatnonzero((codes < 0) & (weights > 0))
        return zip(rows, labels[rows].tolist(), strict=True)
    known, columns = (
        set(classes.tolist()),
        zip(labels.classes.tolist(), labels.shares.T, strict=True),
    )
    used = ((label, shares * weights > 0) for label, shares in columns if label not in known)
    return [(int(rows.argmax()), label) for label, rows in used if rows.any()]


def _with_hard_labels(chunks: Chunks) -> Chunks:
    """A row with soft labels becomes a copy in each class that has a share of it."""

    def copies() -> Iterator[tuple[Matrix, Array, Array]]:
        for X, labels, weights in chunks():
            if labels.ndim == 2:
                rows, labels, weights = soft.copies_of(labels, weights)
                X = X[rows]
            yield X, labels, weights

    return copies


def _chunks(pieces: Pieces, classes: Array, absent: Iterable[Any]) -> Chunks:
    """A row with weight refutes the claim if its label is neither a class nor known as absent."""

    def chunks() -> Iterator[tuple[Matrix, Array, Array]]:
        start = 0
        for X, y, sample_weight in pieces():
            X = checks.as_matrix(X)
            labels = checks.as_labels(y, X.shape[0])
            given = checks.as_weights(sample_weight, X.shape[0])
            codes, weights = checks.encode(labels, given, classes, None)
            for row, label in _strangers(labels, codes, given, classes):
                require(label in absent, f"row {start + row} has the unknown label {label!r}")
            for part, rows in checks.row_chunks(X) if X.shape[0] else ():
                checks.reject_bad_values(rows, start + part.start)
                yield rows, np.maximum(codes[part], 0), weights[part]
            start += X.shape[0]

    return chunks


def _proof_verdict(result: Separability, pieces: Pieces) -> Verdict:
    parameters = Parameters(len(result.classes), result.n_features)
    chunks = _with_hard_labels(_chunks(pieces, result.classes, result.left_out))
    check(result.proof, parameters, chunks, 0.0, exact=False)
    rows = counted(sum(int(np.count_nonzero(w)) for *_, w in chunks()), "row")
    others = f", leaving out those of {listed(result.left_out)}" * bool(result.left_out)
    names = listed(result.classes.tolist())
    return Verdict(
        True, None, f"Proved exactly on {rows}{others}: the classes {names} are {result.proof}."
    )


def _complete_verdict(proof: CompleteSeparation, pieces: Pieces, sets: Any) -> Verdict:
    from separatrix.check import matched, ordered  # They load SciPy and FLINT.

    k, chunks = len(proof.classes), _chunks(pieces, proof.classes, ())
    rows = counted(count_rows(Claim(), chunks, Parameters(k, proof.n_features)), "row")
    require(sets is not None or not proof.has_sets, "the proof needs each row's matched set")
    require(sets is None or proof.has_sets, "the proof is not about matched sets")
    if proof.has_sets:
        sets = as_sets(sets, sum(len(w) for *_, w in chunks()))
        matched.require_separated(extended(chunks, None, sets), proof.direction)
        found = "each case above the controls of its set"
    else:
        ordered.require_separated(chunks, k, proof.direction)
        found = f"the classes in the order {listed(proof.classes.tolist())}"
    return Verdict(True, None, f"Proved exactly on {rows}: one linear score puts {found}.")


def _as_fitted(model: Model, certificate: Certificate, pieces: Pieces) -> tuple[Chunks, int]:
    """The rows under the class weights that the model shows, and how many have weight."""
    shown, k = model.params.get("class_weight"), len(model.classes)
    if isinstance(shown, Mapping):
        absent = [label for label, factor in shown.items() if factor == 0]
        shown = {label: shown.get(label, 1.0) for label in model.classes.tolist()}
    else:
        absent = []
    given, totals, n_rows = _chunks(pieces, model.classes, absent), np.zeros(k), 0
    for X, labels, weights in given():
        d = model.n_features
        require(X.shape[1] == d, f"the data has {X.shape[1]} features and the model {d}")
        totals += soft.class_totals(labels, weights, k)
        n_rows += int(np.count_nonzero(weights))
    present = totals if certificate.claim.has_labels else totals[1:]
    require(present, "one of the model's classes has no rows with any weight in this data")
    wanted, factors = (
        np.ones(k) if values is None else values
        for values in (checks.class_factors(shown, model.classes, totals), certificate.class_weight)
    )
    is_same = wanted.shape == factors.shape and np.allclose(wanted, factors, rtol=1e-9, atol=0)
    require(is_same, "the certificate has other class weights than the model shows for this data")
    if (scale := certificate.claim.standard_deviations()) is not None:
        require_variances(given, scale)

    def chunks() -> Iterator[tuple[Matrix, Array, Array]]:
        for X, labels, weights in given():
            rows = model.scaling.apply(X) if model.scaling else X
            yield rows, *soft.weighted(labels, weights, certificate.class_weight)

    return chunks, n_rows


def _with_targets(model: Model, pieces: Pieces) -> tuple[Chunks, int]:
    """The same for rows whose labels have been through `as_targets`."""

    def chunks() -> Iterator[tuple[Matrix, Array, Array]]:
        for X, Y, sample_weight in pieces():
            X = checks.as_matrix(X)
            if X.shape[0]:
                yield from target_chunks(X, Y, checks.as_weights(sample_weight, X.shape[0]))

    start = n_rows = 0
    for X, _, weights in chunks():
        d = model.n_features
        require(X.shape[1] == d, f"the data has {X.shape[1]} features and the model {d}")
        checks.reject_bad_values(X, start)
        start, n_rows = start + len(weights), n_rows + int(np.count_nonzero(weights))
    return chunks, n_rows


def evidence(
    model: Model, certificate: Certificate, pieces: Pieces, offset: Any, sets: Any = None
) -> tuple[Chunks, str]:
    """The rows as the checker takes them, and the problem in words; or `Refuted`."""
    claim = certificate.claim
    problem = f"{claim}, {model.kernel}" if model.rule.has_support_vectors else f"{claim}"
    is_shown = spec_of(model).states(model, claim)
    require(is_shown, f"the certificate is for {problem}, which is not what the model shows")
    require(
        offset is not None or not claim.has_offset,
        "the model was fitted with an offset, so pass that too",
    )
    require(offset is None or claim.has_offset, "the model was fitted without an offset")
    require(sets is not None or not claim.has_sets, "the model needs each row's matched set")
    require(sets is None or claim.has_sets, "the model was fitted without matched sets")
    if claim.has_targets:
        chunks, n_rows = _with_targets(model, pieces)
    else:
        chunks, n_rows = _as_fitted(model, certificate, pieces)
    if sets is not None:
        sets = as_sets(sets, sum(len(w) for *_, w in chunks()))
    if offset is not None:
        offset = checks.as_offset(offset, sum(len(w) for *_, w in chunks()), model.present)
    problem += ", with class weights" * (certificate.class_weight is not None)
    return extended(chunks, offset, sets), f"{problem}, on {counted(n_rows, 'row')}"


def _bounds(model: Model, chunks: Chunks, tol: float, exact: bool) -> Iterator[tuple[float, float]]:
    """The checker's, until they are within `tol`.

    A model that keeps nothing for each row has a solver propose that part again. A closer dual
    point leaves the model more room, but only the fit's own tolerance is sure to be reached.
    """
    assert model.certificate is not None
    own = model.certificate.tol
    is_stopped = model.certificate.status in ("iteration limit", "time limit")
    is_unfinished = is_stopped and model.certificate.relative_gap > tol
    for aim in (min(tol, own) / 30, own):
        try:
            whole = spec_of(model).with_rows(model, partial(solved_again, model, chunks, aim))
        except (NotSeparableError, SeparationError):
            raise Refuted("on these rows the problem has no optimum") from None
        claim = (whole or model).claim
        assert claim is not None
        parameters = parameters_of(whole or model)
        yield (found := check(claim, parameters, chunks, tol, exact, is_unfinished=is_unfinished))
        if whole is None or relative_gap(*found) <= tol:
            return


def _as_inliers(pieces: Pieces) -> Iterator[tuple[Any, Any, Any]]:
    return ((X, np.ones(np.shape(X)[0], int), weights) for X, _, weights in pieces())


def _model_verdict(
    model: Model, pieces: Pieces, exact: bool, tol: float | None, offset: Any, sets: Any
) -> Verdict:
    certificate, kernel = model.certificate, model.kernel
    if certificate is None:
        return Verdict(
            False,
            None,
            "The model has no certificate: another program made it, or nothing was fitted.",
        )
    claim = certificate.claim
    if exact and (part := model.user_code()):
        raise ValueError(f"exact=True cannot bound the rounding of this model, whose {part}.")
    pieces = pieces if claim.has_labels else partial(_as_inliers, pieces)
    chunks, problem = evidence(model, certificate, pieces, offset, sets)
    tol = float(np.fmin(certificate.tol, claim.loosest_tol)) if tol is None else tol
    primal, dual = min(_bounds(model, chunks, tol, exact), key=lambda bounds: relative_gap(*bounds))
    gap = relative_gap(primal, dual)
    what = "relative gap" if claim.has_objective else "relative residual"
    checked = f"The problem checked is {problem}."
    if not gap <= tol:
        return Verdict(
            False, gap, f"Not verified: the {what} is {gap:.2g}, above {tol:g}. {checked}"
        )
    how = "proved in ball arithmetic" if exact else "recomputed from the data"
    trusted = claim.assumptions() + ["the kernel is positive semidefinite"] * kernel.is_users
    trusted += ["the columns are standardised as the model records"] * bool(model.scaling)
    assumed = f" It assumes that {' and that '.join(trusted)}." * bool(trusted)
    assumed += f" {claim.outside_proof()}".rstrip()
    found = Verdict(
        True, gap, f"The {what} is at most {gap:.2g}, within {tol:g}, {how}. {checked}{assumed}"
    )
    is_one_problem = model.rule.is_one_problem or len(model.intercept) == 1
    if not (claim.convexity() and is_one_problem and model.coef is not None):
        return found
    distance = np.sqrt(2 * (gap + (1e-15 if exact else 1e-13)) * primal / claim.convexity())
    return at_distance(found, distance / (model.scaling.scale.min() if model.scaling else 1))


def at_distance(found: Verdict, distance: float) -> Verdict:
    words = f" No coefficient lies further than {1.05 * distance:.2g} from the exact optimum's."
    return replace(found, reason=found.reason + words, distance=float(distance))


def offset_apart(model: Model, pieces: Pieces, offset: Any) -> tuple[Model, Pieces, Any]:
    """A formula's offset is its model's last feature, but its claim's offset."""
    if not (model.schema and model.schema.has_offset):
        return model, pieces, offset
    require(offset is None, "the model's offset is its formula's, and it was fitted with no other")
    require(model.theta[:, -2] == 1, "the offset's coefficient is not 1")
    offset = np.concatenate([checks.as_matrix(X)[:, -1] for X, _, _ in pieces()])
    return model.without_offset(), lambda: ((X[:, :-1], y, w) for X, y, w in pieces()), offset


def verdict(
    subject: Model | Separability | CompleteSeparation,
    pieces: Pieces,
    exact: bool,
    tol: float | None,
    offset: Any = None,
    sets: Any = None,
) -> Verdict:
    if tol is not None and not 0 <= tol < np.inf:
        raise ValueError(f"tol must be finite and not negative, not {tol!r}.")
    try:
        if isinstance(subject, Separability):
            return _proof_verdict(subject, pieces)
        if isinstance(subject, CompleteSeparation):
            return _complete_verdict(subject, pieces, sets)
        subject, pieces, offset = offset_apart(subject, pieces, offset)
        return _model_verdict(subject, pieces, exact, tol, offset, sets)
    except Refuted as refusal:
        return Verdict(False, None, f"Not verified: {refusal}.")


def _without_gaps(kept: Array, X: Any, *columns: Any) -> tuple[Any, ...]:
    """A frame and its further columns, in the rows `kept` where none of those is missing."""
    arrays = [None if column is None else np.asarray(column) for column in columns]
    given = [array for array in arrays if array is not None]
    if any(array.shape != kept.shape for array in given):  # The checks will say so.
        return X, *columns
    for array in given:
        if array.dtype.kind == "f":
            kept = kept & ~np.isnan(array)
        elif array.dtype.kind == "O":
            kept = kept & [
                isinstance(v, str) or str(v) not in ("None", "nan", "<NA>") for v in array
            ]
    if kept.all():
        return X, *columns
    X = X[kept] if hasattr(X, "iloc") else X.filter(kept)
    return X, *(None if array is None else np.array(array[kept].tolist()) for array in arrays)


def _table_reader(
    subject: Model | Separability | CompleteSeparation, y: Any
) -> Callable[[Any, int], Any] | None:
    """How to read y, if it is a table that the subject can have been fitted to."""
    if isinstance(subject, Model) and subject.rule.is_multilabel:
        return as_targets
    if not soft.is_table(y) or isinstance(subject, CompleteSeparation):
        return None
    if isinstance(subject, Separability):
        return soft.labelled_as(subject.classes, y)
    if not (subject.claim is None or subject.claim.takes_soft_labels):
        return None
    absent = subject.result(Absent)
    return soft.labelled_as(absent.all_classes if absent else subject.classes, y)


def verify(
    subject: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    exact: bool = False,
    *,
    tol: float | None = None,
    offset: Any = None,
    sets: Any = None,
) -> Verdict:
    """Check, independently of the solvers, that a model is optimal for its training data.

    The check is of the coefficients as they now stand. If the fit dropped a frame's incomplete
    rows, so does the check.

    Parameters
    ----------
    subject : estimator, Pipeline or Separability
        A fitted estimator, a pipeline that ends in one, or a result of `separability`.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,) or (n_samples, n_classes)
        Their labels, or the table of soft labels or of targets that the fit was given.
        A `OneClassSVM` ignores them, and needs none.
    sample_weight : array-like of shape (n_samples,), optional
        The weights that the fit was given.
    exact : bool, default=False
        Whether to bound every rounding error with ball arithmetic, which makes the verdict a
        proof. A separability result is always checked exactly.
    tol : float, optional
        The relative gap to allow: by default the model's own `tol`, but at most 1e-2.
    offset : array-like, optional
        The offset that the fit was given.
    sets : array-like of shape (n_samples,), optional
        For a conditional fit, each row's matched set, unless X is a frame that has that column.

    Returns
    -------
    Verdict
        True if the check passed. A failed check is a false verdict, not an error.

    Raises
    ------
    TypeError
        If the subject is not from separatrix.
    ValueError
        If the model is not fitted, the data or `tol` is invalid, or `exact` is set for a model
        that holds Python code.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegression, verify
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegression().fit(X, y)
    >>> verify(model, X, y, exact=True).ok
    True
    >>> model.coef_[0, 0] += 0.1
    >>> verify(model, X, y).ok
    False
    """
    if hasattr(subject, "named_steps"):
        X = subject[:-1].transform(X) if len(subject.steps) > 1 else X
        found = verify(subject[-1], X, y, sample_weight, exact, tol=tol, offset=offset, sets=sets)
        return replace(
            found, reason=f"{found.reason} The rows are as the pipeline transforms them."
        )

    def pieces() -> Iterator[tuple[Any, Any, Any]]:
        if is_dask(X):
            from separatrix.data.cluster import delayed_pieces

            yield from (piece.compute() for piece in delayed_pieces(X, y, sample_weight, read))
        else:
            yield X, y, sample_weight

    is_proof = isinstance(subject, Separability | CompleteSeparation)
    held = subject if is_proof else model_of(subject)
    sets = sets_in(X, held.schema) if sets is None and not is_proof else sets
    if (
        isinstance(held, Model)
        and not is_dask(X)
        and (kept := complete_rows(X, held.schema)) is not None
    ):
        X, y, sample_weight, offset, sets = _without_gaps(kept, X, y, sample_weight, offset, sets)
    X = X if is_proof else subject._as_rows(X)
    if y is None and not (isinstance(held, Model) and not held.has_labels):
        raise ValueError("verify needs the training labels y.")
    names = held.column_names if isinstance(held, Model) else held.feature_names
    if names is not None and list(map(str, getattr(X, "columns", names))) != list(names):
        return Verdict(False, None, "Not verified: the columns' names are not those of the fit.")
    if isinstance(held, Model) and held.rule.is_multilabel and not has_names_of(held.classes, y):
        return Verdict(False, None, "Not verified: the targets' names are not those of the fit.")
    if (read := _table_reader(held, y)) is not None and not is_dask(X):
        y = read(y, np.shape(X)[0])
    return verdict(held, pieces, exact, tol, offset, sets)
