"""Leave-one-out for a whole model. Whatever no bound decides gets a fit of its own."""

from dataclasses import replace

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import host_rows
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.threads import own_threads, parallel_map
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.svm.machines import SvcSpec
from separatrix.families.svm.planes import members
from separatrix.fit.finish import fit
from separatrix.fit.spec import Spec
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.metrics import leads
from separatrix.models.model import Model
from separatrix.models.rules import votes
from separatrix.selection.leave_one_out import TIE, UNDECIDED, LeftOut, logistic, svm
from separatrix.solvers.monitor import Monitor

TOL = 1e-11


def _label(model: Model, X: Array) -> Array:
    """As `predict` has it, once scores that tie to rounding have been made equal."""
    scores = model.scores(X)
    level = 0.0 if model.is_pairwise else scores.max(axis=1, keepdims=True)
    return model.classes[model.decide(np.where(abs(scores - level) < 100 * TIE, level, scores))]


def _refitted(
    spec: Spec, data: Dataset, row: int, lost: float, break_ties: bool, monitor: Monitor
) -> int:
    weights = data.weights.copy()
    weights[row] -= lost
    others = np.unique(data.labels[weights > 0])
    if len(others) == 1:
        return int(others[0])
    model = fit(spec, dataset(data.X, data.labels, weights), monitor.inner(TOL))
    return int(_label(replace(model, break_ties=break_ties), data.rows(np.array([row])))[0])


def _by_planes(spec: SvcSpec, model: Model, data: Dataset, lost: Array, found: LeftOut) -> None:
    X, labels = host_rows(data.X), data.labels
    kernel, scores = (
        KernelEvaluator.around(model.kernel, X, spec.cache_size * 2**20),
        model.scores(X),
    )
    points, is_open = kernel.prepare(X), (found.numbers == UNDECIDED) & (lost > 0)
    scores[abs(scores) < svm.CLEAR] = np.nan
    for plane, (sides, (places, values)) in enumerate(
        zip(model.sides(), model.multipliers(), strict=True)
    ):
        rows, beta = members(labels, data.weights, sides), np.zeros(len(labels))
        beta[model.support.rows[places]] = values
        y = np.where(labels[rows] == sides[0], 1.0, -1.0)
        held = svm.PlaneRows(
            kernel, points[rows], y, data.weights[rows], beta[rows], spec.C, spec.cache_size * 2**20
        )
        doubtful = [i for i in held.doubtful().tolist() if is_open[rows[i]]]
        scores[rows[doubtful], plane] = held.scores_without(doubtful, lost[rows])
        found.is_refitted[rows[doubtful]] = True
    is_known = is_open & ~np.isnan(scores).any(axis=1)
    if model.break_ties and len(model.classes) > 2:  # Signs alone do not settle a tied vote.
        wins = votes(np.nan_to_num(scores), model.order)[0]
        is_known &= np.diff(np.sort(wins)[:, -2:])[:, 0] > 0
    found.numbers[is_known] = model.decide(scores[is_known])
    found.leads[:] = leads(model.class_scores(np.nan_to_num(scores)), np.maximum(labels, 0))


@own_threads()
def left_out_labels(
    spec: Spec, data: Dataset, monitor: Monitor, break_ties: bool = False
) -> LeftOut:
    """A row without weight gets the full fit's label. The last of a class gets that of a fit to
    the other classes. Class weights, γ and standardising stay as in the full fit.
    """
    data.require_memory("Leave-one-out")
    is_ridge = (
        type(spec) is LogisticSpec
        and np.inf > spec.C
        and spec.fitter(data).penalty(*spec.sizes).is_smooth
    )
    if not (is_ridge or isinstance(spec, SvcSpec)) or data.offset is not None:
        raise ValueError(
            "Leave-one-out takes an SVC, or a LogisticRegression with a ridge and no bounds "
            "or offset."
        )
    data, n, used = replace(data, scaling=None), len(data.labels), np.flatnonzero(data.weights)
    model = replace(
        fit(spec, data, monitor.inner(TOL if isinstance(spec, SvcSpec) else 1e-6)),
        break_ties=break_ties,
    )
    if model.certificate and model.certificate.status == "uncertified":
        raise ValueError("This kernel is not positive semidefinite, so there is no one optimum.")
    spec, found = spec.fixed(model), LeftOut(np.full(n, UNDECIDED), np.zeros(n), np.zeros(n, bool))
    lost = data.weights / (1 if data.counts is None else np.maximum(data.counts, 1))
    is_last = (
        (np.bincount(data.labels[used])[data.labels] == 1) & (lost == data.weights) & (lost > 0)
    )
    found.numbers[is_last | (lost == 0)] = 0
    if isinstance(spec, SvcSpec):
        _by_planes(spec, model, data, lost, found)
    else:
        assert isinstance(spec, LogisticSpec)
        fitter = spec.fitter(data)
        ridge, (X, labels, weights) = (
            fitter.penalty(*spec.sizes).smooth_part(),
            fitter.data.used_rows(),
        )
        part = LeftOut(found.numbers[used], found.leads[used], found.is_refitted[used])
        logistic.decide(
            logistic.RidgeRows(X, labels, weights, ridge.curvature, spec.fit_intercept, monitor),
            lost[used],
            part,
        )
        found.numbers[used], found.leads[used], found.is_refitted[used] = vars(part).values()
    if len(absent := np.flatnonzero(lost == 0)):
        exact = replace(fit(spec, data, monitor.inner(TOL)), break_ties=break_ties)
        found.numbers[absent] = np.searchsorted(data.classes, _label(exact, data.rows(absent)))
    left = np.flatnonzero(is_last | (found.numbers == UNDECIDED)).tolist()
    found.numbers[left] = parallel_map(
        lambda row: _refitted(spec, data, row, lost[row], break_ties, monitor), left
    )
    found.is_refitted[left] = True
    if monitor.out_of_time:
        raise TimeoutError("Leave-one-out was not finished within the time limit. Allow more time.")
    return found
