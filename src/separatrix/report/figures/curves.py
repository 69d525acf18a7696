"""Curves: along the path of penalties, and along the time of one fit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from separatrix.certificate import Array
from separatrix.fit.trace import Trace
from separatrix.models.model import Model
from separatrix.models.results import Search, SearchedPaths
from separatrix.report.document import short
from separatrix.report.figures import style
from separatrix.report.figures.style import COLOURS, INK

MAX_CURVES = 200


def _mark(ax: Axes, at: float, name: str) -> tuple[object, str]:
    return ax.axvline(at, color=INK, ls=":", lw=1), f"{name} = {at:.3g}"


def loss_path(ax: Axes, trace: Trace) -> Axes:
    curve = ax.loglog(trace.lams, trace.losses, "o-", color=COLOURS[0], ms=4)[0]
    level = ax.axhline(trace.threshold, color=COLOURS[5], ls="--")
    style.caption(ax, "A loss below log 2 proves separation", "λ", "loss L")
    name = "log 2" if trace.threshold == np.log(2) else "log 2 × least weight"
    style.legend(ax, [(curve, "loss"), (level, name), _mark(ax, trace.own, "this fit: λ")])
    return ax


def coefficient_path(ax: Axes, trace: Trace, names: Sequence[str], classes: Array) -> Axes:
    _, scores, d = trace.coefs.shape
    curves = trace.coefs.reshape(len(trace.lams), -1)
    order = np.argsort(-abs(curves).max(axis=0), kind="stable")[:MAX_CURVES]
    named, entries = order[: 2 * len(COLOURS) if len(order) <= 14 else len(COLOURS)], []
    ax.semilogx(trace.lams, curves[:, order[len(named) :]], color="#cccccc", lw=0.6)
    for rank, place in enumerate(named.tolist()):
        look = {"color": style.colour(rank), "ls": style.DASHES[rank % 4]}
        owner = f" ({short(classes[place // d], 14)})" if scores > 1 else ""
        drawn = ax.semilogx(trace.lams, curves[:, place], **look)[0]
        entries.append((drawn, short(names[place % d]) + owner))
    largest = ", the largest named" * (len(named) < len(order))
    style.caption(ax, f"Coefficients{largest}", "λ", "coefficient")
    style.legend(ax, [*entries, _mark(ax, trace.own, "this fit: λ")])
    return ax


def validation(ax: Axes, grid: Array, scores: Array, chosen: float, name: str) -> Axes:
    """`scores` has one row a fold. Negative ones are log-losses, and are shown as such."""
    is_loss, order = bool((scores <= 0).all()), np.argsort(grid)
    values = (-scores if is_loss else scores)[:, order]
    errors = values.std(axis=0, ddof=len(values) > 1) / np.sqrt(len(values))
    bars = ax.errorbar(grid[order], values.mean(axis=0), errors, fmt="o-", color=COLOURS[0], ms=4)
    ax.set_xscale("log")
    style.caption(ax, "Cross-validation", name, f"held-out {'loss' if is_loss else 'score'}")
    style.legend(ax, [(bars, "mean ± standard error"), _mark(ax, chosen, f"this fit: {name}")])
    return ax


def stored_validation(ax: Axes, model: Model) -> Axes:
    search, paths = model.result(Search), model.result(SearchedPaths)
    if search is None:
        raise ValueError("This model was not cross-validated; use LogisticRegressionCV or -C cv.")
    ratio = int(np.argmin(abs(paths.l1_ratios_ - paths.l1_ratio_))) if paths else 0
    return validation(ax, search.Cs_, search.scores_[:, ratio], search.C_, "C")


def has_history(model: Model) -> bool:
    return model.certificate is not None and len(model.certificate.history) > 0


def gap(ax: Axes, model: Model) -> Axes:
    if model.certificate is None or not has_history(model):
        raise ValueError("This model has no record of its gap: LDA and other programs keep none.")
    seconds, gaps = model.certificate.history.T
    gaps = np.maximum(gaps, 1e-16)
    curve = ax.semilogy(seconds, gaps, "o-", color=COLOURS[0], ms=3 * (len(gaps) < 100), lw=1)[0]
    level = ax.axhline(max(model.certificate.tol, 1e-16), color=COLOURS[5], ls="--")
    ax.set_xlim(left=0)
    style.caption(ax, "The duality gap during the fit", "seconds", "relative gap")
    style.legend(ax, [(curve, "gap, or its estimate"), (level, "tolerance")])
    return ax
