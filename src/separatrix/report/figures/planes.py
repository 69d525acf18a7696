"""Rows and boundaries: the margin, the decision regions, and several boundaries at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from scipy.sparse import diags_array

from separatrix.basis import BLANK
from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, host_rows
from separatrix.data.threads import slices
from separatrix.models.effects import plans_of
from separatrix.models.model import Model
from separatrix.models.results import JointMargin
from separatrix.report.document import short
from separatrix.report.figures import style, views
from separatrix.report.figures.style import INK
from separatrix.report.figures.views import View
from separatrix.report.kkt import leads

GRID_SIDE = 360
GRID_WORK = 4e9  # Multiplications.
SLICE = "\non a flat slice; rows are projected onto it"


def has_plane(model: Model) -> bool:
    """Whether this is a two-class linear SVM that uses some feature."""
    is_svm = model.rule.has_margin and len(model.classes) == 2
    return is_svm and model.coef is not None and bool(model.coef.any())


def has_bands(model: Model) -> bool:
    """Whether this is an SVM with one margin that is not a single flat strip."""
    if len(model.classes) > 2:
        return model.result(JointMargin) is not None
    return model.coef is None and model.kernel.name != "precomputed"


def _support_rows(model: Model, margins: Array) -> Array:
    """The stored ones, if these are the training rows; else those that reach the margin."""
    if model.certificate:
        rows = model.support.rows
        if len(rows) and rows.max() < len(margins) and (margins[rows] < 1.01).all():
            return rows
    return np.flatnonzero(margins < 1 + 1e-6)


def _frame(ax: Axes, points: Array) -> tuple[Array, Array]:
    low, high = points.min(axis=0), points.max(axis=0)
    pad = 0.06 * np.where(high > low, high - low, np.ptp(points, axis=0).max() or 1)
    ax.set(xlim=(low[0] - pad[0], high[0] + pad[0]), ylim=(low[1] - pad[1], high[1] + pad[1]))
    return low - pad, high + pad


def _measure(ax: Axes, points: Array, foot: Array, normal: Array, width: float) -> list[Any]:
    """Frame the points on equal scales, with an arrow across the margin where it hides fewest."""
    tangent = np.array([-normal[1], normal[0]])
    along = (points - foot) @ tangent
    spots = np.linspace(np.quantile(along, 0.03), np.quantile(along, 0.97), 15)
    inside = along[abs((points - foot) @ normal) <= width]
    spot = spots[np.argmax(abs(spots[:, None] - inside).min(axis=1, initial=1e300))]
    tips = foot + spot * tangent + np.outer([-1, 1], normal) * width / 2
    low, high = _frame(ax, np.vstack([points, tips]))
    half = np.maximum(high - low, (high - low).max() / 2) / 2  # Never thinner than one to two.
    xlim, ylim = (low + high)[:, None] / 2 + np.outer(half, [-1, 1])
    ax.set(xlim=xlim, ylim=ylim, aspect="equal")
    if width < 0.03 * half.max():
        return []
    look: Any = {"color": style.COLOURS[5], "lw": 1.6}
    arrow = {"arrowstyle": "<->", "shrinkA": 0, "shrinkB": 0, **look}
    ax.annotate("", tuple(tips[0]), tuple(tips[1]), arrowprops=arrow, zorder=6)
    return [(style.line(**look), f"2/‖w‖ = {width:.4g}")]


def _boundary(ax: Axes, model: Model, X: Matrix, labels: Array) -> Axes:
    """A one-class model has no margins: its support vectors lie on or outside its boundary."""
    rows, title = style.some_rows(labels), "The boundary between inliers (1) and outliers (-1)"
    points, _, entries = _regions(ax, model, X, labels, rows, title)
    if model.support.rows.max(initial=0) < len(labels):
        ringed = points[np.isin(rows, model.support.rows)]
        name = f"support vectors ({len(model.support.rows):,})"
        entries.append(style.ring(ax, ringed, len(points), name))
    style.legend(ax, entries)
    return ax


def margin(ax: Axes, model: Model, X: Matrix, labels: Array) -> Axes:
    if not model.has_labels:
        return _boundary(ax, model, X, labels)
    if has_bands(model):
        return _bands(ax, model, X, labels)
    if not has_plane(model):
        raise ValueError(
            "The margin figure needs an SVM whose w is not zero. With more than two classes, "
            "name a pair of an SVC's, or use Crammer and Singer's SVM."
        )
    assert model.coef is not None
    w, b, names = model.coef[0], float(model.intercept[0]), model.feature_names()
    margins = np.where(labels < 0, np.inf, (2 * labels - 1) * model.scores(X)[:, 0])
    rows, support = style.some_rows(labels), _support_rows(model, margins)
    rows = np.union1d(rows, support) if len(support) <= 500 else rows
    shown = host_rows(X[rows])
    if model.scaling is not None:  # The margin is a width in the units that the fit saw.
        w, b = w * model.scaling.scale, b + float(w @ model.scaling.centre)
        shown, names = model.scaling.apply(shown), [f"{n} (standardised)" for n in names[:3]]
    view = View.of_features(names) if len(w) <= 2 else views.beside_plane(shown, w, b)
    points, width = view(shown), 2 / float(np.linalg.norm(w))
    title, x_name = f"Margin 2/‖w‖ = {width:.4g}{style.share_shown(rows, labels)}", view.names[0]
    in_view = np.ones(len(rows), dtype=bool)
    if len(w) > 2:  # Only the distance has a meaning, so the other axis may shrink to suit it.
        distances = abs(points[:, 1])
        if distances.max() > 25 * width:
            in_view = distances <= max(12 * width, np.sort(distances)[min(10, len(rows) - 1)])
            title += f"\n{(~in_view).sum():,} farther rows are out of view"
        wide, tall = np.ptp(points[in_view], axis=0).clip(width)
        if wide > 4 * tall:
            points[:, 0] *= 1.5 * tall / wide
            x_name += ", rescaled"
    normal = view.lift @ w * width / 2 if len(w) <= 2 else np.array([0.0, 1.0])
    tangent, middle = np.array([-normal[1], normal[0]]), points[in_view].mean(axis=0)
    foot = middle - normal * (middle @ normal + (b * width / 2 if len(w) <= 2 else 0))

    entries = style.scatter(ax, points, labels[rows], model.classes)
    ringed = points[np.isin(rows, support)]
    entries.append(style.ring(ax, ringed, len(points), f"support vectors ({len(support):,})"))
    for side, dashes in ((0, "-"), (-1, "--"), (1, "--")):
        start = foot + side * width / 2 * normal
        ends = start, start + tangent * np.ptp(points, axis=0).max().clip(width)
        ax.axline(*map(tuple, ends), color=INK, ls=dashes, lw=1 if side else 1.6, zorder=5)
    entries += _measure(ax, points[in_view], foot, normal, width)
    entries += [
        (style.line(color=INK, lw=1.6), "plane"),
        (style.line(color=INK, lw=1, ls="--"), "margins"),
    ]
    style.caption(ax, title, x_name, view.names[1])
    style.legend(ax, entries)
    return ax


def _view(model: Model, X: Matrix) -> tuple[View, str]:
    """A view, and a caution if the regions in it cannot be exact."""
    if model.n_features <= 2:
        return View.of_features(model.feature_names()), ""
    if model.basis is not None:
        spreads = np.where((spreads := dense(X).std(axis=0)) > 0, spreads, 1.0)
        return views.principal(X, diags_array(1 / spreads), "principal component"), SLICE
    if model.coef is None or not model.coef.any():
        units = None if model.scaling is None else diags_array(1 / model.scaling.scale)
        return views.principal(X, units, "principal component"), SLICE
    if len(model.classes) == 2:
        theta = model.theta
        plane = theta[0] if len(theta) == 1 else theta[1] - theta[0]
        return views.beside_plane(X, plane[:-1], plane[-1]), ""
    if model.rule.is_cumulative:  # Its planes are parallel, so the lowest stands for all.
        return views.beside_plane(X, model.theta[0, :-1], model.theta[0, -1]), ""
    contrasts = model.rule.contrasts(model.coef)
    is_exact = len(model.classes) == 3 and model.rule.has_class_planes
    return views.principal(X, contrasts.T, "component of the scores"), "" if is_exact else SLICE


def _grid(model: Model, view: View, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The coordinates of a grid, and the model's table of class scores on it."""
    origin, lift, cost = view.origin, view.lift, 200.0 * len(model.intercept)
    if model.basis is not None:
        cost += 1000.0 * len(model.basis.terms)
    elif model.coef is None:
        cost += (len(model.support.rows) + 100) * (model.n_features + 100.0)
    else:  # On the slice, a linear model is one of two features.
        intercept = model.coef @ origin + model.intercept
        model = replace(model, coef=model.coef @ lift.T, intercept=intercept, n_features=2)
        origin, lift = np.zeros(2), np.eye(2)
    side = int(np.clip(np.sqrt(GRID_WORK / cost), 60, GRID_SIDE))
    xs, ys = np.linspace(low, high, side).T
    points = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    bands = slices(len(points), 4_000_000 // (len(model.intercept) + model.n_features))
    table = [model.class_scores(model.scores(origin + points[band] @ lift)) for band in bands]
    return xs, ys, np.vstack(table).reshape(side, side, -1)


def _borders(ax: Axes, xs: Array, ys: Array, table: Array, **look: Any) -> None:
    """Each class's lead over the best of the others changes sign on its border."""
    winner, top = table.argmax(axis=2), np.sort(table, axis=2)[..., -2:]
    present = np.unique(winner)
    for number in present[:-1] if len(present) == 2 else present if len(present) > 2 else ():
        lead = table[..., number] - np.where(winner == number, top[..., 0], top[..., 1])
        if look.get("linestyles", "-") != "-":  # Dashes drawn from both sides would merge.
            rival = np.where(winner == number, np.argsort(table, axis=2)[..., -2], winner)
            lead = np.ma.masked_where(rival < number, lead)
        ax.contour(xs, ys, lead, levels=[0], **look)


def _regions(
    ax: Axes, model: Model, X: Matrix, labels: Array, rows: Array, title: str
) -> tuple[Array, tuple[Array, Array, Array], list[Any]]:
    """Returns where the rows appear, the grid and the entries for a legend."""
    if model.kernel.name == "precomputed":
        raise ValueError("A precomputed kernel has no feature space to draw.")
    if model.basis is not None:
        if any(column.kind == "category" for column in plans_of(model)):
            raise ValueError("An additive model's levels have no regions. Draw its effects.")
        if not len(rows := rows[(dense(X[rows]) > BLANK).all(axis=1)]):
            raise ValueError("Every row has a missing cell, so none has a place in the figure.")
    k = len(model.classes)
    shown = host_rows(X[rows])
    view, caution = _view(model, shown)
    points = view(shown)
    low, high = _frame(ax, points)
    xs, ys, table = _grid(model, view, low, high)
    ax.imshow(
        table.argmax(axis=2),
        cmap=ListedColormap([style.colour(number) for number in range(k)]),
        clim=(-0.5, k - 0.5),
        extent=(low[0], high[0], low[1], high[1]),
        origin="lower",
        aspect="auto",
        alpha=0.15,
        interpolation="nearest",
    )
    _borders(ax, xs, ys, table, colors=INK, linewidths=0.8, zorder=4)
    entries = style.scatter(ax, points, labels[rows], model.classes)
    if k > 5:
        cells = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        style.name_clusters(ax, cells, table.argmax(axis=2).ravel(), model.classes)
    style.caption(ax, f"{title}{caution}{style.share_shown(rows, labels)}", *view.names)
    _keep_angles(ax, model)
    return points, (xs, ys, table), entries


def _keep_angles(ax: Axes, model: Model) -> None:
    """Equal axes, unless that would leave only a sliver."""
    wide, tall = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    if model.n_features > 1 and 0.2 < wide / tall < 5:
        ax.set_aspect("equal")


def regions(ax: Axes, model: Model, X: Matrix, labels: Array) -> Axes:
    style.legend(ax, _regions(ax, model, X, labels, style.some_rows(labels), "Decision regions")[2])
    return ax


def _bands(ax: Axes, model: Model, X: Matrix, labels: Array) -> Axes:
    """The margin is where the winning class leads by less than 1."""
    support = _support_rows(model, np.where(labels < 0, np.inf, leads(model, X, labels.clip(0))))
    rows = style.some_rows(labels)
    rows = np.union1d(rows, support) if len(support) <= 500 else rows
    title = f"Margin 2/‖{'W' if len(model.classes) > 2 else 'w'}‖ = {2 / model.weight_norm():.4g}"
    title += " in the kernel's space" * (model.coef is None)
    points, (xs, ys, table), entries = _regions(ax, model, X, labels, rows, title)
    lead = np.diff(np.sort(table, axis=2)[..., -2:])[..., 0]
    if lead.min() < 1 < lead.max():
        ax.contour(xs, ys, lead, levels=[1], colors=INK, linestyles="--", linewidths=1, zorder=4)
    ringed = points[np.isin(rows, support)]
    entries.append(style.ring(ax, ringed, len(points), f"support vectors ({len(support):,})"))
    style.legend(ax, [*entries, (style.line(color=INK, lw=1, ls="--"), "margins")])
    return ax


def boundaries(ax: Axes, models: Mapping[str, Model], X: Matrix, labels: Array) -> Axes:
    first, rows = next(iter(models.values())), style.some_rows(labels)
    shown = host_rows(X[rows])
    view, _ = _view(first, shown)
    points = view(shown)
    low, high = _frame(ax, points)
    entries = style.scatter(ax, points, labels[rows], first.classes)
    for number, (name, model) in enumerate(models.items()):
        dashes, shade = style.DASHES[number % 4], (INK, style.COLOURS[5], "#7a4fa3")[number % 3]
        grid = _grid(model, view, low, high)
        _borders(ax, *grid, colors=shade, linestyles=dashes, linewidths=1.4, zorder=4)
        entries.append((style.line(color=shade, ls=dashes, lw=1.4), short(name)))
    if len(first.classes) > 5:
        style.name_clusters(ax, points, labels[rows], first.classes)
    _keep_angles(ax, first)
    caution = SLICE * (first.n_features > 2)
    style.caption(ax, f"Boundaries{caution}{style.share_shown(rows, labels)}", *view.names)
    style.legend(ax, entries)
    return ax
