"""Scores for rows on a GPU. The product runs there, and only its result comes to the host."""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, namespace, to_host
from separatrix.data.checks import reject_bad_values
from separatrix.data.threads import slices
from separatrix.models.predictor import Predictor

TILE_ENTRIES = 1 << 25


def scores(model: Predictor, X: Matrix) -> Array:
    if model.coef is None:
        return model.scores(X)
    xp = namespace(X)
    coef = xp.asarray(dense(model.coef).T.astype(float, order="C"), device=X.device)
    parts = slices(X.shape[0], TILE_ENTRIES // X.shape[1])
    result = np.concatenate([to_host(xp.astype(X[part, :], xp.float64) @ coef) for part in parts])
    if not np.isfinite(result).all():
        reject_bad_values(X)
    return result + model.intercept
