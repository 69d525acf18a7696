"""An estimator's pickle: its attributes, and records that refer to them rather than repeat them.

pickle writes a shared array once, but joblib writes it each time, and neither knows that a
certificate's dual point is nearly always the coefficients beside the intercepts.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from separatrix.certificate import Matrix
from separatrix.data.arrays import is_sparse, side_by_side
from separatrix.formats.records import decode, encode, rebuilt

State = dict[str, Any]
RECORDS = ("_fitted", "certificate_")


def _is_table(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_sparse(value)


def _theta(state: State) -> Matrix:
    return side_by_side(state["coef_"], state["intercept_"][:, None])


def _is_theta(value: Matrix, state: State) -> bool:
    coef: Any = state.get("coef_")
    intercept = state.get("intercept_")
    if not (_is_table(coef) and coef.ndim == 2 and isinstance(intercept, np.ndarray)):
        return False
    k, d = coef.shape
    if (value.shape, intercept.shape, is_sparse(value)) != ((k, d + 1), (k,), is_sparse(coef)):
        return False
    theta = _theta(state)
    return theta.dtype == value.dtype and not (theta != value).sum()


def packed(attributes: State) -> State:
    state = dict(attributes)
    names = {id(value): name for name, value in state.items() if _is_table(value)}

    def leaf(value: Any) -> Any:
        if id(value) in names:
            return {"attribute": names[id(value)]}
        return {"theta": True} if _is_table(value) and _is_theta(value, state) else value

    if model := state.get("_fitted"):
        coef: Any = state.get("coef_")  # It overrides the model's, which may be its dense twin.
        is_twin = is_sparse(coef) and coef.shape == np.shape(model.coef)
        state["_fitted"] = replace(model, coef=coef if is_twin else model.coef, certificate=None)
    return state | {name: encode(state[name], leaf) for name in RECORDS if name in state}


def unpacked(state: State) -> State:
    def leaf(node: Any) -> Any:
        match node:
            case {"attribute": name}:
                return state[name]
            case {"theta": True}:
                return _theta(state)
        return rebuilt(node)

    held = {name: decode(state[name], leaf) for name in RECORDS if name in state}
    if "_fitted" in held:
        held["_fitted"] = replace(held["_fitted"], certificate=held.get("certificate_"))
    return state | held
