"""A model in the form that the checker takes."""

from collections.abc import Iterator

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix
from separatrix.check.parameters import Parameters, Plane
from separatrix.data.arrays import host_rows, side_by_side
from separatrix.models.predictor import Predictor


def parameters_of(model: Predictor) -> Parameters:
    k, scaling = len(model.classes), model.scaling

    def planes() -> Iterator[Plane]:
        support = model.support
        has_vectors = model.coef is None and support.vectors is not None
        for sides, (places, values) in zip(model.sides(), model.multipliers(), strict=False):
            vectors = host_rows(support.vectors[places]) if has_vectors else None
            yield Plane(*sides, support.rows[places], values, vectors)

    products = k - 1 if model.rule.has_pair_planes else len(model.intercept)
    return Parameters(
        k, model.n_features, model.coef, model.intercept, model.kernel, planes,
        products * (len(model.support.rows) if model.coef is None else 1),
        scaling.centre if scaling else None, scaling.scale if scaling else None, model.basis,
    )  # fmt: skip


def extended(chunks: Chunks, offset: Array | None, sets: Array | None) -> Chunks:
    """The rows, each followed by its offsets and by the number of its matched set."""
    given = [each for each in (offset, sets) if each is not None]

    def joined() -> Iterator[tuple[Matrix, Array, Array]]:
        start, extra = 0, np.column_stack(given)
        for X, labels, weights in chunks():
            yield side_by_side(X, extra[start : start + len(labels)]), labels, weights
            start += len(labels)

    return joined if given else chunks
