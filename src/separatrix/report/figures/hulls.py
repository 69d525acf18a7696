"""A proof of overlap: the classes' convex hulls, and a point that lies in both."""

import numpy as np
from matplotlib.axes import Axes
from scipy.spatial import ConvexHull

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import host_rows
from separatrix.fit.separability import Separability
from separatrix.report.figures import style, views


def _outline(points: Array) -> Array:
    points = np.unique(points, axis=0)
    # Qhull's joggle copes with points on one line.
    return points if len(points) < 4 else points[ConvexHull(points, qhull_options="QJ").vertices]


def overlap(ax: Axes, result: Separability, X: Matrix, labels: Array) -> Axes:
    if result.separable:
        raise ValueError("These classes are separable, so there is no overlap to draw.")
    conflicts = result.conflict_rows[result.conflict_rows < len(labels)]
    rows = np.union1d(style.some_rows(labels), conflicts[labels[conflicts] >= 0])
    shown, note = host_rows(X[rows]), ""
    if result.n_features <= 2:
        view = views.View.of_features(result.feature_names or ["x0", "x1"][: result.n_features])
    else:
        view, note = views.principal(shown, None, "principal component"), " (a projection)"
    points = view(X)
    if len(result.classes) <= len(style.COLOURS):
        for number in np.unique(labels[rows]):
            outline, shade = _outline(points[labels == number]).T, style.colour(number)
            ax.fill(*outline, facecolor=(shade, 0.12), edgecolor=shade, lw=1.2)
    entries = style.scatter(ax, points[rows], labels[rows], result.classes)
    name = f"rows in conflict ({len(conflicts):,})"
    entries.append(style.ring(ax, points[conflicts], len(rows), name))
    title = "No linear rule gets all the ringed rows right"
    if result.common_point is not None:
        star = {"marker": "*", "ms": 17, "color": style.INK, "mec": "white", "ls": "", "zorder": 7}
        entries.append((ax.plot(*view(result.common_point[None]).T, **star)[0], "in both hulls"))  # type: ignore[arg-type]
        title = "The convex hulls share a point"
    style.caption(ax, title + note + style.share_shown(rows, labels), *view.names)
    style.legend(ax, entries)
    return ax
