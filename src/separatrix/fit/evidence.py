"""A model in the form that the checker takes."""

from collections.abc import Iterator

from separatrix.check.parameters import Parameters, Plane
from separatrix.data.arrays import host_rows
from separatrix.models.predictor import Predictor


def parameters_of(model: Predictor) -> Parameters:
    k, scaling = len(model.classes), model.scaling

    def planes() -> Iterator[Plane]:
        support = model.support
        has_vectors = model.coef is None and support.vectors is not None
        for sides, (places, values) in zip(model.sides(), model.multipliers(), strict=False):
            vectors = host_rows(support.vectors[places]) if has_vectors else None
            yield Plane(*sides, support.rows[places], values, vectors)

    products = k - 1 if model.rule == "pairs" else len(model.intercept)
    return Parameters(
        k, model.n_features, model.coef, model.intercept, model.kernel, planes,
        products * (len(model.support.rows) if model.coef is None else 1),
        *((scaling.centre, scaling.scale) if scaling else ()),
    )  # fmt: skip
