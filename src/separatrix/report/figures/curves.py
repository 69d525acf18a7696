"""Curves: along the path of penalties, and along the time of one fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from separatrix.certificate import Array
from separatrix.models.model import Model
from separatrix.models.results import Search, SearchedKernels, SearchedPaths
from separatrix.report.document import short
from separatrix.report.figures import style
from separatrix.report.figures.style import COLOURS, INK
from separatrix.selection.trace import Trace


def _mark(ax: Axes, at: float, name: str) -> tuple[object, str]:
    return ax.axvline(at, color=INK, ls=":", lw=1), f"{name} = {at:.3g}"


def _finish_path(ax: Axes, trace: Trace, entries: list[tuple[Any, str]]) -> Axes:
    """Where coefficients leave zero along the path, the top edge counts them."""
    if trace.counts.min() < trace.counts.max():
        shown, top = (
            np.unique(np.linspace(0, len(trace.grid) - 1, 8).astype(int)),
            ax.secondary_xaxis("top"),
        )
        top.set_xticks(trace.grid[shown], [f"{count:,.0f}" for count in trace.counts[shown]])
        top.minorticks_off()
        top.set_xlabel("non-zero coefficients")
    entries += [] if trace.own is None else [_mark(ax, trace.own, f"this fit: {trace.name}")]
    if entries:
        style.legend(ax, entries)
    return ax


def loss_path(ax: Axes, trace: Trace) -> Axes:
    curve = ax.loglog(
        trace.grid, trace.losses, "o-", color=COLOURS[0], ms=4 * (len(trace.grid) < 40)
    )[0]
    level = ax.axhline(trace.threshold, color=COLOURS[5], ls="--")
    style.caption(ax, "A loss below log 2 proves separation", trace.name, "loss L")
    name = "log 2" if trace.threshold == np.log(2) else "log 2 × least weight"
    return _finish_path(ax, trace, [(curve, "loss"), (level, name)])


def coefficient_path(ax: Axes, trace: Trace, names: Sequence[str], classes: Array) -> Axes:
    (scores, width), count, entries = trace.shape, len(trace.places), []
    named = trace.places[: 2 * len(COLOURS) if count <= 14 else len(COLOURS)]
    ax.set_xscale("log")
    if count > len(named):
        ax.plot(trace.grid, trace.curves[:, len(named) :], color="#cccccc", lw=0.6)
    for rank, place in enumerate(named.tolist()):
        look = {"color": style.colour(rank), "ls": style.DASHES[rank % 4]}
        owner = f" ({short(classes[place // width], 14)})" if scores > 1 else ""
        drawn = ax.plot(trace.grid, trace.curves[:, rank], **look)[0]
        entries.append((drawn, short(names[place % width]) + owner))
    style.caption(
        ax, f"Coefficients{', the largest named' * (len(named) < count)}", trace.name, "coefficient"
    )
    return _finish_path(ax, trace, entries)


def validation(ax: Axes, grid: Array, scores: Array, chosen: float, name: str) -> Axes:
    """`scores` has one row a fold. Negative ones are log-losses, and are shown as such."""
    scores = scores[~np.isnan(scores).any(axis=1)]
    is_loss, order = bool((scores <= 0).all()), np.argsort(grid)
    values = (-scores if is_loss else scores)[:, order]
    errors = values.std(axis=0, ddof=len(values) > 1) / np.sqrt(len(values))
    bars = ax.errorbar(grid[order], values.mean(axis=0), errors, fmt="o-", color=COLOURS[0], ms=4)
    ax.set_xscale("log")
    style.caption(ax, "Cross-validation", name, f"held-out {'loss' if is_loss else 'score'}")
    style.legend(ax, [(bars, "mean ± standard error"), _mark(ax, chosen, f"this fit: {name}")])
    return ax


def validation_grid(ax: Axes, search: Search, kernels: SearchedKernels) -> Axes:
    """The mean held-out score at each C and γ."""
    columns, rows = np.argsort(search.Cs_), np.argsort(kernels.gammas_)
    scores = search.scores_[~np.isnan(search.scores_).all(axis=(1, 2))]
    means = (scores.sum(axis=0) / max(len(scores), 1))[np.ix_(rows, columns)]
    known = means[np.isfinite(means)]
    # The hopeless corners would otherwise take up the whole scale of colours.
    least = np.quantile(known, 0.35) if len(known) else 0.0
    image = ax.imshow(means, origin="lower", aspect="auto", cmap="viridis", vmin=least)
    extend = "min" if (known < least).any() else "neither"
    ax.figure.colorbar(image, ax=ax, label="mean held-out score", extend=extend)
    for axis, values in ((ax.xaxis, search.Cs_[columns]), (ax.yaxis, kernels.gammas_[rows])):
        places = np.arange(len(values))[:: -(-len(values) // 12)]
        axis.set_ticks(places, [f"{value:.3g}" for value in values[places]])
    ax.tick_params("x", labelrotation=45)
    x, y = (
        np.argmax(search.Cs_[columns] == search.C_),
        np.argmax(kernels.gammas_[rows] == kernels.gamma_),
    )
    ax.plot(x, y, "*", ms=15, color="white", mec=INK)
    title = f"Cross-validation chose C = {search.C_:.3g} and γ = {kernels.gamma_:.3g}"
    style.caption(ax, title, "C", "γ")
    return ax


def stored_validation(ax: Axes, model: Model) -> Axes:
    search, paths = model.result(Search), model.result(SearchedPaths)
    if search is None:
        raise ValueError(
            "This model was not cross-validated; use LogisticRegressionCV, SVCCV or -C cv."
        )
    if (kernels := model.result(SearchedKernels)) and len(kernels.gammas_) > 1:
        if len(search.Cs_) > 1:
            return validation_grid(ax, search, kernels)
        return validation(ax, kernels.gammas_, search.scores_[..., 0], kernels.gamma_, "γ")
    ratio = int(np.argmin(abs(paths.l1_ratios_ - paths.l1_ratio_))) if paths else 0
    if model.estimator == "SoftmaxRegression":
        return validation(ax, 1 / search.Cs_, search.scores_[:, ratio], 1 / search.C_, "λ")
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
